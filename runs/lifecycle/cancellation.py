"""Permissions for controlling runs, and ending runs before their last step."""

from collections.abc import Sequence
from datetime import datetime

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from agents.compiled import get_compiled_agent
from agents.editors import list_editable_agents
from agents.models import Agent
from common.db import bulk
from common.db.batches import iter_id_batches
from crm.workspace.models import Member
from runs.lifecycle.completion import STATE_FIELDS, complete_runs, lock_for_completion
from runs.lifecycle.stage_filters import build_unindexed_stage_filter
from runs.models import Cause, EntryStatus, JournalEntry, Run, RunReason, RunStage, RunStatus, WorkerQueue
from runs.models.runs import RunQuerySet

BATCH_SIZE = 500


def filter_controllable_runs(member: Member, runs: RunQuerySet) -> RunQuerySet:
    """The runs that this member may cancel, retry or undo: those of agents they edit, and those they started."""
    if not member.can_write:
        raise PermissionDenied("Viewers cannot change runs.")
    runs = runs.visible_to(member)
    if member.is_admin:
        return runs
    return runs.filter(Q(agent__in=list_editable_agents(member)) | Q(billed_to=member))


def can_control_run(member: Member, run: Run) -> bool:
    return member.can_write and filter_controllable_runs(member, Run.objects.filter(pk=run.pk)).exists()


def require_control(member: Member, run: Run) -> None:
    if not can_control_run(member, run):
        raise PermissionDenied(
            "Only the agent's editors or whoever started the run can do that, if they may read it."
        )


def cancel_run(*, run: Run, member: Member, now: datetime) -> None:
    require_control(member, run)
    if not cancel_runs_as_member(member, runs=Run.objects.filter(pk=run.pk), now=now):
        raise ValidationError("The run has already finished.")


def cancel_runs_as_member(member: Member, *, runs: RunQuerySet, now: datetime) -> int:
    return cancel_runs(runs=runs, message=f"Cancelled by {member}.", now=now)


def cancel_runs(*, runs: RunQuerySet, message: str, now: datetime, reason: str = "") -> int:
    """Cancel the unfinished `runs`. An external call in progress completes, but no later step executes.

    Unless `runs` are selected by id or by stage, apply `filter_unfinished` first, or finished runs are read too.
    """
    return _end_runs(runs, RunStatus.CANCELLED, message, reason, now)


def exit_runs(*, runs: RunQuerySet, message: str, now: datetime) -> int:
    """End the unfinished `runs` as succeeded with the reason `exited`, and return how many there were.

    Their open approvals are withdrawn and the calls that they wait for are cancelled. It takes the agents' locks.
    """
    return _end_runs(runs, RunStatus.SUCCEEDED, message, RunReason.EXITED, now)


def _end_runs(runs: RunQuerySet, status: RunStatus, message: str, reason: str, now: datetime) -> int:
    unfinished_runs = runs.filter(build_unindexed_stage_filter(list(RunStage)))
    ended_count = 0
    for run_ids in iter_id_batches(unfinished_runs, BATCH_SIZE):
        ended_runs = _end_batch(unfinished_runs.filter(pk__in=run_ids), status, message, reason, now)
        cancel_awaited_calls(ended_runs, now=now)
        ended_count += len(ended_runs)
    return ended_count


def cancel_awaited_calls(callers: Sequence[Run], *, now: datetime) -> None:
    """Cancel the runs that the cancelled or exited `callers` were waiting for in a `call` step."""
    caller_ids = [
        run.pk
        for run in callers
        if (run.status == RunStatus.CANCELLED or run.reason == RunReason.EXITED)
        and "call" in get_compiled_agent(run.version_id).analysis.step_types
    ]
    if not caller_ids:
        return
    waiting_calls = JournalEntry.objects.filter(run__in=caller_ids, type="call", status=EntryStatus.WAITING)
    called_ids = [data["run"] for data in waiting_calls.values_list("input", flat=True) if data]
    cancel_runs(
        runs=Run.objects.filter(pk__in=called_ids),
        message="The run that called it was cancelled or exited.",
        now=now,
    )


def select_unstarted_runs(agent: Agent) -> RunQuerySet:
    """The automatic runs that disabling `agent` cancels. Held runs are kept."""
    automatic_causes = [Cause.DELIVERY, Cause.CHANGE, Cause.SLOT, Cause.BACKFILL, Cause.SWEEP, Cause.FAILURE]
    # Quick runs are claimed in batches, so a leased run without a journal entry has had no effect yet.
    has_no_effects = Q(lease="") | Q(
        ~Exists(JournalEntry.objects.filter(run=OuterRef("pk"))), lane=WorkerQueue.QUICK
    )
    return Run.objects.filter(
        has_no_effects, agent=agent, cause__in=automatic_causes, started_at=None
    ).exclude(status=RunStatus.HELD)


@transaction.atomic
def _end_batch(
    queryset: RunQuerySet, status: RunStatus, message: str, reason: str, now: datetime
) -> list[Run]:
    runs_to_lock = list(queryset.only("agent", "parent_id"))
    lock_for_completion(runs_to_lock)
    bulk.lock_rows(Run, [run.pk for run in runs_to_lock])
    runs = list(queryset.defer("input", "output"))
    for run in runs:
        run.reason = reason
        run.message = message
        run.mark_finished(status, now)
    bulk.bulk_update(runs, STATE_FIELDS)
    complete_runs(runs, now=now)
    return runs
