"""Dashboard alerts about the objects that a member can access."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Max
from django.urls import reverse
from django.utils.timezone import localtime

from agents.models import AccessProblem, Agent
from common.text import format_count
from crm.connectors.models import Connection
from crm.workspace.models import Member
from runs.models import RoutingFailure, Run, RunStage, RunStatus
from runs.redaction import redact_runs
from runs.services.statistics import get_denied_usage_today
from runs.triggers.stalls import is_routing_stalled
from webhooks.health import WebhookHealth, annotate_health
from webhooks.models import MailCursor, Webhook

MAX_ALERTS_PER_TYPE = 5
FAILURE_DAYS = 7


@dataclass(frozen=True)
class DashboardAlert:
    subject: str
    href: str
    badge: str
    tone: str
    detail: str


def get_dashboard_alerts(member: Member, now: datetime) -> list[DashboardAlert]:
    finders = (
        _find_stalled_routing,
        _find_quarantined_events,
        _find_held_runs,
        _find_failed_runs,
        _find_paused_agents,
        _find_access_problems,
        _find_denied_runs,
        _find_failing_webhooks,
        _find_failing_mailboxes,
        _find_failing_connections,
    )
    return [alert for find_alerts in finders for alert in find_alerts(member, now)]


def _find_stalled_routing(_member: Member, now: datetime) -> Iterator[DashboardAlert]:
    if is_routing_stalled(now):
        detail = "Routing has made no progress for over a minute. They are stored, and start their agents when it resumes."
        href = reverse("admin:webhooks_delivery_changelist")
        yield DashboardAlert("Deliveries and record changes", href, "Stalled", "bad", detail)


def _find_quarantined_events(member: Member, _now: datetime) -> Iterator[DashboardAlert]:
    if member.is_admin and (count := RoutingFailure.objects.filter_quarantined().count()):
        detail = "Routing them failed repeatedly, so they started no agents. They can be routed again."
        href = reverse("admin:runs_routingfailure_changelist")
        yield DashboardAlert("Deliveries and record changes", href, f"{count:,} set aside", "bad", detail)


def _find_held_runs(member: Member, _now: datetime) -> Iterator[DashboardAlert]:
    held_runs = (
        Run.objects.visible_to(member).filter(stage=RunStage.HELD).values_list("agent__name", "agent__slug")
    )
    for name, slug, count in held_runs.annotate(count=Count("pk")).order_by("-count")[:MAX_ALERTS_PER_TYPE]:
        detail = "The flood brake waits for a decision."
        yield DashboardAlert(
            name, reverse("admin:agents_agent_held", args=[slug]), f"{count:,} held", "warn", detail
        )


def _find_failed_runs(member: Member, now: datetime) -> Iterator[DashboardAlert]:
    since = now - timedelta(days=FAILURE_DAYS)
    # With `first_run_id` as a lower bound, the status index applies and older failures are not read.
    first_run_id = Run.objects.filter(created_at__gte=since).order_by("created_at", "pk").values("pk")[:1]
    failed_runs = Run.objects.visible_to(member).filter(
        status=RunStatus.FAILED, pk__gte=first_run_id, dry_run=False, replayed_by_id=None
    )
    by_agent = failed_runs.values_list("agent").annotate(count=Count("pk"), last=Max("pk")).order_by("-last")
    counts = {last_run_id: count for _, count, last_run_id in by_agent[:MAX_ALERTS_PER_TYPE]}
    latest_runs = Run.objects.filter(pk__in=counts).select_related("agent").defer("input", "output")
    for run in redact_runs(latest_runs.order_by("-pk"), member):
        query = {
            "agent": run.agent.slug,
            "status": RunStatus.FAILED,
            "since": f"{localtime(since):%Y-%m-%dT%H:%M}",
        }
        href = reverse("admin:runs_run_changelist", query=query)
        yield DashboardAlert(run.agent.name, href, f"{counts[run.pk]:,} failed", "bad", run.error)


def _find_paused_agents(member: Member, _now: datetime) -> Iterator[DashboardAlert]:
    for agent in (
        Agent.objects.visible_to(member).exclude(paused_because="").order_by("-pk")[:MAX_ALERTS_PER_TYPE]
    ):
        href = reverse("admin:agents_agent_change", args=[agent.slug])
        yield DashboardAlert(agent.name, href, "Paused", "warn", agent.paused_because)


def _find_access_problems(member: Member, _now: datetime) -> Iterator[DashboardAlert]:
    problems = AccessProblem.objects.filter(agent__enabled=True, agent__in=Agent.objects.visible_to(member))
    for problem in problems.select_related("agent").order_by("-pk")[:MAX_ALERTS_PER_TYPE]:
        href = reverse("admin:agents_agent_change", args=[problem.agent.slug])
        yield DashboardAlert(problem.agent.name, href, "Cannot run", "warn", problem.message)


def _find_denied_runs(member: Member, now: datetime) -> Iterator[DashboardAlert]:
    for usage in get_denied_usage_today(member, now).select_related("agent")[:MAX_ALERTS_PER_TYPE]:
        assert usage.agent
        query = {"agent": usage.agent.slug, "status": RunStatus.SKIPPED}
        href = reverse("admin:runs_run_changelist", query=query)
        detail = f"{format_count(usage.refusals, 'runs')} refused today."
        yield DashboardAlert(usage.agent.name, href, usage.last_refusal_label, "warn", detail)


def _find_failing_webhooks(member: Member, now: datetime) -> Iterator[DashboardAlert]:
    failing_webhooks = annotate_health(Webhook.objects.exclude_internal().usable_by(member), now).filter(
        health=WebhookHealth.FAILING
    )
    for webhook in failing_webhooks.order_by("-pk")[:MAX_ALERTS_PER_TYPE]:
        detail = "Its last call was rejected." if webhook.last_call_rejected else "Its last delivery failed."
        yield DashboardAlert(
            webhook.name,
            reverse("admin:webhooks_webhook_change", args=[webhook.pk]),
            "Webhook",
            "bad",
            detail,
        )


def _find_failing_mailboxes(member: Member, _now: datetime) -> Iterator[DashboardAlert]:
    cursors = MailCursor.objects.visible_to(member).filter_failing().order_by("-pk")
    for mailbox_id, name, error in cursors.values_list("pk", "mailbox__name", "error")[:MAX_ALERTS_PER_TYPE]:
        href = reverse("admin:mail_mailbox_change", args=[mailbox_id])
        yield DashboardAlert(name, href, "Mailbox", "bad", error)


def _find_failing_connections(member: Member, _now: datetime) -> Iterator[DashboardAlert]:
    for connection in (
        Connection.objects.exclude_disconnected().exclude(error="")[:MAX_ALERTS_PER_TYPE]
        if member.is_admin
        else ()
    ):
        yield DashboardAlert(
            connection.get_crm_display(),
            reverse("admin:connectors_connection_change", args=[connection.pk]),
            "CRM",
            "bad",
            connection.error,
        )
