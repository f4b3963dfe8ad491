"""Explanation result types, and helpers shared by record, change and delivery explanations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from agents.compiled import CompiledAgent, get_compiled_agent
from agents.models import Agent, Version
from common.dotted_paths import get_by_path
from crm.models import Change
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from runs.models import RoutingFailure, Run, RunReason, RunStage, RunStatus
from runs.sweeps.forecast import NextEligibility
from webhooks.models import Delivery

# The maximum number of a split list's items that are reported per reason.
ITEMS_PER_REASON = 5


@dataclass
class TriggerEvaluation:
    """The result of evaluating one trigger. `reason` is None if it started, or would start, a run."""

    reason: str | None
    description: str
    trigger: Any = None
    # The matcher's per-rule results; `matched` is None for a rule on a value that the viewer cannot see.
    rules: list[dict[str, Any]] = field(default_factory=list)
    # None unless the run is visible to the viewer.
    run: Run | None = None
    # The zero-based index in a split list.
    item: int | None = None
    # The trigger matched, so the result was determined by admission.
    reached_admission: bool = False
    # The event or its run is queued or held, so a run may still start.
    is_pending: bool = False


@dataclass(frozen=True)
class Explanation:
    agent: Agent
    at: datetime
    # None before the agent existed.
    version: Version | None
    evaluations: list[TriggerEvaluation]
    eligibility: NextEligibility

    @property
    def decisive_evaluation(self) -> TriggerEvaluation:
        """The evaluation that passed the most stages."""
        return max(
            self.evaluations,
            key=lambda evaluation: (
                evaluation.reason is None and not evaluation.is_pending,
                evaluation.reason is None,
                evaluation.is_pending,
                evaluation.reached_admission,
                bool(evaluation.rules),
            ),
        )

    @property
    def would_run(self) -> bool:
        return self.decisive_evaluation.reason is None


@dataclass(frozen=True)
class AgentSnapshot:
    """An agent's state at a point in time."""

    version: Version
    compiled_agent: CompiledAgent
    member: Member
    enabled: bool

    def explain_disabled_state(self, trigger: Any, verb: str = "was") -> TriggerEvaluation | None:
        if not self.enabled:
            return TriggerEvaluation(RunReason.AGENT_OFF, f"The agent {verb} switched off.")
        return (
            None
            if trigger.enabled
            else TriggerEvaluation("trigger_off", f"This trigger {verb} switched off.")
        )


def get_agent_snapshot(agent: Agent, at: datetime, runs: Sequence[Run] = ()) -> AgentSnapshot | None:
    """None if `at` precedes the agent's creation. Routing lags the event, so the version of `runs` takes precedence."""
    versions = agent.versions.defer("document").order_by("number")
    version = (versions.filter(pk=runs[0].version_id) if runs else versions.filter(created_at__lte=at)).last()
    if version is None:
        return None
    compiled_agent = get_compiled_agent(version.pk)
    workspace = get_workspace_cache()
    member = (
        workspace.by_username.get(compiled_agent.document.run_as or "") or workspace.members[agent.run_as_id]
    )
    state_change = agent.switches.filter(at__lte=at).order_by("pk").last()
    return AgentSnapshot(
        version, compiled_agent, member, bool(runs) or bool(state_change and state_change.enabled)
    )


def explain_nonexistent_agent(agent: Agent, at: datetime, eligibility: NextEligibility) -> Explanation:
    return Explanation(
        agent, at, None, [TriggerEvaluation("no_agent", "The agent did not exist yet.")], eligibility
    )


def is_denied(run: Run) -> bool:
    """Whether `run` is skipped or held, or was cancelled before it started."""
    was_discarded = run.status == RunStatus.CANCELLED and run.started_at is None
    return was_discarded or run.status in (RunStatus.SKIPPED, RunStatus.HELD)


def explain_run(run: Run, visible_runs: Mapping[int, Run], *, subject: str = "It") -> TriggerEvaluation:
    """Explain the stored admission result. `run.message` may quote record data, so it is used only for `visible_runs`."""
    visible_run = visible_runs.get(run.pk)
    reason = (run.reason or RunStatus.CANCELLED.value) if is_denied(run) else None
    if reason and run.status == RunStatus.CANCELLED:
        description = "Its run was cancelled before it started." + (f" {run.message}" if visible_run else "")
    elif reason:
        description = run.message if visible_run else f"{RunReason(run.reason).label}."
    elif run.reason in (RunReason.EXITED, RunReason.REPLACED):
        explanation = run.message if visible_run else f"{RunReason(run.reason).label}."
        description = f"{subject} started a run, which ended early. {explanation}"
    elif run.stage:
        description = f"{subject} started a run. {RunStage(run.stage).label}."
    else:
        description = (
            f"{subject} started a run, which {'was ' * (run.status == RunStatus.CANCELLED)}{run.status}."
        )
    is_pending = run.stage not in (None, RunStage.RUNNING) and run.started_at is None
    return TriggerEvaluation(
        reason, description, run=visible_run, reached_admission=True, is_pending=is_pending
    )


def explain_missing_run(event: Delivery | Change) -> TriggerEvaluation:
    """Explain an `event` that matched the trigger but has no stored run."""
    if not event.routed:
        return TriggerEvaluation(
            "pending",
            "Everything fits, and a worker has yet to get to it.",
            reached_admission=True,
            is_pending=True,
        )
    event_filter = {"delivery" if isinstance(event, Delivery) else "change": event}
    if RoutingFailure.objects.filter_quarantined().filter(**event_filter).exists():
        description = "Routing it failed repeatedly, so it was set aside. An admin can route it again."
        return TriggerEvaluation("set_aside", description, reached_admission=True)
    return TriggerEvaluation(
        "no_run",
        "Everything fitted, but there is no run. The agent was edited or switched off before a worker got "
        "to it, its member's access was different then, or the run is older than runs are kept.",
        reached_admission=True,
    )


def explain_revoked_webhook(member: Member) -> TriggerEvaluation:
    return TriggerEvaluation(
        "no_access", f"{member}, whom the agent runs as, may not use the trigger's webhook or mailbox."
    )


def redact_rule_results(
    rules: list[dict[str, Any]], agent_record: Mapping[str, Any], viewer_record: Mapping[str, Any]
) -> list[Any]:
    """Redact the `rules` that read a link which is visible in `agent_record` but not in `viewer_record`."""

    def is_hidden(rule: dict[str, Any]) -> bool:
        keys = rule["field"].split(".")
        paths = (".".join(keys[:length]) for length in range(1, len(keys) + 1))
        return any(
            get_by_path(agent_record, path) and get_by_path(viewer_record, path) is None for path in paths
        )

    return [rule | {"actual": None, "matched": None} if is_hidden(rule) else rule for rule in rules]
