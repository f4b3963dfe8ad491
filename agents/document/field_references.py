"""A document's references to record fields and run variables."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agents.document.durations import Duration
from agents.document.fields import TEMPLATED_KINDS, FieldKind
from agents.document.scopes import DocumentNode, FieldKey, ResolvedPath, resolve_keys, resolve_path
from agents.document.steps import AiTool, BaseStep, SwitchCase
from agents.placeholders import list_placeholder_paths
from common.dotted_paths import split_path
from crm.records.schema import RecordSchema
from crm.rules import tree

_RECORD_VALUES_PREFIX = re.compile(r"\A(input\.)?values\.")


@dataclass(frozen=True)
class FieldUsage:
    # `path` is the location in the document; `referenced_path` is the field key or variable path there.
    path: str
    referenced_path: str
    resolved: ResolvedPath
    in_context: bool = False
    is_write: bool = False


def iter_template_strings(node: DocumentNode) -> Iterator[tuple[str, str]]:
    """Each string that may hold placeholders, with its path."""
    for path, field_kind, value in node.field_values:
        if field_kind in TEMPLATED_KINDS:
            yield from _iter_placeholder_strings(path, value)
        elif not isinstance(node.model, BaseStep | SwitchCase):
            continue
        elif field_kind in (FieldKind.MEMBERS, FieldKind.CALLABLE):
            yield from _iter_placeholder_strings(path, value)
        elif field_kind is FieldKind.RECIPIENTS:
            yield from _iter_placeholder_strings(path, [recipient.model_dump() for recipient in value])
        elif field_kind in (FieldKind.RECORD_RULES, FieldKind.CONTEXT_RULES):
            for rule_path, rule in list_rules(path, value):
                yield from _iter_placeholder_strings(f"{rule_path}.value", rule.value)


def iter_secret_references(node: DocumentNode) -> Iterator[tuple[str, str]]:
    """Yield (document path, secret name) for each secret that the node's placeholders read."""
    for path, text in iter_template_strings(node):
        for root, *keys in map(split_path, list_placeholder_paths(text)):
            if root == "secrets":
                yield path, ".".join(keys)


def iter_field_usages(node: DocumentNode, schema: RecordSchema) -> Iterator[FieldUsage]:
    for path, text in iter_template_strings(node):
        for referenced_path in list_placeholder_paths(text):
            yield FieldUsage(
                path, referenced_path, resolve_path(referenced_path, node.scope, schema), in_context=True
            )
    for field_path, field_kind, value in node.field_values:
        is_write = field_kind is FieldKind.RECORD_VALUES or isinstance(node.model, AiTool)
        for path, referenced_path in _list_field_keys(field_path, field_kind, value):
            if field_kind is FieldKind.CONTEXT_RULES:
                yield FieldUsage(
                    path, referenced_path, resolve_path(referenced_path, node.scope, schema), in_context=True
                )
            else:
                yield FieldUsage(
                    path,
                    referenced_path,
                    resolve_keys(node.record_type, referenced_path.split("."), schema),
                    is_write=is_write,
                )


def resolve_used_fields(usage: FieldUsage, node: DocumentNode, schema: RecordSchema) -> list[FieldKey]:
    if not usage.in_context or "changes" not in node.scope:
        return usage.resolved.fields
    # A record trigger's input has the record's values under two more prefixes.
    path = _RECORD_VALUES_PREFIX.sub("record.", usage.referenced_path).removeprefix("input.")
    return resolve_path(path, node.scope, schema).fields


def _list_field_keys(path: str, field_kind: FieldKind, value: Any) -> list[tuple[str, str]]:
    match field_kind:
        case _ if not value:
            return []
        case FieldKind.FIELD | FieldKind.SORT:
            return [(path, value.removeprefix("-"))]
        case FieldKind.FIELDS:
            return [(f"{path}.{index}", key) for index, key in enumerate(value)]
        case FieldKind.RECORD_VALUES:
            return [(f"{path}.{key}", key) for key in value]
        case FieldKind.RECORD_RULES | FieldKind.CONTEXT_RULES:
            return [
                (f"{rule_path}.field", rule.field)
                for rule_path, rule in list_rules(path, value)
                if rule.field
            ]
    return []


def list_rules(path: str, group: tree.Group | None) -> list[tuple[str, tree.Rule]]:
    nodes = tree.iter_nodes(group, f"{path}.") if group else ()
    return [(rule_path, rule_node) for rule_path, rule_node in nodes if isinstance(rule_node, tree.Rule)]


def _iter_placeholder_strings(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and "{" in value:
        yield path, value
    elif isinstance(value, Duration):
        yield from _iter_placeholder_strings(f"{path}.amount", value.amount)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_placeholder_strings(f"{path}.{key}", item)
