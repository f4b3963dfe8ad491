"""The Run now page: collects the input that a trigger would supply, then starts the run."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from agents.compiled import get_compiled_agent
from agents.descriptions import AgentDescriber
from agents.document import AgentDocument
from agents.document_cache import get_current_document
from agents.editors import can_edit_agent
from agents.models import Agent
from agents.permissions import can_call_agent
from common.text import format_count
from crm.workspace.admin.base import AdminRequest, add_errors_to_form, admin_view, get_post_data, render_page
from crm.workspace.models import Member
from runs.admin.run_now_form import RunNowForm
from runs.admin.utils import build_agent_breadcrumbs
from runs.models import Run
from runs.services.dry_runs import start_delivery_dry_runs
from runs.sweeps.runner import start_manual_sweeps
from runs.triggers.calls import start_call, validate_call_input
from runs.triggers.manual import find_manual_trigger, start_manual_runs


def list_runnable_triggers(agent: Agent, document: AgentDocument, member: Member) -> list[Any]:
    """Editors may run every trigger; other members only the table and callable triggers available to them."""
    if can_edit_agent(agent, member):
        return sorted(document.triggers, key=lambda trigger: not trigger.enabled)
    compiled_agent = get_compiled_agent(agent.version_id)
    is_runnable = agent.enabled and member.can_write
    return [
        trigger
        for trigger in document.triggers
        if is_runnable and trigger.enabled
        if find_manual_trigger(compiled_agent, trigger.record_type_key) == trigger
        or (trigger.kind == "callable" and can_call_agent(agent, document, member))
    ]


@admin_view(writes=True)
def run_now(request: AdminRequest, slug: str, dry_run: bool = False) -> HttpResponse:
    member = request.user
    agent = Agent.objects.visible_to(member).get(slug=slug)
    document = get_current_document(agent)
    if not (triggers := list_runnable_triggers(agent, document, member)):
        raise PermissionDenied(f"“{agent}” is not offered for running by hand.")
    trigger = next(
        (candidate for candidate in triggers if candidate.id == request.GET.get("trigger")), triggers[0]
    )
    has_ai = not get_compiled_agent(agent.version_id).analysis.step_types.isdisjoint({"ai", "call"})
    form = RunNowForm(
        get_post_data(request),
        trigger=trigger,
        member=member,
        may_edit=can_edit_agent(agent, member),
        dry_run=dry_run,
        has_ai=has_ai,
    )
    if form.is_valid():
        with add_errors_to_form(form):
            return _redirect_to_result(request, agent, form, _start_runs(agent, form, member))
    context = {
        "title": "Dry run" if dry_run else "Run now",
        "breadcrumbs": build_agent_breadcrumbs(agent),
        "agent": agent,
        "form": form,
        "submit": "Start the dry run" if dry_run else "Sweep now" if form.is_sweep else "Run now",
        "trigger_description": AgentDescriber(member).describe_trigger(trigger, agent.run_as),
        "price": format_count(document.credits, "credits"),
        "tabs": [
            (candidate.label, f"?trigger={candidate.id}", candidate is trigger) for candidate in triggers
        ],
    }
    return render_page(request, "agents/run_now.html", context)


def _start_runs(agent: Agent, form: RunNowForm, member: Member) -> list[Run]:
    request_id = form.cleaned_data["click"]
    run_input = form.get_run_input()
    now = timezone.now()
    if form.is_sweep:
        return start_manual_sweeps(
            agent=agent, member=member, request=request_id.hex, trigger_id=form.trigger.id, now=now
        )
    use_model = form.cleaned_data.get("use_model", False)
    if form.simulates_delivery and (delivery_id := form.cleaned_data["delivery"]):
        return start_delivery_dry_runs(
            agent=agent,
            member=member,
            delivery_id=delivery_id,
            request=request_id.hex,
            use_model=use_model,
            now=now,
        )
    if form.simulates_delivery and form.trigger.record_type_key:
        raise ValidationError({"delivery": "The agent finds its record through a delivery, so it needs one."})
    if form.trigger.kind == "callable":
        if agent.enabled and form.trigger.enabled and not form.dry_run:
            return [
                start_call(
                    agent=agent, caller=member, input=run_input, key=f"page:{member.pk}:{request_id}", now=now
                )
            ]
        run_input = validate_call_input(run_input, form.trigger)
    record_ids = [record_id] if (record_id := form.cleaned_data.get("record")) else []
    return start_manual_runs(
        agent=agent,
        member=member,
        record_ids=record_ids,
        request=request_id.hex,
        input=run_input,
        source_delivery=form.selected_delivery,
        trigger_id=form.trigger.id,
        dry_run=form.dry_run,
        use_model=use_model,
        now=now,
    )


def _redirect_to_result(
    request: AdminRequest, agent: Agent, form: RunNowForm, runs: list[Run]
) -> HttpResponse:
    if not form.is_sweep and Run.objects.listed_for(request.user).filter(pk=runs[0].pk).exists():
        return redirect("admin:runs_run_change", runs[0].pk)
    if runs:
        messages.success(request, f"Offered {format_count(len(runs), 'runs')} to “{agent}”.")
    else:
        messages.info(request, "The sweep found no record to run on.")
    return redirect("admin:agents_agent_change", agent.slug)
