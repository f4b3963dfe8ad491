from typing import Any

from django import forms
from django.db.models import QuerySet, Subquery, TextField
from django.db.models.functions import Cast
from django.utils import timezone
from django_filters import rest_framework as filters

from agents.models import Agent
from runs.models import Approval, ApprovalDecision, Cause, RoutingFailure, Run, RunReason, RunStatus
from runs.models.runs import RunQuerySet
from runs.services.search import MAX_SEARCHED_RUNS, search_runs
from runs.services.step_counts import StepOutcome, StepStatistics


class RunFilterForm(forms.Form):
    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        is_complete = all(values.get(name) for name in ("agent", "step", "outcome"))
        for name in ("step", "outcome"):
            if values.get(name) and not is_complete:
                self.add_error(name, "Filtering by step requires an agent, a step and an outcome.")
        return values


class RunFilter(filters.FilterSet):
    """Shared by the API and the run list. A search sets `request.search_cutoff` to `RunSearchResult.cutoff`."""

    agent = filters.CharFilter(method="filter_by_agent", label="The agent's slug")
    status = filters.ChoiceFilter(choices=RunStatus.choices)
    reason = filters.ChoiceFilter(choices=RunReason.choices, method="filter_by_reason")
    cause = filters.ChoiceFilter(choices=Cause.choices, method="filter_by_cause")
    record = filters.NumberFilter("record_id")
    delivery = filters.NumberFilter("delivery_id")
    parent = filters.NumberFilter("parent_id")
    since = filters.IsoDateTimeFilter("created_at", "gte")
    until = filters.IsoDateTimeFilter("created_at", "lt")
    step = filters.CharFilter(method="filter_by_step", label="A step's id. Requires `agent` and `outcome`")
    outcome = filters.ChoiceFilter(
        choices=StepOutcome.choices, method="skip_filtering", label="The outcome at `step`"
    )
    # Declared last, so that its limits apply to the runs that the other filters select.
    search = filters.CharFilter(
        method="filter_by_search",
        label=f"A run number, or text in the record name or input of the latest {MAX_SEARCHED_RUNS:,} runs",
    )

    class Meta:
        model = Run
        form = RunFilterForm
        fields: list[str] = []

    def skip_filtering(self, runs: RunQuerySet, _name: str, _value: str) -> RunQuerySet:
        return runs

    def filter_by_step(self, runs: RunQuerySet, _name: str, step_id: str) -> RunQuerySet:
        values = self.form.cleaned_data
        agent = Agent.objects.visible_to(self.request.user).filter(slug=values["agent"]).first()
        if agent is None:
            return runs.none()
        return runs.filter(
            pk__in=StepStatistics(agent, self.request.user).list_run_ids(step_id, values["outcome"])
        )

    def filter_by_search(self, runs: RunQuerySet, _name: str, term: str) -> RunQuerySet:
        result = search_runs(runs=runs, term=term, member=self.request.user)
        self.request.search_cutoff = result.cutoff
        return result.runs

    def filter_by_reason(self, runs: RunQuerySet, _name: str, reason: str) -> RunQuerySet:
        # SQLite uses a partial index only when the query repeats its condition.
        return runs.filter(reason=reason, reason__gt="")

    def filter_by_cause(self, runs: RunQuerySet, _name: str, cause: str) -> RunQuerySet:
        if not self.form.cleaned_data.get("agent"):
            return runs.filter(cause=cause)
        # The cast keeps SQLite from choosing `runs_by_cause`, with which it would read each row for its agent.
        return runs.alias(unindexed_cause=Cast("cause", TextField())).filter(unindexed_cause=cause)

    def filter_by_agent(self, runs: RunQuerySet, _name: str, slug: str) -> RunQuerySet:
        # With a join, the database would not scan the agent's index in order.
        return runs.filter(agent=Subquery(Agent.objects.filter(slug=slug).values("pk")[:1]))


class ApprovalFilter(filters.FilterSet):
    run = filters.NumberFilter("run_id")
    agent = filters.CharFilter("run__agent__slug", label="The agent's slug")
    decision = filters.ChoiceFilter(choices=ApprovalDecision.choices)
    waiting = filters.BooleanFilter(method="filter_waiting", label="Still waiting for an answer")

    def filter_waiting(self, queryset: Any, _name: str, is_waiting: bool) -> QuerySet[Approval]:
        waiting_approvals = Approval.objects.filter_waiting(timezone.now())
        return (
            queryset.filter(pk__in=waiting_approvals)
            if is_waiting
            else queryset.exclude(pk__in=waiting_approvals)
        )


class UsageFilter(filters.FilterSet):
    member = filters.CharFilter("member__username")
    agent = filters.CharFilter("agent__slug")
    since = filters.DateFilter("day", "gte", label="From")
    until = filters.DateFilter("day", "lte", label="To")


class RoutingFailureFilter(filters.FilterSet):
    kind = filters.ChoiceFilter(
        label="Kind",
        choices=[("delivery", "Delivery"), ("change", "Record change")],
        empty_label="Any",
        method="filter_by_kind",
    )

    def filter_by_kind(self, failures: Any, _name: str, kind: str) -> QuerySet[RoutingFailure]:
        return failures.filter(delivery__isnull=kind != "delivery")
