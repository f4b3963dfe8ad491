"""The "Why didn't it run?" pages, for one agent or for all agents with a trigger on a record, change or delivery."""

from datetime import datetime
from functools import partial
from typing import Any

from django.db.models.functions import Lower
from django.http import HttpResponse
from django.urls import reverse
from django.utils import timezone

from agents.descriptions import AgentDescriber
from agents.document_cache import get_current_document
from agents.models import Agent
from crm.admin.changes import describe_changes
from crm.admin.widgets import RecordPicker
from crm.records.history import get_record_changes
from crm.records.proxies import RecordLoader, RecordProxy
from crm.workspace.admin.base import AdminRequest, admin_view, paginate_rows, render_page
from crm.workspace.models import Member
from runs.admin.utils import build_agent_breadcrumbs
from runs.explain.changes import explain_change
from runs.explain.deliveries import explain_delivery
from runs.explain.failures import explain_failure
from runs.explain.results import Explanation, TriggerEvaluation
from runs.explain.targets import TARGET_KINDS, ExplanationTarget, parse_explanation_target
from runs.models import Run, RunStatus
from runs.triggers.failures import select_other_runs
from webhooks.models import Delivery

TITLE = "Why didn't it run?"
AGENT_PAGE_SIZE = 10
RECENT_EVENT_COUNT = 10


@admin_view()
def explain_all_agents(request: AdminRequest) -> HttpResponse:
    target = parse_explanation_target(request.GET, request.user)
    now = timezone.now()
    describer = AgentDescriber(request.user)
    agents = paginate_rows(
        request, target.get_relevant_agents().order_by(Lower("name"), "pk"), AGENT_PAGE_SIZE
    )
    target_context = _describe_target(target, describer)
    context = {
        "title": TITLE,
        "breadcrumbs": [target_context["breadcrumb"]] if target_context["breadcrumb"] else [],
        "target": target_context,
        "page": agents,
        "results": [_describe_explanation(target.explain_agent(agent, now), describer) for agent in agents],
    }
    return render_page(request, "runs/explain/all_agents.html", context)


@admin_view()
def explain_single_agent(request: AdminRequest, slug: str) -> HttpResponse:
    viewer = request.user
    now = timezone.now()
    describer = AgentDescriber(request.user)
    agent = Agent.objects.visible_to(viewer).get(slug=slug)
    triggers = get_current_document(agent).triggers
    context: dict[str, Any] = {
        "title": TITLE,
        "breadcrumbs": build_agent_breadcrumbs(agent),
        "agent": agent,
        "record_pickers": [
            (
                describer.schema.get_type(key).name,
                key,
                RecordPicker(key).render("record", None, {"id": f"why-{key}"}),
            )
            for key in dict.fromkeys(
                trigger.record_type_key for trigger in triggers if trigger.record_type_key
            )
        ],
    }
    if not any(map(request.GET.get, TARGET_KINDS)):
        context["deliveries"] = _explain_recent_deliveries(agent, viewer)
        if any(trigger.kind == "run" for trigger in triggers):
            context["failures"] = _explain_recent_failures(agent, viewer, now)
        return render_page(request, "runs/explain/single_agent.html", context)
    target = parse_explanation_target(request.GET, viewer)
    explanation = target.explain_agent(agent, now)
    context |= {
        "target": _describe_target(target, describer),
        "result": _describe_explanation(explanation, describer),
    }
    if isinstance(target.instance, RecordProxy) and any(trigger.kind == "record" for trigger in triggers):
        context["changes"] = _explain_recent_changes(explanation, target.instance, viewer, describer, now)
    return render_page(request, "runs/explain/single_agent.html", context)


def _describe_target(target: ExplanationTarget, describer: AgentDescriber) -> dict[str, Any]:
    instance = target.instance
    loader = RecordLoader(target.viewer)
    if isinstance(instance, Run):
        breadcrumb = (str(instance), reverse("admin:runs_run_change", args=[instance.pk]))
        return {"run": instance, "is_past": True, "breadcrumb": breadcrumb, "query": f"run={instance.pk}"}
    if isinstance(instance, Delivery):
        breadcrumb = ("Delivery", reverse("admin:webhooks_delivery_change", args=[instance.pk]))
        return {
            "delivery": instance,
            "is_past": True,
            "breadcrumb": breadcrumb,
            "query": f"delivery={instance.pk}",
        }
    if isinstance(instance, RecordProxy):
        breadcrumb = (str(instance), reverse("admin:crm_record_change", args=[instance.identity]))
        return {"name": str(instance), "breadcrumb": breadcrumb, "query": f"record={instance.identity}"}
    type_info = describer.schema.types.get(instance.record_type)
    name = str(loader.create_proxy(instance.after))
    exists = loader.load_records([instance.record_id])
    return {
        "name": name,
        "change": instance,
        "is_past": True,
        "fields": describe_changes([instance], type_info, loader)[0]["fields"] if type_info else [],
        "breadcrumb": (name, reverse("admin:crm_record_change", args=[instance.record_id]))
        if exists
        else None,
        "query": f"change={instance.pk}",
    }


def _describe_explanation(explanation: Explanation, describer: AgentDescriber) -> dict[str, Any]:
    evaluations = [
        {
            "evaluation": evaluation,
            "trigger_description": evaluation.trigger
            and describer.describe_trigger(evaluation.trigger, explanation.agent.run_as),
            "rules": [_describe_rule(rule, evaluation, describer) for rule in evaluation.rules],
        }
        for evaluation in explanation.evaluations
    ]
    return {"explanation": explanation, "evaluations": evaluations}


def _describe_rule(
    rule: dict[str, Any], evaluation: TriggerEvaluation, describer: AgentDescriber
) -> dict[str, Any]:
    type_key = None if evaluation.trigger.kind in ("webhook", "email") else evaluation.trigger.record_type_key
    type_info = describer.schema.types.get(type_key or "")
    actual = rule["actual"]
    if type_info and isinstance(actual, int) and rule["field"] in type_info.link_keys:
        actual = str(describer.loader.resolve_link(actual) or "A record that is gone")
    return rule | {"description": describer.describe_rule(rule, type_key), "actual": actual}


def _explain_recent_changes(
    current_explanation: Explanation,
    record: RecordProxy,
    viewer: Member,
    describer: AgentDescriber,
    now: datetime,
) -> list[dict[str, Any]]:
    changes = list(get_record_changes(record.identity, viewer)[:RECENT_EVENT_COUNT])
    explain = partial(
        explain_change,
        agent=current_explanation.agent,
        eligibility=current_explanation.eligibility,
        viewer=viewer,
        now=now,
    )
    return [
        item | {"explanation": explain(change=item["change"])}
        for item in describe_changes(changes, describer.schema.get_type(record["type"]), RecordLoader(viewer))
    ]


def _explain_recent_failures(agent: Agent, viewer: Member, now: datetime) -> list[tuple[Run, Explanation]]:
    failed_runs = select_other_runs(agent, viewer).filter(status=RunStatus.FAILED).order_by("-pk")
    return [
        (run, explain_failure(agent=agent, failed_run=run, viewer=viewer, now=now))
        for run in failed_runs[:RECENT_EVENT_COUNT]
    ]


def _explain_recent_deliveries(agent: Agent, viewer: Member) -> list[tuple[Delivery, Explanation]]:
    deliveries = Delivery.objects.visible_to(viewer).filter(webhook__in=agent.triggers.values("webhook_id"))
    return [
        (delivery, explain_delivery(agent=agent, delivery=delivery, viewer=viewer))
        for delivery in deliveries.select_related("webhook").order_by("-received_at")[:RECENT_EVENT_COUNT]
    ]
