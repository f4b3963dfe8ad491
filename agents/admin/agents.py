"""The agent list, its bulk actions and the URLs of every agent page."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import F, QuerySet, prefetch_related_objects
from django.db.models.functions import Lower
from django.http import HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern, path, re_path
from django.utils import timezone

from agents.admin import agent_detail, bundles, confirmations, gallery, versions
from agents.admin.wizard import views as wizard
from agents.descriptions import AgentDescriber
from agents.document.labels import label_errors
from agents.document_cache import attach_documents, get_document_data
from agents.editors import can_disable_agent, can_edit_agent
from agents.filters import AgentAdminFilter
from agents.models import Agent
from agents.permissions import get_callee_slugs
from agents.services.agents import delete_agent, set_enabled
from agents.services.drafts import list_edited_drafts
from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from runs.admin.agent_records import show_agent_records
from runs.admin.agent_state import reset_agent_state
from runs.admin.backtest import show_agent_backtest
from runs.admin.explain import explain_all_agents, explain_single_agent
from runs.admin.held_runs import decide_held_runs, show_held_runs
from runs.admin.run_agent import show_run_agent_dialog
from runs.admin.run_now import run_now
from runs.admin.step_counts import render_step_counts
from runs.admin.undo import undo_period
from runs.services import statistics

SPARKLINE_DAY_COUNT = 7
# Each word adds a condition, and SQLite limits the depth of an expression.
MAX_SEARCH_WORD_COUNT = 20


@admin.register(Agent)
class AgentAdmin(ServiceModelAdmin):
    url_prefix = ""
    object_path = "<slug:slug>"
    title = "Agents"
    object_name = "agent"
    empty_state = EmptyState(
        "No agents yet.",
        "An agent works in the background: on a schedule, when a record changes, or when a webhook is called. "
        "A template is the quickest way to your first.",
        "smart_toy",
    )
    change_list_template = "agents/change_list.html"
    filterset_class = AgentAdminFilter
    list_display = [
        "display_switch",
        "display_agent_name",
        "display_trigger_summary",
        "display_next_run",
        "display_last_result",
        "display_sparkline",
    ]
    list_display_links = None
    ordering = [Lower("name"), "pk"]
    search_fields = ["name", "slug"]
    show_in_palette = True
    actions = ["enable_selected", "disable_selected", "export_selected", "delete_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("agents/", self.changelist_view, "changelist"),
            path("templates/", gallery.show_template_gallery, name="agents_agent_templates"),
            path("templates/<slug:key>/", gallery.set_up_template, name="agents_agent_template_use"),
            path("why/", explain_all_agents, name="agents_agent_explain_any"),
            path("run-agent/<slug:type_key>/", show_run_agent_dialog, name="agents_agent_table_menu"),
            # These precede the routes with a slug, and their segments are in RESERVED_SLUGS.
            path("agents/new/", wizard.create_agent_draft, name="agents_agent_add"),
            path("agents/export/", bundles.export_bundle, name="agents_agent_export"),
            path("agents/apply/", bundles.apply_bundle, name="agents_agent_apply"),
            path(
                "agents/drafts/<int:pk>/discard/",
                wizard.discard_agent_draft,
                name="agents_agent_draft_discard",
            ),
            path("agents/drafts/<int:pk>/<slug:stage>/", wizard.show_draft_stage, name="agents_agent_draft"),
            self.build_path("agents/<slug:slug>/", self.change_view, "change"),
            self.build_path("agents/<slug:slug>/delete/", self.delete_view, "delete"),
            path("agents/<slug:slug>/edit/", wizard.open_agent_draft, name="agents_agent_edit"),
            path("agents/<slug:slug>/switch/", agent_detail.set_agent_state, name="agents_agent_switch"),
            path(
                "agents/<slug:slug>/duplicate/", agent_detail.duplicate_agent, name="agents_agent_duplicate"
            ),
            path("agents/<slug:slug>/versions/", versions.show_version_list, name="agents_agent_versions"),
            path(
                "agents/<slug:slug>/versions/<int:number>/",
                versions.show_version_detail,
                name="agents_agent_version",
            ),
            path("agents/<slug:slug>/run/", run_now, name="agents_agent_run_now"),
            path("agents/<slug:slug>/dry-run/", run_now, {"dry_run": True}, name="agents_agent_dry_run"),
            path("agents/<slug:slug>/backtest/", show_agent_backtest, name="agents_agent_backtest"),
            path("agents/<slug:slug>/why/", explain_single_agent, name="agents_agent_explain"),
            path("agents/<slug:slug>/undo/", undo_period, name="agents_agent_undo"),
            path("agents/<slug:slug>/records/", show_agent_records, name="agents_agent_records"),
            path("agents/<slug:slug>/step-counts/", render_step_counts, name="agents_agent_step_counts"),
            path("agents/<slug:slug>/reset-state/", reset_agent_state, name="agents_agent_reset_state"),
            path("agents/<slug:slug>/held/", show_held_runs, name="agents_agent_held"),
            re_path(
                r"^agents/(?P<slug>[-\w]+)/held/(?P<decision>release|drip|discard)/$",
                decide_held_runs,
                name="agents_agent_held_decide",
            ),
        ]

    def has_write_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return can_edit_agent(obj, request.user) if obj else request.user.can_build

    def get_queryset(self, request: AdminRequest) -> QuerySet[Agent]:
        return Agent.objects.visible_to(request.user).with_next_run().select_related("run_as")

    def get_search_results(
        self, request: AdminRequest, queryset: QuerySet[Agent], search_term: str
    ) -> tuple[QuerySet[Agent], bool]:
        """Match every word of `search_term`, in any order."""
        for word in search_term.split()[:MAX_SEARCH_WORD_COUNT]:
            queryset, _ = super().get_search_results(request, queryset, word)
        return queryset, False

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"drafts": list_edited_drafts(request.user)})

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        return agent_detail.render_agent_detail(request, self.get_visible_object(request, **lookup))

    # Columns

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        member = request.user
        agent_ids = [agent.pk for agent in objects]
        latest_runs = statistics.get_latest_runs(agent_ids, member)
        daily_counts = statistics.get_daily_counts_by_agent(
            agent_ids, member, days=SPARKLINE_DAY_COUNT, now=timezone.now()
        )
        prefetch_related_objects(objects, "access_problems")
        documents = dict(attach_documents(objects))
        describer = AgentDescriber(member)
        describer.prefetch_records(documents.values())
        for agent in objects:
            agent.is_editable = can_edit_agent(agent, member)
            agent.can_disable = can_disable_agent(agent, member)
            agent.trigger_descriptions = describer.describe_triggers(documents[agent], agent.run_as)
            agent.latest_run = latest_runs.get(agent.pk)
            agent.daily_counts = daily_counts[agent.pk]

    @admin.display(description="Switch", ordering="-enabled")
    def display_switch(self, agent: Any) -> str:
        context = {"agent": agent, "may_edit": agent.is_editable, "may_disable": agent.can_disable}
        return render_to_string("agents/switch.html", context)

    @admin.display(description="Agent", ordering=Lower("name"))
    def display_agent_name(self, agent: Agent) -> str:
        return _render_cell("name", agent)

    @admin.display(description="When")
    def display_trigger_summary(self, agent: Agent) -> str:
        return _render_cell("triggers", agent)

    @admin.display(description="Next run", ordering=F("next_run_at").asc(nulls_last=True))
    def display_next_run(self, agent: Agent) -> str:
        return _render_cell("next_run", agent)

    @admin.display(description="Last result")
    def display_last_result(self, agent: Agent) -> str:
        return _render_cell("last_result", agent)

    @admin.display(description=f"{SPARKLINE_DAY_COUNT} days")
    def display_sparkline(self, agent: Agent) -> str:
        return _render_cell("sparkline", agent)

    # Actions

    @admin.action(description="Switch on", permissions=["change"])
    def enable_selected(self, request: AdminRequest, queryset: QuerySet[Agent]) -> HttpResponse | None:
        return self._set_selected_state(request, list(queryset), enabled=True)

    @admin.action(description="Switch off", permissions=["change"])
    def disable_selected(self, request: AdminRequest, queryset: QuerySet[Agent]) -> HttpResponse | None:
        return self._set_selected_state(request, list(queryset), enabled=False)

    @admin.action(description="Export", permissions=["change"])
    def export_selected(self, request: AdminRequest, queryset: QuerySet[Agent]) -> HttpResponse:
        if not self.is_confirmed(request):
            return self.render_confirmation(request, queryset, label="Export", text=confirmations.EXPORT_TEXT)
        slugs = [agent.slug for agent in queryset]
        # An empty list would export every agent.
        if not slugs:
            raise ValidationError("The selected agents no longer exist.")
        return bundles.build_export_response(request.user, slugs)

    def delete_model(self, request: AdminRequest, obj: Agent) -> None:
        delete_agent(agent=obj, member=request.user, now=timezone.now())

    def delete_queryset(self, request: AdminRequest, queryset: Iterable[Agent]) -> None:
        super().delete_queryset(request, _order_callers_first(queryset))

    def _render_delete_confirmation(self, request: AdminRequest, objects: Iterable[Agent]) -> HttpResponse:
        agents = list(objects)
        text = confirmations.describe_deletion(agents, request.user, timezone.now())
        return self.render_confirmation(request, agents, label="Delete", text=text, danger=True)

    def _set_selected_state(
        self, request: AdminRequest, agents: Sequence[Agent], *, enabled: bool
    ) -> HttpResponse | None:
        state = "on" if enabled else "off"
        agents_to_change = [agent for agent in agents if agent.enabled != enabled]
        if unchanged_count := len(agents) - len(agents_to_change):
            verb = "is" if unchanged_count == 1 else "are"
            messages.info(request, f"{self.format_count(unchanged_count)} {verb} already {state}.")
            if not agents_to_change:
                return None
        if not self.is_confirmed(request):
            text = confirmations.describe_state_change(agents_to_change, request.user, enabled=enabled)
            return self.render_confirmation(request, agents_to_change, label=f"Switch {state}", text=text)

        def set_state(agent: Agent) -> None:
            with label_errors(get_document_data(agent)):
                set_enabled(agent=agent, enabled=enabled, member=request.user, now=timezone.now())

        self.apply_to_each(request, agents_to_change, set_state, participle=f"switched {state}")
        return None


def _render_cell(name: str, agent: Agent) -> str:
    return render_to_string(f"agents/list_cells.html#{name}", {"agent": agent})


def _order_callers_first(agents: Iterable[Agent]) -> Iterator[Agent]:
    """`delete_agent` rejects an agent while another agent calls it."""
    callee_slugs = {agent: get_callee_slugs(document) for agent, document in attach_documents(agents)}
    while callee_slugs:
        called_slugs = set().union(*callee_slugs.values())
        uncalled_agents = [agent for agent in callee_slugs if agent.slug not in called_slugs]
        for agent in uncalled_agents or list(callee_slugs):
            del callee_slugs[agent]
            yield agent
