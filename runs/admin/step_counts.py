"""The counts of an agent's diagram. They are loaded after the page, and swapped in by element id."""

from django.http import HttpResponse
from django.shortcuts import render

from agents.models import Agent
from crm.workspace.admin.base import AdminRequest, admin_view
from runs.services.step_counts import MAX_WAITING_RUNS, StepOutcome, StepStatistics

OUTCOME_TONES = {
    StepOutcome.PASSED: "good",
    StepOutcome.FAILED: "bad",
    StepOutcome.EXITED: "info",
    StepOutcome.WAITING: "warn",
}


@admin_view()
def render_step_counts(request: AdminRequest, slug: str) -> HttpResponse:
    agent = Agent.objects.visible_to(request.user).get(slug=slug)
    statistics = StepStatistics(agent, request.user)
    steps = [
        (counts["id"], [(outcome, counts[outcome], tone) for outcome, tone in OUTCOME_TONES.items()])
        for counts in statistics.list_step_counts()
    ]
    context = {"agent": agent, "statistics": statistics, "steps": steps, "max_waiting_runs": MAX_WAITING_RUNS}
    return render(request, "runs/step_counts.html", context)
