"""The target of an explanation: a record, change, delivery or run that is visible to the viewer."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from agents.models import Agent, Trigger
from crm.models import Change
from crm.records.proxies import RecordProxy
from crm.workspace.models import Member
from runs.explain.changes import explain_change, get_visible_change
from runs.explain.deliveries import explain_delivery
from runs.explain.failures import explain_failure
from runs.explain.records import explain_record, get_visible_record
from runs.explain.results import Explanation
from runs.models import Run
from webhooks.models import Delivery

TARGET_KINDS = ("record", "change", "delivery", "run")


@dataclass(frozen=True)
class ExplanationTarget:
    viewer: Member
    instance: RecordProxy | Change | Delivery | Run

    def explain_agent(self, agent: Agent, now: datetime) -> Explanation:
        if isinstance(self.instance, Run):
            return explain_failure(agent=agent, failed_run=self.instance, viewer=self.viewer, now=now)
        if isinstance(self.instance, Delivery):
            return explain_delivery(agent=agent, delivery=self.instance, viewer=self.viewer)
        if isinstance(self.instance, Change):
            return explain_change(agent=agent, change=self.instance, viewer=self.viewer, now=now)
        return explain_record(agent=agent, record=self.instance, now=now)

    def get_relevant_agents(self) -> QuerySet[Agent]:
        """Return the visible agents that currently have a trigger for the webhook or record type of `instance`."""
        if isinstance(self.instance, Delivery):
            triggers = Trigger.objects.filter(webhook_id=self.instance.webhook_id)
        elif isinstance(self.instance, Run):
            triggers = Trigger.objects.filter(kind="run")
        elif isinstance(self.instance, Change):
            triggers = Trigger.objects.filter(kind="record", record_type=self.instance.record_type)
        else:
            triggers = Trigger.objects.filter(record_type=self.instance["type"])
        return Agent.objects.visible_to(self.viewer).filter(pk__in=triggers.values("agent"))


def parse_explanation_target(query: Mapping[str, str], viewer: Member) -> ExplanationTarget:
    if len(kinds := [kind for kind in TARGET_KINDS if query.get(kind)]) != 1:
        raise ValidationError({"record": "Ask about one record, change, delivery or run."})
    kind = kinds[0]
    raw_id = query[kind]
    if not (raw_id.isdecimal() and len(raw_id) < 19):
        raise ValidationError({kind: f"“{raw_id[:40]}” is not an id."})
    if kind == "run":
        runs = Run.objects.listed_for(viewer).select_related("agent").defer("input", "output")
        return ExplanationTarget(viewer, runs.get(pk=int(raw_id)))
    if kind == "delivery":
        return ExplanationTarget(
            viewer, Delivery.objects.visible_to(viewer).select_related("webhook").get(pk=int(raw_id))
        )
    return ExplanationTarget(
        viewer, (get_visible_change if kind == "change" else get_visible_record)(int(raw_id), viewer)
    )
