"""Predicts whether the next edit of a record meets an `updated` trigger's conditions."""

from collections.abc import Iterator, Mapping
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from crm.records.proxies import RecordProxy
from crm.records.serialization import format_iso_datetime
from crm.rules.evaluator import GroupMatcher
from crm.rules.operators import CHANGE_OPERATORS
from crm.rules.tree import Group, get_rules

# Operators that no longer match once their field is edited to a different value.
SINGLE_VALUE_OPERATORS = ("is", "empty", "unchanged_for")


class EditPrediction(NamedTuple):
    # The field to edit, or None for any field that the conditions do not read.
    field_key: str | None
    matches: bool
    rules: list[dict[str, Any]]


def predict_edit(
    trigger: Any, matcher: GroupMatcher | None, record: RecordProxy, *, now: datetime, zone: tzinfo
) -> EditPrediction:
    """Return the first single-field edit that matches, or else the first candidate.

    The new value is unknown, so `changed_to` never matches.
    """
    conditions = trigger.conditions or Group()
    field_keys = trigger.fields or [
        None,
        *dict.fromkeys(rule.field for rule in get_rules(conditions) if rule.op in CHANGE_OPERATORS),
    ]
    edited_record = record.replace_values({"updated_at": format_iso_datetime(now)})
    predictions = []
    for field_key in field_keys:
        rules = _explain_edit(matcher, edited_record, field_key, now, zone) if matcher else []
        matches = _combine_results(conditions, (rule["matched"] for rule in rules))
        predictions.append(EditPrediction(field_key, matches, rules))
    return max(predictions, key=lambda prediction: prediction.matches)


def find_fields_at_target_value(
    matcher: GroupMatcher, record: Mapping[str, Any], *, now: datetime, zone: tzinfo
) -> list[str]:
    """Return the keys of the fields that already have the value of a `changed_to` rule."""
    diff = {rule["field"]: {"before": None} for rule in matcher.explain_match(record, now=now, zone=zone)}
    rules = matcher.explain_match(record, now=now, zone=zone, diff=diff)
    return [rule["field"] for rule in rules if rule["op"] == "changed_to" and rule["matched"]]


def _explain_edit(
    matcher: GroupMatcher, record: RecordProxy, field_key: str | None, now: datetime, zone: tzinfo
) -> list[dict[str, Any]]:
    rules = matcher.explain_match(record, now=now, zone=zone)
    if field_key is None:
        return rules
    # An empty new value differs from every operand, which is all that the change operators test.
    diff = {field_key: {"before": record.get(field_key)}}
    cleared_rules = matcher.explain_match(
        record.replace_values({field_key: None}), now=now, zone=zone, diff=diff
    )
    for rule, cleared_rule in zip(rules, cleared_rules, strict=True):
        if rule["op"] in CHANGE_OPERATORS:
            rule["matched"] = cleared_rule["matched"]
        elif rule["field"] == field_key and rule["op"] in SINGLE_VALUE_OPERATORS:
            rule["matched"] = False
    return rules


def _combine_results(group: Group, rule_results: Iterator[bool]) -> bool:
    """`rule_results` is in depth-first order."""
    node_results = [
        _combine_results(node, rule_results) if isinstance(node, Group) else next(rule_results)
        for node in group.rules
    ]
    return any(node_results) if node_results and group.match == "any" else all(node_results)
