"""Checks against the record types: fields, rules and placeholders."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

from agents import placeholders
from agents.document.field_references import FieldUsage, iter_field_usages, iter_template_strings
from agents.document.fields import FieldKind
from agents.document.parser import Problem
from agents.document.scopes import DocumentNode, find_fields_by_key, format_unknown_field_error
from agents.document.steps import BaseStep, FindRecordsStep, SwitchCase, UpsertRecordStep, WaitStep
from agents.document.triggers import RecordLookup, RecordTrigger
from common.coercion import parse_datetime
from crm.records.lookup import is_matchable_field
from crm.records.schema import RecordSchema
from crm.rules.operators import NUMBER_TYPES
from crm.rules.validation import check_group

READ_ONLY_FIELDS = ("id", "source", "created_at", "updated_at")


def check_node_fields(node: DocumentNode, schema: RecordSchema) -> Iterator[Problem]:
    if unknown_types := [key for key in node.record_type.types if key not in schema.types]:
        for path, field_kind, value in node.field_values:
            if field_kind is FieldKind.RECORD_TYPE and value:
                yield path, f"There is no record type “{unknown_types[0]}”."
        return
    rule_errors = dict(_check_rules(node))
    yield from rule_errors.items()
    for path, text in iter_template_strings(node):
        yield from ((path, problem) for problem in placeholders.validate_placeholders(text))
    for usage in iter_field_usages(node, schema):
        if usage.path not in rule_errors and (problem := _check_field_usage(usage, node, schema)):
            yield usage.path, problem
    yield from _check_model_constraints(node.path, node.model, schema)


def _check_rules(node: DocumentNode) -> Iterator[Problem]:
    model = node.model
    for field_path, field_kind, group in node.field_values:
        if not (field_kind in (FieldKind.RECORD_RULES, FieldKind.CONTEXT_RULES) and group):
            continue
        for type_key in node.record_type.types if field_kind is FieldKind.RECORD_RULES else [None]:
            errors = check_group(
                group,
                type_key=type_key,
                allow_changes=isinstance(model, RecordTrigger) and model.event == "updated",
                allow_placeholders=isinstance(model, BaseStep | SwitchCase),
                allow_other_options=False,
            )
            yield from ((f"{field_path}.{path}", message) for path, message in errors)


def _check_field_usage(usage: FieldUsage, node: DocumentNode, schema: RecordSchema) -> str:
    if usage.in_context:
        return usage.resolved.problem and f"{{{usage.referenced_path}}}: {usage.resolved.problem}"
    if usage.is_write and usage.referenced_path in READ_ONLY_FIELDS:
        return f"“{usage.referenced_path}” is kept by Nightdesk and cannot be written."
    if (
        usage.is_write
        and usage.resolved.fields
        and all(schema.types[type_key].fields[key].rollup for type_key, key in usage.resolved.fields)
    ):
        return f"“{usage.referenced_path}” is a roll-up and cannot be written."
    follows_links = usage.path.endswith((".field", ".group_by")) and not usage.is_write
    if not follows_links and not find_fields_by_key(usage.referenced_path, node.record_type, schema):
        return format_unknown_field_error(usage.referenced_path, node.record_type, schema)
    return usage.resolved.problem


def _check_model_constraints(path: str, model: Any, schema: RecordSchema) -> Iterator[Problem]:
    if isinstance(model, RecordTrigger) and model.fields and model.event != "updated":
        yield f"{path}.fields", "Only a trigger on updated records can watch for fields to change."
    if (
        isinstance(model, WaitStep)
        and model.until is not None
        and not placeholders.list_placeholder_paths(model.until)
    ):
        try:
            parse_datetime(model.until, UTC)
        except ValueError as error:
            yield f"{path}.until", str(error)
    if isinstance(model, RecordLookup | UpsertRecordStep):
        key = "by" if isinstance(model, RecordLookup) else "match_on"
        field = schema.types[model.record_type].fields.get(getattr(model, key))
        if field and not is_matchable_field(field):
            yield f"{path}.{key}", f"Records cannot be matched on {field.label}."
    if isinstance(model, FindRecordsStep) and model.sum:
        field = schema.types[model.record_type].fields.get(model.sum)
        if field and field.type not in NUMBER_TYPES:
            yield f"{path}.sum", f"{field.label} is not a number, so it cannot be added up."
