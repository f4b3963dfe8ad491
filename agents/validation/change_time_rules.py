"""Checks that `unchanged_for` on a run's variables reads a record's field, because nothing else has change times."""

from collections.abc import Iterator

from agents.document.field_references import list_rules
from agents.document.fields import FieldKind
from agents.document.parser import Problem
from agents.document.scopes import DocumentNode, resolve_path
from agents.document.value_types import RecordValueType
from common.dotted_paths import split_path
from crm.records.schema import RecordSchema

# These hold copies of a record's values.
_COPY_ROOTS = ("changes", "values", "input")


def check_change_time_rules(node: DocumentNode, schema: RecordSchema) -> Iterator[Problem]:
    for field_path, field_kind, group in node.field_values:
        if field_kind is not FieldKind.CONTEXT_RULES:
            continue
        for path, rule in list_rules(field_path, group):
            if rule.op == "unchanged_for" and not _is_record_field(rule.field, node, schema):
                yield (
                    f"{path}.op",
                    f"“has not changed for” needs a record's field, and “{rule.field}” is not one.",
                )


def _is_record_field(path: str, node: DocumentNode, schema: RecordSchema) -> bool:
    root, *keys = split_path(path)
    if not keys or root in _COPY_ROOTS:
        return False
    return isinstance(
        resolve_path(".".join([root, *keys[:-1]]), node.scope, schema).value_type, RecordValueType
    )
