"""Pausing agents after a restore, and resuming them.

The original installation may have kept running after the backup, so the unfinished runs may already have been
executed.
"""

from dataclasses import dataclass, field
from datetime import datetime

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import QuerySet

from agents.models import Agent
from agents.services.agents import set_enabled, update_enabled_agents
from common.errors import format_error
from crm.workspace.models import Member
from runs.models import Run
from runs.triggers import router

# Stored in Agent.paused_because, where it identifies the agents to resume. Changing it needs a data migration.
RESTORE_PAUSE_REASON = "Paused because a backup was restored."


@dataclass
class ResumeResult:
    resumed: list[str] = field(default_factory=list)
    # Maps an agent's slug to the error that keeps it paused.
    errors: dict[str, str] = field(default_factory=dict)


def select_restored_agents() -> QuerySet[Agent]:
    return Agent.objects.filter(paused_because=RESTORE_PAUSE_REASON)


def pause_agents(*, now: datetime) -> int:
    """Disable every agent, keeping its unfinished runs. Return the number of agents to resume."""
    # An unrouted event would start no run once its agent is disabled. Routing only queues runs.
    while router.route_next_batch(now=now):
        pass
    with transaction.atomic():
        update_enabled_agents(
            agents=Agent.objects.all(), enabled=False, now=now, reason=RESTORE_PAUSE_REASON, keep_queued=True
        )
        # Manual runs of an agent that was already disabled.
        Run.objects.filter_unfinished().filter(runs_while_off=True, dry_run=False).update(
            runs_while_off=False
        )
    return select_restored_agents().count()


def resume_agents(*, member: Member, now: datetime, exclude: list[str] | None = None) -> ResumeResult:
    """Enable the agents that a restore paused, except the slugs in `exclude` and those that fail validation."""
    if not member.is_admin:
        raise PermissionDenied("Only an admin can resume the agents after a restore.")
    agents = {agent.slug: agent for agent in select_restored_agents().order_by("pk")}
    excluded_slugs = set(exclude or ())
    if unknown_slugs := sorted(excluded_slugs - agents.keys()):
        raise ValidationError({"exclude": f"No restore has paused an agent “{unknown_slugs[0]}”."})
    result = ResumeResult()
    for slug, agent in agents.items():
        if slug in excluded_slugs:
            continue
        try:
            set_enabled(agent=agent, enabled=True, member=member, now=now)
        except (ValidationError, Agent.DoesNotExist) as error:
            result.errors[slug] = format_error(error)
        else:
            result.resumed.append(slug)
    return result
