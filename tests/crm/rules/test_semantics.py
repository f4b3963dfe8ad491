"""Operator semantics. Each record case runs against both the Python evaluator and the search API."""

from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError

from crm.records.proxies import RecordLoader
from crm.rules.descriptions import describe_conditions
from crm.rules.evaluator import compile_context_matcher, compile_record_matcher
from crm.rules.tree import Group, map_values

NOW = datetime(2027, 6, 10, 22, 30, tzinfo=UTC)


def build_rule_group(field, op, value=None):
    return Group.model_validate({"rules": [{"field": field, "op": op, "value": value}]})


def build_day_duration(amount):
    return {"amount": amount, "unit": "days"}


@pytest.fixture
def evaluate_rule(make_api_client, admin):
    def evaluate_record_rule(record, *rule, zone="UTC", member=admin):
        group = build_rule_group(*rule)
        type_key = record.type.key
        proxy = RecordLoader(member).load_records([record.pk])[record.pk]
        is_match = compile_record_matcher(group, type_key).matches_record(proxy, now=NOW, zone=ZoneInfo(zone))
        body = {"type": type_key, "conditions": group.model_dump(), "timezone": zone, "now": NOW}
        results = make_api_client(member).post("records/search/", body).json()["results"]
        assert is_match == (record.pk in [row["id"] for row in results])
        return is_match

    return evaluate_record_rule


def test_is_operator_does_not_match_substring(make_record, evaluate_rule):
    assert not evaluate_rule(make_record("lead", name="INVALID"), "name", "is", "VALID")
    assert evaluate_rule(make_record("lead", name="valid"), "name", "is", "VALID")


def test_text_comparison_normalizes_only_case_and_unicode_form(make_record, evaluate_rule):
    lead = make_record("lead", name="ŽLUTÁ Straße İzmir", external_id="AB-1")

    assert evaluate_rule(lead, "name", "is", "z\u030cluta\u0301 STRASSE izmir")
    assert evaluate_rule(lead, "external_id", "starts_with", "ab-")
    assert not any(evaluate_rule(lead, "name", "contains", substring) for substring in ("zluta", "%", "_"))


def test_empty_date_does_not_match_older_than(make_record, evaluate_rule):
    task = make_record("task", name="Call")

    assert not evaluate_rule(task, "due_date", "older_than", build_day_duration(2))
    assert evaluate_rule(task, "due_date", "not_in_last", build_day_duration(2))


def test_zero_and_false_are_distinct_from_empty(make_record, evaluate_rule):
    filled = make_record("subscription_item", name="A", amount=0, flagged=False)
    blank = make_record("subscription_item", name="B")

    assert evaluate_rule(filled, "amount", "not_empty") and evaluate_rule(filled, "flagged", "is", False)
    assert not evaluate_rule(blank, "flagged", "is", False) and not evaluate_rule(blank, "amount", "lt", 1)
    assert evaluate_rule(blank, "amount", "is_not", 0)


def test_relative_date_uses_member_timezone(make_record, evaluate_rule):
    task = make_record("task", name="Call", due_date="2027-06-11")

    assert evaluate_rule(task, "due_date", "on", {"days": 0}, zone="Europe/Prague")
    assert not evaluate_rule(task, "due_date", "on", {"days": 0}, zone="UTC")


def test_compiled_matcher_resolves_relative_date_per_call(db):
    matcher = compile_record_matcher(build_rule_group("due_date", "on", {"days": 0}), "task")
    task = {"due_date": "2027-06-11"}

    assert [matcher.matches_record(task, now=NOW.replace(day=day), zone=UTC) for day in (10, 11)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("field", "rule", "matching_values", "non_matching_values"),
    [
        ("due_date", ("within_next", build_day_duration(30)), ["06-10", "07-10"], ["06-09", "07-11"]),
        ("due_date", ("in_last", build_day_duration(3)), ["06-07", "06-10"], ["06-06", "06-11"]),
        ("due_date", ("older_than", build_day_duration(2)), ["06-07"], ["06-08"]),
        ("due_date", ("between", ["2027-06-01", {"days": -8}]), ["06-01", "06-02"], ["05-31", "06-03"]),
        ("due_date", ("in_last", {"amount": 1, "unit": "months"}), ["05-10"], ["05-09"]),
        ("completed_at", ("older_than", build_day_duration(2)), ["06-08T22:29:59Z"], ["06-08T22:30:00Z"]),
        ("completed_at", ("on", "2027-06-01"), ["06-01T04:00Z", "06-02T03:59Z"], ["06-01T03:59Z"]),
        ("completed_at", ("after", "2027-06-01"), ["06-02T04:00Z"], ["06-02T03:59Z"]),
        ("completed_at", ("before", "9999-12-31"), ["06-02T04:00Z"], []),
        ("completed_at", ("between", ["0001-01-01", "9999-12-31"]), ["06-02T04:00Z"], []),
    ],
)
def test_time_range_operators_match_expected_boundaries(
    make_record, evaluate_rule, field, rule, matching_values, non_matching_values
):
    type_key = "task" if field == "due_date" else "project"
    for value in matching_values + non_matching_values:
        record = make_record(type_key, name="X", **{field: f"2027-{value}"})

        assert evaluate_rule(record, field, *rule, zone="America/New_York") == (value in matching_values), (
            value
        )


def test_link_to_hidden_record_evaluates_as_empty(make_record, evaluate_rule, make_member):
    make_member("uma", spaces=["us"])
    restricted_member = make_member("eva")
    hidden_organization = make_record("organization", name="Secret", industry="Arms", space="us")
    deal = make_record("deal", name="Big", organization=hidden_organization.pk)

    assert evaluate_rule(deal, "organization.industry", "is", "arms")
    assert not evaluate_rule(deal, "organization.industry", "is", "arms", member=restricted_member)
    assert not evaluate_rule(deal, "organization", "is", hidden_organization.pk, member=restricted_member)
    assert evaluate_rule(deal, "organization", "empty", member=restricted_member)


@pytest.mark.parametrize(
    ("rule", "before", "after", "expected"),
    [
        (("stage", "changed_to", "won"), "Lost", "Won", True),
        (("stage", "changed_to", "Won"), "Won", "Lost", False),
        (("stage", "changed_from", "Won"), "Won", None, True),
        (("stage", "changed_from", "Won"), None, "Won", False),
        (("stage", "changed"), None, "Won", True),
        (("tags", "changed_to", "vip"), ["a"], ["a", "VIP"], True),
        (("tags", "changed_to", "vip"), ["VIP"], ["a", "VIP"], False),
        (("close_date", "changed_to", {"days": 0}), None, "2027-06-10", True),
    ],
)
def test_change_operators_evaluate_diff(db, rule, before, after, expected):
    field = rule[0]
    matcher = compile_record_matcher(build_rule_group(*rule), "lead" if field == "tags" else "deal")

    def matches_diff(diff):
        return matcher.matches_record({field: after}, now=NOW, zone=UTC, diff=diff)

    assert matches_diff({field: {"before": before, "after": after}}) == expected
    assert not matches_diff({"name": {"before": "A", "after": "B"}})


BODY = {
    "total": "199.00",
    "count": 3,
    "zip": "01234",
    "paid": True,
    "tags": ["VIP", 7, {}],
    "none": None,
    "id": 2**63 + 1,
    "epoch": int(NOW.timestamp()) - 60,
    "day": "2027-06-10",
    "items": [{"sku": "A-1"}],
    "hub.mode": "subscribe",
}


@pytest.mark.parametrize(
    ("path", "op", "value", "expected"),
    [
        ("total", "gt", 100, True),
        ("total", "gt", "1000", False),
        ("total", "is", 199, True),
        ("total", "one_of", ["199", "x"], True),
        ("count", "is", "3", True),
        ("zip", "is", "1234", False),
        ("zip", "starts_with", "01", True),
        ("id", "is", 2**63 + 2, False),
        ("paid", "is", True, True),
        ("paid", "is", "true", True),
        ("paid", "is", 1, False),
        ("tags", "includes", "vip", True),
        ("tags", "includes", "7", True),
        ("tags", "contains", "vi", True),
        ("items", "gt", 0, False),
        ("items.0.sku", "ends_with", "-1", True),
        ("items.1.sku", "empty", None, True),
        ("none.deeper", "is_not", "x", True),
        ("absent", "lt", 5, False),
        ("epoch", "in_last", {"amount": 2, "unit": "minutes"}, True),
        ("day", "in_last", build_day_duration(0), True),
        ("zip", "older_than", build_day_duration(1), False),
        ("hub.mode", "is", "Subscribe", True),
    ],
)
def test_context_rule_resolves_dotted_path(path, op, value, expected):
    matcher = compile_context_matcher(build_rule_group(f"body.{path}", op, value))

    assert matcher.matches_record({"body": BODY}, now=NOW, zone=UTC) == expected


def test_context_rule_resolves_links_and_members(make_record, admin):
    client = make_record("client", name="Acme")
    ticket = make_record("ticket", name="Down", client=client.pk, owner="admin")
    context = {"record": RecordLoader(admin).load_records([ticket.pk])[ticket.pk]}

    for path, value in {
        "client": client.pk,
        "client.name": "acme",
        "owner": "admin",
        "owner.role": "admin",
    }.items():
        assert compile_context_matcher(build_rule_group(f"record.{path}", "is", value)).matches_record(
            context, now=NOW, zone=UTC
        )


@pytest.mark.parametrize("empty_value", [None, "", []])
def test_empty_placeholder_operand_raises_validation_error(db, empty_value):
    group = map_values(build_rule_group("name", "contains", "{body.name}"), lambda _: empty_value)

    with pytest.raises(ValidationError, match="no value"):
        compile_record_matcher(group, "lead")


def test_explain_returns_actual_value_for_each_rule(db):
    group = Group(rules=[build_rule_group("amount", "gte", 500), build_rule_group("stage", "is", "Won")])

    rows = compile_record_matcher(group, "deal").explain_match(
        {"amount": Decimal("499.99")}, now=NOW, zone=UTC
    )

    assert rows == [
        {"field": "amount", "op": "gte", "value": 500, "actual": Decimal("499.99"), "matched": False},
        {"field": "stage", "op": "is", "value": "Won", "actual": None, "matched": False},
    ]


def test_rule_group_description_is_english_text(admin):
    any_group = Group(
        match="any",
        rules=[build_rule_group("owner", "is", "admin"), build_rule_group("close_date", "on", {"days": -3})],
    )
    group = Group(
        rules=[
            build_rule_group("organization.name", "contains", "Ltd"),
            build_rule_group("updated_at", "in_last", build_day_duration(1)),
            any_group,
        ]
    )

    assert describe_conditions(group, "deal") == (
        "Organization › Name contains “Ltd” and Updated is in the last 1 day "
        "and (Owner is Admin or Close date is 3 days ago)"
    )
