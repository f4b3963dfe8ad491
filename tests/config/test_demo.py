"""Demo data, and the agent templates executed against its records."""

import re

import pytest
from django.core import mail
from django.utils import timezone

from agents.agent_templates import load_agent_templates
from agents.models import Agent, Draft
from agents.services.drafts import save_draft
from config.demo import seed_empty_workspace
from config.demo.records import add_records
from crm.models import Record
from crm.workspace.models import MemberEmail
from runs.models import Run
from runs.triggers.stalls import is_routing_stalled
from tests.support.html import get_page_text


@pytest.fixture
def enable_template(scenario, page_client, make_member):
    """Yield a function that creates an enabled agent from a template, with the demo records loaded."""
    add_records(owners=["admin", make_member("maya").username, None], now=timezone.now())

    def enable_agent(key, **trigger):
        assert load_agent_templates()[key].hint in get_page_text(
            page_client.post(f"/admin/templates/{key}/", follow=True)
        )
        draft = Draft.objects.get()
        draft.document["triggers"][0] |= trigger
        save_draft(draft=draft, now=timezone.now(), enabled=True)

    yield enable_agent
    assert set(Run.objects.exclude(reason="missed").values_list("status", flat=True)) == {"succeeded"}


def test_stale_tickets_are_escalated_once(scenario, enable_template):
    enable_template("escalate-stale-tickets")
    for day in range(4):
        scenario.advance_to_day(day)

    assert len(Run.objects.all()) == len({run.record_id for run in Run.objects.all()}) == 3
    assert "Stale ticket: Export stops at 10,000 rows" in scenario.pop_notification_subjects()


def test_renewal_creates_one_reminder_or_only_task_if_unowned(scenario, enable_template, list_record_values):
    enable_template("remind-before-renewal")
    scenario.advance_to_day(0, hour=9)
    scenario.advance_to_day(1, hour=9)
    assert sorted(scenario.pop_notification_subjects()) == [
        "Alder & Finch: Team plan renews on 2027-01-16",
        "Brightwater Labs: Lab plan renews on 2027-01-30",
    ]

    scenario.advance_to_day(70, hour=9)

    assert scenario.pop_notification_subjects() == []
    assert list_record_values("task")[-1]["name"] == "Prepare the renewal of Cobalt Freight: Fleet plan"


def test_feedback_is_requested_for_recently_ended_project(scenario, enable_template, list_record_values):
    enable_template("ask-for-feedback")
    scenario.advance_to_day(0, hour=10)
    scenario.advance_to_day(1, hour=10)

    assert scenario.pop_notification_subjects() == ["Ask for feedback on Warehouse pilot"]
    assert list_record_values("task")[-1]["due_date"] == "2027-01-06"


def test_feedback_request_is_emailed_when_email_is_configured(scenario, page_client, settings):
    settings.NIGHTDESK_EMAIL_IS_SET_UP = True
    add_records(owners=["admin"] * 3, now=timezone.now())
    page_client.post("/admin/templates/ask-for-feedback/")
    save_draft(draft=Draft.objects.get(), now=timezone.now(), enabled=True)
    scenario.advance_to_day(0, hour=10)

    assert [email.subject for email in mail.outbox] == ["How did Warehouse pilot go?"]


def test_order_creates_new_customer_and_preserves_existing_customer(
    scenario, enable_template, list_record_values, webhook, deliver_payload
):
    enable_template("customers-from-shop-orders", webhook=webhook.slug)
    existing_people = list_record_values("person")

    deliver_payload(
        webhook, {"customer": {"email": "PRIYA.raman@example.com", "first_name": "P", "phone": None}}
    )
    deliver_payload(
        webhook, {"customer": {"email": "new@example.com", "first_name": "Ann", "last_name": "Lee"}}
    )
    deliver_payload(webhook, {"customer": None})
    scenario.run_until_idle()

    assert [person["name"] for person in list_record_values("person")] == [
        *(person["name"] for person in existing_people),
        "Ann Lee",
    ]
    assert scenario.pop_notification_subjects() == ["New customer: Ann Lee"]


def test_each_owner_gets_one_monday_digest(scenario, enable_template):
    enable_template("monday-pipeline-digest")
    scenario.advance_to_day(0)

    assert sorted(scenario.pop_notification_subjects()) == [
        "Your open deals: 2, worth 60,900.00",
        "Your open deals: 3, worth 133,750.00",
    ]


def test_demo_seeds_empty_workspace_once_with_working_agents(scenario):
    assert seed_empty_workspace(now=timezone.now())
    scenario.advance_clock(seconds=5)

    assert set(Run.objects.values_list("cause", flat=True)) == {
        "delivery",
        "change",
        "slot",
        "sweep",
    }
    assert set(Run.objects.values_list("status", flat=True)) == {"succeeded", "waiting"}
    assert [agent.name for agent in Agent.objects.filter(runs=None)] == ["Plan a follow-up"]
    assert scenario.run_agent(Record.objects.filter(type__key="deal")[0].pk, slug="plan-a-follow-up") == [
        "succeeded"
    ]
    assert not seed_empty_workspace(now=timezone.now())


def test_demo_routes_leads_and_asks_for_discount_without_emailing_its_members(scenario, settings):
    settings.NIGHTDESK_EMAIL_IS_SET_UP = True
    seed_empty_workspace(now=timezone.now())
    scenario.advance_clock(seconds=5)
    scenario.advance_clock(seconds=30)

    leads = scenario.call_api("GET", "records/?type=lead")["results"]
    assert {lead["values"]["name"]: lead["owner"] for lead in leads} == {
        "Hana Sato": "maya",
        "Omar Haddad": "tomas",
        "Lena Vogel": "maya",
    }
    assert [run.status for run in scenario.list_runs("approve-discounts")] == ["waiting"]
    assert not MemberEmail.objects.exclude(member__username="admin").exists()


@pytest.mark.parametrize(
    ("slug", "expected_count"), [("flag-stalled-deals", 8), ("escalate-stale-tickets", 2)]
)
def test_demo_has_history_to_backtest(scenario, page_client, slug, expected_count):
    seed_empty_workspace(now=timezone.now())

    assert not is_routing_stalled(timezone.now())
    page_text = get_page_text(page_client.get(f"/admin/agents/{slug}/backtest/"))
    assert re.findall(r"Would have run (\d+) times", page_text) == [str(expected_count)]


def test_demo_does_not_seed_nonempty_workspace(admin, make_record):
    make_record("deal", name="Real")

    assert not seed_empty_workspace(now=timezone.now())
    assert Record.objects.count() == 1 and not Agent.objects.exists()
