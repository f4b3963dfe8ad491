"""The agent detail page and its actions."""

from datetime import datetime
from itertools import islice
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Count, Max, Q
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from agents.descriptions import AgentDescriber
from agents.document import AgentDocument
from agents.document.labels import label_errors
from agents.document.triggers import ScheduleTrigger
from agents.document_cache import get_current_document, get_document_data
from agents.editors import can_disable_agent, can_edit_agent, describe_edit_refusal, require_editor
from agents.models import Agent, Trigger
from agents.redaction import export_document, redact_document
from agents.schedules.occurrences import iter_slots
from agents.services.agents import set_enabled
from agents.services.drafts import create_draft, get_draft_url
from agents.validation.conflicts import find_conflicts
from common.text import format_count
from crm.records.normalization import MAX_ID
from crm.workspace.admin.base import AdminRequest, admin_view, is_htmx, redirect_to_referrer, render_page
from crm.workspace.models import Member
from runs.admin.run_now import list_runnable_triggers
from runs.admin.utils import build_agent_breadcrumbs, build_run_rows
from runs.admission.budget import get_agent_spend
from runs.admission.held_runs import get_held_runs
from runs.lifecycle.resumption import cancel_paused_runs, get_paused_runs
from runs.models import Run, RunStage
from runs.services import statistics
from runs.services.agent_state import get_state_report
from webhooks.models import Webhook

RECENT_RUN_COUNT = 10
# Number of latest runs scanned for those visible to the member.
RUN_SCAN_LIMIT = 500
NEXT_FIRE_TIME_COUNT = 3


def render_agent_detail(request: AdminRequest, agent: Agent) -> HttpResponse:
    member = request.user
    describer = AgentDescriber(request.user)
    now = timezone.now()
    document = get_current_document(agent)
    latest_run_ids = list(agent.runs.order_by("-pk").values_list("pk", flat=True)[:RUN_SCAN_LIMIT])
    recent_runs = (
        Run.objects.listed_for(member).filter(pk__in=latest_run_ids).defer("input", "output").order_by("-pk")
    )
    context = {
        "title": agent.name,
        "intro": document.description,
        "breadcrumbs": [("Agents", reverse("admin:agents_agent_changelist"))],
        "agent": agent,
        "may_edit": can_edit_agent(agent, member),
        "may_disable": can_disable_agent(agent, member),
        "edit_refusal": describe_edit_refusal(agent, member),
        "held_count": get_held_runs(agent).visible_to(member).count(),
        "paused_count": get_paused_runs(agent).visible_to(member).count(),
        "may_run": bool(list_runnable_triggers(agent, document, member)),
        "triggers": _describe_triggers(agent, document, member, describer, now),
        "has_records": any(trigger.record_type_key for trigger in document.triggers),
        "outline": describer.build_outline(redact_document(document, agent=agent, member=member)),
        # The page polls every few seconds and uses only the runs from the response.
        "conflicts": [] if is_htmx(request) else find_conflicts(document, agent),
        "state_report": get_state_report(agent=agent, member=member)
        if can_edit_agent(agent, member)
        else None,
        "limits": describer.describe_limits(document),
        "ai_spend": get_agent_spend(agent.pk, now),
        "rows": build_run_rows(recent_runs[:RECENT_RUN_COUNT], member),
        "daily_counts": statistics.get_daily_counts_by_agent([agent.pk], member, days=14, now=now)[agent.pk],
    }
    return render_page(request, "agents/detail/page.html", context)


@admin_view(viewers_post=True)
def set_agent_state(request: AdminRequest, slug: str) -> HttpResponse:
    """POST enables or disables the agent. GET prompts to keep or cancel its paused runs."""
    agent = Agent.objects.visible_to(request.user).get(slug=slug)
    if request.POST.get("to") == "off" and not can_edit_agent(agent, request.user):
        set_enabled(agent=agent, enabled=False, member=request.user, now=timezone.now())
        messages.success(request, f"“{agent}” is off.")
        return redirect_to_referrer(request, "admin:agents_agent_changelist")
    require_editor(request.user, agent)
    if request.method != "POST":
        return _render_paused_runs(request, agent)
    enabled = request.POST.get("to") == "on"
    choice = request.POST.get("paused_runs")
    if enabled and not choice and get_paused_runs(agent).exists():
        return redirect(f"{request.path}?to=on")
    if choice == "cancel":
        _cancel_paused_runs(request, agent)
    # Submitting the paused-runs form must not disable an agent that was enabled in the meantime.
    if "to" in request.POST:
        with label_errors(get_document_data(agent)):
            set_enabled(agent=agent, enabled=enabled, member=request.user, now=timezone.now())
        messages.success(request, f"“{agent}” is {'on' if enabled else 'off'}.")
    if choice:
        return redirect("admin:agents_agent_change", slug)
    return (
        redirect(request.path)
        if get_paused_runs(agent).exists()
        else redirect_to_referrer(request, "admin:agents_agent_changelist")
    )


def _render_paused_runs(request: AdminRequest, agent: Agent) -> HttpResponse:
    totals = get_paused_runs(agent).aggregate(
        run_count=Count("pk"), held_count=Count("pk", filter=Q(stage=RunStage.HELD)), newest_run_id=Max("pk")
    )
    if not totals["run_count"]:
        return redirect("admin:agents_agent_change", agent.slug)
    context = {
        "title": "Paused runs",
        "breadcrumbs": build_agent_breadcrumbs(agent),
        "agent": agent,
        "is_switching_on": request.GET.get("to") == "on",
        **totals,
    }
    return render_page(request, "agents/paused_runs.html", context)


def _cancel_paused_runs(request: AdminRequest, agent: Agent) -> None:
    newest_run_id = forms.IntegerField(max_value=MAX_ID).clean(request.POST.get("newest_run_id"))
    count = cancel_paused_runs(
        agent=agent, member=request.user, newest_run_id=newest_run_id, now=timezone.now()
    )
    messages.info(request, f"Cancelled {format_count(count, 'runs')}.")


@admin_view(post_only=True)
def duplicate_agent(request: AdminRequest, slug: str) -> HttpResponse:
    member = request.user
    agent = Agent.objects.visible_to(member).get(slug=slug)
    document_copy: dict[str, Any] = export_document(agent, member) | {
        "slug": None,
        "name": f"{agent.name[:190]} (copy)",
        "enabled": False,
        "editors": [],
    }
    document_copy |= {} if member.is_admin else {"run_as": member.username}
    return redirect(get_draft_url(create_draft(member=member, document=document_copy, now=timezone.now())))


def _describe_triggers(
    agent: Agent, document: AgentDocument, member: Member, describer: AgentDescriber, now: datetime
) -> list[dict[str, Any]]:
    rows = {row.key: row for row in agent.triggers.all()}
    webhooks = Webhook.objects.usable_by(member).in_bulk(
        [row.webhook_id for row in rows.values() if row.webhook_id]
    )
    return [
        {
            "trigger": trigger,
            "description": describer.describe_trigger(trigger, agent.run_as),
            "fire_times": _get_next_fire_times(trigger, row, agent.run_as, now),
            "webhook": webhooks.get(row.webhook_id),
        }
        for trigger in document.triggers
        if (row := rows.get(trigger.id))
    ]


def _get_next_fire_times(trigger: Any, row: Trigger, run_as: Member, now: datetime) -> list[datetime]:
    if not (isinstance(trigger, ScheduleTrigger) and row.next_fire_at):
        return []
    later_slots = iter_slots(
        trigger.schedule, zone=trigger.get_zone(run_as), after=max(row.next_fire_at, now)
    )
    return [row.next_fire_at, *islice(later_slots, NEXT_FIRE_TIME_COUNT - 1)]
