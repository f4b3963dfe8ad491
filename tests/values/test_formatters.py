"""Text, list and link placeholders, rendered by a real run."""

import csv
import io

import pytest
import time_machine
from markdown_it import MarkdownIt

from tests.support.steps import ON_DEMAND


@pytest.fixture
def render_values(run_steps):
    def render_in_set_step(values, **options):
        run = run_steps({"type": "set", "values": values}, **options)
        assert run.status == "succeeded", run.error
        return run.output

    return render_in_set_step


CASES = [
    ("Ada KING", "lower", "ada king"),
    ("Straße", "upper", "STRASSE"),
    ("ada o'neil's TEAM", "title", "Ada O'Neil's Team"),
    (" a b\n", "trim", "a b"),
    (" Ada  King ", 'split:" " | first', "Ada"),
    ("a, b,c", 'split:","', ["a", "b", "c"]),
    ([1, 2, 3], "last", 3),
    ([], 'first | default:"none"', "none"),
    ("1-2-3", 'replace:"-",""', "123"),
    ("a,b", 'replace: ",", "|" | upper', "A|B"),
    ("abcdef", "truncate:4", "abc…"),
    ("abcd", "truncate:4", "abcd"),
    ("Ada@Mail.Example.com", "domain", "mail.example.com"),
    ('"King, Ada" <ada@example.com>', "domain", "example.com"),
    ("https://www.Example.com:8443/a@b?c=d@e.f", "domain", "example.com"),
    ("www.example.com/about", "domain", "example.com"),
    ("", 'domain | default:"none"', "none"),
    (
        "<title>T</title><style>p{}</style><h1>Hi</h1><p>a_b <b>R&amp;D</b><br>next&nbsp;line</p>"
        "<ul><li>x</li></ul><table><tr><td>1</td><td>2</td></tr><tr><td>3</td></tr></table>",
        "plain_text",
        "Hi\n\na_b R&D\nnext line\n\n- x\n\n1 2\n3",
    ),
    ('{"a": [1]}', "from_json", {"a": [1]}),
    ('<a id="1"><b>é</b><b>y</b></a>', "from_xml", {"a": {"@id": "1", "b": ["é", "y"]}}),
    ("2027-01-01", "days_since", 9),
    ("2027-01-09T23:59:00Z", "days_since", 1),
    ("2027-01-01", 'days_since:"2026-12-30"', -2),
    ([{"a": 1}, {"b": "=1+1", "a": -2}], "csv", '"a","b"\r\n"1",""\r\n"-2","\'=1+1"\r\n'),
    ([], 'csv:"name, amount"', '"name","amount"\r\n'),
]


def test_formatters_return_the_documented_values(render_values):
    with time_machine.travel("2027-01-10T00:01:00Z"):
        output = render_values(
            {f"v{index}": f"{{input.v{index} | {pipes}}}" for index, (_, pipes, _) in enumerate(CASES)},
            input={f"v{index}": value for index, (value, _, _) in enumerate(CASES)},
        )

    assert output == {f"v{index}": expected for index, (_, _, expected) in enumerate(CASES)}


@pytest.mark.parametrize(
    ("value", "pipes", "expected"),
    [
        ("Ada King", "domain", "is not an email address or a URL"),
        ("{", "from_json", "is not JSON"),
        ("<a>", "from_xml", "is not XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "from_xml", "entities"),
        ("<a>" * 500 + "</a>" * 500, "from_xml", "nested"),
        ("<div>" * 5000, "plain_text", "nested"),
        ("a" * 100_000, f'replace:"a","{"b" * 200}"', "at most 10 MiB"),
    ],
    ids=range(7),
)
def test_invalid_value_fails_the_step_with_the_cause(run_steps, value, pipes, expected):
    run = run_steps({"type": "set", "values": {"v": f"{{input.v | {pipes}}}"}}, input={"v": value})

    assert run.status == "failed"
    assert expected in run.error


@pytest.mark.parametrize(
    "pipes", ['replace:"a"', "truncate:0", "keep_last:0", "keep_last:1.5", "append", "table"]
)
def test_invalid_argument_is_rejected_on_save(api, pipes):
    steps = [{"type": "set", "values": {"v": f"{{input.v | {pipes}}}"}}]
    response = api.post("agents/", {"name": "A", "triggers": ON_DEMAND, "steps": steps})

    assert response.status_code == 400
    assert f"{pipes.partition(':')[0]} " in response.content.decode()


def test_table_and_csv_of_records_use_labels_and_keep_text_literal(run_steps, post_record):
    name = "A | *B* [c](http://d) <i> `e` _f_ g_h &amp;"
    post_record("deal", name=name, amount=1234567)
    post_record("deal", name="@B", amount="0.5")
    values = {"table": '{steps.deals.records | table:"name, amount"}', "csv": "{steps.deals.records | csv}"}

    run = run_steps(
        {"id": "deals", "type": "find_records", "record_type": "deal"}, {"type": "set", "values": values}
    )

    html = MarkdownIt().enable("table").render(run.output["table"])
    assert "<th>Name</th>" in html
    assert "<td>A | *B* [c](http://d) &lt;i&gt; `e` _f_ g_h &amp;amp;</td>" in html
    assert '<td style="text-align:right">1,234,567.00</td>' in html
    rows = csv.DictReader(io.StringIO(run.output["csv"]))
    assert {row["Name"]: row["Amount"] for row in rows} == {name: "1234567", "'@B": "0.5"}


def test_record_and_run_urls_open_their_pages(run_steps, post_record, admin_client, settings):
    settings.NIGHTDESK_URL = "http://testserver"
    deal_id = post_record("deal", name="Renewal")

    run = run_steps(
        {"type": "set", "values": {"record": "{record.url}", "run": "{run.url}"}}, on=("deal", deal_id)
    )

    assert run.output["run"] == f"http://testserver/admin/runs/{run.pk}/"
    assert admin_client.get(run.output["run"]).status_code == 200
    assert b"Renewal" in admin_client.get(run.output["record"]).content


def test_input_named_run_takes_precedence(render_values):
    assert render_values({"v": "{run.url}"}, input={"run": {"url": "theirs"}}) == {"v": "theirs"}
