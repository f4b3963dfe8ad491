"""Each template does its job on a real server. Outside services are on the loopback address."""

import csv
import json
import re

import pytest
import requests
lazy from stripe import WebhookSignature

from tests.incoming_mail.messages import build_message
from tests.support.server import wait_until

STRIPE_SECRET = "whsec_test"

pytestmark = pytest.mark.slow


def post_without_session(url, **options):
    response = requests.post(url, proxies={"http": ""}, timeout=60, **options)
    assert response.ok, response.text


def get_plain_text(message):
    return message.get_body(["plain"]).get_content()


def test_web_lead_is_matched_routed_and_escalated(workspace):
    acme = workspace.create_record("organization", name="Acme", domain="acme.example", country="Germany")
    workspace.enable_template("route-web-leads", team="americas", territories={"emea": ["Germany", "France"]})
    submissions = [
        {"email": "ines@ACME.example", "name": "Ines"},
        {"email": "noah@acme.example", "country": "Canada"},
        {"email": "zoe@other.example", "name": "Zoe", "country": "france"},
        {"email": "max@other.example", "name": "Max"},
    ]
    for count, submission in enumerate(submissions, start=1):
        post_without_session(
            workspace.get_webhook()["url"], data=submission, headers={"Origin": "https://a.example"}
        )
        workspace.wait_for_runs(*["waiting"] * count)
    post_without_session(workspace.get_webhook()["url"], json={"email": "ines@acme.example", "name": "Other"})
    workspace.wait_for_runs(*["waiting"] * 4, "succeeded")

    leads = workspace.list_records("lead")
    assert [(lead["name"], lead.get("organization"), lead["owner"]) for lead in leads] == [
        ("Ines", acme, "ada"),
        ("noah@acme.example", acme, "ben"),
        ("Zoe", None, "ada"),
        ("Max", None, "ben"),
    ]

    workspace.advance_clock(hours=3)
    for lead in leads[1:]:
        workspace.update_record(lead["id"], status="Contacted")
    workspace.wait_for_runs("waiting", *["succeeded"] * 4)
    workspace.advance_clock(minutes=70)
    runs = workspace.wait_for_runs(*["succeeded"] * 5)

    assert workspace.get_step(runs[0], "escalate")["output"]["members"] == ["boss", "admin"]
    assert [workspace.get_step(run, "escalate") for run in runs[1:]] == [None] * 4


def test_follow_up_emails_stop_on_reply_or_stage_change(workspace, imap_account):
    mailbox = workspace.create_mailbox(owner="ada", imap_url=imap_account.build_url())
    workspace.enable_template("follow-up-by-email", mailbox="{record.owner}")
    addresses = ["silent@example.com", "replies@example.com", "moves@example.com"]
    for address in addresses:
        person = workspace.create_record("person", name="Ines Lee", email=address)
        deal = workspace.create_record("deal", "ada", name="Rollout", stage="Prospecting", person=person)
        workspace.update_record(deal, stage="Engaging")
    workspace.wait_for_runs("waiting", "waiting", "waiting")

    [first_email] = workspace.list_emails("replies@example.com")
    reply = build_message(sender="replies@example.com", In_Reply_To=first_email["Message-ID"])
    workspace.receive_messages(mailbox, imap_account, reply)
    workspace.update_record(deal, stage="Won")
    workspace.wait_for_runs("waiting", "succeeded", "succeeded")
    workspace.advance_clock(days=3, hours=1)
    wait_until(lambda: len(workspace.list_emails("silent@example.com")) == 2)
    workspace.wait_for_runs("waiting", "succeeded", "succeeded")
    workspace.advance_clock(days=5, hours=1)
    workspace.wait_for_runs("succeeded", "succeeded", "succeeded")

    assert [[email["Subject"] for email in workspace.list_emails(address)] for address in addresses] == [
        ["Rollout", "Re: Rollout", "Re: Rollout"],
        ["Rollout"],
        ["Rollout"],
    ]
    assert re.match(r"Hi Ines,.*about Rollout\?\s+Ada", get_plain_text(first_email), re.DOTALL)


def test_deal_in_one_stage_for_14_days_gets_a_task(workspace):
    edited = workspace.create_record("deal", "ada", name="Edited", stage="Engaging")
    unowned = workspace.create_record("deal", name="Unowned", stage="Engaging")
    moved = workspace.create_record("deal", "ada", name="Moved", stage="Prospecting")
    workspace.create_record("deal", "ada", name="Closed", stage="Won")
    workspace.advance_clock(days=14, hours=1)
    workspace.update_record(edited, amount=100)
    workspace.update_record(moved, stage="Engaging")
    workspace.enable_template("flag-stalled-deals")

    workspace.advance_clock(hours=21)
    workspace.wait_for_runs("succeeded", "succeeded")

    assert {task["deal"]: task["owner"] for task in workspace.list_records("task")} == {
        edited: "ada",
        unowned: "admin",
    }


def test_weekly_report_has_tables_and_csv_file(workspace):
    for name, stage, amount in (
        ("Small", "Engaging", 500),
        ("Large", "Engaging", 2000),
        ("Closed", "Won", 9),
    ):
        workspace.create_record("deal", "ada", name=name, stage=stage, amount=amount)
    mailbox = workspace.create_mailbox()
    workspace.enable_template(
        "weekly-pipeline-report", mailbox=mailbox["name"], recipients=["sales@example.com"]
    )

    workspace.advance_to_monday(hour=8)
    workspace.wait_for_runs("succeeded")

    [email] = workspace.list_emails("sales@example.com")
    [attachment] = email.iter_attachments()
    cells = re.findall(r"<td[^>]*>([^<]+)</td>", email.get_body(["html"]).get_content())
    rows = list(csv.reader(attachment.get_payload(decode=True).decode("utf-8-sig").splitlines()))
    assert email["Subject"] == "Open deals: 2, worth 2,500.00"
    assert cells[:4] == ["Engaging", "2", "2,500", "Large"]
    assert [(row[0], row[4]) for row in rows[1:]] == [("Large", "2000"), ("Small", "500")]


def test_discount_is_approved_by_email_or_reverted(workspace):
    workspace.enable_template("approve-discounts")
    for name, amount in (("Minor", 900), ("Raised", 1200), ("Approved", 800), ("Rejected", 700)):
        deal = workspace.create_record("deal", "ada", name=name, amount=1000)
        workspace.update_record(deal, amount=amount)
    workspace.wait_for_runs("succeeded", "succeeded", "waiting", "waiting")
    workspace.update_record(deal, amount=690)
    workspace.wait_for_runs("succeeded", "succeeded", "waiting", "waiting", "skipped")

    def find_link(name):
        texts = map(get_plain_text, workspace.list_emails("boss@example.com"))
        return next(
            (re.search(r"http\S+", text)[0] for text in texts if f"Lower {name} from 1,000.00" in text), None
        )

    for name, decision in (("Approved", "approved"), ("Rejected", "rejected")):
        post_without_session(wait_until(lambda name=name: find_link(name)), data={"decision": decision})

    wait_until(lambda: workspace.server.count_runs("approve-discounts") >= 4)
    assert [deal["amount"] for deal in workspace.list_records("deal")] == [900, 1200, 800, 1000]


def test_failed_payment_reminders_stop_when_paid(workspace):
    workspace.enable_template("chase-failed-payments", mailbox=workspace.create_mailbox()["name"])
    webhook = workspace.call_api(
        "PATCH", f"webhooks/{workspace.get_webhook()['id']}/", {"secret": STRIPE_SECRET}
    )
    statuses = []

    def send_event(event, customer, attempt_count, expected_status):
        invoice = {
            "id": f"in_{customer}",
            "number": customer.upper(),
            "customer_email": f"{customer}@example.com",
            "hosted_invoice_url": f"https://pay.example/{customer}",
            "attempt_count": attempt_count,
        }
        body = json.dumps(
            {"id": f"evt_{len(statuses)}", "type": f"invoice.{event}", "data": {"object": invoice}}
        )
        signature = WebhookSignature.generate_signature_header(
            body, STRIPE_SECRET, int(workspace.get_time().timestamp())
        )
        post_without_session(webhook["url"], data=body, headers={"Stripe-Signature": signature})
        statuses.append(expected_status)

    send_event("payment_failed", "pays", 1, "waiting")
    send_event("payment_failed", "ignores", 1, "waiting")
    workspace.wait_for_runs("waiting", "waiting")
    send_event("payment_failed", "ignores", 2, "succeeded")
    send_event("paid", "pays", 1, "succeeded")
    send_event("paid", "punctual", 1, "succeeded")
    send_event("paid", "reordered", 2, "succeeded")
    workspace.wait_for_runs(*statuses)
    send_event("payment_failed", "reordered", 1, "succeeded")
    for email_count in (1, 2, 3):
        wait_until(lambda count=email_count: len(workspace.list_emails("ignores@example.com")) == count)
        workspace.wait_for_runs(*statuses)
        workspace.advance_clock(days=3, hours=1)
        # The paid invoice's run ends when its next reminder is due.
        statuses[0] = "succeeded"
    runs = workspace.wait_for_runs(*["succeeded"] * len(statuses))

    [reminder] = workspace.list_emails("pays@example.com")
    assert 'href="https://pay.example/pays"' in reminder.get_body(["html"]).get_content()
    assert workspace.list_emails("reordered@example.com") == []
    assert workspace.get_step(runs[1], "escalate")["output"]["members"] == ["admin"]
    assert workspace.get_step(runs[0], "escalate") is None
    assert workspace.list_records("task") == []


def test_support_email_opens_one_ticket_per_thread(workspace, imap_account):
    client = workspace.create_record("client", name="Acme", email="ines@acme.example")
    mailbox = workspace.create_mailbox(imap_url=imap_account.build_url())
    workspace.enable_template("tickets-from-email", mailbox=mailbox["name"], team="emea")
    workspace.receive_messages(
        mailbox,
        imap_account,
        build_message(
            "It fails.", subject="Export", sender="ines@acme.example", Message_ID="<1@acme.example>"
        ),
        build_message(subject="Away", sender="away@example.com", Auto_Submitted="auto-replied"),
        build_message(subject=None, sender="unknown@example.com", Message_ID=None),
    )
    workspace.wait_for_runs("succeeded", "succeeded")
    tickets = {ticket["name"]: ticket for ticket in workspace.list_records("ticket")}
    workspace.update_record(tickets["Export"]["id"], status="Closed")

    [confirmation] = workspace.list_emails("ines@acme.example")
    references = f"{confirmation['References']} {confirmation['Message-ID']}"
    reply = build_message(
        "Still broken.", subject="Re: Export", sender="ines@acme.example", References=references
    )
    workspace.receive_messages(mailbox, imap_account, reply)
    runs = workspace.wait_for_runs("succeeded", "succeeded", "succeeded")

    assert {
        ticket["name"]: (ticket["status"], ticket.get("client"), ticket["owner"])
        for ticket in workspace.list_records("ticket")
    } == {"Export": ("Open", client, "ada"), "(no subject)": ("Open", None, "ada")}
    assert f"number is {tickets['Export']['id']}," in get_plain_text(confirmation)
    assert len(workspace.list_emails("ines@acme.example")) == 1
    assert workspace.call_api("GET", f"records/{tickets['Export']['id']}/")["values"]["body"] == "It fails."
    assert [
        (note["ticket"], note["body"]) for note in workspace.list_records("note") if note.get("ticket")
    ] == [(tickets["Export"]["id"], "Still broken.")]
    assert tickets["(no subject)"]["email"] == "unknown@example.com"
    assert "Still broken." in workspace.get_step(runs[2], "notify_owner")["input"]["message"]


def test_nightly_sync_reads_every_page_without_duplicates(workspace, oauth_provider):
    pages = {
        "/companies": {"data": [{"id": 1, "name": "Acme"}, {"id": 2, "name": "Birch"}], "next_cursor": "b"},
        "/companies?cursor=b": {"data": [{"id": 3, "name": "Cobalt"}], "next_cursor": None},
    }

    def build_response(request):
        status, headers, body = oauth_provider.build_api_response(request)
        return status, headers, pages.get(request.path, body) if status == 200 else body

    oauth_provider.responder = build_response
    workspace.call_api("POST", "credentials/", oauth_provider.build_credential())
    workspace.enable_template("nightly-api-sync", credential="acme", url=f"{oauth_provider.url}/companies")

    workspace.advance_clock(hours=16)
    workspace.wait_for_runs("succeeded")
    pages["/companies?cursor=b"]["data"][0]["name"] = "Cobalt Freight"
    workspace.advance_clock(days=1)
    workspace.wait_for_runs("succeeded", "succeeded")

    assert [(record["external_id"], record["name"]) for record in workspace.list_records("organization")] == [
        ("1", "Acme"),
        ("2", "Birch"),
        ("3", "Cobalt Freight"),
    ]


def test_won_deal_is_handed_over_and_appended_once(workspace, oauth_provider):
    workspace.call_api("POST", "credentials/", oauth_provider.build_credential(name="google"))
    integration = {
        "name": "sheets",
        "preset": "google_sheets",
        "credential": "google",
        "base_url": oauth_provider.url,
    }
    workspace.call_api("POST", "integrations/", integration)
    spreadsheet_url = "https://sheets.example/spreadsheets/d/1Ab-C/edit#gid=0"
    workspace.enable_template("hand-over-won-deals", team="americas", spreadsheet=spreadsheet_url)
    deal = workspace.create_record("deal", "ada", name="Rollout", stage="Engaging", amount=4800)

    workspace.update_record(deal, stage="Won")
    workspace.wait_for_runs("succeeded")
    for stage in ("Engaging", "Won"):
        workspace.update_record(deal, stage=stage)
    workspace.wait_for_runs("succeeded", "skipped")

    [request] = [request for request in oauth_provider.received if request.path != "/token"]
    assert "/spreadsheets/1Ab-C/values/Sheet1:append" in request.path
    assert request.json["values"] == [[str(workspace.get_time().date()), "Rollout", "", 4800, "Ada", "Ben"]]
    assert [(project["deal"], project["owner"]) for project in workspace.list_records("project")] == [
        (deal, "ben")
    ]


def test_failed_run_is_posted_to_channel(workspace, http_server):
    workspace.call_api("POST", "channels/", {"name": "operations", "url": f"json://{http_server.host}/"})
    workspace.enable_template("report-failed-runs", channel="operations")
    trigger = {"kind": "record", "record_type": "deal", "event": "created"}
    workspace.server.create_agent("broken", [trigger], [{"type": "fail", "message": "No stock."}])

    workspace.create_record("deal", name="Rollout")
    workspace.wait_for_runs("succeeded")

    [request] = http_server.received
    assert request.json["title"] == "broken failed"
    assert re.search(r"No stock\.\s+http://\S+/runs/\d+/", request.json["message"])
