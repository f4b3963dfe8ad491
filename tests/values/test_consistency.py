"""Seeded property tests: fields, rules, placeholders and steps read one value identically."""

import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
import time_machine

from agents.placeholders import PlaceholderError, compile_text
from common.dotted_paths import append_key, get_by_path, replace_at_path
from crm.rules.evaluator import compile_context_matcher
from crm.rules.tree import Group
from crm.services.record_types import create_type
from tests.support.steps import build_conditions, parse_success_response

NOW = datetime(2027, 1, 4, tzinfo=UTC)
ZONE_NAMES = ["UTC", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Kiritimati"]
KEY_PARTS = [
    "a",
    "0",
    "12",
    ".",
    "[",
    "]",
    "[x]",
    "[]",
    "|",
    "{",
    "}",
    '"',
    "'",
    "\\",
    " ",
    "\n",
    ",",
    ":",
    "é",
]


@pytest.fixture
def write_field(api, admin):
    """Returns a function that writes one field of a single record through the API."""
    fields = [
        {"key": field_type, "type": field_type} for field_type in ("date", "datetime", "number", "text")
    ]
    create_type(key="sample", fields=fields, member=admin)
    record_id = parse_success_response(
        api.post("records/", {"type": "sample", "values": {"name": "Sample"}})
    )["id"]
    return lambda key, value: api.patch(f"records/{record_id}/", {"values": {key: value}})


def render_text(source, value, zone=UTC):
    return compile_text(source).render({"body": {"value": value}}, zone=zone)


def match_rule(value, operator, operand=None, zone=UTC):
    matcher = compile_context_matcher(Group.model_validate(build_conditions("body.value", operator, operand)))
    return matcher.matches_record({"body": {"value": value}}, now=NOW, zone=zone)


def count_matches(api, field, operator, operand=None):
    body = {"type": "sample", "conditions": build_conditions(field, operator, operand)}
    return parse_success_response(api.post("records/search/", body))["count"]


def generate_timestamp(generator, zone):
    """Return (value, instant): a random instant, often midnight UTC, in a random notation."""
    instant = NOW + timedelta(
        days=generator.randrange(1, 700), minutes=generator.choice([0, generator.randrange(1440)])
    )
    seconds = int(instant.timestamp())
    offset = timezone(timedelta(hours=generator.randint(-11, 12)))
    local_time = instant.astimezone(zone)
    day = local_time.date()
    midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
    instant_notations = [
        seconds,
        str(seconds),
        seconds * 1000,
        f" {seconds * 1000} ",
        Decimal(f"{seconds}.0"),
    ]
    instant_notations += [f"{instant:%Y-%m-%dT%H:%M:%SZ}", instant.astimezone(offset).isoformat()]
    day_notations = [day.isoformat(), f"{day:%Y%m%d}", int(f"{day:%Y%m%d}")]
    return generator.choice(
        [
            *((value, instant) for value in instant_notations),
            *((value, midnight) for value in day_notations),
            (f"{day} 12:30", midnight.replace(hour=12, minute=30)),
        ]
    )


@pytest.mark.parametrize("zone_name", ZONE_NAMES)
def test_timestamp_parses_identically_in_fields_rules_and_placeholders(
    api, write_field, run_steps, zone_name
):
    parse_success_response(api.patch("profile/", {"timezone": zone_name}))
    zone = ZoneInfo(zone_name)
    generator = random.Random(zone_name)
    samples = [generate_timestamp(generator, zone) for _ in range(20)]
    instants = [f"{instant.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" for _, instant in samples]

    for (value, instant), expected_instant in zip(samples, instants, strict=True):
        expected_day = instant.astimezone(zone).date().isoformat()
        assert parse_success_response(write_field("date", value))["values"]["date"] == expected_day, value
        assert (
            parse_success_response(write_field("datetime", value))["values"]["datetime"] == expected_instant
        ), value
        assert render_text("{body.value | date}", value, zone) == expected_day, value
        assert render_text('{body.value | add:"0 hours"}', value, zone) == expected_instant, value
        assert match_rule(value, "on", expected_day, zone), value
        assert not match_rule(value, "after", expected_day, zone), value
        assert count_matches(api, "date", "on", value) == count_matches(api, "datetime", "on", value) == 1, (
            value
        )

    loop = {"type": "for_each", "items": "{values}", "steps": [{"type": "wait", "until": "{item}"}]}
    with time_machine.travel(NOW, tick=False):
        run = run_steps(loop, input={"values": [value for value, _ in samples]}, dry_run=True)
    assert [output["until"] for output in run.output] == instants


@pytest.mark.parametrize(
    "value", [0, 2027, "2027", 45000, 20271340, 20270131093000, True, "31/01/2027", "1e400"]
)
def test_invalid_date_is_rejected_by_fields_rules_and_placeholders(write_field, value):
    assert write_field("date", value).status_code == write_field("datetime", value).status_code == 400
    assert not match_rule(value, "after", "1900-01-01")
    with pytest.raises(PlaceholderError, match="is not a date"):
        render_text("{body.value | date}", value)


def test_number_parses_identically_in_fields_rules_and_placeholders(api, write_field):
    generator = random.Random(1)
    for _ in range(25):
        expected = Decimal(generator.randint(-(10**25), 10**25)).scaleb(-generator.randint(0, 30))
        value = generator.choice([expected, f"{expected:f}", f"{expected:e}", f" {expected:+f} "])

        assert write_field("number", value).status_code == 200, value
        assert count_matches(api, "number", "is", value) == 1, value
        assert count_matches(api, "number", "is", expected) == 1, value
        assert render_text("{body.value | times:1}", value) == expected, value
        assert match_rule(value, "gte", expected) and match_rule(value, "lte", expected), value


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1_000", "0x10", "1e", True])
def test_invalid_number_is_rejected_by_fields_rules_and_placeholders(write_field, value):
    assert write_field("number", value).status_code == 400
    assert not match_rule(value, "gte", 0) and not match_rule(value, "lt", 0)
    with pytest.raises(PlaceholderError, match="is not a number"):
        render_text("{body.value | times:1}", value)


def test_empty_check_is_consistent_in_fields_rules_and_placeholders(api, write_field):
    for value, expected in [
        (0, False),
        (None, True),
        (False, False),
        ("", True),
        ("0", False),
        (" \n", True),
        ([], True),
    ]:
        assert (
            parse_success_response(write_field("text", value))["values"].get("text") is None
        ) == expected, value
        assert count_matches(api, "text", "empty") == expected, value
        assert match_rule(value, "empty") == expected, value
        assert (render_text('{body.value | default:"none"}', value) == "none") == expected, value


def test_whitespace_remains_valid_rule_operand():
    assert match_rule("Ada King", "contains", " ")
    assert not match_rule("Ada", "contains", " ")


def test_arbitrary_key_resolves_in_rules_and_placeholders():
    generator = random.Random(1)
    for _ in range(500):
        outer_key, inner_key = (
            "".join(generator.choices(KEY_PARTS, k=generator.randint(0, 4))) for _ in range(2)
        )
        body = {"a": None, outer_key: {inner_key: 7}}
        context = {"body": body, "line": body, "rows": [body], "one": 1}
        path = append_key(append_key("body", outer_key), inner_key)
        loop_path = "line" + path.removeprefix("body")
        column_path = path.removeprefix("body").removeprefix(".")
        source = (
            f"{{{path}}} {{{loop_path}}} {{one | times:{path}}} {{one | times:{loop_path}}} "
            f"{{absent | default:{path}}} {{absent | default:@{loop_path}}} {{rows | list:@column}}"
        )
        matcher = compile_context_matcher(Group.model_validate(build_conditions(path, "is", 7)))

        assert compile_text(source).render(context | {"column": column_path}, zone=UTC) == "7 7 7 7 7 7 7", (
            path
        )
        assert matcher.matches_record(context, now=NOW, zone=UTC), path
        assert get_by_path(replace_at_path(context, path, 8), path) == 8, path


@pytest.mark.parametrize(
    ("source", "value", "expected"),
    [
        ("{body.value.contact[fields][12]}", {"contact[fields][12]": 1, "contact": "x"}, 1),
        ("{body.value.contact[fields][12]}", {"contact": {"fields": {"12": 1}}}, 1),
        ("{body.value.tags[][1]}", {"tags[]": ["a", "b"]}, "b"),
        ("{body.value.hub.mode}", {"hub": {}, "hub.mode": 1}, 1),
        ("{body.value.hub.mode}", {"hub": {"mode": 2}, "hub.mode": 1}, 2),
        ("{body.value['hub.mode']}", {"hub": {"mode": 2}, "hub.mode": 1}, 1),
        ('{body.value | date_in:"Asia/Tokyo"}', "2027-01-01T20:00:00Z", "2027-01-02"),
        ('${row.cells[i]} ${item[key]} {row["a"]}', None, '${row.cells[i]} ${item[key]} {row["a"]}'),
    ],
)
def test_placeholder_resolves_path(source, value, expected):
    assert render_text(source, value) == expected
