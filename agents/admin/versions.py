"""An agent's versions, what each changed, and rolling back."""

from functools import partial

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from agents.descriptions import AgentDescriber
from agents.descriptions.diff import diff_documents
from agents.document.labels import format_problems
from agents.document_cache import get_current_document, get_document, get_documents
from agents.editors import can_read_version
from agents.models import Agent
from agents.redaction import redact_document
from agents.services.concurrent_edits import EditConflictError
from agents.services.versions import build_rollback_document, roll_back_agent
from crm.workspace.admin.base import AdminRequest, admin_view, paginate_rows, render_page
from runs.admin.utils import build_agent_breadcrumbs

VERSIONS_PER_PAGE = 20


@admin_view()
def show_version_list(request: AdminRequest, slug: str) -> HttpResponse:
    agent = Agent.objects.visible_to(request.user).get(slug=slug)
    describer = AgentDescriber(request.user)
    version_page = paginate_rows(
        request,
        agent.versions.select_related("saved_by").defer("document").order_by("-number"),
        VERSIONS_PER_PAGE,
    )
    numbers = {number for version in version_page for number in (version.number, version.number - 1)}
    ids = dict(agent.versions.filter(number__in=numbers).values_list("number", "pk"))
    documents = {
        version_id: redact_document(document, agent=agent, member=request.user)
        for version_id, document in get_documents(ids.values()).items()
    }
    rows = [
        (
            version,
            diff_documents(
                documents.get(ids.get(version.number - 1, 0)), documents[version.pk], describer=describer
            ),
        )
        for version in version_page
    ]
    context = {
        "title": "Versions",
        "breadcrumbs": build_agent_breadcrumbs(agent),
        "agent": agent,
        "page": version_page,
        "rows": rows,
    }
    return render_page(request, "agents/versions/list.html", context)


@admin_view()
def show_version_detail(request: AdminRequest, slug: str, number: int) -> HttpResponse:
    agent = Agent.objects.visible_to(request.user).get(slug=slug)
    describer = AgentDescriber(request.user)
    conflict_messages = []
    if request.method == "POST":
        previous_number = agent.version and agent.version.number
        base_version = forms.IntegerField(required=False).clean(request.POST.get("base_version"))
        try:
            roll_back_agent(
                agent=agent, number=number, member=request.user, now=timezone.now(), base_version=base_version
            )
        except EditConflictError as error:
            conflict_messages = error.messages
        except ValidationError as error:
            document_data = get_document(agent.versions.get(number=number).pk).to_json()
            raise ValidationError(format_problems(document_data, error)) from None
        else:
            suffix = (
                "" if base_version in (None, previous_number) else ", plus the changes saved in the meantime"
            )
            messages.success(request, f"“{agent}” now does what version {number} did{suffix}.")
            return redirect("admin:agents_agent_change", slug)
    version = agent.versions.get(number=number)
    redact = partial(redact_document, agent=agent, member=request.user)
    document = redact(get_document(version.pk))
    context = {
        "title": f"Version {number}",
        "breadcrumbs": [
            *build_agent_breadcrumbs(agent),
            ("Versions", reverse("admin:agents_agent_versions", args=[slug])),
        ],
        "agent": agent,
        "version": version,
        "conflict_messages": conflict_messages,
        "may_edit": can_read_version(agent, get_document(version.pk), request.user),
        "differences": diff_documents(
            redact(get_current_document(agent)),
            redact(build_rollback_document(agent, version)),
            describer=describer,
        ),
        "trigger_descriptions": describer.describe_triggers(document, agent.run_as),
        "steps": describer.build_outline(document),
        "limits": describer.describe_limits(document),
    }
    return render_page(request, "agents/versions/detail.html", context)
