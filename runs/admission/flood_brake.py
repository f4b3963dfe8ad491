"""The flood brake: holds runs above an agent's rate limit until its member releases or discards them."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Count, Exists, F, OuterRef, Q
from django.urls import reverse

from agents.compiled import CompiledAgent, get_compiled_agent
from agents.models import Agent
from common.text import format_count
from crm.workspace.services import notifications
from runs.models import FloodBrake, Run, RunReason, RunStage, RunStatus

RATE_WINDOW = timedelta(minutes=1)
MAX_RUNS_PER_ROOT_CAUSE = 10_000


def get_flood_limit(compiled_agent: CompiledAgent) -> int | None:
    """Return None for an agent without external effects, as its writes can be undone."""
    return compiled_agent.document.flood_limit if compiled_agent.analysis.has_external_effects else None


def get_hold_message(
    *, limit: int | None, recent_run_count: int, is_engaged: bool, root_cause_run_count: int
) -> str | None:
    # The brake stays engaged. Otherwise a long import would admit `limit` more runs each minute.
    if limit is not None and (is_engaged or recent_run_count >= limit):
        return f"The agent was offered more than {format_count(limit, 'runs')} in a minute."
    if root_cause_run_count >= MAX_RUNS_PER_ROOT_CAUSE:
        return f"One first cause has already led to {MAX_RUNS_PER_ROOT_CAUSE:,} runs."
    return None


def apply_flood_brake(new_runs: Sequence[Run], *, now: datetime) -> None:
    """`new_runs` have an admission result and are not yet saved. The caller holds their agents' locks."""
    runs = [run for run in new_runs if run.stage and not run.dry_run]
    limits = {run.agent_id: get_flood_limit(get_compiled_agent(run.version_id)) for run in runs}
    limited_agent_ids = [agent_id for agent_id, limit in limits.items() if limit is not None]
    engaged_agent_ids = set(_find_engaged_agent_ids(limited_agent_ids))
    recent_counts = _count_recent_runs(set(limited_agent_ids) - engaged_agent_ids, now)
    counts_by_root = _count_runs_by_root_cause({run.root for run in runs if run.root})
    first_held_runs: dict[int, Run] = {}
    for run in runs:
        if message := get_hold_message(
            limit=limits[run.agent_id],
            recent_run_count=recent_counts[run.agent_id],
            is_engaged=run.agent_id in engaged_agent_ids,
            root_cause_run_count=counts_by_root[run.root] if run.root else 0,
        ):
            run.reason = RunReason.FLOOD
            run.message = message
            # A debounced run keeps `due_at`, so that later changes are still coalesced into it.
            run.set_stage(RunStage.HELD, due_at=run.due_at)
            first_held_runs.setdefault(run.agent_id, run)
        recent_counts[run.agent_id] += 1
        counts_by_root[run.root] += 1
    for agent_id in (
        first_held_runs.keys() - engaged_agent_ids - set(_find_engaged_agent_ids(list(first_held_runs)))
    ):
        _activate_flood_brake(first_held_runs[agent_id].agent, first_held_runs[agent_id].message, now)


def _find_engaged_agent_ids(agent_ids: list[int]) -> list[int]:
    if not agent_ids:
        return []
    held_runs = Run.objects.filter(stage=RunStage.HELD, agent=OuterRef("pk"))
    return list(Agent.objects.filter(Exists(held_runs), pk__in=agent_ids).values_list("pk", flat=True))


def _count_recent_runs(agent_ids: set[int], now: datetime) -> Counter[int]:
    if not agent_ids:
        return Counter()
    # The upper bound excludes runs from before the clock stepped back.
    runs = Run.objects.filter(
        agent__in=agent_ids, created_at__gt=now - RATE_WINDOW, created_at__lt=now + RATE_WINDOW, dry_run=False
    )
    # Runs that were already released or discarded must not engage the brake again.
    runs = runs.filter(Q(agent__brake=None) | Q(created_at__gt=F("agent__brake__since")))
    return Counter(dict(runs.exclude(status=RunStatus.SKIPPED).values_list("agent").annotate(Count("pk"))))


def _count_runs_by_root_cause(root_cause_keys: set[str]) -> Counter[str]:
    if not root_cause_keys:
        return Counter()
    return Counter(
        dict(
            Run.objects.filter(root__in=root_cause_keys, root__gt="")
            .values_list("root")
            .annotate(Count("pk"))
        )
    )


def _activate_flood_brake(agent: Agent, hold_message: str, now: datetime) -> None:
    FloodBrake.objects.update_or_create(
        agent=agent, defaults={"state": FloodBrake.State.HOLDING, "since": now}
    )
    message = f"{hold_message} The rest are held, and none is lost. Release them, let them drip through, or discard them."
    link = reverse("admin:agents_agent_held", args=[agent.slug])
    notifications.send_notifications(
        [agent.run_as], f"The flood brake is holding runs of “{agent}”", message, link=link
    )
