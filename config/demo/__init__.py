"""Sample data for `serve --demo`. The records are fictional; the runs are real and start with the workers."""

import hmac
from datetime import datetime, timedelta
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from django.db import transaction

from agents.agent_templates import load_agent_templates
from agents.models import Agent
from agents.services.agents import save_agent
from agents.services.templates import create_agent_from_template
from common import json_codec
from common.db.advisory_locks import acquire_advisory_locks
from config.demo.records import add_records, create_demo_changes
from crm.connectors.models import Connection
from crm.models import Change, Record
from crm.workspace.models import Member
from crm.workspace.services.members import save_member
from crm.workspace.services.teams import save_team
from runs.triggers.manual import start_manual_runs
from webhooks.ingress.handler import handle_request
from webhooks.ingress.request import WebhookRequest
from webhooks.models import Webhook
from webhooks.services.webhooks import create_webhook

# Username, name, and the name of the team that has only this member.
REPS = [("maya", "Maya Lindqvist", "Europe"), ("tomas", "Tomas Okafor", "Americas")]
TERRITORIES = {"europe": ["Ireland", "Netherlands", "Portugal", "Spain", "Switzerland", "United Kingdom"]}
WEB_LEADS = [
    {"name": "Hana Sato", "email": "hana@cobalt.example.com"},
    {"name": "Omar Haddad", "email": "omar@granite.example.com"},
    {"name": "Lena Vogel", "email": "lena.vogel@example.com", "country": "Switzerland"},
]
SCHEDULED_TEMPLATE_KEYS = [
    "escalate-stale-tickets",
    "remind-before-renewal",
    "ask-for-feedback",
    "flag-stalled-deals",
]
BUYERS = [("Ines", "Carvalho", "184.00"), ("Noah", "Brandt", "1260.50"), ("Priya", "Raman", "72.90")]


def seed_empty_workspace(*, now: datetime) -> bool:
    """Return whether the workspace was empty and has been seeded."""
    with transaction.atomic():
        acquire_advisory_locks(["demo"])
        if Member.objects.count() != 1 or any(
            model.objects.exists() for model in (Record, Agent, Webhook, Connection)
        ):
            return False
        admin = Member.objects.get()
        _add_teams(admin, now)
        shop_webhook = create_webhook(
            values={"name": "Shop orders", "description": "A made-up shop."}, member=admin
        )
        deal_ids = add_records(owners=[admin.username, *(username for username, *_ in REPS)], now=now)
        # No agent exists yet, and unrouted changes of that age would be reported as stalled routing.
        Change.objects.update(routed=True)
        form_webhook = create_webhook(
            values=load_agent_templates()["route-web-leads"].parameters["webhook"].new_values, member=admin
        )
        _add_agents(admin, shop_webhook, form_webhook, now)
        create_demo_changes(deal_ids, now=now)
        for key in SCHEDULED_TEMPLATE_KEYS:
            agent = _enable_template(key, admin, now)
            start_manual_runs(agent=agent, member=admin, record_ids=[], request="demo", now=now)
    for order_id, (first_name, last_name, total) in enumerate(BUYERS, start=1041):
        customer = {
            "first_name": first_name,
            "last_name": last_name,
            "email": f"{first_name}.{last_name}@example.com".lower(),
        }
        _send_delivery(shop_webhook, {"id": order_id, "total_price": total, "customer": customer})
    for lead in WEB_LEADS:
        _send_delivery(form_webhook, lead)
    return True


def _add_teams(admin: Member, now: datetime) -> None:
    for username, name, team_name in REPS:
        values = {
            "username": username,
            "name": name,
            "email": f"{username}@example.com",
            # These addresses get no email, even if `EMAIL_URL` is set.
            "email_notifications": False,
            "manager": admin,
        }
        member = save_member(values=values, actor=admin, now=now)
        save_team(values={"key": team_name.lower(), "name": team_name, "members": [member]}, actor=admin)


def _add_agents(admin: Member, shop_webhook: Webhook, form_webhook: Webhook, now: datetime) -> None:
    def save_demo_agent(document: dict[str, Any], **trigger_overrides: Any) -> Agent:
        triggers = [document["triggers"][0] | trigger_overrides]
        return save_agent(document=document | {"enabled": True, "triggers": triggers}, member=admin, now=now)

    _enable_template(
        "route-web-leads", admin, now, webhook=form_webhook.slug, team="americas", territories=TERRITORIES
    )
    _enable_template("approve-discounts", admin, now)
    save_demo_agent(load_agent_templates()["customers-from-shop-orders"].document, webhook=shop_webhook.slug)
    demo_documents = yaml.safe_load(Path(__file__).with_name("agents.yaml").read_bytes())
    for document in demo_documents["by_events"]:
        save_demo_agent(document)
    start_time = (now + timedelta(seconds=5)).isoformat(timespec="seconds")
    save_demo_agent(
        demo_documents["every_minute"], schedule={"every": 1, "unit": "minutes", "start": start_time}
    )


def _enable_template(key: str, admin: Member, now: datetime, **values: Any) -> Agent:
    template = load_agent_templates()[key]
    return create_agent_from_template(template=template, values=values, member=admin, now=now, enabled=True)


def _send_delivery(webhook: Webhook, payload: dict[str, Any]) -> None:
    body = json_codec.dumps(payload).encode()
    environ = {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": urlsplit(webhook.url).path,
        "REMOTE_ADDR": "127.0.0.1",
        "CONTENT_TYPE": "application/json",
        "HTTP_X_WEBHOOK_SIGNATURE": "sha256=" + hmac.new(webhook.secret.encode(), body, "sha256").hexdigest(),
    }
    handle_request(WebhookRequest(environ, BytesIO(body).read))
