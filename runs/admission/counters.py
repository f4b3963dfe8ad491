"""Usage counters for limit checks, loaded once per batch and updated after each admission."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

from django.db.models import Count, Max, Sum

from common.db import bulk
from runs.admission import budget
from runs.admission.limits import AdmissionLimits, UsageSnapshot
from runs.lifecycle.stage_filters import build_unindexed_stage_filter
from runs.models import ADMITTED_STAGES, RecordRunState, Run, RunStage, Usage
from runs.models.runs import SLOT_CAUSES

ZERO_SPEND = (Decimal(0), Decimal(0))


class UsageCounters:
    def __init__(self) -> None:
        self.succeeded_at: dict[tuple[int, int | None], datetime | None] = {}
        self.busy_records: set[tuple[int, int | None]] = set()
        self.superseded_run_ids: set[int] = set()
        self.runs_today: Counter[int] = Counter()
        self.runs_in_progress: Counter[int] = Counter()
        self.credits_spent: Counter[int] = Counter()
        self.credits_in_progress: Counter[int] = Counter()
        self.slots_in_progress: Counter[tuple[int, str]] = Counter()
        self.slots_waiting: Counter[tuple[int, str]] = Counter()
        self.spend_by_agent: dict[int, tuple[Decimal, Decimal]] = {}

    def get_snapshot(self, run: Run) -> UsageSnapshot:
        record_key = (run.agent_id, run.record_id)
        trigger_key = (run.agent_id, run.trigger)
        dollars_spent, dollars_needed = self.spend_by_agent.get(run.agent_id, ZERO_SPEND)
        return UsageSnapshot(
            record_succeeded_at=self.succeeded_at.get(record_key),
            record_in_progress=record_key in self.busy_records,
            has_newer_run=run.pk in self.superseded_run_ids,
            runs_today=self.runs_today[run.agent_id],
            runs_in_progress=self.runs_in_progress[run.agent_id],
            credits_spent=self.credits_spent[run.billed_to_id],
            credits_in_progress=self.credits_in_progress[run.billed_to_id],
            slots_in_progress=self.slots_in_progress[trigger_key],
            slots_waiting=self.slots_waiting[trigger_key],
            dollars_spent=dollars_spent,
            dollars_needed=dollars_needed,
        )

    def add_run(self, run: Run) -> None:
        """Count a run that has an admission result towards the limits of later runs."""
        if run.dry_run or run.stage not in (RunStage.READY, RunStage.BLOCKED):
            return
        if run.record_id is not None:
            self.busy_records.add((run.agent_id, run.record_id))
        if run.stage == RunStage.READY:
            self.runs_in_progress[run.agent_id] += 1
            self.credits_in_progress[run.billed_to_id] += run.credits
        if run.cause in SLOT_CAUSES:
            slot_counts = self.slots_in_progress if run.stage == RunStage.READY else self.slots_waiting
            slot_counts[run.agent_id, run.trigger] += 1

    def merge_counts(self, other: UsageCounters) -> None:
        """Add the counts of `other`, which covers different records."""
        self.runs_in_progress += other.runs_in_progress
        self.credits_in_progress += other.credits_in_progress
        self.slots_in_progress += other.slots_in_progress
        self.slots_waiting += other.slots_waiting


def load_usage_counters(
    runs_with_limits: Sequence[tuple[Run, AdmissionLimits]], now: datetime, *, include_blocked: bool = True
) -> UsageCounters:
    """With `include_blocked`, these runs queue behind the runs that are already blocked."""
    counters = UsageCounters()
    if not any(limits.has_any_limit for _, limits in runs_with_limits):
        return counters
    today = now.astimezone(UTC).date()
    preceding_stages = [*ADMITTED_STAGES, RunStage.BLOCKED] if include_blocked else ADMITTED_STAGES
    preceding_runs = Run.objects.filter(stage__in=preceding_stages, dry_run=False)
    admitted_runs = Run.objects.filter(stage__in=ADMITTED_STAGES, dry_run=False)

    if runs := [
        run
        for run, limits in runs_with_limits
        if (limits.has_record_limit or limits.on_new_run == "ignore") and run.record_id is not None
    ]:
        record_filter = {
            "agent__in": {run.agent_id for run in runs},
            "record_id__in": {run.record_id for run in runs},
        }
        counters.busy_records.update(_find_busy_records(runs, preceding_stages))
        states = RecordRunState.objects.filter(**record_filter).values_list(
            "agent", "record_id", "succeeded_at"
        )
        counters.succeeded_at = {
            (agent, record_key): succeeded_at for agent, record_key, succeeded_at in states
        }

    if retried_runs := [
        run for run, limits in runs_with_limits if limits.on_new_run == "replace" and run.pk and not run.stage
    ]:
        counters.superseded_run_ids = _find_superseded_run_ids(retried_runs, preceding_stages)

    if agent_ids := {run.agent_id for run, limits in runs_with_limits if limits.daily_limit is not None}:
        admitted_today = admitted_runs.filter(agent__in=agent_ids, counted_on=today)
        counters.runs_in_progress.update(dict(admitted_today.values_list("agent").annotate(Count("pk"))))
        usage = Usage.objects.filter(agent__in=agent_ids, day=today)
        counters.runs_today.update(dict(usage.values_list("agent").annotate(Sum("runs"))))

    if agent_ids := {run.agent_id for run, limits in runs_with_limits if limits.budget is not None}:
        counters.spend_by_agent = budget.get_monthly_spend(agent_ids, now)

    if payer_ids := {run.billed_to_id for run, limits in runs_with_limits if limits.has_member_limit}:
        # Another agent's run may finish between these two reads. In this order it is counted twice instead of missed.
        admitted_this_month = admitted_runs.filter(
            billed_to__in=payer_ids, counted_on__gte=today.replace(day=1)
        )
        reserved_credits = admitted_this_month.values_list("billed_to").annotate(Sum("credits"))
        counters.credits_in_progress.update(dict(reserved_credits))
        usage = Usage.objects.filter(member__in=payer_ids, day__gte=today.replace(day=1))
        counters.credits_spent.update(dict(usage.values_list("member").annotate(Sum("credits"))))

    if agent_ids := {run.agent_id for run, limits in runs_with_limits if limits.overlap != "concurrent"}:
        for agent, trigger_key, stage in preceding_runs.filter(
            agent__in=agent_ids, cause__in=SLOT_CAUSES
        ).values_list("agent", "trigger", "stage"):
            (counters.slots_waiting if stage == RunStage.BLOCKED else counters.slots_in_progress)[
                agent, trigger_key
            ] += 1
    return counters


def _find_superseded_run_ids(runs: Sequence[Run], stages: Sequence[RunStage]) -> set[int]:
    """Return the ids of those `runs` whose agent and record have a later run in `stages`."""
    record_runs = Run.objects.filter(record_id__in={run.record_id for run in runs}, dry_run=False)
    rows = record_runs.filter(build_unindexed_stage_filter(stages)).values_list("agent", "record_id")
    latest_ids = {(agent_id, record_id): pk for agent_id, record_id, pk in rows.annotate(Max("pk"))}
    return {run.pk for run in runs if latest_ids.get((run.agent_id, run.record_id), 0) > run.pk}


def _find_busy_records(runs: Sequence[Run], stages: Sequence[RunStage]) -> list[tuple[int, int]]:
    """Return the (agent id, record id) pairs of `runs` that have a run in `stages`, reading one such run per pair."""
    pairs_sql = ",".join({f"({run.agent_id:d}, {run.record_id:d})" for run in runs})
    sql = f"""
    SELECT column1, column2 FROM (VALUES {pairs_sql}) AS pairs WHERE (
        SELECT 1 FROM runs_run WHERE record_id = column2 AND agent_id = column1 AND NOT dry_run
        AND stage IN ({bulk.build_placeholders(stages)}) ORDER BY stage LIMIT 1) IS NOT NULL"""
    return bulk.fetch_rows(sql, [stage.value for stage in stages])
