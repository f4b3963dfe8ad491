"""Creating, changing, switching and deleting agents."""

from datetime import datetime
from typing import Any

from django.db import models, transaction
from django.db.models import QuerySet

from agents.document import AgentDocument
from agents.document.steps import UpsertRecordStep
from agents.document.triggers import RecordLookup, ScheduleTrigger
from agents.document_cache import (
    add_version,
    attach_documents,
    get_current_document,
    get_document_data,
    to_version_data,
)
from agents.editors import can_disable_agent, require_editor
from agents.locks import lock_agents
from agents.models import Agent, Trigger, Version
from agents.schedules.occurrences import anchor_schedule
from agents.services.access import list_affected_agents, review_access, update_webhook_grants
from agents.services.renames import propagate_slug_change
from agents.services.triggers import sync_triggers
from agents.signals import agent_deleting, agent_switched
from agents.validation import validate_document
from common.db.advisory_locks import acquire_advisory_locks
from common.db.batches import delete_in_batches
from common.db.versioned_cache import invalidate_cache
from common.errors import ConflictError
from crm.records.lookup import ensure_field_index
from crm.workspace.dependency_index import require_no_dependents
from crm.workspace.models import Member
from crm.workspace.services import audit
from crm.workspace.signals import resource_deleted


def save_agent(
    *,
    document: Any,
    member: Member,
    now: datetime,
    agent: Agent | None = None,
    expected_version: int | None = None,
) -> Agent:
    """Create an agent, or replace its document. An identical document creates no version.

    Raises ConflictError if `expected_version` is given and is not the agent's current version number.
    """
    _check_version(agent, expected_version, member)
    # A first check with no lock held: it may load a large library, and building an index takes time.
    index_matched_fields(validate_document(document, member=member, now=now, agent=agent))
    return _save_under_lock(document, member, now, agent, expected_version)


@transaction.atomic
def _save_under_lock(
    document: Any, member: Member, now: datetime, agent: Agent | None, expected_version: int | None
) -> Agent:
    lock_agent_saves(agent)
    _check_version(agent, expected_version, member)
    validated_document = validate_document(document, member=member, now=now, agent=agent)
    agent, affected_agents = store_document(document=validated_document, member=member, now=now, agent=agent)
    review_access(affected_agents)
    return agent


def store_document(
    *, document: AgentDocument, member: Member, now: datetime, agent: Agent | None
) -> tuple[Agent, list[Agent]]:
    """Return the saved agent, and the agents for `review_access`. The caller validated `document` under the save lock."""
    run_as = Member.objects.get(username=document.run_as)
    anchor_schedules(document, run_as=run_as, agent=agent, now=now)
    version_data = to_version_data(document)
    previous = get_current_document(agent) if agent else None
    agent = agent or Agent.objects.create(
        slug=version_data["slug"], run_as=run_as, made_by=member, created_at=now
    )
    if agent.slug != version_data["slug"]:
        propagate_slug_change(agent=agent, new_slug=version_data["slug"], member=member)
    if previous is None or version_data != to_version_data(previous):
        agent.slug = version_data["slug"]
        agent.name = document.name
        agent.run_as = run_as
        agent.version = add_version(agent=agent, version_data=version_data, member=member, now=now)
        agent.save(update_fields=["slug", "name", "run_as", "version"])
        audit.record_audit_entry(
            member, "Changed agent" if previous else "Created agent", agent, f"Version {agent.version.number}"
        )
    apply_enabled_state(agent=agent, document=document, enabled=document.enabled, member=member, now=now)
    update_webhook_grants(agent=agent, document=document, previous=previous)
    return agent, list_affected_agents(agent=agent, document=document, previous=previous)


@transaction.atomic
def patch_agent(
    *,
    agent: Agent,
    changes: dict[str, Any],
    member: Member,
    now: datetime,
    expected_version: int | None = None,
) -> Agent:
    """Replace some top-level keys of the document. `expected_version` is checked as in `save_agent`."""
    lock_agent_saves(agent)
    _check_version(agent, expected_version, member)
    if changes.keys() - {"version"} == {"enabled"} and isinstance(changes["enabled"], bool):
        return set_enabled(agent=agent, enabled=changes["enabled"], member=member, now=now)
    return save_agent(document=get_document_data(agent) | changes, member=member, now=now, agent=agent)


@transaction.atomic
def set_enabled(*, agent: Agent, enabled: bool, member: Member, now: datetime) -> Agent:
    """Enabling validates the agent against the current workspace. Disabling skips it, and is open to all in `editors`."""
    lock_agent_saves(agent)
    if enabled or not can_disable_agent(agent, member):
        require_editor(member, agent)
    if enabled:
        validate_document(get_document_data(agent) | {"enabled": True}, member=member, now=now, agent=agent)
    apply_enabled_state(
        agent=agent, document=get_current_document(agent), enabled=enabled, member=member, now=now
    )
    return agent


def delete_agent(*, agent: Agent, member: Member, now: datetime) -> None:
    """Disable the agent first, so that its history can be deleted in short transactions."""
    with transaction.atomic():
        lock_agent_saves(agent)
        require_editor(member, agent)
        require_no_dependents(agent)
        apply_enabled_state(
            agent=agent, document=get_current_document(agent), enabled=False, member=member, now=now
        )
    agent_deleting.send(Agent, agent=agent, now=now)
    for relation in Agent._meta.related_objects:
        if relation.on_delete is models.CASCADE and relation.related_model not in (Version, Trigger):
            delete_in_batches(relation.related_model._base_manager.filter(**{relation.field.name: agent}))
    with transaction.atomic():
        audit.record_audit_entry(member, "Deleted agent", agent)
        agent.delete()
        invalidate_cache("agents")
        resource_deleted.send(Agent)


def anchor_schedules(document: AgentDocument, *, run_as: Member, agent: Agent | None, now: datetime) -> None:
    """Set the missing `start` of each schedule in a validated `document`, as saving does."""
    for trigger in document.triggers:
        if isinstance(trigger, ScheduleTrigger):
            saved_trigger = get_current_document(agent).get_trigger(trigger.id) if agent else None
            previous = saved_trigger.schedule if isinstance(saved_trigger, ScheduleTrigger) else None
            zone = trigger.get_zone(run_as)
            trigger.schedule = anchor_schedule(trigger.schedule, zone=zone, now=now, previous=previous)


def lock_agent_saves(agent: Agent | None) -> None:
    """Take the global save lock and refresh `agent`. Slug and call checks span several agents."""
    acquire_advisory_locks(["saving agents"])
    if agent:
        agent.refresh_from_db()


def apply_enabled_state(
    *,
    agent: Agent,
    document: AgentDocument,
    enabled: bool,
    member: Member | None,
    now: datetime,
    reason: str = "",
    keep_queued: bool = False,
) -> None:
    """Set `agent.enabled` and sync its triggers. The caller holds the save lock and has checked permissions.

    With `keep_queued`, disabling pauses unstarted runs instead of cancelling them.
    """
    is_state_change = agent.enabled != enabled
    if is_state_change:
        agent.enabled = enabled
        agent.paused_because = reason
        agent.save(update_fields=["enabled", "paused_because"])
        audit.record_audit_entry(
            member, "Switched agent on" if enabled else "Switched agent off", agent, reason
        )
    sync_triggers(agent=agent, document=document, now=now)
    invalidate_cache("agents")
    if is_state_change:
        agent_switched.send(Agent, agent=agent, now=now, keep_queued=keep_queued)


def update_enabled_agents(
    *, agents: QuerySet[Agent], enabled: bool, now: datetime, reason: str, keep_queued: bool = False
) -> None:
    """Lock those of `agents` that are enabled, and call `apply_enabled_state` for each on behalf of no member."""
    lock_agent_saves(None)
    enabled_agents = list(agents.filter(enabled=True))
    lock_agents(agent.pk for agent in enabled_agents)
    for agent, document in attach_documents(enabled_agents):
        apply_enabled_state(
            agent=agent,
            document=document,
            enabled=enabled,
            member=None,
            now=now,
            reason=reason,
            keep_queued=keep_queued,
        )


def _check_version(agent: Agent | None, expected_version: int | None, member: Member) -> None:
    if expected_version is None or agent is None or agent.version is None:
        return
    if not can_disable_agent(agent, member):
        require_editor(member, agent)
    if expected_version != agent.version.number:
        raise ConflictError(
            f"The request has version {expected_version}, but the agent is at version {agent.version.number}. "
            "Fetch the agent again and reapply the change."
        )


def index_matched_fields(document: AgentDocument) -> None:
    for node in document.analyze_steps().nodes:
        if isinstance(node.model, RecordLookup):
            ensure_field_index(node.model.record_type, node.model.by)
        elif isinstance(node.model, UpsertRecordStep):
            ensure_field_index(node.model.record_type, node.model.match_on)
