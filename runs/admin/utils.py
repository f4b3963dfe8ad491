"""Helpers shared by the agent and run pages."""

from collections.abc import Iterable
from datetime import MAXYEAR, MINYEAR, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.urls import reverse

from agents.models import Agent
from crm.records.proxies import RecordLoader
from crm.workspace.models import Member
from runs.models import Run
from runs.redaction import redact_runs


def build_agent_breadcrumbs(agent: Agent) -> list[tuple[str, str]]:
    return [
        ("Agents", reverse("admin:agents_agent_changelist")),
        (agent.name, reverse("admin:agents_agent_change", args=[agent.slug])),
    ]


def build_run_rows(runs: Iterable[Run], member: Member) -> list[tuple[Run, Any]]:
    """Return the (run, record) rows of runs/run_table.html."""
    runs = redact_runs(runs, member)
    # A join with the agents would prevent an ordered index scan of the runs.
    agents = Agent.objects.in_bulk({run.agent_id for run in runs})
    records = RecordLoader(member).load_records(run.record_id for run in runs if run.record_id)
    for run in runs:
        run.agent = agents.get(run.agent_id) or Agent(pk=run.agent_id, slug="deleted", name="Deleted agent")
    return [(run, records.get(run.record_id or 0)) for run in runs]


def validate_year(value: datetime) -> None:
    """In `MINYEAR` and `MAXYEAR`, converting a local time to UTC may overflow."""
    if value.year in (MINYEAR, MAXYEAR):
        raise ValidationError(f"The year {value.year} is out of range.")
