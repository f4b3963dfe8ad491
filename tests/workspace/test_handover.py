import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from crm.jobs import tasks as job_tasks
from crm.models import Record
from crm.workspace.models import Member
from runs.models import Run

ON_NEW_LEAD = [{"kind": "record", "record_type": "lead", "event": "created"}]
ASSIGN_TO_ANN = {"type": "assign", "members": ["ann"]}
HANDOVER_PATH = "members/ann/hand-over/"


@pytest.fixture(autouse=True)
def create_members(scenario):
    for username in ("ann", "bob"):
        scenario.call_api("POST", "members/", {"username": username})
    scenario.call_api("POST", "teams/", {"key": "sales", "name": "Sales", "members": ["ann"]})


def hand_over(scenario, **options):
    return scenario.call_api("POST", HANDOVER_PATH, {"successor": "bob", **options})


def list_owners():
    return list(Record.objects.order_by("pk").values_list("owner__username", flat=True))


def list_run_results():
    return list(Run.objects.order_by("pk").values_list("status", "error"))


def test_suspended_queued_and_later_runs_succeed_after_a_handover(scenario):
    steps = [
        {"type": "wait", "seconds": 60},
        ASSIGN_TO_ANN,
        {"type": "assign", "team": "sales"},
        {"type": "notify", "to": ["ann"], "subject": "New lead"},
        {"type": "update_record", "values": {"owner": "ann"}},
    ]
    scenario.create_agent(ON_NEW_LEAD, steps, run_as="ann")
    suspended_lead_id = scenario.create_record("lead", "Suspended")
    scenario.run_until_idle()
    scenario.call_api("POST", "agents/it/run/", {"records": [suspended_lead_id]})
    scenario.create_record("lead", "Unrouted", owner="ann")

    job = hand_over(scenario)["job"]
    scenario.create_record("lead", "Later")
    scenario.run_until_idle()
    scenario.advance_clock(minutes=2)

    agent = scenario.call_api("GET", "agents/it/")
    assert (agent["run_as"], agent["enabled"], agent["access_problems"]) == ("bob", True, [])
    assert (agent["steps"][1]["members"], agent["steps"][3]["to"]) == (["bob"], [{"member": "bob"}])
    assert job["message"] == "Handed 1 record over to bob."
    assert list_run_results() == [("succeeded", "")] * 4
    assert list_owners() == ["bob"] * 3
    assert not Member.objects.get(username="ann").is_active


def test_open_and_later_approvals_pass_to_the_successor(scenario):
    approval_step = {"type": "approval", "approvers": ["ann"]}
    scenario.create_agent(ON_NEW_LEAD, [approval_step, approval_step])
    scenario.create_record("lead", "Lead")
    scenario.run_until_idle()

    hand_over(scenario)
    scenario.call_api("POST", f"runs/{Run.objects.get().pk}/approve/")
    scenario.run_until_idle()

    assert [item["approvers"] for item in scenario.call_api("GET", "approvals/")["results"]] == [["bob"]] * 2


def test_missing_access_blocks_the_handover_until_it_is_granted(scenario, api):
    scenario.call_api("POST", "spaces/", {"key": "eu", "name": "EU"})
    scenario.call_api("PATCH", "members/ann/", {"spaces": ["eu"]})
    scenario.call_api("POST", "webhooks/", {"name": "Leads", "shared_with": ["ann"]})
    scenario.create_agent([{"kind": "webhook", "webhook": "leads"}], run_as="ann")
    scenario.create_record("lead", "Lead", owner="ann", space="eu")

    response = api.post(HANDOVER_PATH, {"successor": "bob"})
    assert response.json()["successor"] == [
        "bob needs access to the space “EU”, for the records and the agent “it”.",
        "bob needs access to the webhook “Leads”, for the agent “it”.",
    ]
    assert Member.objects.get(username="ann").is_active

    hand_over(scenario, grant_access=True)
    assert scenario.call_api("GET", "agents/it/")["access_problems"] == []
    assert scenario.call_api("GET", "members/bob/")["spaces"] == ["eu"]


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"role": "editor"}, "needs the role member or admin"),
        ({"is_active": False}, "Choose an active member"),
    ],
)
def test_unsuitable_successor_is_rejected(scenario, api, values, expected_message):
    scenario.create_agent(ON_NEW_LEAD, run_as="ann")
    scenario.call_api("PATCH", "members/bob/", values)

    response = api.post(HANDOVER_PATH, {"successor": "bob", "grant_access": True})

    assert expected_message in response.json()["successor"][0]


def test_handover_after_deactivation_enables_only_the_agents_that_it_disabled(scenario):
    scenario.create_agent(ON_NEW_LEAD, run_as="ann")
    scenario.create_agent(ON_NEW_LEAD, slug="off", run_as="ann", enabled=False)
    scenario.call_api("DELETE", "members/ann/")

    hand_over(scenario)

    assert [scenario.call_api("GET", f"agents/{slug}/")["enabled"] for slug in ("it", "off")] == [True, False]


def test_rules_are_listed_but_not_rewritten(scenario):
    conditions = {"rules": [{"field": "owner", "op": "is", "value": "ann"}]}
    steps = [{"type": "update_record", "values": {"owner": "ann", "name": "ann"}}]
    scenario.create_agent([ON_NEW_LEAD[0] | {"conditions": conditions}], steps)

    inventory = scenario.call_api("GET", HANDOVER_PATH)
    hand_over(scenario)

    agent = scenario.call_api("GET", "agents/it/")
    assert [inventory[key] for key in ("naming_agents", "agents_with_rules", "teams")] == [
        ["it"],
        ["it"],
        ["sales"],
    ]
    assert agent["triggers"][0]["conditions"]["rules"][0]["value"] == "ann"
    assert agent["steps"][0]["values"] == {"owner": "bob", "name": "ann"}


def test_background_job_skips_records_that_were_reassigned(scenario, monkeypatch):
    monkeypatch.setattr("runs.handover.records.TransferRecordsHandler.batch_size", 2)
    record_ids = [scenario.create_record(key, "Record", owner="ann") for key in ("lead", "deal", "task")]

    assert hand_over(scenario, parts=["records"])["job"]["status"] == "running"
    scenario.update_record(record_ids[2], owner="admin")
    job_tasks.run_pending_jobs.run()

    assert list_owners() == ["bob", "bob", "admin"]
    assert scenario.call_api("GET", "teams/sales/")["members"] == ["ann"]


def test_email_to_an_earlier_assignee_reaches_the_successor(scenario, mail_server):
    scenario.call_api("PATCH", "members/bob/", {"email": "bob@example.com", "email_notifications": False})
    email_step = {"type": "email", "to": ["{steps.owner}"], "subject": "Follow up", "text": "Call them."}
    scenario.create_agent(
        ON_NEW_LEAD, [ASSIGN_TO_ANN | {"id": "owner"}, {"type": "wait", "seconds": 60}, email_step]
    )
    scenario.create_record("lead", "Lead")
    scenario.run_until_idle()

    hand_over(scenario)
    scenario.advance_clock(minutes=2)

    assert list_run_results() == [("succeeded", "")]
    assert Run.objects.get().journal.get(type="email", path="email").input["to"] == ["bob@example.com"]


def test_reactivation_clears_the_successor(scenario):
    hand_over(scenario)
    assert scenario.call_api("GET", "members/ann/")["successor"] == "bob"

    assert scenario.call_api("PATCH", "members/ann/", {"is_active": True})["successor"] is None


def list_missing_access(scenario):
    inventory = scenario.call_api("GET", f"{HANDOVER_PATH}?successor=bob")
    return [item["message"] for item in inventory["missing_access"]]


@pytest.mark.parametrize("sender", ["{record.owner}", "{steps.rep}"])
def test_successor_needs_a_mailbox_that_the_agent_may_use(scenario, mail_server, sender):
    scenario.call_api("POST", "members/", {"username": "olga"})
    for owner, shared_with in (("ann", ["olga"]), ("bob", [])):
        values = {"name": owner, "address": f"{owner}@example.com", "smtp_url": "smtp://127.0.0.1:1"}
        scenario.call_api("POST", "mailboxes/", values | {"owner": owner, "shared_with": shared_with})
    email_step = {"type": "email", "mailbox": sender, "to": ["a@example.com"], "subject": "Hi", "text": "Hi"}
    scenario.create_agent(ON_NEW_LEAD, [ASSIGN_TO_ANN | {"id": "rep"}, email_step], run_as="olga")

    assert list_missing_access(scenario) == [
        "bob needs to own a mailbox that olga may use, for the agent “it”."
    ]
    scenario.call_api("PATCH", "mailboxes/bob/", {"shared_with": ["olga"]})
    assert list_missing_access(scenario) == []


@pytest.mark.parametrize(
    "step",
    [
        {"type": "notify", "to": ["ann"], "subject": "Hi", "via": ["email"]},
        {"type": "notify", "to": [{"team": "sales"}], "subject": "Hi", "via": ["email"]},
        {"type": "email", "to": ["{record.owner.email}"], "subject": "Hi", "text": "Hi"},
    ],
)
def test_successor_needs_an_email_address(scenario, mail_server, step):
    scenario.call_api("PATCH", "members/ann/", {"email": "ann@example.com"})
    scenario.create_agent(ON_NEW_LEAD, [step])

    assert list_missing_access(scenario) == ["bob needs an email address, for the agent “it”."]
    scenario.call_api("PATCH", "members/bob/", {"email": "bob@example.com"})
    assert list_missing_access(scenario) == []


def test_absent_successor_cannot_be_the_only_assignee(scenario):
    scenario.call_api("PATCH", "members/bob/", {"away_until": "2027-02-01"})
    scenario.create_agent(ON_NEW_LEAD, [{"type": "assign", "team": "sales"}])

    assert list_missing_access(scenario) == ["bob needs to return from their absence, for the agent “it”."]
    scenario.update_agent(steps=[{"type": "assign", "team": "sales", "fallback": "admin"}])
    assert list_missing_access(scenario) == []


def test_preview_lists_the_spaces_that_the_agents_gain(scenario, page_client):
    scenario.call_api("POST", "spaces/", {"key": "mergers", "name": "Mergers"})
    successor = scenario.call_api("PATCH", "members/bob/", {"spaces": ["mergers"]})
    scenario.create_agent(ON_NEW_LEAD, run_as="ann")
    page_url = f"/admin/members/{Member.objects.get(username='ann').pk}/deactivate/"

    page = page_client.get(page_url, {"successor": successor["id"], "parts": "agents"})

    assert "will also read and act on the records in Mergers" in page.text
    assert scenario.call_api("GET", f"{HANDOVER_PATH}?successor=bob")["gained_spaces"] == ["mergers"]


def test_preview_query_count_is_independent_of_agent_count(scenario, page_client, http_server):
    secret = {"name": "SHOP", "value": "token", "hosts": [http_server.host], "shared_with": ["ann"]}
    scenario.call_api("POST", "secrets/", secret)
    steps = [{"type": "http", "url": http_server.url, "headers": {"X-Key": "{secrets.SHOP}"}}]
    member_ids = dict(Member.objects.values_list("username", "pk"))
    url = f"/admin/members/{member_ids['ann']}/deactivate/?successor={member_ids['bob']}&parts=agents"
    query_counts = []
    for slugs in ("a", "bcde"):
        for slug in slugs:
            scenario.create_agent(ON_NEW_LEAD, steps, f"own-{slug}", run_as="ann")
            scenario.create_agent(ON_NEW_LEAD, [ASSIGN_TO_ANN], f"naming-{slug}")
        page_client.get(url)
        with CaptureQueriesContext(connection) as queries:
            assert "needs access to the secret" in page_client.get(url).text
        query_counts.append(len(queries))

    assert query_counts[0] == query_counts[1]


def test_owner_mailbox_placeholder_requires_no_mailbox_without_owner(scenario, mail_server):
    smtp_url = "smtp://{}:{}".format(*mail_server.server_address)
    for name, owner in (("personal", "ann"), ("support", None)):
        values = {"name": name, "owner": owner, "address": f"{name}@example.com", "shared_with": ["ann"]}
        scenario.call_api("POST", "mailboxes/", values | {"smtp_url": smtp_url})
    step = {"type": "email", "mailbox": "{record.owner}", "to": ["{record}"], "subject": "Hi", "text": "Hi"}
    scenario.create_agent(ON_NEW_LEAD, [step], run_as="ann")

    inventory = scenario.call_api("GET", f"{HANDOVER_PATH}?successor=bob")

    assert [item["message"] for item in inventory["missing_access"]] == [
        "bob needs access to the mailbox “personal”, for the agent “it”.",
        "bob needs to own a mailbox, for the agent “it”.",
    ]


def test_missing_access_names_only_first_agents(scenario):
    scenario.call_api("PATCH", "members/bob/", {"role": "editor"})
    for slug in "abcdef":
        scenario.create_agent(ON_NEW_LEAD, slug=slug, run_as="ann")

    [item] = scenario.call_api("GET", f"{HANDOVER_PATH}?successor=bob")["missing_access"]

    assert item["message"].endswith("the agent “c”, the agent “d” and 2 more agents.")
