"""Fictional records. Dates are relative to `now`, so that every sweep matches some records and excludes others."""

from datetime import datetime, timedelta
from itertools import cycle
from typing import Any

from crm.records.write import WriteContext, create_record, update_record

DEMO_WRITE_CONTEXT = WriteContext(None, "demo")

# Name, industry, country, employees; then a contact and their job.
COMPANIES = [
    ("Alder & Finch", "Retail", "United Kingdom", 240, "Priya Raman", "Head of Operations"),
    ("Brightwater Labs", "Biotech", "Switzerland", 85, "Jonas Keller", "Lab Director"),
    ("Cobalt Freight", "Logistics", "Netherlands", 1300, "Sanne de Wit", "Fleet Manager"),
    ("Dunmore Dental", "Healthcare", "Ireland", 32, "Aoife Brennan", "Practice Manager"),
    ("Emberline Energy", "Energy", "Spain", 560, "Mateo Ibarra", "Procurement Lead"),
    ("Fernhill Schools", "Education", "Canada", 410, "Grace Liang", "IT Director"),
    ("Granite Peak Gear", "Manufacturing", "United States", 150, "Dale Whitaker", "Plant Manager"),
    ("Harbor Light Hotels", "Hospitality", "Portugal", 720, "Rita Fonseca", "Finance Director"),
]
# The following rows are assigned to COMPANIES in round-robin order.
DEALS = [
    ("Store rollout", "Engaging", 48_000, 12),
    ("Sample tracking", "Engaging", 19_500, 20),
    ("Fleet dashboard", "Prospecting", 126_000, 55),
    ("Online booking", "Won", 6_400, -9),
    ("Field service app", "Engaging", 73_000, 6),
    ("Parent portal", "Prospecting", 28_000, 70),
    ("Dealer portal", "Lost", 35_000, -21),
    ("Guest messaging", "Engaging", 41_250, 27),
    ("Loyalty add-on", "Prospecting", 12_900, 40),
    ("Audit module", "Won", 8_800, -30),
    ("Customs paperwork", "Engaging", 54_000, 16),
]
# Name, status, days since the last update, body.
TICKETS = [
    ("Invoice shows the wrong VAT number", "Open", 4, "It has our old number. Could you send a new copy?"),
    ("Export stops at 10,000 rows", "Open", 3, "We need the whole file for Friday's audit."),
    ("Add two users to the account", "Open", 0, "Two colleagues start on Monday."),
    ("Reminder texts arrive twice", "Pending", 5, "Since last week, customers get each text twice."),
    ("Reset single sign-on", "Closed", 9, "We have moved to a new identity provider."),
]
SUBSCRIPTIONS = [
    ("Team plan", 4_800, 12),
    ("Lab plan", 9_600, 26),
    ("Fleet plan", 31_000, 95),
    ("Starter plan", 960, 200),
]
# Name, status, days since completion.
PROJECTS = [
    ("Warehouse pilot", "Completed", 1),
    ("Data migration", "Active", None),
    ("Driver training", "Completed", 40),
]
TASKS = [("Send the revised quote", 1), ("Book a demo", 3), ("Collect the security answers", 8)]


def add_records(*, owners: list[str], now: datetime) -> list[int]:
    """Return the deals' ids. The creations are logged in the past, so that backtests have a history to replay."""
    created_at = now - timedelta(days=60)

    def add_record(
        type_key: str, account: dict[str, Any], *relation_keys: str, idle_days: int = 14, **values: Any
    ) -> int:
        values |= {relation_key: account[relation_key] for relation_key in ("owner", *relation_keys)}
        values |= {"updated_at": now - timedelta(days=idle_days)}
        return create_record(
            type_key=type_key, values=values, write_context=DEMO_WRITE_CONTEXT, now=created_at
        ).record.pk

    def format_future_date(days_ahead: int) -> str:
        return (now + timedelta(days=days_ahead)).date().isoformat()

    accounts = []
    for (name, industry, country, employee_count, contact, job_title), owner in zip(COMPANIES, cycle(owners)):
        related_values: dict[str, Any] = {"owner": owner, "name": name}
        domain = f"{name.split()[0].lower()}.example.com"
        organization_values: dict[str, Any] = {
            "domain": domain,
            "industry": industry,
            "country": country,
            "employees": employee_count,
        }
        related_values["organization"] = add_record(
            "organization", related_values, name=name, **organization_values
        )
        related_values["person"] = add_record(
            "person",
            related_values,
            "organization",
            name=contact,
            email=_build_email_address(contact),
            job_title=job_title,
        )
        related_values["client"] = add_record(
            "client", related_values, name=name, email=f"hello@{domain}", status="Active"
        )
        accounts.append(related_values)
    for (name, status, idle_days, body), related_values in zip(TICKETS, cycle(accounts)):
        add_record(
            "ticket",
            related_values,
            "client",
            idle_days=idle_days,
            name=name,
            status=status,
            priority="Normal",
            body=body,
        )
    for (name, amount, days_ahead), related_values in zip(SUBSCRIPTIONS, cycle(accounts)):
        subscription_values: dict[str, Any] = {
            "status": "Active",
            "amount": amount,
            "next_renewal": format_future_date(days_ahead),
        }
        add_record(
            "subscription_item",
            related_values,
            "client",
            name=f"{related_values['name']}: {name}",
            **subscription_values,
        )
    for (name, status, days_ago), related_values in zip(PROJECTS, cycle(accounts)):
        add_record(
            "project",
            related_values,
            "client",
            idle_days=days_ago or 2,
            name=name,
            status=status,
            completed_at=days_ago and now - timedelta(days=days_ago),
        )
    for (name, days_ahead), related_values in zip(TASKS, cycle(accounts)):
        add_record(
            "task",
            related_values,
            "organization",
            "person",
            name=name,
            status="Open",
            due_date=format_future_date(days_ahead),
        )
    return [
        add_record(
            "deal",
            related_values,
            "organization",
            "person",
            name=name,
            stage=stage,
            amount=amount,
            close_date=format_future_date(days_ahead),
        )
        for (name, stage, amount, days_ahead), related_values in zip(DEALS, cycle(accounts))
    ]


def create_demo_changes(deal_ids: list[int], *, now: datetime) -> None:
    """Win one deal and discount another, which triggers the demo agents."""
    for record_id, values in ((deal_ids[0], {"stage": "Won"}), (deal_ids[4], {"amount": 58_400})):
        update_record(record_id=record_id, values=values, write_context=DEMO_WRITE_CONTEXT, now=now)


def _build_email_address(name: str) -> str:
    return f"{name.lower().replace(' ', '.')}@example.com"
