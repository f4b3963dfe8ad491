"""Rewriting agents and drafts after something that they name is renamed. The caller holds the agent save lock."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import Max, Q
from django.utils import timezone

from agents.document.agent_references import rename_agent
from agents.document.team_references import rename_team
from agents.document_cache import (
    add_version,
    attach_documents,
    get_documents,
    to_version_data,
)
from agents.models import Agent, Draft, Version
from agents.permissions import find_callers
from common.db.versioned_cache import invalidate_cache
from crm.workspace.models import Member
from crm.workspace.services import audit


def save_rewritten_version(
    *, agent: Agent, version_data: dict[str, Any], member: Member | None, reason: str
) -> None:
    """Skips validation: an unrelated problem in `agent` must not block the rename."""
    agent.version = add_version(agent=agent, version_data=version_data, member=member, now=timezone.now())
    agent.save(update_fields=["version"])
    invalidate_cache("agents")
    audit.record_audit_entry(member, "Changed agent", agent, f"Version {agent.version.number}: {reason}")


def propagate_slug_change(*, agent: Agent, new_slug: str, member: Member) -> None:
    """Replace `agent.slug` with `new_slug` in the other agents and the drafts that call it or watch its failures."""
    caller_ids = [caller.pk for caller in find_callers(agent)]
    candidates = Agent.objects.filter(Q(pk__in=caller_ids) | Q(triggers__kind="run")).exclude(pk=agent.pk)
    _rewrite_documents(
        candidates.distinct(),
        lambda document: rename_agent(document, agent.slug, new_slug),
        member=member,
        reason=f"the agent “{agent.slug}” is now “{new_slug}”",
    )


def propagate_team_key_change(*, old_key: str, new_key: str, member: Member) -> None:
    """Replace `old_key` with `new_key` in the agents and the drafts that name the team."""
    _rewrite_documents(
        Agent.objects.all(),
        lambda document: rename_team(document, old_key, new_key),
        member=member,
        reason=f"the team “{old_key}” is now “{new_key}”",
    )


def _rewrite_documents(
    agents: Iterable[Agent], rewrite: Callable[[dict[str, Any]], bool], *, member: Member, reason: str
) -> None:
    """Apply `rewrite`, which returns whether it changed its argument, to `agents` and to every draft."""
    for agent, document in attach_documents(agents):
        version_data = to_version_data(document)
        if rewrite(version_data):
            save_rewritten_version(agent=agent, version_data=version_data, member=member, reason=reason)
    for draft in Draft.objects.select_for_update():
        if rewrite(draft.document):
            draft.save(update_fields=["document"])


def find_renamed_agent(*, former_slug: str, version_id: int) -> Agent | None:
    """Return the callable agent whose slug was `former_slug` when the caller's version `version_id` was saved."""
    versions = Version.objects.filter(pk__lte=version_id, agent__triggers__kind="callable")
    latest_ids = versions.values("agent").annotate(latest_id=Max("pk")).values_list("latest_id", flat=True)
    matching_ids = [pk for pk, document in get_documents(latest_ids).items() if document.slug == former_slug]
    return Agent.objects.filter(versions__in=matching_ids).first()
