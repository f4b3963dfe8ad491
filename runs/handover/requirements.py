"""The access that a successor lacks for a hand-over."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from agents.compiled import get_compiled_agent
from agents.document import AgentDocument
from agents.document.resource_references import list_dynamic_kinds
from agents.document.steps import AssignStep, BaseStep, NotifyStep
from agents.document.steps.email import EmailStep
from agents.models import Agent
from agents.permissions import can_call_agent, get_callee_slugs
from agents.placeholders import list_placeholder_paths
from agents.services.access import list_resource_names
from agents.services.member_pools import list_pool_members
from common.db.versioned_cache import snapshot_revisions
from common.text import join_with_conjunction
from crm.mail.models import Mailbox
from crm.models import Record
from crm.workspace.cache import get_workspace_cache
from crm.workspace.dependency_index import RESOURCE_KINDS
from crm.workspace.models import AccessListModel, Member, Space
from runs.handover.inventory import HandoverPart, MemberInventory

MAX_LISTED_PURPOSES = 4


@dataclass(frozen=True)
class Requirement:
    # Completes "The successor needs …".
    description: str
    # The space or shared resource to which a hand-over can add the successor.
    grantable_row: Space | AccessListModel | None = None


@dataclass(frozen=True)
class MissingAccess:
    message: str
    grantable_row: Space | AccessListModel | None

    @property
    def is_grantable(self) -> bool:
        return self.grantable_row is not None


@snapshot_revisions()
def find_missing_access(
    inventory: MemberInventory, successor: Member, parts: Collection[str]
) -> list[MissingAccess]:
    purposes: dict[Requirement, list[str]] = defaultdict(list)
    for requirement, purpose in dict.fromkeys(_RequirementFinder(inventory, successor).iter_unmet(parts)):
        purposes[requirement].append(purpose)
    return [
        MissingAccess(
            f"{successor} needs {requirement.description}, for {_format_purposes(names)}.",
            requirement.grantable_row,
        )
        for requirement, names in purposes.items()
    ]


def _format_purposes(purposes: list[str]) -> str:
    """The agents are last in `purposes`."""
    if len(purposes) > MAX_LISTED_PURPOSES + 1:
        purposes = [*purposes[:MAX_LISTED_PURPOSES], f"{len(purposes) - MAX_LISTED_PURPOSES:,} more agents"]
    return join_with_conjunction(purposes)


class _RequirementFinder:
    def __init__(self, inventory: MemberInventory, successor: Member) -> None:
        self.inventory = inventory
        self.member = inventory.member
        self.successor = successor
        self.workspace = get_workspace_cache()
        self.list_unshared_rows = cache(self._list_unshared_rows)
        self.has_usable_mailbox = cache(_has_usable_mailbox)
        self.hidden_spaces = [
            space for space in self.workspace.spaces.values() if not successor.can_access_space(space.pk)
        ]

    def iter_unmet(self, parts: Collection[str]) -> Iterator[tuple[Requirement, str]]:
        """Yield each unmet requirement with what needs it."""
        if HandoverPart.RECORDS in parts:
            yield from (
                (item, "the records") for item in self._check_records(self.inventory.select_records())
            )
        if HandoverPart.AGENTS in parts:
            records = Record.objects.filter(pk__in=self.inventory.select_approvals().values("run__record_id"))
            yield from ((item, "the open approvals") for item in self._check_records(records))
        has_work = any(part in parts for part in self.inventory.list_nonempty_parts())
        for agent, document in self.inventory.all_agents:
            requirements = [*self._check_pools(agent, document, parts)]
            if HandoverPart.AGENTS in parts and agent.run_as_id == self.member.pk:
                requirements += self._check_own_agent(agent, document)
            if has_work:
                requirements += self._check_owner_mailbox(agent, document, parts)
                requirements += self._check_email_address(document)
            yield from ((item, f"the agent “{agent}”") for item in requirements)

    def _check_records(self, records: Any) -> Iterator[Requirement]:
        space_ids = set(records.values_list("space", flat=True).distinct())
        return (_require_row(space) for space in self.hidden_spaces if space.pk in space_ids)

    def _check_pools(
        self, agent: Agent, document: AgentDocument, parts: Collection[str]
    ) -> Iterator[Requirement]:
        """An assign step fails if no member of its pool is present, or none can see the record."""
        if HandoverPart.AGENTS not in parts and HandoverPart.TEAMS not in parts:
            return
        run_as = self.workspace.members[agent.run_as_id]
        for _, step in document.walk_steps():
            pool = list_pool_members(step, self.workspace) if isinstance(step, AssignStep) else None
            if not pool or self.member not in pool:
                continue
            other_members = [member for member in pool if member.is_active and member != self.member]
            if all(member.is_away(self.inventory.now) for member in (self.successor, *other_members)):
                yield Requirement("to return from their absence")
            for space in self.hidden_spaces:
                was_covered = self.member.can_access_space(space.pk) and run_as.can_access_space(space.pk)
                if was_covered and not any(member.can_access_space(space.pk) for member in other_members):
                    yield _require_row(space)

    def _check_own_agent(self, agent: Agent, document: AgentDocument) -> Iterator[Requirement]:
        if not self.successor.can_build:
            yield Requirement("the role member or admin")
        yield from (_require_row(row) for row in self.hidden_spaces if self.member.can_access_space(row.pk))
        yield from self._check_shared_resources(agent)
        yield from self._check_callees(document)

    def _check_shared_resources(self, agent: Agent) -> Iterator[Requirement]:
        names_by_kind = _get_resource_names(agent)
        dynamic_kinds = get_compiled_agent(agent.version_id).get_or_analyze(list_dynamic_kinds)
        for kind in RESOURCE_KINDS.values():
            names = names_by_kind.get(kind.key, ())
            needs_all = kind.key in dynamic_kinds
            if not (issubclass(kind.model, AccessListModel) and (names or needs_all)):
                continue
            for row in self.list_unshared_rows(kind.model):
                if kind.get_name(row) in names or (needs_all and _may_resolve_to_row(names, row)):
                    yield _require_row(row)

    def _list_unshared_rows(self, model: type[AccessListModel]) -> list[AccessListModel]:
        """Return the rows that the departing member may use and the successor may not."""
        rows: Any = model._default_manager
        shared_ids = rows.usable_by(self.successor).values("pk")
        return list(rows.usable_by(self.member).exclude(pk__in=shared_ids).order_by("pk"))

    def _check_callees(self, document: AgentDocument) -> Iterator[Requirement]:
        slugs = get_callee_slugs(document)
        needs_all = any(map(list_placeholder_paths, slugs))
        for callee, callee_document in self.inventory.all_agents if slugs else ():
            trigger = callee_document.callable_trigger
            if not (trigger and (needs_all or callee.slug in slugs)):
                continue
            is_transferred = callee.run_as_id == self.member.pk or self.member.username in trigger.callers
            if (
                not is_transferred
                and can_call_agent(callee, callee_document, self.member)
                and not can_call_agent(callee, callee_document, self.successor)
            ):
                yield Requirement(f"to be listed under “Who may call it” in the agent “{callee}”")

    def _check_owner_mailbox(
        self, agent: Agent, document: AgentDocument, parts: Collection[str]
    ) -> Iterator[Requirement]:
        """A step with `mailbox: "{record.owner}"` needs a mailbox of that member which the agent may use."""
        if not _has_member_placeholder(document, _get_resource_names(agent).get("mailbox", ())):
            return
        run_as = self.workspace.members[agent.run_as_id]
        new_run_as = self.successor if run_as == self.member and HandoverPart.AGENTS in parts else run_as
        if self.has_usable_mailbox(self.member, run_as) and not self.has_usable_mailbox(
            self.successor, new_run_as
        ):
            suffix = "" if new_run_as == self.successor else f" that {new_run_as} may use"
            yield Requirement(f"to own a mailbox{suffix}")

    def _check_email_address(self, document: AgentDocument) -> Iterator[Requirement]:
        lacks_address = self.member.email and not self.successor.email
        if lacks_address and any(self._may_email_member(step, document) for _, step in document.walk_steps()):
            yield Requirement("an email address")

    def _may_email_member(self, step: BaseStep, document: AgentDocument) -> bool:
        """Whether `step` may address the departing member, and fails for a member without an email address."""
        if isinstance(step, EmailStep):
            return _has_member_placeholder(document, step.to)
        if not isinstance(step, NotifyStep) or "inbox" in step.via:
            return False
        team_keys = {team.key for team in self.inventory.teams}
        return any(
            recipient.member == self.member.username or recipient.team in team_keys for recipient in step.to
        ) or _has_member_placeholder(document, [recipient.value for recipient in step.to])


def _get_resource_names(agent: Agent) -> dict[str, set[str]]:
    return dict(get_compiled_agent(agent.version_id).get_or_analyze(list_resource_names))


def _may_resolve_to_row(names: Iterable[str], row: AccessListModel) -> bool:
    """A placeholder such as `{record.owner}` selects only among the mailboxes that have an owner."""
    if not isinstance(row, Mailbox) or row.owner_id:
        return True
    return any(not path.endswith(".owner") for name in names for path in list_placeholder_paths(name))


def _has_usable_mailbox(owner: Member, run_as: Member) -> bool:
    return Mailbox.objects.usable_by(run_as).filter(owner=owner).exists()


def _has_member_placeholder(document: AgentDocument, texts: Iterable[str]) -> bool:
    """Whether one of `texts` reads a record's owner or an assign step's member, or their email address."""
    assignee_paths = {f"steps.{step.id}" for _, step in document.walk_steps() if isinstance(step, AssignStep)}
    paths = (path.removesuffix(".email") for text in texts for path in list_placeholder_paths(text))
    return any(path.endswith(".owner") or path in assignee_paths for path in paths)


def _require_row(row: Space | AccessListModel) -> Requirement:
    return Requirement(f"access to the {row._meta.verbose_name} “{row}”", row)
