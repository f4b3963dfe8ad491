"""The templates under concurrent edits, reordered events and incomplete data."""

import pytest

from tests.runs.suspensions import list_open_approvals
from tests.support.mail import FakeSmtpServer


def enable_template(scenario, key, **parameters):
    scenario.call_api("POST", f"templates/{key}/", {"parameters": parameters, "enabled": True})


def list_records(scenario, type_key):
    return scenario.call_api("GET", f"records/?type={type_key}")["results"]


@pytest.fixture
def billing_smtp_server(scenario):
    with FakeSmtpServer() as server:
        smtp_url = "smtp://{}:{}".format(*server.server_address)
        scenario.call_api(
            "POST", "mailboxes/", {"name": "billing", "address": "billing@example.com", "smtp_url": smtp_url}
        )
        yield server


@pytest.fixture
def send_invoice_event(scenario, billing_smtp_server, webhook, deliver_payload):
    enable_template(scenario, "chase-failed-payments", webhook=webhook.slug)

    def send_event(event, invoice_id="in_1"):
        invoice = {
            "id": invoice_id,
            "number": invoice_id,
            "customer_email": "ines@example.com",
            "hosted_invoice_url": "https://pay.example/1",
            "attempt_count": 1,
        }
        deliver_payload(webhook, {"type": f"invoice.{event}", "data": {"object": invoice}})
        scenario.run_until_idle()

    return send_event


def test_failure_delivered_after_payment_starts_no_reminders(
    scenario, send_invoice_event, billing_smtp_server
):
    send_invoice_event("paid", "in_10")
    send_invoice_event("voided", "in_2")
    for invoice_id in ("in_10", "in_2", "in_1"):
        send_invoice_event("payment_failed", invoice_id)

    assert [email["Subject"] for email in billing_smtp_server.received] == ["Payment failed: invoice in_1"]
    assert scenario.call_api("GET", "agents/chase-failed-payments/state/")["values"] == {
        "unpaid": ["in_1"],
        "settled": ["in_10", "in_2"],
    }


def test_cancelled_reminders_do_not_restart_on_next_failure(
    scenario, send_invoice_event, billing_smtp_server
):
    send_invoice_event("payment_failed")
    [run] = scenario.list_runs("chase-failed-payments")

    scenario.call_api("POST", f"runs/{run.pk}/cancel/", {})
    send_invoice_event("payment_failed")
    scenario.advance_clock(days=3, hours=1)

    assert len(billing_smtp_server.received) == 1
    assert [run.status for run in scenario.list_runs("chase-failed-payments")] == ["cancelled", "succeeded"]


@pytest.mark.slow
def test_payment_in_burst_of_1000_events_stops_reminders(
    scenario, send_invoice_event, billing_smtp_server, webhook, deliver_payload
):
    send_invoice_event("payment_failed")
    for index in range(1000):
        deliver_payload(webhook, {"type": "invoice.paid", "data": {"object": {"id": f"in_paid_{index}"}}})

    send_invoice_event("paid")
    scenario.advance_clock(days=3, hours=1)

    assert [email["Subject"] for email in billing_smtp_server.received] == ["Payment failed: invoice in_1"]


def test_payment_after_last_reminder_prevents_escalation(scenario, send_invoice_event, billing_smtp_server):
    for invoice_id in ("in_1", "in_10"):
        send_invoice_event("payment_failed", invoice_id)
    for _ in range(2):
        scenario.advance_clock(days=3, hours=1)

    send_invoice_event("paid", "in_1")
    scenario.advance_clock(days=3, hours=1)

    assert len(billing_smtp_server.received) == 6
    assert scenario.pop_notification_subjects() == ["Invoice in_10 is unpaid after three reminders"]


@pytest.mark.parametrize(("later_amount", "expected_amount"), [(100, 800), (None, 800), (950, 950)])
def test_approval_covers_only_requested_discount(scenario, later_amount, expected_amount):
    enable_template(scenario, "approve-discounts")
    deal = scenario.create_record("deal", "Rollout", amount=1000)
    for amount in (800, later_amount):
        scenario.update_record(deal, amount=amount)
        scenario.advance_clock(minutes=5)
    [approval] = list_open_approvals(scenario)

    scenario.call_api("POST", f"runs/{approval['run']}/approve/", {})
    scenario.advance_clock(minutes=5)

    assert list_records(scenario, "deal")[0]["values"]["amount"] == expected_amount
    assert list_open_approvals(scenario) == []


def test_deleted_lead_is_not_escalated(scenario, webhook, deliver_payload):
    scenario.call_api("POST", "teams/", {"key": "emea", "name": "EMEA", "members": ["admin"]})
    enable_template(scenario, "route-web-leads", webhook=webhook.slug)
    for email in ("spam@example.com", "ines@example.com"):
        deliver_payload(webhook, {"email": email})
    scenario.run_until_idle()
    scenario.pop_notification_subjects()
    leads = {lead["values"]["email"]: lead["id"] for lead in list_records(scenario, "lead")}

    scenario.call_api("DELETE", f"records/{leads['spam@example.com']}/")
    scenario.advance_clock(days=1)

    assert scenario.pop_notification_subjects() == ["Nobody has contacted ines@example.com"]
    assert [run.status for run in scenario.list_runs("route-web-leads")] == ["cancelled", "succeeded"]


def test_sync_continues_after_item_without_name(scenario, oauth_provider):
    items = [{"id": 1}, {"id": 2, "name": None}, {"id": 3, "name": "Cobalt"}]
    oauth_provider.responder = lambda request: (
        oauth_provider.build_api_response(request) if request.path == "/token" else (200, {}, {"data": items})
    )
    scenario.call_api("POST", "credentials/", oauth_provider.build_credential())
    enable_template(scenario, "nightly-api-sync", url=f"{oauth_provider.url}/companies")

    scenario.advance_clock(hours=2)

    assert sorted(record["values"]["name"] for record in list_records(scenario, "organization")) == [
        "1",
        "2",
        "Cobalt",
    ]
