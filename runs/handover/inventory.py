"""The records, agents, approvals and teams that a hand-over transfers from a member."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from django.db.models import QuerySet

from agents.compiled import get_compiled_agent
from agents.document import AgentDocument
from agents.document.member_references import has_rule_on_member, replace_member
from agents.document.triggers import ScheduleTrigger
from agents.document_cache import attach_documents, get_current_document
from agents.models import Agent
from common.db.versioned_cache import snapshot_revisions
from crm.mail.models import Mailbox
from crm.models import Record
from crm.oauth.models import Credential
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member, Space, Team
from runs.models import Approval


class HandoverPart(StrEnum):
    RECORDS = "records"
    # Includes their unfinished runs, and the member's open approval requests and authorized mailboxes.
    AGENTS = "agents"
    TEAMS = "teams"


@dataclass
class MemberInventory:
    """Each property is loaded once."""

    member: Member
    now: datetime

    @cached_property
    def all_agents(self) -> list[tuple[Agent, AgentDocument]]:
        return attach_documents(Agent.objects.order_by("name"))

    @cached_property
    def own_agents(self) -> list[Agent]:
        return [agent for agent, _ in self.all_agents if agent.run_as_id == self.member.pk]

    @cached_property
    @snapshot_revisions()
    def naming_agents(self) -> list[Agent]:
        """The other agents that a hand-over rewrites."""
        return [
            agent
            for agent, document in self.all_agents
            if agent.run_as_id != self.member.pk
            and replace_member(document, self.member.username, "") != document.to_json()
        ]

    @cached_property
    @snapshot_revisions()
    def agents_with_rules(self) -> list[Agent]:
        """The agents with a rule that compares a value with the member. A hand-over changes no rule."""
        username = self.member.username
        return [
            agent
            for agent, _ in self.all_agents
            if get_compiled_agent(agent.version_id).get_or_analyze(has_rule_on_member, username)
        ]

    @cached_property
    def authorized_mailboxes(self) -> list[Mailbox]:
        """The mailboxes that log in with an OAuth2 credential on the member's authority."""
        mailboxes = Mailbox.objects.filter(
            credential_granted_by=self.member, credential__in=Credential.objects.usable_by(self.member)
        )
        return list(mailboxes.order_by("name"))

    @cached_property
    def teams(self) -> list[Team]:
        return list(self.member.teams.order_by("name"))

    @cached_property
    def reports(self) -> list[Member]:
        return list(self.member.reports.filter(is_active=True).order_by("username"))

    @cached_property
    def record_count(self) -> int:
        return self.select_records().count()

    @cached_property
    def approval_count(self) -> int:
        return self.select_approvals().count()

    @cached_property
    def has_member_zone_schedule(self) -> bool:
        """Whether one of `own_agents` has a schedule that follows its member's time zone."""
        return any(
            isinstance(trigger, ScheduleTrigger) and not trigger.timezone
            for agent in self.own_agents
            for trigger in get_current_document(agent).triggers
        )

    def select_records(self) -> QuerySet[Record]:
        return Record.objects.filter(owner=self.member)

    def select_approvals(self) -> QuerySet[Approval]:
        return Approval.objects.filter_waiting(self.now).filter(approvers=self.member)

    def list_gained_spaces(self, successor: Member) -> list[Space]:
        """Return the spaces that `own_agents` cannot access now, but would as `successor`."""
        spaces = get_workspace_cache().spaces.values() if self.own_agents else ()
        return [
            space
            for space in spaces
            if successor.can_access_space(space.pk) and not self.member.can_access_space(space.pk)
        ]

    def list_nonempty_parts(self) -> Collection[HandoverPart]:
        contents = {
            HandoverPart.RECORDS: self.record_count,
            HandoverPart.AGENTS: (
                self.own_agents or self.naming_agents or self.approval_count or self.authorized_mailboxes
            ),
            HandoverPart.TEAMS: self.teams,
        }
        return [part for part, content in contents.items() if content]
