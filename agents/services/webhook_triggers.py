"""Which agents a webhook starts."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from agents.document.field_references import iter_field_usages
from agents.document.labels import label_errors
from agents.document.steps import AssignStep, DeleteRecordStep, UpdateRecordStep
from agents.document.triggers import WebhookTrigger
from agents.document.unvalidated import list_webhook_triggers
from agents.document_cache import attach_documents, get_current_document, get_document_data
from agents.models import Agent, Trigger
from agents.services.agents import lock_agent_saves, save_agent
from common.dotted_paths import split_path
from common.errors import format_error
from crm.workspace.models import Member
from webhooks.models import Webhook


def group_agents_by_webhook(webhooks: Iterable[Webhook]) -> dict[int, list[Agent]]:
    """Return, by webhook id, the agents with an enabled trigger for it. The agents themselves may be disabled."""
    linked_agents: dict[int, dict[int, Agent]] = {webhook.pk: {} for webhook in webhooks}
    rows = list(
        Trigger.objects.filter(webhook_id__in=linked_agents).select_related("agent").order_by("agent__name")
    )
    for row, (agent, document) in zip(rows, attach_documents(row.agent for row in rows), strict=True):
        trigger = document.get_trigger(row.key)
        if isinstance(trigger, WebhookTrigger) and trigger.enabled:
            linked_agents[row.webhook_id or 0][agent.pk] = agent
    return {pk: list(agents.values()) for pk, agents in linked_agents.items()}


@transaction.atomic
def link_agents(
    *, webhook: Webhook, start: Iterable[Agent], stop: Iterable[Agent], member: Member, now: datetime
) -> None:
    """Stopping only switches triggers off, so their conditions and lookups are kept.

    Starting moves a deleted webhook's triggers to `webhook`, if the agent has any.
    """
    for agents, enabled in ((start, True), (stop, False)):
        for agent in agents:
            try:
                _set_webhook_link(webhook, agent, enabled, member, now)
            except ValidationError as error:
                raise ValidationError(f"“{agent}” cannot be changed. {format_error(error)}") from None


def _set_webhook_link(webhook: Webhook, agent: Agent, enabled: bool, member: Member, now: datetime) -> None:
    lock_agent_saves(agent)
    document = get_document_data(agent)
    webhook_triggers = list_webhook_triggers(document, webhook.slug)
    if enabled and not webhook_triggers:
        webhook_triggers = _get_orphaned_triggers(document) or [_append_trigger(document, agent)]
    for trigger in webhook_triggers:
        trigger.update(webhook=webhook.slug, enabled=enabled)
    with label_errors(document):
        save_agent(document=document, member=member, now=now, agent=agent)


def _get_orphaned_triggers(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the triggers of the first deleted webhook that `document` names."""
    slugs = [trigger["webhook"] for trigger in document["triggers"] if trigger["kind"] == "webhook"]
    existing_slugs = set(Webhook.objects.filter(slug__in=slugs).values_list("slug", flat=True))
    deleted_slugs = [slug for slug in slugs if slug not in existing_slugs]
    return [trigger for trigger in document["triggers"] if trigger.get("webhook") in deleted_slugs[:1]]


def _append_trigger(document: dict[str, Any], agent: Agent) -> dict[str, Any]:
    if _uses_run_record(agent):
        raise ValidationError(
            "Its steps use the run's record, and a delivery has none. Edit the agent, add a webhook "
            "trigger, and fill in “Find the record that the delivery is about”."
        )
    trigger = {"kind": "webhook"}
    document["triggers"].append(trigger)
    return trigger


def _uses_run_record(agent: Agent) -> bool:
    analysis = get_current_document(agent).analyze_steps()
    step_nodes = [node for node in analysis.nodes if node.path.startswith("steps.")]
    writes_run_record = any(
        isinstance(node.model, UpdateRecordStep | DeleteRecordStep | AssignStep) and not node.model.record
        for node in step_nodes
    )
    return writes_run_record or any(
        usage.in_context and split_path(usage.referenced_path)[0] == "record"
        for node in step_nodes
        for usage in iter_field_usages(node, analysis.schema)
    )
