"""Actions on a chat proposal. Confirmation is idempotent.

An agent proposal may have `new_webhook`, the values of a webhook to create. That webhook's triggers have an empty
`webhook`, as in the wizard. The slug is generated on confirmation, so it never names another member's webhook.
"""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from agents.document import AgentDocument
from agents.document.unvalidated import list_webhook_triggers
from agents.models import Agent, Draft
from agents.services.agents import lock_agent_saves, save_agent
from agents.services.drafts import create_draft
from agents.validation import validate_document
from agents.validation.warnings import collect_warnings
from common.db.advisory_locks import acquire_advisory_locks
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from runs.models import ChatEntry
from runs.triggers.manual import start_manual_runs
from webhooks.models import Webhook
from webhooks.services.webhooks import create_webhook

Kind = ChatEntry.Kind


@dataclass(frozen=True)
class AgentPreview:
    document: AgentDocument
    run_as: Member
    warnings: list[str]
    # The new webhook, whose row was rolled back. `document` has its provisional slug.
    webhook: Webhook | None = None

    def to_proposed_document(self) -> dict[str, Any]:
        document = self.document.to_json()
        return _replace_webhook_slug(document, self.webhook.slug, "") if self.webhook else document


def preview_agent(
    *,
    document: dict[str, Any],
    new_webhook: dict[str, Any] | None,
    member: Member,
    now: datetime,
    agent: Agent | None,
) -> AgentPreview:
    """Validate `document` as confirmation would. `new_webhook` is created in a transaction that is rolled back."""

    def build_preview(data: dict[str, Any], webhook: Webhook | None = None) -> AgentPreview:
        validated_document = validate_document(data, member=member, now=now, agent=agent)
        run_as = get_workspace_cache().by_username[validated_document.run_as or ""]
        warnings = [text for _, text in collect_warnings(validated_document, run_as=run_as, now=now)]
        return AgentPreview(validated_document, run_as, warnings, webhook)

    if not new_webhook:
        return build_preview(document)
    # Validation may load a large library, which must not happen while the write lock is held.
    with suppress(ValidationError):
        build_preview(_replace_webhook_slug(document, "", "new-webhook"))
    with transaction.atomic():
        preview = build_preview(*_attach_new_webhook(document, new_webhook, member))
        transaction.set_rollback(True)
    return preview


def confirm_proposal(*, entry: ChatEntry, now: datetime, enabled: bool | None = None) -> Webhook | None:
    """Save the proposed agent, or start the proposed runs. `enabled=None` preserves the agent's enabled state.

    Returns the webhook that this call created, if any.
    """
    webhook = None
    if entry.kind not in (Kind.AGENT, Kind.RUN):
        raise ValidationError("This is not a proposal.")
    if entry.outcome is None and entry.kind == Kind.AGENT:
        webhook = _save_proposed_agent(entry, now, enabled)
    elif entry.outcome is None:
        _start_proposed_runs(entry, now)
    if "replaced" in (entry.outcome or {}):
        raise ValidationError("A later proposal has replaced this one.")
    return webhook


def create_draft_from_proposal(*, entry: ChatEntry, now: datetime) -> Draft:
    """Creates no webhook: the wizard's controls for a new webhook are prefilled with `new_webhook`."""
    return create_draft(
        member=entry.chat.member,
        now=now,
        document=entry.detail["document"],
        agent=get_proposal_agent(entry),
        new_webhook=entry.detail.get("new_webhook"),
    )


def _save_proposed_agent(entry: ChatEntry, now: datetime, enabled: bool | None) -> Webhook | None:
    member = entry.chat.member
    document = entry.detail["document"]
    with transaction.atomic():
        acquire_advisory_locks([f"chat:{entry.chat_id}"])
        entry.refresh_from_db(fields=["outcome"])
        if entry.outcome is not None:
            return None
        lock_agent_saves(None)
        agent = get_proposal_agent(entry)
        enabled = bool(agent and agent.enabled) if enabled is None else enabled
        webhook = None
        if new_webhook := entry.detail.get("new_webhook"):
            document, webhook = _attach_new_webhook(document, new_webhook, member)
        saved_agent = save_agent(
            document=document | {"enabled": enabled}, member=member, now=now, agent=agent
        )
        entry.outcome = {"saved": saved_agent.slug, "enabled": saved_agent.enabled}
        if webhook:
            # The outcome is sent to the model, so it must contain neither the address nor the secret.
            entry.outcome["webhook"] = {"id": webhook.pk, "slug": webhook.slug}
        entry.save(update_fields=["outcome"])
    return webhook


def _attach_new_webhook(
    document: dict[str, Any], values: dict[str, Any], member: Member
) -> tuple[dict[str, Any], Webhook]:
    """Create a webhook, and return a copy of `document` whose triggers with an empty `webhook` name it."""
    webhook = create_webhook(values=values, member=member)
    attached_document = _replace_webhook_slug(document, "", webhook.slug)
    if attached_document == document:
        raise ValidationError({"new_webhook": 'It needs a trigger with "kind": "webhook" and "webhook": "".'})
    return attached_document, webhook


def _replace_webhook_slug(document: dict[str, Any], old_slug: str, new_slug: str) -> dict[str, Any]:
    document = deepcopy(document)
    for trigger in list_webhook_triggers(document, old_slug):
        trigger["webhook"] = new_slug
    return document


def _start_proposed_runs(entry: ChatEntry, now: datetime) -> None:
    agent = get_proposal_agent(entry)
    detail = entry.detail
    assert agent
    runs = start_manual_runs(
        agent=agent,
        member=entry.chat.member,
        record_ids=detail["records"],
        input=detail["input"],
        request=f"chat-{entry.pk}-{entry.created_at.timestamp()}",
        now=now,
    )
    entry.outcome = {"ran": agent.slug, "runs": [run.pk for run in runs]}
    with transaction.atomic():
        entry.save(update_fields=["outcome"])


def get_proposal_agent(entry: ChatEntry) -> Agent | None:
    """Return the proposal's agent. Raises ValidationError if it was edited or deleted after the proposal was created."""
    if entry.detail["agent"] is None:
        return None
    if agent := Agent.objects.filter(pk=entry.detail["agent"], version=entry.detail["version"]).first():
        return agent
    raise ValidationError(f"“{entry.text}” has been changed or deleted since this was proposed. Ask again.")
