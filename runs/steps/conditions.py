"""Rendering and evaluation of a step's conditions."""

from typing import Any

from agents.placeholders import compile_value, list_placeholder_paths
from common.coercion import is_empty
from common.dotted_paths import split_path
from crm.rules.evaluator import compile_context_matcher
from crm.rules.tree import Group, get_field_paths, get_rules, map_values
from runs.executor.step_context import StepContext

_DELIVERY_ROOTS = ("body", "query", "headers", "method")
_RECORD_ROOTS = ("record", "changes", "values")


def render_conditions(group: Group, context: StepContext, *, group_index: int = 0) -> Group:
    """Render the placeholders in `group`. Return `group` itself if it has none.

    `group_index` distinguishes the cached compilations of a step that has several groups.
    """
    if context.is_literal or not context.get_or_compile(
        ("has placeholders", group_index),
        lambda: any(list_placeholder_paths(rule.value) for rule in get_rules(group)),
    ):
        return group
    return map_values(group, lambda value: _render_operand(value, context))


def _render_operand(operand: Any, context: StepContext) -> Any:
    value = compile_value(operand).render(context.state.variables, zone=context.state.zone)
    # Literal whitespace is a valid operand, but a placeholder that gives it is empty.
    return None if is_empty(value) and value != operand else value


def evaluate_conditions(group: Group, context: StepContext, *, group_index: int = 0) -> dict[str, Any]:
    """Evaluate `group` against the run's variables, and log each rule with its actual value."""
    rendered_group = render_conditions(group, context, group_index=group_index)
    variables = context.state.variables
    zone = context.state.zone
    former_options = _find_former_options(group, context, group_index)
    matcher = (
        context.get_or_compile(("matcher", group_index), lambda: compile_context_matcher(group))
        if rendered_group is group and not former_options
        else compile_context_matcher(rendered_group, former_options)
    )
    context.input = {"rules": matcher.explain_match(variables, now=context.now, zone=zone)}
    return {"matched": matcher.matches_record(variables, now=context.now, zone=zone)}


def _find_former_options(group: Group, context: StepContext, group_index: int) -> dict[str, dict[str, str]]:
    """By path, the former option names that a rule may compare: the run can be older than a rename."""
    paths, type_keys = context.get_or_compile(
        ("record paths", group_index), lambda: _find_record_paths(group, context)
    )
    if not paths or not type_keys:
        return {}
    types = context.state.loader.schema.types
    fields = [field for key in type_keys & types.keys() for field in types[key].fields.values()]
    former_options: dict[str, dict[str, str]] = {}
    for field in (field for field in fields if field.former_options):
        for path in paths:
            root, *keys = split_path(path)
            # A step's output or a loop's item can hold the field's value under any key.
            if root not in _RECORD_ROOTS or field.key in keys:
                former_options.setdefault(path, {}).update(field.former_options)
    return former_options


def _find_record_paths(group: Group, context: StepContext) -> tuple[list[str], frozenset[str]]:
    """The group's paths that may read a record's value, and the record types that the agent uses."""
    paths = [path for path in get_field_paths(group) if split_path(path)[0] not in _DELIVERY_ROOTS]
    if not paths:
        return [], frozenset()
    analysis = context.state.compiled_agent.analysis
    return paths, analysis.record_types | {type_key for type_key, _ in analysis.read_fields}
