"""Admission: the only code that creates runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched
from typing import Any

from django.db import transaction

from agents.compiled import CompiledAgent, get_compiled_agent
from agents.locks import lock_agents
from agents.models import Agent
from common.db import bulk
from common.db.advisory_locks import acquire_advisory_locks
from crm.workspace.cache import WorkspaceCache, get_workspace_cache
from runs.admission.counters import UsageCounters, load_usage_counters
from runs.admission.flood_brake import apply_flood_brake
from runs.admission.limits import AdmissionDenial, AdmissionLimits, check_limits
from runs.admission.replacement import list_affected_agent_ids, replace_earlier_runs
from runs.lifecycle.admission_wakeups import wake_records
from runs.lifecycle.completion import STATE_FIELDS, complete_runs, wake_runs
from runs.lifecycle.notifiers import notify_workers
from runs.models import Cause, Run, RunReason, RunStage, RunStatus, WorkerQueue
from runs.models.runs import SLOT_CAUSES
from runs.permissions import get_effective_member

PREVIEW_BATCH_SIZE = 500


@dataclass(slots=True)
class RunRequest:
    """A request to create a run. `key` is unique per agent: repeating it returns the existing run."""

    agent: Agent
    cause: Cause
    key: str
    input: Any = None
    trigger: str = ""
    record_id: int | None = None
    delivery_id: int | None = None
    parent_id: int | None = None
    slot_at: datetime | None = None
    chain: list[list[int | None]] = field(default_factory=list)
    root: str = ""
    # Defaults to the agent's member.
    billed_to_id: int | None = None
    limited_by: list[int] = field(default_factory=list)
    # As `Run.reach`: the spaces whose data `input` may already contain.
    accessible_spaces: str = ","
    # As on Run: where its input came from.
    webhook_id: int | None = None
    source_delivery_id: int | None = None
    confidential_agent_ids: list[int] | None = None
    state_webhook_ids: list[int] | None = None
    dry_run: bool = False
    use_model: bool = False
    # If set, the run is skipped without a limit check.
    denial: AdmissionDenial | None = None
    # Defers the limit check until this time.
    not_before: datetime | None = None

    @property
    def is_manual(self) -> bool:
        is_manual_sweep = self.cause == Cause.SWEEP and self.billed_to_id is not None
        return is_manual_sweep or self.cause in (Cause.CLICK, Cause.REPLAY, Cause.BACKFILL)

    def inherit_input_source(self, run: Run) -> None:
        """Copy the access restrictions of `run`, because this request's input may contain data that `run` read."""
        self.accessible_spaces = run.reach
        self.webhook_id = run.webhook_id
        self.source_delivery_id = run.source_delivery_id
        self.confidential_agent_ids = run.confidential_agent_ids
        self.state_webhook_ids = run.state_webhook_ids


def merge_request(requests_by_key: dict[tuple[int, str], RunRequest], run_request: RunRequest) -> bool:
    """Keep the first request per key, preferring one without a denial. Return whether `run_request` was kept."""
    existing_request = requests_by_key.get(key := (run_request.agent.pk, run_request.key))
    if is_selected := existing_request is None or bool(existing_request.denial and not run_request.denial):
        requests_by_key[key] = run_request
    return is_selected


def deduplicate_requests(run_requests: Iterable[RunRequest]) -> list[RunRequest]:
    requests_by_key: dict[tuple[int, str], RunRequest] = {}
    for run_request in run_requests:
        merge_request(requests_by_key, run_request)
    return list(requests_by_key.values())


@transaction.atomic(savepoint=False)
def admit_runs(run_requests: Sequence[RunRequest], *, now: datetime) -> list[Run]:
    """Return each request's run: queued, blocked, delayed, held, or skipped with a reason."""
    if not run_requests:
        return []
    lock_agents(
        list_affected_agent_ids((run_request.agent, run_request.record_id) for run_request in run_requests)
    )
    agent_ids_sql = bulk.format_id_list({run_request.agent.pk for run_request in run_requests})
    keys = list({run_request.key for run_request in run_requests})
    existing_runs = bulk.select_instances(
        Run, f'agent_id IN ({agent_ids_sql}) AND "key" IN ({bulk.build_placeholders(keys)})', keys
    )
    runs = {(run.agent_id, run.key): run for run in existing_runs}
    workspace = get_workspace_cache()
    new_runs = []
    unchecked_runs = []
    for run_request in deduplicate_requests(run_requests):
        if (run_request.agent.pk, run_request.key) in runs:
            continue
        run = runs[run_request.agent.pk, run_request.key] = build_run(
            run_request, get_compiled_agent(run_request.agent.version_id), workspace, now
        )
        new_runs.append(run)
        if run_request.denial:
            apply_admission_result(run, run_request.denial, now)
        elif run_request.not_before:
            run.set_stage(RunStage.DELAYED, due_at=run_request.not_before)
        else:
            unchecked_runs.append(run)
    _apply_limits(unchecked_runs, workspace, now, include_blocked=True)
    apply_flood_brake(new_runs, now=now)
    bulk.bulk_insert(new_runs)
    _dispatch_runs(new_runs, now)
    return [runs[run_request.agent.pk, run_request.key] for run_request in run_requests]


def readmit_runs(runs: Sequence[Run], *, now: datetime, include_blocked: bool = True) -> None:
    """Check the limits again for stored `runs`. The caller locked their agents before reading them."""
    previous_states = [(run.stage, run.status, run.reason) for run in runs]
    _apply_limits(runs, get_workspace_cache(), now, include_blocked=include_blocked)
    changed_runs = [
        run
        for run, previous_state in zip(runs, previous_states, strict=True)
        if (run.stage, run.status, run.reason) != previous_state
    ]
    bulk.bulk_update(changed_runs, STATE_FIELDS)
    _dispatch_runs(changed_runs, now)
    # `complete_runs` does not wake the caller of a run that is skipped before it starts, as callers usually see that
    # synchronously.
    wake_runs({run.parent_id for run in changed_runs if run.parent_id and run.stage is None})


def preview_admission(run_requests: Sequence[RunRequest], *, now: datetime) -> list[AdmissionDenial | None]:
    """Return the denial, or None, that each of `run_requests` would get in this order. Nothing is stored."""
    workspace = get_workspace_cache()
    preview_counters = UsageCounters()
    denials = []
    for chunk in batched(run_requests, PREVIEW_BATCH_SIZE):
        runs = [
            build_run(run_request, get_compiled_agent(run_request.agent.version_id), workspace, now)
            for run_request in chunk
        ]
        denials += _apply_limits(
            runs, workspace, now, include_blocked=True, preview_counters=preview_counters
        )
        for run in runs:
            preview_counters.add_run(run)
    return denials


def build_run(
    run_request: RunRequest, compiled_agent: CompiledAgent, workspace: WorkspaceCache, now: datetime
) -> Run:
    agent = run_request.agent
    run = bulk.build_instance(
        Run,
        agent_id=agent.pk,
        version_id=agent.version_id,
        cause=run_request.cause,
        key=run_request.key,
        trigger=run_request.trigger,
        record_id=run_request.record_id,
        delivery_id=run_request.delivery_id,
        parent_id=run_request.parent_id,
        slot_at=run_request.slot_at,
        input=run_request.input,
        chain=run_request.chain,
        root=run_request.root,
        dry_run=run_request.dry_run,
        use_model=run_request.use_model,
        runs_while_off=run_request.dry_run or (not agent.enabled and run_request.is_manual),
        run_as_id=agent.run_as_id,
        limited_by=run_request.limited_by,
        reach=run_request.accessible_spaces,
        webhook_id=run_request.webhook_id,
        source_delivery_id=run_request.source_delivery_id,
        confidential_agent_ids=run_request.confidential_agent_ids,
        state_webhook_ids=run_request.state_webhook_ids,
        billed_to_id=run_request.billed_to_id or agent.run_as_id,
        credits=0 if run_request.dry_run else compiled_agent.document.credits,
        lane=select_queue(compiled_agent, dry_run=run_request.dry_run),
        created_at=now,
    )
    Run.agent.field.set_cached_value(run, agent)
    run.add_accessible_spaces(get_effective_member(run, workspace))
    return run


def get_run_limits(run: Run, compiled_agent: CompiledAgent, workspace: WorkspaceCache) -> AdmissionLimits:
    if run.dry_run:
        return AdmissionLimits()
    schedule = compiled_agent.triggers.get(run.trigger) if run.cause in SLOT_CAUSES else None
    return AdmissionLimits(
        once_per_record=compiled_agent.document.once_per_record,
        daily_limit=compiled_agent.document.daily_limit,
        price=run.credits,
        allowance=workspace.members[run.billed_to_id].monthly_allowance,
        budget=compiled_agent.document.budget if "ai" in compiled_agent.analysis.step_types else None,
        overlap=getattr(schedule, "overlap", "concurrent"),
        ignores_queue_limit=run.cause == Cause.BACKFILL,
        zone=workspace.members[run.run_as_id].zone,
        on_new_run=compiled_agent.document.on_new_run,
    )


def apply_admission_result(run: Run, denial: AdmissionDenial | None, now: datetime) -> None:
    run.reason, run.message = (denial.reason, denial.message) if denial else ("", "")
    if denial is None:
        run.set_stage(RunStage.READY)
        run.counted_on = now.astimezone(UTC).date()
    # A blocked child run could deadlock with its caller, and the next sweep selects the record again.
    elif denial.is_temporary and run.parent_id is None and run.cause != Cause.SWEEP:
        run.set_stage(RunStage.BLOCKED)
        run.counted_on = now.astimezone(UTC).date() if denial.reason == RunReason.DAILY_LIMIT else None
    else:
        run.mark_finished(RunStatus.SKIPPED, now)


def _apply_limits(
    runs: Sequence[Run],
    workspace: WorkspaceCache,
    now: datetime,
    *,
    include_blocked: bool,
    preview_counters: UsageCounters | None = None,
) -> list[AdmissionDenial | None]:
    """With `preview_counters`, the runs that a preview has counted so far, no member lock is acquired."""
    runs_with_limits = [
        (run, get_run_limits(run, get_compiled_agent(run.agent.version_id), workspace)) for run in runs
    ]
    if preview_counters is None:
        acquire_advisory_locks(
            f"member:{run.billed_to_id}" for run, limits in runs_with_limits if limits.has_member_limit
        )
    counters = load_usage_counters(runs_with_limits, now, include_blocked=include_blocked)
    denials = []
    if preview_counters:
        counters.merge_counts(preview_counters)
    for run, limits in runs_with_limits:
        denials.append(_check_run_limits(run, limits, counters, now) if limits.has_any_limit else None)
        apply_admission_result(run, denials[-1], now)
        counters.add_run(run)
    return denials


def _check_run_limits(
    run: Run, limits: AdmissionLimits, counters: UsageCounters, now: datetime
) -> AdmissionDenial | None:
    # Otherwise one day's excess would use up the next day's limit.
    if run.stage == RunStage.BLOCKED and run.counted_on and run.counted_on < now.astimezone(UTC).date():
        return AdmissionDenial(RunReason.DAILY_LIMIT, "Daily limit reached")
    return check_limits(limits, counters.get_snapshot(run), run.slot_at or now)


def _dispatch_runs(runs: Sequence[Run], now: datetime) -> None:
    complete_runs([run for run in runs if run.stage is None], now=now)
    replace_earlier_runs(runs, now=now)
    # A blocked run is checked once more, as a run of its payer's other agents may have finished since the check.
    wake_records((run.agent_id, run.record_id) for run in runs if run.stage == RunStage.BLOCKED)
    notify_workers(run.lane for run in runs if run.stage == RunStage.READY)


def select_queue(compiled_agent: CompiledAgent, *, dry_run: bool) -> WorkerQueue:
    # A dry run cannot change queues during execution, as its write overlay is in memory.
    return WorkerQueue.SLOW if dry_run or compiled_agent.analysis.needs_slow_queue else WorkerQueue.QUICK
