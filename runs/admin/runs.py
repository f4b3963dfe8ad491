"""The run list. It offers only filters and ordering that an index serves, and a bounded search."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import SEARCH_VAR
from django.db.models import Aggregate, F, Max, Min
from django.http import HttpResponse
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, re_path
from django.utils.html import format_html, format_html_join

from agents.models import Agent
from crm.records.normalization import MAX_ID
from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from crm.workspace.templatetags.components import format_relative_time, render_badge
from runs.admin import run_actions, run_page
from runs.admin.record_runs import list_record_runs
from runs.admin.undo import undo_run
from runs.admin.utils import build_run_rows, validate_year
from runs.admin.widgets import use_link_filter, use_period_inputs, use_select
from runs.filters import RunFilter
from runs.models import Cause, Run, RunReason, RunStatus
from runs.models.runs import RunQuerySet
from runs.services.step_counts import StepOutcome
from runs.templatetags.run_tags import format_elapsed_time
from webhooks.models import Webhook

# The fraction of all runs above which reading those outside a period is faster than reading those inside it.
LONG_PERIOD_FRACTION = 0.6
LINK_FILTER_LABELS = {
    "record": "Only runs on one record",
    "delivery": "Only runs from one delivery",
    "parent": "Only runs called by one run",
}


@admin.register(Run)
class RunAdmin(ServiceModelAdmin):
    url_prefix = ""
    title = "Runs"
    object_name = "run"
    intro = "Every time an agent ran, and every time it was kept from running."
    empty_state = EmptyState("No runs yet.", "Switch an agent on, or press Run now on its page.", "history")
    change_list_template = "runs/change_list.html"
    list_display = ["display_agent", "display_status", "display_cause", "display_time", "display_duration"]
    list_display_links = None
    ordering = ["-pk"]
    search_fields = ["pk"]
    search_help_text = "Run number, record name or input value"
    action_form = run_actions.RunActionForm
    actions = ["retry_selected", "replay_selected", "cancel_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("runs/", self.changelist_view, "changelist"),
            self.build_path("runs/<int:pk>/", run_page.show_run, "change"),
            self.build_path("runs/<int:pk>/steps/", run_page.list_run_steps, "steps"),
            self.build_path("runs/<int:pk>/steps/<int:row_id>/", run_page.show_run_step, "step"),
            self.build_path("runs/<int:pk>/files/<slug:file_id>/", run_page.download_run_file, "file"),
            self.build_path("runs/<int:pk>/undo/", undo_run, "undo", writes=True),
            self.build_path("records/<int:pk>/runs/", list_record_runs, "for_record"),
            re_path(
                r"^runs/(?P<pk>[0-9]+)/(?P<action>retry|replay|cancel)/$",
                run_page.apply_run_action,
                name="runs_run_control",
            ),
        ]

    def has_add_permission(self, request: AdminRequest) -> bool:
        return False

    def has_replay_permission(self, request: AdminRequest) -> bool:
        return request.user.can_build

    def get_queryset(self, request: AdminRequest) -> RunQuerySet:
        # With only the id, the list's query reads only an index. `load_page_data` loads the other columns.
        return Run.objects.listed_for(request.user).only("pk")

    def get_filterset(self, request: AdminRequest, queryset: Any) -> RunFilter:
        parameters = request.GET.copy()
        parameters["search"] = parameters.get(SEARCH_VAR, "")
        filterset = RunFilter(parameters, queryset, request=request)
        form = filterset.form
        form.fields["search"].widget = forms.HiddenInput()
        agents = Agent.objects.visible_to(request.user).order_by("name")
        use_select(form, "agent", agents.values_list("slug", "name"))
        for name, choices in ("status", RunStatus), ("cause", Cause), ("reason", RunReason):
            use_select(form, name, choices.choices)
        if parameters.get("step") or parameters.get("outcome"):
            form.fields["step"].label = "At step"
            use_select(form, "outcome", StepOutcome.choices)
        else:
            del form.fields["step"], form.fields["outcome"]
        use_period_inputs(form, "datetime-local", "Until")
        for name in "since", "until":
            form.fields[name].validators.append(validate_year)
        for name, label in LINK_FILTER_LABELS.items():
            use_link_filter(form, name, label)
        form.order_fields(["agent", "status", "cause", "reason", "since", "until"])
        if form.is_valid():
            filterset.queryset = _filter_by_id_range(
                queryset, form.cleaned_data["since"], form.cleaned_data["until"]
            )
        return filterset

    def get_search_results(self, request: AdminRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        """`RunFilter` searches, after it has applied the other filters."""
        return queryset, False

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        runs = Run.objects.defer("input", "output").in_bulk([run.pk for run in objects])
        # Retention may have deleted a run since the list's query.
        objects[:] = [runs[run.pk] for run in objects if run.pk in runs]
        for run, (_, record) in zip(objects, build_run_rows(objects, request.user), strict=True):
            run.record_proxy = record
        mail_webhook_ids = set(Webhook.objects.exclude(mailbox=None).values_list("pk", flat=True))
        for run in objects:
            is_mail = run.cause == Cause.DELIVERY and run.webhook_id in mail_webhook_ids
            run.cause_label = "Incoming mail" if is_mail else run.get_cause_display()

    @admin.display(description="Agent")
    def display_agent(self, run: Any) -> str:
        notes = [(run.record_proxy, 60), (run.error or run.message, 110)]
        return format_html(
            '<div><a href="{}">{}</a>{}</div>',
            self.get_object_url(run),
            run.agent.name,
            format_html_join(
                "", '<p class="nd-help">{}</p>', ([truncatechars(note, size)] for note, size in notes if note)
            ),
        )

    @admin.display(description="Result")
    def display_status(self, run: Run) -> str:
        return format_html("{} {}", render_badge(run.status), render_badge("Dry run") if run.dry_run else "")

    @admin.display(description="Cause")
    def display_cause(self, run: Any) -> str:
        return run.cause_label

    @admin.display(description="When", ordering="pk")
    def display_time(self, run: Run) -> str:
        return format_relative_time(run.created_at)

    @admin.display(description="Took")
    def display_duration(self, run: Run) -> str:
        return format_elapsed_time(run.started_at, run.finished_at)

    @admin.action(description="Retry", permissions=["change"])
    def retry_selected(self, request: AdminRequest, queryset: RunQuerySet) -> HttpResponse | None:
        return self._handle_action(request, queryset, run_actions.RETRY)

    @admin.action(description="Replay", permissions=["replay"])
    def replay_selected(self, request: AdminRequest, queryset: RunQuerySet) -> HttpResponse | None:
        return self._handle_action(request, queryset, run_actions.REPLAY)

    @admin.action(description="Cancel", permissions=["change"])
    def cancel_selected(self, request: AdminRequest, queryset: RunQuerySet) -> HttpResponse | None:
        return self._handle_action(request, queryset, run_actions.CANCEL)

    def _handle_action(
        self, request: AdminRequest, queryset: RunQuerySet, action: run_actions.RunAction
    ) -> HttpResponse | None:
        if "all_matching" in request.POST:
            queryset = self.get_changelist_instance(request).queryset
        runs = queryset.order_by().defer(None)
        return run_actions.confirm_or_apply(request, runs, action, breadcrumbs=self.get_breadcrumbs())


def _filter_by_id_range(runs: RunQuerySet, since: datetime | None, until: datetime | None) -> RunQuerySet:
    """Bound the ids to those of the period. The list is ordered by id, so it would otherwise scan or sort all runs."""
    bounds = {"created_at__gte": since, "created_at__lt": until}
    lookups = {lookup: bound for lookup, bound in bounds.items() if bound}
    if not lookups:
        return runs
    period_runs = Run.objects.filter(**lookups)
    # With the plain column, the database scans the table by id, past the runs outside the period. With an
    # expression, it scans the runs inside the period by `created_at`. The results are equal.
    is_long_period = _estimate_run_count(period_runs) > LONG_PERIOD_FRACTION * _estimate_run_count(
        Run.objects.all()
    )
    run_id = F("pk") if is_long_period else F("pk") + 0
    aggregates: dict[str, Aggregate] = {}
    if since:
        aggregates["pk__gte"] = Min(run_id, default=MAX_ID)
    if until:
        aggregates["pk__lte"] = Max(run_id, default=0)
    return runs.filter(**period_runs.aggregate(**aggregates))


def _estimate_run_count(period_runs: RunQuerySet) -> int:
    ids = period_runs.order_by("created_at").values_list("pk", flat=True)
    return (ids.last() or 0) - (ids.first() or 0)
