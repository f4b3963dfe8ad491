"""Pages, API and commands that read or write agents."""

import tempfile
from itertools import batched
from pathlib import Path

from django.test import Client
from django.utils import timezone

from agents.services.drafts import create_draft
from tests.agents.forms import WizardClient
from tests.benchmarks.features.runner import register_case
from tests.benchmarks.features.step_cases import build_items
from tests.benchmarks.features.workspace_cases import ALL_DEALS, OFFICE_HOURS
from tests.support.documents import build_rule_group
from tests.support.http_server import FakeHttpServer
from tests.support.integrations import LoopbackMcpServer, build_action_step

ON_DEAL = [{"kind": "on_demand", "record_type": "deal"}]
ON_DEAL_UPDATE = [{"kind": "record", "record_type": "deal", "event": "updated"}]
IS_WON = build_rule_group(("record.stage", "is", "Won"))
WAIT_STEP = {"type": "wait", "for": IS_WON, "timeout": {"amount": 2, "unit": "days"}}


def build_switch_step(case_count):
    cases = [
        {
            "conditions": build_rule_group(("record.amount", "is", index)),
            "steps": [{"type": "set", "values": {"index": index}}],
        }
        for index in range(case_count)
    ]
    return {"type": "switch", "cases": cases}


@register_case(20, "agents with editors, a team, a variable, state, a switch and a wait")
def measure_agents(workspace, size):
    editor, *_ = workspace.create_members(2, role="editor")
    workspace.call_api("POST", "teams/", {"key": "sales", "name": "Sales", "members": [editor.username]})
    variable = workspace.call_api("POST", "variables/", {"name": "REGION", "value": "EU"})
    steps = [
        {"type": "assign", "team": "sales"},
        {"type": "set_state", "values": {"region": "{vars.REGION}"}},
        build_switch_step(2),
        WAIT_STEP,
    ]
    for index in range(size):
        workspace.create_agent(
            ON_DEAL_UPDATE, steps, f"agent-{index}", editors=[editor.username], on_new_run="replace"
        )
    editor_client = Client()
    editor_client.force_login(editor)
    workspace.measure_page("agent list, as a listed editor", "agents/", client=editor_client)
    workspace.measure_api("agent list", "GET", "agents/")
    workspace.measure_page("search palette", "search/", {"s": "agent"})
    workspace.measure_page("manual", "manual/flow.md")
    workspace.measure_page("template gallery", "templates/")
    workspace.measure_page("template setup", "templates/flag-stalled-deals/")
    workspace.measure_api("templates", "GET", "templates/")
    workspace.measure_api("create from a template", "POST", "templates/flag-stalled-deals/", {})
    workspace.measure_page("dependents of a field", "record-types/deal/fields/amount/delete/")
    workspace.measure_page("dependents of a variable", f"variables/{variable['id']}/delete/")
    workspace.measure_api("dependents of a field", "GET", "dependents/?kind=field&name=deal.stage")
    workspace.measure_api("edit the variable", "PATCH", f"variables/{variable['id']}/", {"value": "US"})
    workspace.measure_api("edit the team", "PATCH", "teams/sales/", {"members": ["member0", "member1"]})
    workspace.measure_api("edit a member", "PATCH", "members/member1/", {"away_until": "2027-02-01"})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "agents.yaml")
        workspace.measure_command("export_agents", "export_agents", "--output", path)
        workspace.measure_command("apply_agents, unchanged", "apply_agents", path, "--yes")
        path.write_text(path.read_text().replace("amount: 2", "amount: 3"))
        workspace.measure_command("apply_agents, all changed", "apply_agents", path, "--yes")


@register_case(4, "cases in a switch, and 5 times as many runs")
def measure_diagram(workspace, size):
    run = workspace.measure_runs("switch", [build_switch_step(size)], workspace.create_deals(size * 5))
    path = f"agents/{run.agent.slug}/"
    workspace.measure_page("agent with its diagram", path)
    workspace.measure_page("step counts", f"{path}step-counts/")
    workspace.measure_api("step counts", "GET", f"{path}step-counts/")


@register_case(500, "runs")
def measure_run_search(workspace, size):
    workspace.create_agent(ON_DEAL)
    for record_ids in batched(workspace.create_deals(size), 500):
        workspace.call_api("POST", "agents/it/run/", {"records": record_ids, "input": {"note": "Renewal"}})
    for description, text in ("a record's name", "Deal 1"), ("no match", "absent"):
        workspace.measure_page(description, "runs/", {"q": text})
        workspace.measure_api(description, "GET", f"runs/?search={text}")


@register_case(100, "deals, each edited twice")
def measure_backtest(workspace, size):
    workspace.call_api(
        "POST", "business-calendars/", {"name": "Office", "timezone": "UTC", "hours": OFFICE_HOURS}
    )
    workspace.create_deals(size)
    for stage in "Engaging", "Won":
        workspace.move_clock(days=1)
        workspace.call_api("POST", "records/edit-matches/", ALL_DEALS | {"values": {"stage": stage}})
    workspace.move_clock(days=5)
    steps = [WAIT_STEP | {"timeout": {"amount": 12, "unit": "business_hours"}}]
    document = workspace.create_agent(ON_DEAL_UPDATE, steps, enabled=False)
    workspace.measure_api("backtest with a wait", "POST", "agents/backtest/", {"agent": document, "days": 30})
    workspace.measure_page("backtest with a wait", "agents/it/backtest/")


@register_case(100, "operations with 50 properties")
def measure_integrations(workspace, size):
    properties = {f"field{index}": {"type": "string", "description": "A value. " * 10} for index in range(50)}
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Order"}}}
    specification = {
        "openapi": "3.0.3",
        "paths": {
            f"/orders{index}": {
                "post": {"operationId": f"create{index}", "requestBody": {"content": content}}
            }
            for index in range(size)
        },
        "components": {"schemas": {"Order": {"type": "object", "properties": properties}}},
    }
    with FakeHttpServer() as server:
        values = {"name": "shop", "kind": "openapi", "base_url": server.url, "spec": specification}
        path = f"integrations/{workspace.measure_api('import', 'POST', 'integrations/', values)['id']}/"
        workspace.measure_api("import again", "PATCH", path, {"spec": specification})
        workspace.measure_list("integrations")
        workspace.measure_page("operations", f"{path}operations/")
        workspace.measure_api("operations", "GET", f"{path}operations/")
        document = {
            "name": "Draft",
            "triggers": ON_DEAL,
            "steps": [{"type": "action", "integration": "shop"}],
        }
        draft = create_draft(member=workspace.admin, now=timezone.now(), document=document)
        workspace.measure_page("operation picker", f"agents/drafts/{draft.pk}/steps/")
        workspace.measure_runs("action", [build_action_step("create1", body={"field1": "a"})])


@register_case(20, "tools; the server's CPU time is included")
def measure_mcp(workspace, size):
    def search_accounts(query: str, country: str = "", limit: int = 10) -> list[str]:
        return [query]

    with LoopbackMcpServer().serve_requests() as server:
        for index in range(size - 1):
            server.tools.add_tool(search_accounts, name=f"search{index}", description="A search. " * 20)
        values = {"name": "accounts", "kind": "mcp", "url": server.url}
        path = f"integrations/{workspace.measure_api('import', 'POST', 'integrations/', values)['id']}/"
        workspace.measure_api("import again", "POST", f"{path}refresh/", {})
        workspace.measure_page("tools", f"{path}operations/")
        assert workspace.measure_api("tools", "GET", f"{path}operations/")["count"] == size
        workspace.measure_runs("call a tool", [build_action_step("search0", "accounts", query="Acme")])


@register_case(5, "HTTP steps, each with a sample of 20 items")
def measure_step_tests(workspace, size):
    with FakeHttpServer() as server:
        server.responder = lambda request: (200, {}, {"data": build_items(0, 20)})
        steps = [{"id": f"fetch{index}", "type": "http", "url": server.url} for index in range(size)]
        workspace.create_agent([{"kind": "on_demand"}], steps)
        for step in steps:
            body = {"step": step["id"], "confirm": True}
            assert not workspace.measure_api("test the last step", "POST", "agents/it/step-tests/", body)[
                "error"
            ]
        workspace.measure_api("samples", "GET", "agents/it/samples/")
        form = WizardClient(workspace.page_client, "/admin/agents/it/edit/").open_stage("steps")
        path = f"steps.{size - 1}"
        with workspace.measure_cost("Page: open the last step"):
            form.press_button(f"{path}:open")
        form.press_button(f"{path}:test")
        with workspace.measure_cost("Page: test the last step"):
            form.press_button(next(name for name in form.page.buttons if name.startswith(f"{path}:test:")))
        assert len(server.received) == size + 1
