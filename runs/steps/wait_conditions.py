"""Evaluation of a wait's conditions, and of what can change their result."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from agents.placeholders import list_placeholder_paths
from common.coercion import parse_datetime
from common.dotted_paths import get_by_path, replace_at_path
from crm.records.proxies import RecordProxy
from crm.rules.evaluator import compile_context_matcher
from crm.rules.operators import OPERATORS
from crm.rules.tree import Group, Rule, get_rules
from runs.executor.step_context import StepContext
from runs.executor.watches import find_records_by_path
from runs.steps.conditions import evaluate_conditions, render_conditions

_PRECISION = timedelta(seconds=1)


def list_condition_paths(group: Group) -> list[str]:
    return [path for rule in get_rules(group) for path in (rule.field, *list_placeholder_paths(rule.value))]


def find_watched_records(group: Group, context: StepContext) -> dict[str, RecordProxy]:
    """The records that the rules' fields and values read, by path."""
    return find_records_by_path(list_condition_paths(group), context.state.variables)


def matches_missed_change(group: Group, context: StepContext) -> bool:
    """Whether `group` matched a state of the record that a later change overwrote before the run was executed.

    It is False for rules that read several records, whose past states cannot be combined.
    """
    state = context.state
    records = find_watched_records(group, context)
    if len(record_ids := {record.identity for record in records.values()}) != 1:
        return False
    current_variables = state.variables
    current_input = context.input
    outermost_paths = [path for path in records if not any(path.startswith(f"{other}.") for other in records)]
    try:
        for change in state.list_missed_changes(record_ids.pop()):
            for path in outermost_paths:
                state.variables = replace_at_path(
                    state.variables, path, state.loader.create_proxy(change.after)
                )
            if evaluate_conditions(group, context)["matched"]:
                return True
    finally:
        state.variables = current_variables
    context.input = current_input
    return False


def find_next_transition(group: Group, context: StepContext, horizon: datetime) -> datetime | None:
    """Return the first time up to `horizon` at which the clock alone changes a rule's result, as for `older_than`."""
    transitions = (
        _find_rule_transition(rule, context.state.variables, context, horizon)
        for rule in get_rules(render_conditions(group, context))
        if OPERATORS[rule.op].is_clock_dependent
    )
    return min(filter(None, transitions), default=None)


def _find_rule_transition(
    rule: Rule, variables: Mapping[str, Any], context: StepContext, horizon: datetime
) -> datetime | None:
    zone = context.state.zone
    matcher = compile_context_matcher(Group.model_construct(rules=[rule]))
    current_result = matcher.matches_record(variables, now=context.now, zone=zone)

    def has_changed(timestamp: datetime) -> bool:
        return matcher.matches_record(variables, now=timestamp, zone=zone) != current_result

    # A rule such as `within_next` matches only during an interval, which includes the field's value.
    probes = [horizon]
    with suppress(ValueError, TypeError):
        if context.now < (value := parse_datetime(get_by_path(variables, rule.field), zone)) < horizon:
            probes.insert(0, value)
    if (upper_bound := next(filter(has_changed, probes), None)) is None:
        return None
    lower_bound = context.now
    while upper_bound - lower_bound > _PRECISION:
        midpoint = lower_bound + (upper_bound - lower_bound) / 2
        if has_changed(midpoint):
            upper_bound = midpoint
        else:
            lower_bound = midpoint
    return upper_bound
