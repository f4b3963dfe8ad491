"""The members that a document names, and replacing one with another."""

from collections.abc import Iterator
from typing import Any

from agents.document.agent import AgentDocument
from agents.document.field_references import FieldUsage, iter_field_usages
from agents.document.fields import FieldKind
from agents.document.steps import BaseStep
from common.dotted_paths import get_by_path, replace_at_path
from crm.records.schema import RecordSchema


def replace_member(document: AgentDocument, old_username: str, new_username: str) -> dict[str, Any]:
    """Return the data of `document` with the member replaced, except in rules, text and code.

    A rule is left alone because it would match the other member's own records, which the agent never selected.
    """
    data = document.to_json()
    for path in ("run_as", "editors", *_iter_member_paths(document)):
        value = get_by_path(data, path)
        if isinstance(value, list):
            value = _replace_item(value, old_username, new_username)
            value = _replace_item(value, {"member": old_username}, {"member": new_username})
            data = replace_at_path(data, path, value)
        elif value == old_username:
            data = replace_at_path(data, path, new_username)
    return data


def has_rule_on_member(document: AgentDocument, username: str) -> bool:
    data = document.to_json()
    analysis = document.analyze_steps()
    operands = (
        get_by_path(data, f"{usage.path.removesuffix('.field')}.value")
        for node in analysis.nodes
        for usage in iter_field_usages(node, analysis.schema)
        if usage.path.endswith(".field") and not usage.is_write
    )
    return any(username in (operand if isinstance(operand, list) else [operand]) for operand in operands)


def _iter_member_paths(document: AgentDocument) -> Iterator[str]:
    analysis = document.analyze_steps()
    for node in analysis.nodes:
        for path, field_kind, _ in node.field_values:
            if field_kind in (FieldKind.MEMBERS, FieldKind.ASSIGNEE, FieldKind.RECIPIENTS):
                yield path
        for usage in iter_field_usages(node, analysis.schema) if isinstance(node.model, BaseStep) else ():
            if usage.is_write and _is_member_field(usage, analysis.schema):
                yield usage.path


def _is_member_field(usage: FieldUsage, schema: RecordSchema) -> bool:
    fields = (schema.types[type_key].fields.get(key) for type_key, key in usage.resolved.fields)
    return usage.referenced_path == "owner" or any(field and field.type == "member" for field in fields)


def _replace_item(items: list[Any], old_item: Any, new_item: Any) -> list[Any]:
    if new_item in items:
        return [item for item in items if item != old_item]
    return [new_item if item == old_item else item for item in items]
