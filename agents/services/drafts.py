"""Wizard drafts. To open the wizard on a prefilled draft: `redirect(get_draft_url(create_draft(...)))`."""

from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.urls import reverse

from agents.document import unvalidated
from agents.document.parser import build_validation_error
from agents.document_cache import get_document_data
from agents.editors import can_edit_agent, require_editor
from agents.models import Agent, Draft
from agents.services.agents import save_agent
from agents.services.concurrent_edits import merge_draft
from crm.workspace.models import Member

DRAFT_RETENTION = timedelta(days=30)
UNEDITED_DRAFT_RETENTION = timedelta(days=1)


@transaction.atomic
def create_draft(
    *,
    member: Member,
    now: datetime,
    document: dict[str, Any] | None = None,
    agent: Agent | None = None,
    new_webhook: dict[str, Any] | None = None,
) -> Draft:
    """`document` may be incomplete, but each trigger needs `kind` and each step `type`.

    With `agent`, saving the draft updates that agent. `new_webhook` prefills the controls of the triggers that
    name no webhook yet.
    """
    require_editor(member, agent)
    member.drafts.filter(updated_at__lt=now - DRAFT_RETENTION).delete()
    member.drafts.filter(edited=False, updated_at__lt=now - UNEDITED_DRAFT_RETENTION).delete()
    draft = Draft(member=member, edited=document is not None, updated_at=now)
    if agent:
        _reset_to_agent(draft, agent)
    if document is not None or agent is None:
        draft.document = {"name": "", "triggers": [], "steps": []} | deepcopy(document or {})
        unvalidated.assign_ids(draft.document)
    if new_webhook:
        triggers = unvalidated.list_webhook_triggers(draft.document, "")
        draft.notes = {"webhooks": {trigger["id"]: new_webhook for trigger in triggers}}
    draft.save()
    return draft


def get_or_create_draft(*, agent: Agent, member: Member, now: datetime) -> Draft:
    """Return the member's edited draft of `agent`, or create one from its current version."""
    require_editor(member, agent)
    edited_draft = member.drafts.filter(agent=agent, edited=True).order_by("updated_at").last()
    return edited_draft or create_draft(member=member, now=now, agent=agent)


def list_edited_drafts(member: Member) -> list[Draft]:
    """Return the drafts with unsaved edits that `member` may still open, most recently updated first."""
    if not member.can_build:
        return []
    drafts = member.drafts.filter(edited=True).select_related("agent").order_by("-updated_at")
    return [draft for draft in drafts if draft.agent is None or can_edit_agent(draft.agent, member)]


def get_draft_url(draft: Draft, stage: str = "triggers") -> str:
    """The stages are type, triggers, steps, limits and review."""
    return reverse("admin:agents_agent_draft", args=[draft.pk, stage])


def finalize_document(document: dict[str, Any]) -> dict[str, Any]:
    """Remove blank rows before validation. Raises ValidationError for empty or duplicate keys."""
    document = unvalidated.remove_blank_rows(document)
    if problems := list(unvalidated.find_invalid_keys(document)):
        raise build_validation_error(problems)
    return document


@transaction.atomic
def save_draft(*, draft: Draft, now: datetime, enabled: bool | None = None) -> Agent:
    """Save the agent and reset `draft` to the saved version. `enabled=None` keeps the agent's enabled state."""
    if enabled is None:
        enabled = draft.agent is not None and draft.agent.enabled
    document = finalize_document(draft.document) | {"enabled": enabled}
    document = merge_draft(draft=draft, document=document)
    agent = save_agent(document=document, member=draft.member, now=now, agent=draft.agent)
    _reset_to_agent(draft, agent)
    draft.step_tests.update(draft=None, agent=agent)
    draft.edited = False
    draft.save()
    return agent


def _reset_to_agent(draft: Draft, agent: Agent) -> None:
    draft.agent = agent
    draft.document = get_document_data(agent)
    draft.based_on = agent.version.number if agent.version else None
