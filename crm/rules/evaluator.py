"""In-memory evaluation of rules against a record, a change or a run's variables."""

from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo
from functools import reduce
from math import inf
from typing import Any

from common.coercion import is_empty
from common.dotted_paths import MISSING, get_by_path, split_path
from crm.records.proxies import RecordProxy
from crm.records.schema import RecordSchema, load_schema
from crm.records.serialization import format_iso_datetime
from crm.rules import operands
from crm.rules.date_ranges import DateTimeResolver
from crm.rules.operators import CHANGE_OPERATORS, LIST_TYPES, TEXT_TYPES
from crm.rules.primitives import Primitive
from crm.rules.resolver import ResolvedRule, resolve_rule
from crm.rules.tree import Group, Rule

# A loop logs its rules in every iteration, so a copy of a whole list would make its cost quadratic.
MAX_EXPLAINED_ITEMS = 100

# {field: {"before": …, "after": …}}
Diff = Mapping[str, Mapping[str, Any]] | None
# By a rule's path: the current name of each renamed option, keyed by folded former name.
FormerOptions = Mapping[str, Mapping[str, str]] | None


def compile_record_matcher(group: Group, type_key: str) -> GroupMatcher:
    """Raises ValidationError for a rule that cannot be tested, such as one whose placeholder was empty."""
    return GroupMatcher(group, type_key, load_schema())


def compile_context_matcher(group: Group, former_options: FormerOptions = None) -> GroupMatcher:
    """Raises as `compile_record_matcher` does."""
    return GroupMatcher(group, None, None, former_options)


class GroupMatcher:
    def __init__(
        self,
        group: Group,
        type_key: str | None,
        schema: RecordSchema | None,
        former_options: FormerOptions = None,
    ) -> None:
        self._short_circuit_value = group.match == "any" and bool(group.rules)
        self._child_matchers = [
            GroupMatcher(node, type_key, schema, former_options)
            if isinstance(node, Group)
            else _RuleMatcher(node, type_key, schema, former_options)
            for node in group.rules
        ]

    def matches_record(
        self, subject: Mapping[str, Any], *, now: datetime, zone: tzinfo, diff: Diff = None
    ) -> bool:
        for matcher in self._child_matchers:
            if matcher.matches_record(subject, now=now, zone=zone, diff=diff) is self._short_circuit_value:
                return self._short_circuit_value
        return not self._short_circuit_value

    def explain_match(
        self, subject: Mapping[str, Any], *, now: datetime, zone: tzinfo, diff: Diff = None
    ) -> list[dict[str, Any]]:
        """Return every rule in depth-first order, with the actual value and whether it matched."""
        return [
            row
            for matcher in self._child_matchers
            for row in matcher.explain_match(subject, now=now, zone=zone, diff=diff)
        ]


class _RuleMatcher:
    def __init__(
        self,
        rule: Rule,
        type_key: str | None,
        schema: RecordSchema | None,
        former_options: FormerOptions = None,
    ) -> None:
        self.rule = rule
        self.resolved_rule = resolved_rule = resolve_rule(
            rule,
            type_key,
            schema,
            allow_changes=type_key is not None,
            former_options=(former_options or {}).get(rule.field),
        )
        self.parse_value = _get_value_parser(resolved_rule)
        # A date rule depends on the current time, so its primitive cannot be precompiled.
        self.primitive = (
            None
            if resolved_rule.operator.is_clock_dependent
            else resolved_rule.operator.build_primitive(resolved_rule.operand, None)
        )
        self._last_primitive: tuple[datetime, tuple[tzinfo, bool], Primitive] | None = None

    def matches_record(self, subject: Mapping[str, Any], *, now: datetime, zone: tzinfo, diff: Diff) -> bool:
        if self.rule.op not in CHANGE_OPERATORS:
            return (
                self._evaluate_value(self._get_actual_value(subject), now, zone)
                != self.resolved_rule.operator.negated
            )
        if not diff or self.rule.field not in diff:
            return False
        if self.rule.op == "changed":
            return True
        matched_before = self._evaluate_value(diff[self.rule.field].get("before"), now, zone)
        matches_now = self._evaluate_value(get_by_path(subject, self.rule.field), now, zone)
        return matched_before != matches_now and matches_now == (self.rule.op == "changed_to")

    def explain_match(
        self, subject: Mapping[str, Any], *, now: datetime, zone: tzinfo, diff: Diff
    ) -> list[dict[str, Any]]:
        rule = self.rule
        actual = self._get_actual_value(subject)
        matched = self.matches_record(subject, now=now, zone=zone, diff=diff)
        if rule.op == "changed_from" and diff and rule.field in diff:
            # A change holds the ids of hidden records too.
            actual = diff[rule.field].get("before") if matched or self.resolved_rule.kind != "link" else None
        details = {
            "value": _serialize_value(rule.value),
            "actual": _serialize_value(actual, MAX_EXPLAINED_ITEMS),
            "matched": matched,
        }
        return [{"field": rule.field, "op": rule.op, **details}]

    def _get_actual_value(self, subject: Mapping[str, Any]) -> Any:
        if not self.resolved_rule.operator.tests_change_time:
            return get_by_path(subject, self.rule.field)
        *parent_keys, key = split_path(self.rule.field)
        record = reduce(get_by_path, parent_keys, subject)
        if not isinstance(record, RecordProxy) or key not in record.fields:
            return None
        return format_iso_datetime(record.get_change_time(key))

    def _get_primitive_at(self, now: datetime, zone: tzinfo, *, is_date: bool) -> Primitive:
        """Reuse the primitive while one `now` is applied to many records, because business units read the calendar."""
        cached = self._last_primitive
        if cached is None or cached[0] is not now or cached[1] != (zone, is_date):
            cached = (now, (zone, is_date), self.resolved_rule.build_primitive(now, zone, is_date=is_date))
            self._last_primitive = cached
        return cached[2]

    def _evaluate_value(self, actual: Any, now: datetime, zone: tzinfo) -> bool:
        if is_empty(actual):
            return False
        try:
            value = self.parse_value(
                self.resolved_rule.target.field.resolve_option(operands.get_identity(actual))
            )
        except ValueError, TypeError:
            return False
        if self.primitive is not None:
            return self.primitive.matches_value(value)
        is_date = not isinstance(value, datetime)
        primitive = self._get_primitive_at(now, zone, is_date=is_date)
        return primitive.matches_value(value if is_date else DateTimeResolver(now, zone).to_utc(value))


def _get_value_parser(resolved_rule: ResolvedRule) -> Callable[[Any], Any]:
    operator = resolved_rule.operator
    in_context = resolved_rule.target.field.type == "any"
    if operator.operand_kind == "nothing":
        return lambda value: value
    if operator.field_types == LIST_TYPES:
        return (
            operands.parse_untyped_items
            if in_context
            else lambda items: [operands.parse_text(item) for item in items]
        )
    return (
        operands.parse_untyped_text
        if in_context and operator.field_types == TEXT_TYPES
        else operands.VALUE_PARSERS[resolved_rule.kind]
    )


def _serialize_value(value: Any, max_items: float = inf) -> Any:
    """Copy at most `max_items` nested items. A truncated list or object ends with the number of omitted items."""
    item_count = 0

    def serialize_item(item: Any) -> Any:
        nonlocal item_count
        item = operands.get_identity(item)
        if not isinstance(item, (Mapping, list)):
            return None if item is MISSING else item
        copied_items: dict[Any, Any] = {}
        for key, child in item.items() if isinstance(item, Mapping) else enumerate(item):
            if item_count >= max_items:
                copied_items["…"] = f"… {len(item) - len(copied_items):,} more"
                break
            item_count += 1
            copied_items[key] = serialize_item(child)
        return copied_items if isinstance(item, Mapping) else list(copied_items.values())

    return serialize_item(value)
