"""A sweep's trigger, with the member and the time zone that its record queries use."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import Exists, Q, QuerySet
from django.db.models.functions import Coalesce

from agents.compiled import CompiledAgent, get_compiled_agent
from agents.models import Agent
from crm.models import Record
from crm.rules.evaluator import GroupMatcher, compile_record_matcher
from crm.rules.tree import Group
from crm.services.search import search_records
from crm.workspace.cache import WorkspaceCache, get_workspace_cache
from crm.workspace.models import Member
from runs.models import Episode


@dataclass(frozen=True)
class SweepDefinition:
    agent: Agent
    compiled_agent: CompiledAgent
    trigger: Any
    member: Member

    @property
    def version_id(self) -> int:
        assert self.agent.version_id is not None
        return self.agent.version_id

    @property
    def type_key(self) -> str:
        return self.trigger.records.type

    @property
    def conditions(self) -> Group:
        return self.trigger.records.conditions or Group()

    @property
    def zone(self) -> ZoneInfo:
        return self.trigger.get_zone(self.member)

    @property
    def has_episodes(self) -> bool:
        return self.compiled_agent.document.once_per_record == "episode" and bool(self.conditions.rules)

    @property
    def matcher(self) -> GroupMatcher:
        return self.compiled_agent.get_or_compile(
            ("sweep", self.trigger.id), lambda: compile_record_matcher(self.conditions, self.type_key)
        )

    @property
    def episodes(self) -> QuerySet[Episode]:
        return Episode.objects.filter(agent=self.agent.pk, trigger=self.trigger.id)

    def find_matching_records(self, as_of: datetime) -> QuerySet[Record]:
        return self.find_records(self.conditions, as_of)

    def find_records(self, conditions: Group, as_of: datetime) -> QuerySet[Record]:
        records = search_records(
            type_key=self.type_key, conditions=conditions, member=self.member, now=as_of, zone=self.zone
        )
        pinned_ids = self.trigger.records.ids
        return (records if pinned_ids is None else records.filter(pk__in=pinned_ids)).order_by()

    def get_for_version(self, version_id: int) -> SweepDefinition | None:
        return _build_definition(self.agent, get_compiled_agent(version_id), self.trigger.id, self.member)


def build_exists_filter(subquery: QuerySet[Any]) -> Q:
    """EXISTS as one index lookup per row.

    PostgreSQL turns a bare one into a join, and for an agent too new for its statistics into a quadratic one.
    """
    return Q(Coalesce(Exists(subquery), False))


def get_sweep_definition(agent: Agent, trigger_id: str, workspace: WorkspaceCache) -> SweepDefinition | None:
    """None if the agent's current version has no such sweep."""
    return _build_definition(
        agent, get_compiled_agent(agent.version_id), trigger_id, workspace.members[agent.run_as_id]
    )


def list_sweep_definitions(agent: Agent, workspace: WorkspaceCache) -> list[SweepDefinition]:
    return [
        definition
        for key in get_compiled_agent(agent.version_id).triggers
        if (definition := get_sweep_definition(agent, key, workspace))
    ]


def can_access_agent_spaces(agent: Agent, viewer: Member) -> bool:
    workspace = get_workspace_cache()
    return all(
        viewer.can_access_space(pk)
        for pk in workspace.spaces
        if workspace.members[agent.run_as_id].can_access_space(pk)
    )


def _build_definition(
    agent: Agent, compiled_agent: CompiledAgent, trigger_id: str, member: Member
) -> SweepDefinition | None:
    trigger = compiled_agent.triggers.get(trigger_id)
    return (
        SweepDefinition(agent, compiled_agent, trigger, member) if getattr(trigger, "records", None) else None
    )
