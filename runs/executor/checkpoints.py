"""Checkpoints: a journal is saved before and after an external effect. Concurrent runs share the transaction."""

from collections.abc import Sequence

from django.db import transaction

from agents.locks import lock_agents
from common.db.greenlet_group_commit import GreenletGroupCommit
from runs.executor.errors import RunLeaseLost
from runs.executor.journal import RunJournal, write_journals
from runs.executor.leases import lock_leases
from runs.models import Run

# The longest time that a checkpoint waits for others to share its commit.
MAX_DELAY_SECONDS = 0.01


def commit_checkpoint(run: Run, journal: RunJournal) -> bool:
    """Save `journal`, and return whether `run` must pause. Raises RunLeaseLost."""
    must_pause = _GROUP_COMMIT.submit_write((run, journal), journal.size)
    if must_pause is None:
        raise RunLeaseLost
    journal.mark_saved()
    return must_pause


def _write_checkpoints(checkpoints: Sequence[tuple[Run, RunJournal]]) -> list[bool | None]:
    runs = [run for run, _ in checkpoints]
    if len(runs) > 1:
        # Other transactions lock several runs in no fixed order, while they hold the agents' locks.
        lock_agents({run.agent_id for run in runs})
    pause_flags = lock_leases(runs)
    write_journals(
        [journal for (_, journal), flag in zip(checkpoints, pause_flags, strict=True) if flag is not None]
    )
    return pause_flags


_GROUP_COMMIT = GreenletGroupCommit(
    _write_checkpoints, transaction.atomic, max_delay_seconds=MAX_DELAY_SECONDS
)
