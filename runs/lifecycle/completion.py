"""The side effects of run completion, applied in the transaction that completes the runs."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Value, When
from django.urls import reverse

from agents.compiled import get_compiled_agent
from agents.locks import lock_agents
from common.db import bulk
from crm.workspace.models import Notification
from crm.workspace.services import member_emails, notifications
from runs.lifecycle.admission_wakeups import wake_after_completion
from runs.lifecycle.attempts import mark_replayed_runs
from runs.lifecycle.failure_alerts import update_failure_streaks
from runs.lifecycle.failure_events import queue_failures
from runs.lifecycle.notifiers import notify_workers
from runs.lifecycle.stage_filters import build_unindexed_stage_filter
from runs.lifecycle.sweep_results import record_sweep_results
from runs.lifecycle.usage import record_usage, update_record_states
from runs.models import Approval, ApprovalDecision, JournalEntry, Run, RunStage, RunStatus
from runs.models.runs import RecordWatch, get_stage_values, parse_replay_target
from webhooks.models import Delivery, DeliveryStatus

# The columns that `Run.set_stage`, `Run.mark_finished` and `apply_admission_result` set.
STATE_FIELDS = [
    "stage",
    "status",
    "due_at",
    "lease",
    "finished_at",
    "reason",
    "message",
    "error",
    "counted_on",
]
# A started run is skipped only when admission denies its retry, so it still counts as failed.
IS_DENIED_RETRY = Q(status=RunStatus.SKIPPED) & Exists(JournalEntry.objects.filter(run=OuterRef("pk")))
# The status of a delivery that is not completely routed or has unfinished runs, otherwise NULL. It costs two lookups
# in the index `runs_by_delivery`, whatever the number of runs.
_OPEN_DELIVERY_STATUS_SQL = f"""
SELECT id, CASE
    WHEN NOT routed THEN '{DeliveryStatus.WORKING}'
    WHEN replayed_at IS NULL AND EXISTS (
        SELECT 1 FROM runs_routingfailure WHERE delivery_id = delivery.id AND set_aside_at IS NOT NULL
    ) THEN '{DeliveryStatus.FAILED}'
    WHEN (
        SELECT stage FROM runs_run WHERE delivery_id = delivery.id AND NOT dry_run
        AND stage IN ('{RunStage.READY}', '{RunStage.RUNNING}') ORDER BY stage LIMIT 1
    ) IS NOT NULL THEN '{DeliveryStatus.WORKING}'
    WHEN (
        SELECT stage FROM runs_run WHERE delivery_id = delivery.id AND NOT dry_run
        AND stage > '' ORDER BY stage LIMIT 1
    ) IS NOT NULL THEN '{DeliveryStatus.WAITING}'
END FROM webhooks_delivery delivery
"""


def lock_for_completion(runs: Iterable[Run]) -> None:
    """Lock the agents of `runs` and of their callers, because completing a run wakes its caller."""
    runs = list(runs)
    callers = Run.objects.filter(pk__in=parent_ids) if (parent_ids := _get_parent_ids(runs)) else None
    lock_agents(
        [
            *(run.agent_id for run in runs),
            *(callers.values_list("agent", flat=True) if callers is not None else ()),
        ]
    )


def complete_runs(runs: Sequence[Run], *, now: datetime) -> None:
    """Apply the side effects of completion. `runs` must already be saved with their final status."""
    if not runs:
        return
    real_runs = [run for run in runs if not run.dry_run]
    record_usage(real_runs, now)
    update_record_states(real_runs, now)
    wake_after_completion(real_runs)
    record_sweep_results(real_runs)
    update_failure_streaks(real_runs)
    queue_failures(real_runs)
    mark_replayed_runs(real_runs)
    _release_waits(
        [run for run in real_runs if get_compiled_agent(run.version_id).has_watches_or_approvals], now
    )
    update_delivery_statuses({run.delivery_id for run in real_runs if run.delivery_id}, now=now)
    wake_runs(_get_parent_ids(run for run in runs if run.started_at or run.status != RunStatus.SKIPPED))


def withdraw_approvals(approvals: QuerySet[Approval], *, now: datetime) -> int:
    """Close the requests, mark the inbox messages about them as read, and return how many were closed."""
    if not (run_ids := list(approvals.values_list("run", flat=True))):
        return 0
    mark_approval_notifications_read(run_ids, now=now)
    return approvals.update(decision=ApprovalDecision.WITHDRAWN)


def mark_approval_notifications_read(run_ids: Collection[int], *, now: datetime) -> None:
    messages = Notification.objects.filter(run_id__in=run_ids, link=reverse("admin:runs_approval_changelist"))
    notifications.mark_notifications_read(notifications=messages, now=now)
    member_emails.discard_approval_emails(run_ids=run_ids)


def _release_waits(runs: Sequence[Run], now: datetime) -> None:
    if run_ids := [run.pk for run in runs]:
        RecordWatch.objects.filter(run__in=run_ids).delete()
        withdraw_approvals(Approval.objects.filter(run__in=run_ids, decision=""), now=now)


@transaction.atomic(savepoint=False)
def wake_runs(run_ids: Collection[int]) -> None:
    """Requeue suspended runs so that they re-evaluate their wait condition. A spurious wakeup is harmless."""
    if not run_ids:
        return
    runs = Run.objects.filter(pk__in=run_ids)
    # The flag prevents a lost wakeup for a run that is about to suspend.
    runs.filter(build_unindexed_stage_filter(list(RunStage))).update(woken=True)
    suspended_runs = runs.filter(build_unindexed_stage_filter([RunStage.SUSPENDED, RunStage.PAUSED]))
    if queues := list(suspended_runs.values_list("lane", flat=True)):
        suspended_runs.update(**get_stage_values(RunStage.READY))
        notify_workers(queues)


def update_delivery_statuses(delivery_ids: Collection[int], *, now: datetime) -> None:
    """Set each delivery's status from its runs. After a replay, each item's latest outcome counts."""
    if not (ids := sorted(delivery_ids)):
        return
    # Without the lock, two runs that complete concurrently would each read the other as unfinished.
    bulk.lock_rows(Delivery, ids)
    statuses = dict(bulk.fetch_rows(f"{_OPEN_DELIVERY_STATUS_SQL} WHERE id IN ({bulk.format_id_list(ids)})"))
    statuses |= _get_final_delivery_statuses([pk for pk, status in statuses.items() if status is None])
    by_status: dict[str, list[int]] = {}
    for pk, status in statuses.items():
        by_status.setdefault(status, []).append(pk)
    if working_ids := by_status.pop(DeliveryStatus.WORKING, None):
        # A WAITING delivery keeps that status, because the overdue check uses the time since it was received.
        deliveries = Delivery.objects.filter(pk__in=working_ids).exclude(status=DeliveryStatus.WAITING)
        deliveries.update(status=DeliveryStatus.WORKING, finished_at=None)
    for status, pks in by_status.items():
        bulk.update_by_ids(
            Delivery, pks, status=status, finished_at=None if status == DeliveryStatus.WAITING else now
        )


def _get_final_delivery_statuses(delivery_ids: list[int]) -> dict[int, str]:
    """This reads all runs of the deliveries, so it is called only after the last one has finished."""
    if not delivery_ids:
        return {}
    attempts: dict[int, dict[tuple[int, str], str]] = {pk: {} for pk in delivery_ids}
    sql, parameters = _compile_run_status_query()
    for delivery_id, agent_id, key, status in bulk.fetch_rows(
        f"{sql} AND delivery_id IN ({bulk.format_id_list(delivery_ids)}) ORDER BY id", parameters
    ):
        # A skipped or cancelled replay does not override an earlier failure.
        if status in (RunStatus.SUCCEEDED, RunStatus.FAILED):
            attempts[delivery_id][agent_id, parse_replay_target(key)] = status
    return {pk: _get_final_delivery_status(set(statuses.values())) for pk, statuses in attempts.items()}


@cache
def _compile_run_status_query() -> tuple[str, Sequence[Any]]:
    """Return SQL that ends in a WHERE clause. It is compiled once, because every completed batch executes it."""
    effective_status = Case(When(IS_DENIED_RETRY, then=Value(RunStatus.FAILED.value)), default="status")
    runs = Run.objects.filter(dry_run=False).annotate(effective_status=effective_status)
    return runs.values_list("delivery_id", "agent_id", "key", "effective_status").query.sql_with_params()


def _get_final_delivery_status(statuses: set[str]) -> str:
    if RunStatus.FAILED in statuses:
        return DeliveryStatus.FAILED
    return DeliveryStatus.RAN if RunStatus.SUCCEEDED in statuses else DeliveryStatus.STORED


def _get_parent_ids(runs: Iterable[Run]) -> set[int]:
    return {run.parent_id for run in runs if run.parent_id}
