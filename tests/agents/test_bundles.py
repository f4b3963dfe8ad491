from contextlib import contextmanager
from decimal import Decimal
from io import StringIO

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from agents.agent_templates import load_agent_templates
from agents.bundles import yaml_codec
from agents.bundles.yaml_codec import load_yaml
from agents.document_cache import get_document_data
from agents.models import Agent, Version
from crm.workspace.models import AuditEntry
from tests.support.documents import build_notify_step, build_rule_group, build_sweep_trigger

CALLABLE = [{"kind": "callable"}]
TOKEN = "sk-very-secret-123"
SECRET = {"name": "SHOP", "value": TOKEN, "hosts": ["shop.example"]}


@contextmanager
def use_temporary_workspace():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def get_documents():
    return {agent.slug: get_document_data(agent) for agent in Agent.objects.all()}


def export_yaml(scenario, query=""):
    return scenario.api.get(f"agents/export/{query}").text


def apply_yaml(scenario, text, **options):
    return scenario.call_api("POST", "agents/apply/", {"yaml": text, **options})


def build_call_step(slug):
    return {"type": "call", "agent": slug}


def test_export_and_apply_round_trip_is_lossless_and_idempotent(scenario):
    with use_temporary_workspace():
        scenario.call_api("POST", "spaces/", {"key": "eu", "name": "Europe"})
        scenario.call_api(
            "POST", "members/", {"username": "bob", "spaces": ["eu"], "timezone": "Europe/Prague"}
        )
        scenario.call_api(
            "POST", "record-types/", {"key": "zone", "fields": [{"key": "code", "type": "text"}]}
        )
        link = {"key": "zone", "type": "link", "links_to": "zone"}
        scenario.call_api("POST", "record-types/", {"key": "gadget", "fields": [link]})
        scenario.call_api(
            "PATCH", "record-types/deal/", {"fields": [{"key": "stage", "options": ["Won", "Lost", "no"]}]}
        )
        shop = scenario.call_api("POST", "webhooks/", {"name": "Shop", "auth": "github", "max_in_flight": 5})
        edge_case_values = {
            "texts": ["no", "9:00", "007", "1.10", "12", "null", "a\n b \n", "{now}", "é\x85"],
            "on": Decimal("0.10"),
        }
        http_step = {"type": "http", "method": "GET", "url": "https://shop.example", "json": edge_case_values}
        scenario.create_agent(CALLABLE, slug="z-ping")
        scenario.create_agent(CALLABLE, [build_call_step("z-ping")], slug="y-pong")
        scenario.update_agent("z-ping", steps=[build_call_step("y-pong")])
        scenario.create_agent(
            [{"kind": "webhook", "webhook": "shop"}],
            [build_call_step("y-pong"), http_step],
            slug="a-first",
            budget=2.5,
        )
        on_gadget = {"kind": "record", "record_type": "gadget", "event": "created", "spaces": ["eu"]}
        scenario.create_agent(
            [on_gadget], [build_notify_step("{record.zone.code}")], slug="bobs", run_as="bob", enabled=False
        )
        scenario.create_agent(
            [build_sweep_trigger("deal", ("name", "is", "no"), schedule={"every": 5, "unit": "hours"})],
            slug="sweep",
        )
        for key in ("escalate-stale-tickets", "monday-pipeline-digest", "remind-before-renewal"):
            scenario.call_api("POST", "agents/", load_agent_templates()[key].document)
        text = export_yaml(scenario)
        before = get_documents()
    scenario.move_clock(days=3)

    assert not any(secret in text for secret in (shop["secret"], shop["url"][-20:]))
    assert "to create" in apply_yaml(scenario, text, dry_run=True)["message"]
    assert get_documents() == {}
    assert apply_yaml(scenario, text)["applied"]
    assert get_documents() == before
    assert scenario.call_api("GET", "webhooks/")["results"][0]["max_in_flight"] == 5

    row_counts = Version.objects.count(), AuditEntry.objects.count()
    assert {item["action"] for item in apply_yaml(scenario, text)["items"]} == {"unchanged"}
    assert (Version.objects.count(), AuditEntry.objects.count()) == row_counts


def test_missing_secret_blocks_apply_unless_skip_blocked(scenario):
    http_step = {
        "type": "http",
        "url": "https://shop.example",
        "headers": {"Authorization": "{secrets.SHOP}"},
    }
    with use_temporary_workspace():
        scenario.call_api("POST", "secrets/", SECRET)
        scenario.create_agent(CALLABLE, [http_step], slug="send")
        scenario.create_agent(CALLABLE, [build_call_step("send")], slug="caller")
        scenario.create_agent(CALLABLE, slug="plain")
        text = export_yaml(scenario)

    response = scenario.api.post("agents/apply/", {"yaml": text})
    assert (response.status_code, set(response.json()), get_documents()) == (
        400,
        {"agent send", "agent caller"},
        {},
    )
    assert "There is no secret “SHOP”" in response.json()["agent send"][0]
    assert yaml_codec.load_yaml(text)[0]["needs"] == {
        "secrets": [{"name": "SHOP", "hosts": ["shop.example"]}]
    }
    apply_yaml(scenario, text, skip_blocked=True)
    assert set(get_documents()) == {"plain"}
    scenario.call_api("POST", "secrets/", SECRET)
    assert apply_yaml(scenario, text)["message"] == "2 created, 2 unchanged."


def test_export_omits_inline_credentials(scenario):
    url = "https://me:pass-1@shop.example/?api_key=pass-2&page=2"
    headers = {"Authorization": "Bearer pass-3"}
    with use_temporary_workspace():
        scenario.call_api("POST", "secrets/", SECRET)
        scenario.create_agent(
            CALLABLE, [{"type": "http", "url": url, "headers": headers}, build_notify_step(TOKEN)]
        )
        text = export_yaml(scenario)
        assert ("pass-" in text, TOKEN in text, "page=2" in text) == (False, False, True)
        assert apply_yaml(scenario, text)["items"][-1]["action"] == "unchanged"

    assert "A credential was left out" in scenario.api.post("agents/apply/", {"yaml": text}).text


def test_apply_resolves_records_by_external_id_or_name_not_primary_key(scenario):
    with use_temporary_workspace():
        acme = scenario.create_record("organization", "Acme", external_id="o-1")
        beta = scenario.create_record("organization", "Beta")
        link = {"type": "update_record", "values": {"parent": beta}}
        find_step = {
            "type": "find_records",
            "record_type": "deal",
            "conditions": build_rule_group(("organization", "is", acme)),
        }
        scenario.create_agent([build_sweep_trigger("organization", ids=[acme, beta])], [link, find_step])
        text = export_yaml(scenario)
    scenario.create_record("organization", "Stranger")

    assert "no organization “Beta”" in scenario.api.post("agents/apply/", {"yaml": text}).text
    beta = scenario.create_record("organization", "Beta")
    acme = scenario.create_record("organization", "Acme Inc", external_id="o-1")
    apply_yaml(scenario, text)
    saved = get_documents()["it"]
    assert saved["triggers"][0]["records"]["ids"] == [acme, beta]
    assert saved["steps"][0]["values"] == {"parent": beta}
    assert saved["steps"][1]["conditions"]["rules"][0]["value"] == acme


HANDWRITTEN_YAML = """\ufeff# By hand
name: 2027
enabled: yes
once_per_record: off
budget: 19.90
triggers:
- kind: schedule
  schedule: {every: 2, unit: days, at: 9:30, start: 2027-02-01, holidays: NO}
  records:
    type: subscription_item
    conditions:
      rules:
      - {field: next_renewal, op: on, value: 2027-03-01}
      - {field: flagged, op: is, value: no}
steps:
- type: set
  values: &shared
    country: no
    on: 12:30
    zip: 01234
    phone: +420123456789
    id: 12345678901234567890123
    price: 0.10
    name: {record.name}
    soon: {now | add:"3 days"}
- type: set
  values: {<<: *shared, country: se}
""".replace("\n", "\r\n")


def test_handwritten_yaml_scalars_are_parsed_by_field_type(scenario, tmp_path):
    (file := tmp_path / "agent.yaml").write_bytes(HANDWRITTEN_YAML.encode())
    stdout = StringIO()

    for _ in range(2):
        call_command("apply_agents", file, "--yes", stdout=stdout)

    [saved] = get_documents().values()
    assert [saved[key] for key in ("name", "enabled", "once_per_record")] == ["2027", True, "off"]
    schedule = {"every": 2, "unit": "days", "at": "09:30", "start": "2027-02-01", "holidays": "NO"}
    assert saved["triggers"][0]["schedule"] == schedule
    texts = {
        "country": "no",
        "on": "12:30",
        "zip": "01234",
        "phone": "+420123456789",
        "name": "{record.name}",
    }
    values = texts | {"id": 12345678901234567890123, "price": Decimal("0.10"), "soon": '{now | add:"3 days"}'}
    assert [step["values"] for step in saved["steps"]] == [values, values | {"country": "se"}]
    assert stdout.getvalue().startswith("Create: agent 2027\n")
    assert stdout.getvalue().endswith(
        "1 created.\nNothing to change: the workspace already matches the file.\n"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"just words", "must hold an agent"),
        (b"name: a\nname: b", "Line 2: “name” is given twice"),
        (b"name: {record.name} is late", "Line 1.*needs quotes"),
        (b"steps:\n\t- a", "Line 2.*not tabs"),
        (b"```yaml\nname: a\n```", "Line 1.*Take away the lines with ```"),
        ("slug:\xa0a\nname: a".encode(), "Line 1 has a no-break space"),
        (b"name: caf\xe9", "UTF-8"),
        (b"a: &a [*a]", "nested at most"),
        (b"agents: []\nwebhook: [x]", "webhook: Unknown key"),
        (b"name: x\nsteps: []", "1 blocked"),
    ],
)
def test_invalid_file_raises_command_error_with_cause(admin, tmp_path, content, cause):
    (file := tmp_path / "agents.yaml").write_bytes(content)

    with pytest.raises(CommandError, match=cause):
        call_command("apply_agents", file, stdout=StringIO())


@pytest.mark.parametrize(("typed", "applied"), [("y\n", True), ("\n", False), ("", False)])
def test_interactive_apply_requires_confirmation(admin, tmp_path, monkeypatch, typed, applied):
    (file := tmp_path / "agent.yaml").write_bytes(HANDWRITTEN_YAML.encode())
    terminal = StringIO(typed)
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)

    call_command("apply_agents", file, stdout=StringIO())

    assert Agent.objects.exists() is applied


def test_apply_enforces_member_permissions(scenario, make_member, make_api_client):
    scenario.create_agent(CALLABLE)
    bob = make_api_client(make_member("bob"))
    text = export_yaml(scenario)

    assert bob.post("agents/apply/", {"yaml": text}).status_code == 200
    for modified_yaml in (
        text.replace("name: it", "name: Mine"),
        text.replace("username: admin", "username: root"),
    ):
        assert "admin can" in bob.post("agents/apply/", {"yaml": modified_yaml}).text
    assert "members" not in bob.get("agents/export/").text


def test_expired_one_time_schedule_is_applied_with_note(scenario):
    with use_temporary_workspace():
        once = {"kind": "schedule", "schedule": {"once": "2027-01-05T10:00"}}
        assert scenario.create_agent([once])["warnings"] == {}
        text = export_yaml(scenario)
    scenario.move_clock(days=3)

    [item] = [item for item in apply_yaml(scenario, text)["items"] if item["kind"] == "agent"]

    assert item["action"] == "create"
    assert item["notes"] == ["triggers.0.schedule: All its times are in the past, so it will not run."]


def test_new_agent_diff_includes_limits(scenario):
    text = "{name: Capped, daily_limit: 1500, triggers: [{kind: on_demand}], steps: []}"

    [item] = apply_yaml(scenario, text, dry_run=True)["items"]

    [limits] = [difference["after"] for difference in item["differences"] if difference["where"] == "Limits"]
    assert "At most 1,500 successful runs a day." in limits


def test_aliases_of_long_text_are_refused():
    content = f"text: &text {'x' * 100_000}\ncopies: [{', '.join(['*text'] * 3000)}]"

    with pytest.raises(ValidationError, match="characters, aliases spelled out"):
        load_yaml(content)


@pytest.mark.parametrize("prefix", ["[", "- "])
def test_deep_nesting_is_rejected(prefix):
    with pytest.raises(ValidationError, match="nested at most"):
        load_yaml(prefix * 200_000)


def test_apply_makes_few_queries_per_changed_agent(scenario):
    query_counts = []
    for agent_count in (1, 11):
        with use_temporary_workspace():
            for index in range(agent_count):
                scenario.create_agent(CALLABLE, [build_notify_step("Old subject")], f"agent-{index}")
            text = export_yaml(scenario).replace("Old subject", "New subject")
            with CaptureQueriesContext(connection) as queries:
                assert apply_yaml(scenario, text)["message"].startswith(f"{agent_count} updated")
        query_counts.append(len(queries))

    assert query_counts[1] - query_counts[0] <= 10 * 14


def test_apply_reports_conflict_on_both_new_agents(scenario):
    triggers = [{"kind": "on_demand", "record_type": "deal"}]
    steps = [{"type": "update_record", "values": {"stage": "Won"}}]
    text = yaml_codec.dump_yaml([{"name": name, "triggers": triggers, "steps": steps} for name in "AB"])

    items = apply_yaml(scenario, text)["items"]

    assert [item["notes"] for item in items] == [
        [f"This agent and “{name}” (switched off) both write Stage on Deal records. The later run wins."]
        for name in "BA"
    ]
