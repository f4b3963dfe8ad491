"""Executes the runs of one claim."""

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import groupby

from django.db import DatabaseError
from django.utils import timezone

from agents.compiled import get_compiled_agent
from common.db.versioned_cache import load_with_shared_revisions
from crm.records.write_types import RemoteWrite
from crm.workspace.cache import get_workspace_cache
from runs.executor.batched_writes import can_batch_write, write_queued_records
from runs.executor.claims import load_runs
from runs.executor.dry_run import DryRunStrategy, build_dry_run_state
from runs.executor.errors import PauseRun, RunLeaseLost, SlowQueueRequired, SuspendRun
from runs.executor.execution import RunExecution
from runs.executor.exit_rule import find_exit_rule_record_ids
from runs.executor.journal import RunJournal, load_journals
from runs.executor.persistence import SAVE_INTERVAL_SECONDS, ExecutionResult, commit_results, save_results
from runs.executor.record_prefetch import RecordPrefetcher
from runs.executor.shared_transaction import (
    is_caused_by_one_run,
    open_shared_transaction,
    select_shareable_runs,
)
from runs.executor.state import RunState
from runs.executor.strategies import BatchedWriteStrategy, CommitStrategy, SharedTransactionStrategy
from runs.lifecycle.cancellation import cancel_awaited_calls
from runs.models import Run, RunReason, RunStage, RunStatus, WorkerQueue
from runs.models.inputs import resolve_inputs

logger = logging.getLogger(__name__)


def execute_batch(runs: Sequence[Run], *, journals: Mapping[int, RunJournal] | None = None) -> None:
    """All of `runs` are under one lease."""
    if not runs:
        return
    lease = runs[0].lease
    batch = RunBatchExecutor(runs, lease, journals)
    shareable_runs = select_shareable_runs(runs)
    for is_shareable, group in groupby(runs, shareable_runs.__contains__):
        group_runs = deque(group)
        if not is_shareable:
            batch.execute_individually(group_runs)
            continue
        try:
            if all(map(can_batch_write, group_runs)):
                batch.execute_with_batched_writes(group_runs)
            else:
                batch.execute_in_shared_transaction(group_runs)
        except DatabaseError as error:
            if not is_caused_by_one_run(error):
                raise
            runs = _recover_from_rollback(runs, lease)
            break
    cancel_awaited_calls(runs, now=timezone.now())


def _recover_from_rollback(runs: Sequence[Run], lease: str) -> list[Run]:
    """Reload `runs`, and execute the unsaved ones individually: each may then wait for locks, and fails alone."""
    reloaded_runs = load_runs([run.pk for run in runs])
    remaining_runs = [run for run in reloaded_runs if run.lease == lease]
    RunBatchExecutor(remaining_runs, lease).execute_individually(deque(remaining_runs))
    return reloaded_runs


class RunBatchExecutor:
    def __init__(
        self, runs: Sequence[Run], lease: str, journals: Mapping[int, RunJournal] | None = None
    ) -> None:
        resolve_inputs(runs)
        self.lease = lease
        self.journals = journals or load_journals(runs)
        self.prefetcher = RecordPrefetcher(runs, load_with_shared_revisions(get_workspace_cache))

    def execute_individually(self, remaining_runs: deque[Run]) -> None:
        """Execute the runs with one transaction per effect."""
        while remaining_runs:
            commit_results(self._execute_time_slice(remaining_runs, CommitStrategy))

    def execute_in_shared_transaction(self, remaining_runs: deque[Run]) -> None:
        while remaining_runs:
            with open_shared_transaction(remaining_runs, self.lease) as leased_ids:
                remaining_runs = deque(run for run in remaining_runs if run.pk in leased_ids)
                save_results(self._execute_time_slice(remaining_runs, SharedTransactionStrategy))

    def execute_with_batched_writes(self, runs: deque[Run]) -> None:
        """Execute each run, apply all their queued writes together, and save them with the results."""
        executions = []
        results = []
        for run in runs:
            executions.append(self._create_execution(run, BatchedWriteStrategy))
            results += self._execute_run(executions[-1])
        with open_shared_transaction(runs, self.lease) as leased_ids:
            pending_executions = [
                execution
                for execution in executions
                if execution.strategy.queued_write and execution.run.pk in leased_ids
            ]
            write_results = write_queued_records([execution.strategy for execution in pending_executions])
            for execution, write_result in zip(pending_executions, write_results, strict=True):
                if isinstance(write_result, RemoteWrite):
                    _move_to_slow_queue(execution.run)
                else:
                    execution.finish_queued_write(
                        write_result if isinstance(write_result, Exception) else None
                    )
                    _log_failure(execution.run)
            save_results(sorted(results, key=lambda result: result.run.pk))

    def _execute_time_slice(
        self, remaining_runs: deque[Run], strategy_class: type[CommitStrategy]
    ) -> list[ExecutionResult]:
        results = []
        deadline = time.monotonic() + SAVE_INTERVAL_SECONDS
        self.prefetcher.clear_cache()
        while remaining_runs:
            results += self._execute_run(self._create_execution(remaining_runs.popleft(), strategy_class))
            if time.monotonic() > deadline:
                break
        return results

    def _create_execution(self, run: Run, strategy_class: type[CommitStrategy]) -> RunExecution:
        prefetched = self.prefetcher.load_for_run(run)
        compiled_agent = get_compiled_agent(run.version_id)
        journal = self.journals[run.pk]
        if run.dry_run:
            return RunExecution(
                build_dry_run_state(DryRunStrategy(run, journal), compiled_agent, prefetched.member)
            )
        state = RunState(
            strategy=strategy_class(run, journal),
            compiled_agent=compiled_agent,
            member=prefetched.member,
            loader=prefetched.loader,
            record=prefetched.records.get(run.record_id or 0),
        )
        return RunExecution(state)

    def _execute_run(self, execution: RunExecution) -> list[ExecutionResult]:
        """Execute a run until it finishes, suspends or queues its write. Return an empty list if the lease was lost."""
        run = execution.run
        state = execution.state
        initial_loader = state.loader
        run.add_accessible_spaces(state.member)
        run.started_at = run.started_at or timezone.now()
        watched_record_ids = None
        try:
            execution.execute_run()
        except RunLeaseLost:
            return []
        except SuspendRun as suspension:
            run.set_stage(
                RunStage.BACKOFF if suspension.retrying else RunStage.SUSPENDED, due_at=suspension.until
            )
            if state.compiled_agent.has_watches_or_approvals:
                watched_record_ids = suspension.watched_record_ids | find_exit_rule_record_ids(state)
        except PauseRun:
            run.set_stage(RunStage.PAUSED)
            run.reason = RunReason.AGENT_OFF
            run.message = "It continues when the agent is switched on."
        except SlowQueueRequired:
            _move_to_slow_queue(run)
        finally:
            if state.loader is not initial_loader:
                self.prefetcher.clear_cache()
        _log_failure(run)
        run.worked_ms = int(state.elapsed_time.total_seconds() * 1000)
        return [ExecutionResult(run, state.journal, self.lease, watched_record_ids)]


def _move_to_slow_queue(run: Run) -> None:
    run.lane = WorkerQueue.SLOW
    run.set_stage(RunStage.READY)


def _log_failure(run: Run) -> None:
    if run.status == RunStatus.FAILED:
        logger.info("Run %s of agent %s failed", run.pk, run.agent.slug)
