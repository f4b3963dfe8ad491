from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError

from agents.document.steps import AssignStep
from common.coercion import is_empty
from common.db.advisory_locks import acquire_advisory_locks
from common.text import join_with_conjunction
from crm.models import Record
from crm.records import write
from crm.records.write_batch import build_not_found_error
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from runs.executor.current_records import RunRecordCache
from runs.executor.registry import register_step
from runs.executor.step_context import StepContext
from runs.models import RoundRobinCursor
from runs.steps.recipients import (
    list_nonempty_values,
    resolve_member,
    resolve_member_or_successor,
    resolve_team_members,
)
from runs.steps.records import execute_record_write, get_target_record_id


def _deserialize_member(_step: AssignStep, username: str, records: RunRecordCache) -> Any:
    return records.loader.get_member_proxy(username)


@register_step("assign", deserialize_output=_deserialize_member)
def execute_assign_step(step: AssignStep, context: StepContext) -> str:
    record_id = get_target_record_id(context)
    pool = _resolve_member_pool(context)
    fallback = _resolve_fallback(context)
    context.input = {"record": record_id, "members": [member.username for member in pool]}
    if fallback:
        context.input["fallback"] = fallback.username
    owner = context.create_child("turn").run_transactional(
        lambda: _select_owner(context, pool, fallback, record_id).username
    )
    # The turn may have been journaled before a hand-over.
    owner = resolve_member_or_successor(owner, context).username
    execute_record_write(
        context.create_child("owner", type="update_record"),
        write.try_update_record,
        record_id=record_id,
        values={"owner": owner},
    )
    return owner


def _resolve_member_pool(context: StepContext) -> list[Member]:
    """Return the listed members, whose repetitions are weights, and then the team's other members."""
    # The loader's workspace dates from the start of the execution, which slow steps may have followed.
    workspace = get_workspace_cache()
    listed_members = [
        resolve_member(reference, workspace)
        for value in context.render_field("members")
        for reference in list_nonempty_values(value)
    ]
    # A successor who is already listed does not get a second turn.
    pool = [
        member if (successor := workspace.resolve_successor(member)) in listed_members else successor
        for member in listed_members
    ]
    if not is_empty(team_key := context.render_field("team")):
        pool += [member for member in resolve_team_members(team_key, workspace) if member not in pool]
    return pool


def _resolve_fallback(context: StepContext) -> Member | None:
    reference = context.render_field("fallback")
    return None if is_empty(reference) else resolve_member_or_successor(reference, context)


def _select_owner(
    context: StepContext, pool: list[Member], fallback: Member | None, record_id: int
) -> Member:
    space_ids = (
        Record.objects.visible_to(context.state.member).filter(pk=record_id).values_list("space", flat=True)
    )
    if not space_ids:
        raise build_not_found_error(record_id)
    candidates = [*pool, fallback] if fallback else pool
    skip_reasons = {member: _get_skip_reason(member, space_ids[0], context.now) for member in candidates}
    if available_indexes := [index for index, member in enumerate(pool) if not skip_reasons[member]]:
        return pool[_advance_cursor(context, available_indexes)]
    if fallback and not skip_reasons[fallback]:
        return fallback
    details = join_with_conjunction(f"{member.username} {reason}" for member, reason in skip_reasons.items())
    raise ValidationError(f"Nobody in the pool is available: {details or 'it is empty'}.")


def _get_skip_reason(member: Member, space_id: int | None, now: datetime) -> str:
    if not member.is_active:
        return "is deactivated"
    if member.is_away(now):
        return "is away"
    return "" if member.can_access_space(space_id) else "cannot see the record"


def _advance_cursor(context: StepContext, available_indexes: list[int]) -> int:
    """Return the first of `available_indexes` at or after the step's cursor, wrapping around."""
    agent_id = context.state.run.agent_id
    acquire_advisory_locks([f"turn:{agent_id}:{context.step.id}"])
    cursor, _ = RoundRobinCursor.objects.get_or_create(agent_id=agent_id, step=context.step.id)
    index = next(
        (index for index in available_indexes if index >= cursor.next_position), available_indexes[0]
    )
    cursor.next_position = index + 1
    cursor.save(update_fields=["next_position"])
    context.track_cursor(cursor)
    return index
