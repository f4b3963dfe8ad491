"""Every operator gives the same result in the Python evaluator and in SQL, on each database backend."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from common.db.versioned_cache import invalidate_cache
from crm.models import Record, RecordType
from crm.records.proxies import RecordLoader
from crm.records.schema import load_schema
from crm.records.sort_keys import encode_number_key
from crm.records.write import WriteContext, delete_records
from crm.rules.date_ranges import PERIODS
from crm.rules.evaluator import compile_record_matcher
from crm.rules.operators import OPERATORS, get_operator_labels
from crm.rules.resolver import iter_field_references
from crm.rules.sql import build_group_filter
from crm.rules.tree import Group
from crm.services.search import search_records

# Shortly before the start of daylight saving time in Europe/Prague.
NOW = datetime(2027, 3, 27, 23, 30, tzinfo=UTC)
ZONES = [ZoneInfo(name) for name in ("UTC", "Europe/Prague", "America/Santiago", "Pacific/Kiritimati")]
TEXTS = [
    *(
        "VALID",
        "invalid",
        "Žluťoučký",
        "Z\u030cLUT\u030c",
        "Straße",
        "STRASSE",
        "ΟΔΟΣ",
        "οδοσ",
        "İzmir",
        "izmir",
    ),
    *(
        "100%",
        "%",
        "a_b",
        "_",
        "axb",
        "back\\slash",
        'say "hi"',
        "null",
        "true",
        "1",
        "😀 ok",
        "a",
        "[]",
        "eu",
    ),
]
NUMBERS = [
    0,
    1,
    -1,
    9,
    10,
    100,
    2**63 + 1,
    2**63 + 2,
    *map(Decimal, ("0.1", "1.00", "-1.01", "-0.5", "9.99")),
]
OPTIONS = ["Red", "Dark red", "Žlutá", "50%"]
HOUR_OFFSETS = [0, 1, -1, 23, -23, 24, -24, 25, -25, 48, -48, -49, 72, -72, 24 * 31, -24 * 28]
FIELD_TYPES = [
    "text",
    "number",
    "currency",
    "boolean",
    "date",
    "datetime",
    "select",
    "multi_select",
    "member",
]


class RuleDataGenerator(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.gadget_ids = []

    def generate_datetime(self):
        return NOW + timedelta(hours=self.choice(HOUR_OFFSETS), microseconds=self.choice([0, 0, 1, -1]))

    def generate_value(self, field_type):
        if field_type in ("date", "datetime"):
            return (
                self.generate_datetime().date() if field_type == "date" else self.generate_datetime()
            ).isoformat()
        pools = {"text": TEXTS, "boolean": [True, False], "member": ["admin", "eva"], "link": self.gadget_ids}
        pools |= {"select": OPTIONS, "multi_select": OPTIONS}
        return self.choice(pools.get(field_type, NUMBERS))

    def generate_date_operand(self):
        day = {"days": self.randint(-3, 3)}
        return self.choice(
            [
                day,
                self.generate_value("date"),
                self.generate_value("datetime"),
                self.generate_value("datetime")[:16],
            ]
        )

    def generate_rule(self, path, field_type, op):
        units = ["hours", "days", "days", "weeks", "months", "business_hours", "business_days"]
        builtin_value_pools = {
            "id": [*self.gadget_ids, *NUMBERS],
            "space": ["EU", "us", "u"],
            "source": ["API", "page", "a"],
            "role": ["admin", "member"],
            "username": ["EVA", "admin", "a"],
        }
        pool = builtin_value_pools.get(path.rpartition(".")[2])
        operand_factories = {
            "nothing": lambda: None,
            "one": lambda: self.choice(pool) if pool else self.generate_value(field_type),
            "many": lambda: [
                self.choice(pool) if pool else self.generate_value(field_type)
                for _ in range(self.randint(1, 8))
            ],
            "duration": lambda: {"amount": self.randint(0, 3), "unit": self.choice(units)},
            "period": lambda: self.choice(list(PERIODS)),
            "point": self.generate_date_operand,
            "span": lambda: [self.generate_date_operand(), self.generate_date_operand()],
        }
        return {"field": path, "op": op, "value": operand_factories[OPERATORS[op].operand_kind]()}


@pytest.fixture
def rule_generator():
    return RuleDataGenerator(20270327)


@pytest.fixture
def gadget_member(admin, make_member, make_record, change_record, rule_generator):
    """A member with access to one of two spaces, and gadgets that link to visible, hidden and deleted records."""
    member = make_member("eva", spaces=["eu"], manager=admin)
    make_member("uma", spaces=["us"])
    gadget = RecordType.objects.create(key="gadget", name="Gadget")
    for key in ["name", *FIELD_TYPES, "link"]:
        field_options = {
            "options": OPTIONS if "select" in key else [],
            "links_to": gadget if key == "link" else None,
        }
        gadget.fields.create(key=key, label=key, type=key.replace("name", "text"), **field_options)
    invalidate_cache("schema")
    for index in range(70):
        values = {
            field_type: rule_generator.generate_value(field_type)
            for field_type in [*FIELD_TYPES, "link"][: 10 if index else 9]
        }
        values |= {
            "multi_select": rule_generator.sample(OPTIONS, 2),
            "owner": rule_generator.generate_value("member"),
        }
        values |= {
            "external_id": f"{rule_generator.generate_value('text')}{index or ''}",
            "space": rule_generator.choice(["eu", "us"]),
        }
        sampled_values = {key: value for key, value in values.items() if rule_generator.random() < 0.75}
        rule_generator.gadget_ids.append(
            make_record(
                "gadget",
                now=rule_generator.generate_datetime(),
                name=rule_generator.generate_value("text"),
                **sampled_values,
            ).pk
        )
    for record in Record.objects.order_by("pk")[:40]:
        values = {key: rule_generator.generate_value(key) for key in rule_generator.sample(FIELD_TYPES, 3)}
        change_record(record, now=rule_generator.generate_datetime(), **values)
    delete_records(
        record_ids=rule_generator.gadget_ids[2:30:9], write_context=WriteContext(None, "demo"), now=NOW
    )
    return member


def generate_all_rules(rule_generator):
    schema = load_schema()
    rules = []
    for target in iter_field_references(schema.get_type("gadget").fields, schema):
        ops = [
            op
            for op in get_operator_labels(target.field.type)
            if not (target.is_member_field and op == "unchanged_for")
        ]
        # Most paths have two links or end at a member, so those get a sample of the operators.
        ops = rule_generator.sample(ops, 3) if target.is_member_field or target.links[1:] else ops * 3
        rules += [rule_generator.generate_rule(target.path, target.field.type, op) for op in ops]
    return rules


def generate_group(rule_generator, rules, depth=0):
    children = [
        generate_group(rule_generator, rules, depth + 1)
        if depth < 3 and rule_generator.random() < 0.3
        else rule_generator.choice(rules)
        for _ in range(rule_generator.randint(1, 3))
    ]
    return {"match": rule_generator.choice(["all", "any"]), "rules": children}


def test_evaluator_and_sql_return_same_records(gadget_member, admin, rule_generator):
    rules = generate_all_rules(rule_generator)
    groups = [{"rules": [rule]} for rule in rules] + [
        generate_group(rule_generator, rules) for _ in range(100)
    ]
    proxies_by_member = {
        member: RecordLoader(member).load_records(rule_generator.gadget_ids)
        for member in (gadget_member, admin)
    }
    selective_rule_counts = Counter()
    for group in map(Group.model_validate, groups):
        member = rule_generator.choice([gadget_member, admin])
        zone = rule_generator.choice(ZONES)
        matcher = compile_record_matcher(group, "gadget")
        expected = {
            pk
            for pk, proxy in proxies_by_member[member].items()
            if matcher.matches_record(proxy, now=NOW, zone=zone)
        }

        queryset = search_records(type_key="gadget", conditions=group, member=member, now=NOW, zone=zone)

        assert set(queryset.values_list("pk", flat=True)) == expected, (group, member, zone)
        selective_rule_counts[getattr(group.rules[0], "op", "")] += (
            0 < len(expected) < len(proxies_by_member[member])
        )
    assert [op for op in OPERATORS if selective_rule_counts[op] < 3] == []


def test_exclude_returns_complement_of_filter(gadget_member, rule_generator):
    rules = generate_all_rules(rule_generator)
    for group in [Group(), *(Group.model_validate(generate_group(rule_generator, rules)) for _ in range(30))]:
        condition = build_group_filter(group, type_key="gadget", member=gadget_member, now=NOW, zone=UTC)
        matching = Record.objects.filter(condition)
        excluded = Record.objects.exclude(condition)

        assert matching.count() + excluded.count() == Record.objects.count()


def test_number_keys_preserve_numeric_order(rule_generator):
    numbers = [
        Decimal(rule_generator.randint(-(10**30), 10**30) // 10 ** rule_generator.randint(0, 30))
        for _ in range(2000)
    ]
    numbers = [Decimal(f"{number}e{rule_generator.randint(-4, 4)}") for number in numbers]

    assert sorted(numbers, key=encode_number_key) == sorted(numbers)
    assert len(set(map(encode_number_key, numbers))) == len(set(numbers))
