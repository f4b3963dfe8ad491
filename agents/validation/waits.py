"""Rejects wait conditions and exit rules that can never be evaluated, or whose result can never change."""

from collections.abc import Iterator
from itertools import accumulate

from agents.document import AgentDocument
from agents.document.exit_rule import ExitRule
from agents.document.field_references import list_rules
from agents.document.parser import Problem
from agents.document.scopes import DocumentNode, resolve_path
from agents.document.steps import WaitStep
from agents.document.value_types import RecordValueType
from agents.placeholders import list_placeholder_paths
from common.dotted_paths import append_key, split_path
from crm.records.schema import RecordSchema
from crm.rules.operators import OPERATORS
from crm.rules.tree import Group, Rule, get_rules
from crm.rules.validation import check_group

_IMMUTABLE_KEYS = ("id", "type", "url", "source", "created_at", "created")
_NO_RECORD = "No trigger gives this agent a record"


def remove_record_prefixes(group: Group, schema: RecordSchema) -> None:
    """Rewrite `record.status`, as a step's rules name the field, to the exit rule's `status`."""
    if not any("record" in type_info.fields for type_info in schema.types.values()):
        for rule in get_rules(group):
            rule.field = rule.field.removeprefix("record.")


def check_wait_conditions(
    document: AgentDocument, node: DocumentNode, schema: RecordSchema
) -> Iterator[Problem]:
    if isinstance(node.model, WaitStep) and node.model.conditions:
        yield from _check_wait(document, node.model.conditions, node, schema)
    elif isinstance(node.model, ExitRule) and (
        problem := _check_exit_rule(document, node.model, node, schema)
    ):
        yield "exit_when", problem


def _check_exit_rule(
    document: AgentDocument, rule: ExitRule, node: DocumentNode, schema: RecordSchema
) -> str:
    if "record" not in node.scope:
        return f"{_NO_RECORD}, so the exit rule can never be evaluated."
    if _has_only_deleted_records(document):
        return "The run's record is already deleted, so the exit rule's result can never change."
    if not node.record_type.types and all(check_group(rule.exit_when, type_key=key) for key in schema.types):
        return "The exit rule fits no record type, so it can never be evaluated."
    return ""


def _check_wait(
    document: AgentDocument, group: Group, node: DocumentNode, schema: RecordSchema
) -> Iterator[Problem]:
    path = node.get_field_path("for")
    if not group.rules:
        yield path, "Add a rule to wait for."
        return
    problems = [
        (f"{rule_path}.field", problem)
        for rule_path, rule in list_rules(path, group)
        if rule.field and (problem := _check_root(rule.field, node))
    ]
    yield from problems
    if not problems and not any(_can_change(document, rule, node, schema) for rule in get_rules(group)):
        yield (
            path,
            "These conditions can never change while the run waits. A rule must read an editable field of the "
            "run's record or of a record from an earlier step. Other values stay as they were: test them with If.",
        )


def _check_root(path: str, node: DocumentNode) -> str:
    root = split_path(path)[0]
    if root in node.scope:
        return ""
    if root == "record":
        return f"{_NO_RECORD}, so “{path}” can never be evaluated."
    # These are resolved when the run executes.
    if root in ("run", "vars", "state"):
        return ""
    return f"Nothing called “{root}” is known here, so it can never be evaluated. Write record.{path} or input.{path}."


def _can_change(document: AgentDocument, rule: Rule, node: DocumentNode, schema: RecordSchema) -> bool:
    operator = OPERATORS.get(rule.op)
    if operator and operator.is_clock_dependent and operator.operand_kind == "duration":
        return True
    paths = [rule.field, *list_placeholder_paths(rule.value)]
    return any(_reads_mutable_field(document, path, node, schema) for path in paths)


def _reads_mutable_field(
    document: AgentDocument, path: str, node: DocumentNode, schema: RecordSchema
) -> bool:
    # An empty or unresolvable path has its own error.
    if not path or resolve_path(path, node.scope, schema).problem:
        return True
    root, *keys = split_path(path)
    if root == "record" and _has_only_deleted_records(document) and len(keys) < 2:
        return False
    # A loop over a list of unknown type may yield records.
    if keys and root != "now" and root not in node.scope["input"] and node.scope.get(root, {}) is None:
        return True
    prefixes = accumulate(keys, append_key, initial=root)
    return any(
        isinstance(resolve_path(prefix, node.scope, schema).value_type, RecordValueType)
        and key not in _IMMUTABLE_KEYS
        for prefix, key in zip(prefixes, keys, strict=False)
    )


def _has_only_deleted_records(document: AgentDocument) -> bool:
    return all(getattr(trigger, "event", "") == "deleted" for trigger in document.triggers)
