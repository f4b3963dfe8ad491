"""Runs with short writes share one transaction, as a commit costs more than their statements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import DatabaseError, connection, transaction

from agents.compiled import get_compiled_agent
from common.db import bulk, versioned_cache
from runs.executor.execution import DATABASE_ERRORS
from runs.executor.leases import load_leased_rows
from runs.lifecycle.completion import lock_for_completion
from runs.models import Run, WorkerQueue

LOCK_NOT_AVAILABLE = "55P03"


def select_shareable_runs(runs: Sequence[Run]) -> set[Run]:
    """Pure runs are included with those that write, or each one between them would split the transaction."""
    compiled_agents = {
        run: get_compiled_agent(run.version_id)
        for run in runs
        if run.lane == WorkerQueue.QUICK and not run.dry_run
    }
    if not any(compiled_agent.has_short_writes for compiled_agent in compiled_agents.values()):
        return set()
    return {run for run, compiled_agent in compiled_agents.items() if compiled_agent.can_share_transaction}


@contextmanager
def open_shared_transaction(runs: Sequence[Run], lease: str) -> Iterator[set[int]]:
    """Yield the ids of the runs that still have `lease`. The agents' locks keep it valid until the commit."""
    with transaction.atomic(), versioned_cache.snapshot_revisions():
        lock_for_completion(runs)
        if connection.vendor == "postgresql":
            # The runs lock records in arbitrary order. Timing out first keeps a deadlock from aborting another
            # transaction.
            bulk.execute_sql("SET LOCAL lock_timeout = '100ms'")
        yield {pk for pk, current_lease in load_leased_rows(run.pk for run in runs) if current_lease == lease}


def is_caused_by_one_run(error: DatabaseError) -> bool:
    """Whether `error` is a lock timeout or a rejected statement, rather than a failure of the connection."""
    is_lock_timeout = getattr(error.__cause__, "sqlstate", "") == LOCK_NOT_AVAILABLE
    return is_lock_timeout or not isinstance(error, DATABASE_ERRORS)
