"""Persists execution results."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from common.db import bulk
from common.db.greenlet_group_commit import GreenletGroupCommit
from runs.executor.journal import RunJournal, write_journals
from runs.executor.leases import load_leased_rows
from runs.executor.watches import replace_watches
from runs.lifecycle.completion import (
    STATE_FIELDS,
    complete_runs,
    lock_for_completion,
    update_delivery_statuses,
)
from runs.lifecycle.notifiers import notify_workers
from runs.models import Run, RunStage, RunStatus

# During a burst, results are saved this often.
SAVE_INTERVAL_SECONDS = 0.04


@dataclass(slots=True)
class ExecutionResult:
    run: Run
    journal: RunJournal
    # The lease under which the run was executed.
    lease: str
    # Replaces the run's watches, unless it is None.
    watched_record_ids: frozenset[int] | None = None


def commit_results(results: Sequence[ExecutionResult]) -> None:
    """Save `results` in a new transaction, which may be shared with other runs' results."""
    if results:
        _GROUP_COMMIT.submit_write(results, sum(result.journal.size for result in results))


def save_results(results: Sequence[ExecutionResult]) -> None:
    """Save `results` in the current transaction, which must hold `lock_for_completion`."""
    rows_by_lease = load_leased_rows((result.run.pk for result in results), lock=True)
    leased_results = [result for result in results if (result.run.pk, result.lease) in rows_by_lease]
    runs = [result.run for result in leased_results]
    requeued_ids = replace_watches(
        {
            result.run.pk: result.watched_record_ids
            for result in leased_results
            if result.watched_record_ids is not None
        }
    )
    requeued_ids |= _find_unpaused_run_ids(runs)
    runs_with_new_reach = []
    for result in leased_results:
        row = rows_by_lease[result.run.pk, result.lease]
        if row.reach != result.run.reach:
            runs_with_new_reach.append(result.run)
        result.run.crashes = 0
        is_woken = row.is_woken or result.run.pk in requeued_ids
        if is_woken and result.run.stage in (RunStage.SUSPENDED, RunStage.PAUSED):
            result.run.set_stage(RunStage.READY)
    write_journals([result.journal for result in leased_results])
    bulk.bulk_update(runs, [*STATE_FIELDS, "output", "lane", "started_at", "worked_ms", "crashes"])
    # SQLite rewrites every index on an assigned column, even if the value is the same, and `reach` is in most of them.
    bulk.bulk_update(runs_with_new_reach, ["reach"])
    now = timezone.now()
    complete_runs([run for run in runs if run.stage is None], now=now)
    waiting_runs = [run for run in runs if run.status == RunStatus.WAITING and not run.dry_run]
    update_delivery_statuses({run.delivery_id for run in waiting_runs if run.delivery_id}, now=now)
    notify_workers(run.lane for run in runs if run.stage == RunStage.READY)


def _find_unpaused_run_ids(runs: Sequence[Run]) -> set[int]:
    """Return the ids of runs that are about to be saved as paused although their agent has been enabled since."""
    run_ids = [run.pk for run in runs if run.stage == RunStage.PAUSED]
    if not run_ids:
        return set()
    return set(Run.objects.filter(pk__in=run_ids, agent__enabled=True).values_list("pk", flat=True))


def _save_groups(groups: Sequence[Sequence[ExecutionResult]]) -> list[None]:
    results = [result for group in groups for result in group]
    lock_for_completion(result.run for result in results)
    save_results(results)
    return [None] * len(groups)


_GROUP_COMMIT = GreenletGroupCommit(_save_groups, transaction.atomic, max_delay_seconds=SAVE_INTERVAL_SECONDS)
