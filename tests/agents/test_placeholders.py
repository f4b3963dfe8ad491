from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from agents.placeholders import PlaceholderError, compile_value, list_placeholder_paths, validate_placeholders

CONTEXT = {
    "now": "2027-03-26T22:30:00Z",
    "headers": {"x-github-event": "push"},
    "line": {"price": Decimal("2.50")},
    "body": {
        "id": 12345678901234567890123,
        "cents": 12950,
        "paid": 1799020800,
        "day": "2027-01-31",
        "total": "1234.505",
        "vip": False,
        "zero": 0,
        "nothing": None,
        "First name": "Ada",
        "tricky": 'a&b=1/../"x" {now}',
        "tags": ["a", "b"],
        "items": [{"sku": "A-1", "name": "Two\nlines"}, {"sku": "B-2"}],
    },
}


def render_value(value):
    return compile_value(value).render(CONTEXT, zone=ZoneInfo("Europe/Prague"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{body.id}", 12345678901234567890123),
        ("#{body.id}", "#12345678901234567890123"),
        ("{body.tags}", ["a", "b"]),
        ("{body.items.0.sku} {body.items[1].sku}", "A-1 B-2"),
        ("{ body.First name }", "Ada"),
        ("{headers.x-github-event}", "push"),
        ("{body.vip}/{body.nothing}/{body.nothing.deeper}", "false//"),
        ("<{body.tricky}>", '<a&b=1/../"x" {now}>'),
        ('{"tags": {body.tags | json}}', '{"tags": ["a","b"]}'),
        ('{body.gone | default:"a | {b}"}', "a | {b}"),
        ("{body.gone | times:2 | default:7}", 7),
        ("{body.zero | default:7}", 0),
        ("{body.nothing | default:body.day}", "2027-01-31"),
        ("{body.cents | divide:100}", Decimal("129.5")),
        ("{body.cents | times:@line.price}", 32375),
        ("{body.cents | times:line.price}", 32375),
        ('{body.day | add:"{body.zero} days"}', "2027-01-31"),
        ("{body.id | add:1}", 12345678901234567890124),
        ("{line.price | round}", 3),
        ("{body.total | round:2}", Decimal("1234.51")),
        ("{body.total | money}", "1,234.51"),
        ('{body.total | times:-1 | money:"$"}', "-$1,234.51"),
        ("{body.zero | money:EUR}", "0.00 EUR"),
        ('{now | add:"3 days"}', "2027-03-29T21:30:00Z"),
        ('{now | add:"3 days" | date}', "2027-03-29"),
        ('{now | add:"72 hours" | date}', "2027-03-30"),
        ("{body.day | add:“1 month”}", "2027-02-28"),
        ("{body.day | add:-1 year}", "2026-01-31"),
        ('{body.paid | date:"%d.%m.%Y %H:%M"}', "04.01.2027 01:00"),
        ("{body.paid | times:1000 | date}", "2027-01-04"),
        ("{body.nothing | date}", None),
        ('{body.nothing | default:"20270104" | date}', "2027-01-04"),
        ("{body.tags | count} {body.nothing | count}", "2 0"),
        ('{body.tags | append:"c" | keep_last:2}', ["b", "c"]),
        ("{body.tags | keep_last:5}", ["a", "b"]),
        ('{body.tags | without:"a" | without:"z"}', ["b"]),
        ('{body.nothing | append:7 | append:70 | without:"7"}', [70]),
        ('{body.nothing | without:"a"}', []),
        ('{body.tags | join} {body.tags | join:""}', "a, b ab"),
        ('{body.items | list:"sku"}', "A-1\nB-2"),
        ('{body.items | list:"sku, name"}', "A-1 · Two lines\nB-2"),
    ],
)
def test_placeholder_renders_expected_value(text, expected):
    assert repr(render_value(text)) == repr(expected)


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        '{"a": {"b": 1}}',
        "p {color: red}",
        r"\d{2,3}",
        "{yes|no}",
        "{ user { body } }",
        "{{name}}",
        "{a b}",
        "{now",
    ],
)
def test_non_placeholder_braces_render_literally(text):
    assert render_value(text) == text
    assert list_placeholder_paths(text) == validate_placeholders(text) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Hi {body.nmae}", "{body.nmae} does not exist"),
        ("Hi {bdoy.name}", "{bdoy.name} does not exist"),
        ("{body.items.2.sku}", "{body.items.2.sku} does not exist"),
        ("{body.cents | times:body.gone}", "{body.gone} does not exist"),
        ("{secrets.KEY}", "only in HTTP steps"),
        ("{body.day | times:2}", "“2027-01-31” is not a number"),
        ("{body.tricky | date}", "is not a date"),
        ("{body.cents | divide:body.zero}", "divided by zero"),
        ('{body.items | list:"nmae"}', "No item has “nmae”"),
    ],
)
def test_render_error_names_cause(text, cause):
    with pytest.raises(PlaceholderError) as exc_info:
        render_value(text)
    assert cause in exc_info.value.messages[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{body.id | shout}", "no formatter called “shout”"),
        ("{body.id | add}", "add needs a value"),
        ('{now | add:"3 dyas"}', "neither a number nor a time"),
        ('{now | add:"99999999999 days"}', "out of range"),
        ('{now | date:"YYYY"}', "takes a pattern"),
        ("{secrets.KEY | json}", "cannot go through a formatter"),
    ],
)
def test_invalid_formatter_fails_validation(text, cause):
    assert cause in validate_placeholders({"values": [text]})[0]


def test_paths_include_formatter_arguments():
    assert list_placeholder_paths({"a": ["{record.amount | times:item.rate}", "{now}"]}) == [
        "record.amount",
        "item.rate",
        "now",
    ]
