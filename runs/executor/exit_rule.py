"""Evaluation of `exit_when` against a run's record."""

from django.core.exceptions import ValidationError
from django.utils import timezone

from agents.document import AgentDocument
from common.errors import format_error
from crm.models import Change
from crm.rules.descriptions import describe_conditions
from crm.rules.evaluator import GroupMatcher, compile_record_matcher
from crm.rules.tree import get_field_paths
from runs.executor.errors import ExitRun, FailRun
from runs.executor.state import RunState
from runs.executor.watches import find_records_by_path


def check_exit_rule(state: RunState) -> None:
    """Raise ExitRun if the run's record matches the exit rule now."""
    matcher = _compile_for_run(state)
    if matcher and matcher.matches_record(state.variables["record"], now=timezone.now(), zone=state.zone):
        raise _build_exit(state)


def check_exit_rule_on_resumption(state: RunState) -> None:
    """Also exit for a state of the record that a later change overwrote before the run was executed."""
    if (matcher := _compile_for_run(state)) is None:
        return
    record = state.variables["record"]
    is_suspended = bool(state.journal.stored_waiting_paths)
    if matcher.matches_record(record, now=timezone.now(), zone=state.zone):
        # After a crash or a transient error, the run's own write must not cut off its remaining steps.
        if is_suspended or not _is_last_writer(state):
            raise _build_exit(state)
    elif is_suspended and find_exit_rule_record_ids(state) == {record.identity}:
        for change in state.list_missed_changes(record.identity):
            past_record = state.loader.create_proxy(change.after)
            if matcher.matches_record(past_record, now=change.created_at, zone=state.zone):
                raise _build_exit(state)


def find_exit_rule_record_ids(state: RunState) -> frozenset[int]:
    """Return the ids of the records that the exit rule reads, linked ones included."""
    if (conditions := state.compiled_agent.document.exit_when) is None:
        return frozenset()
    paths = [f"record.{path}" for path in get_field_paths(conditions)]
    return frozenset(record.identity for record in find_records_by_path(paths, state.variables).values())


def compile_exit_rule(document: AgentDocument, type_key: str) -> GroupMatcher | None:
    """Return None if no exit rule applies to records of `type_key`."""
    if document.exit_when is None:
        return None
    try:
        return compile_record_matcher(document.exit_when, type_key)
    except ValidationError as error:
        # A trigger that takes any record may give one whose type lacks the rule's fields.
        if all(trigger.record_type_key != type_key for trigger in document.triggers):
            return None
        raise FailRun(f"The exit rule cannot be evaluated: {format_error(error)}") from None


def _compile_for_run(state: RunState) -> GroupMatcher | None:
    record = state.variables["record"]
    return None if record is None else compile_exit_rule(state.compiled_agent.document, record["type"])


def _is_last_writer(state: RunState) -> bool:
    """Whether the run made the latest change to the records that its exit rule reads."""
    changes = Change.objects.filter(record_id__in=find_exit_rule_record_ids(state)).order_by("pk")
    return changes.values_list("run_id", flat=True).last() == state.run.pk


def _build_exit(state: RunState) -> ExitRun:
    conditions = state.compiled_agent.document.exit_when
    assert conditions is not None
    description = describe_conditions(conditions, state.variables["record"]["type"], loader=state.loader)
    return ExitRun(f"The exit rule matched: {description}.")
