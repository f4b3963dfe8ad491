"""The Run agent dialog of tables and record pages."""

from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from agents.document_cache import get_current_document
from crm.admin.table_query import build_confirmation_context, resolve_selection
from crm.jobs.admin.results import build_job_response
from crm.jobs.services import start_job
from crm.models import Record
from crm.workspace.admin.base import AdminRequest, admin_view
from runs.jobs.runs import RunAgentHandler
from runs.triggers.manual import estimate_manual_runs, list_runnable_agents

MAX_RECORDS = 100_000


@admin_view(writes=True)
def show_run_agent_dialog(request: AdminRequest, type_key: str) -> HttpResponse:
    """List the available agents. With `agent` posted, render the confirmation; with `confirmed` too, start the job."""
    selection = resolve_selection(request, type_key)
    if len(selection.ids) > MAX_RECORDS:
        raise ValidationError(
            f"An agent can be run on at most {MAX_RECORDS:,} records at once. Narrow the filter."
        )
    context = build_confirmation_context(selection)
    available_agents = {
        agent.slug: agent for agent in list_runnable_agents(type_key=type_key, member=request.user)
    }
    if "agent" not in request.POST:
        prices = [(agent, get_current_document(agent).credits) for agent in available_agents.values()]
        return render(request, "runs/run_agent_menu.html", context | {"prices": prices})
    if not (agent := available_agents.get(request.POST["agent"])):
        raise ValidationError("That agent is switched off, or no longer offered for these records.")
    if "confirmed" in request.POST:
        options = {"agent_id": agent.pk, "agent_name": agent.name}
        job = start_job(handler_class=RunAgentHandler, selection=selection, options=options)
        return build_job_response(request, job)
    visible_records = Record.objects.visible_to(request.user).only("pk").in_bulk(selection.ids)
    if not visible_records:
        raise ValidationError("None of these records is there any more.")
    estimate = estimate_manual_runs(
        agent=agent, member=request.user, record_ids=list(visible_records), now=timezone.now()
    )
    return render(request, "runs/run_agent_confirm.html", context | {"agent": agent, "estimate": estimate})
