"""Compares a member's access with that of an agent, so that a member in `editors` gains none through the agent.

An agent has the spaces of its `run_as` member and the resources that its document names. Where a name is chosen at
run time, it has every resource of that kind that `run_as` may use. State outlives the version that set it, so a
version that keeps state also has the access of the agent's other versions that do.
"""

from collections.abc import Iterator
from functools import cache, cached_property

from agents.document import AgentDocument
from agents.document.dataflow import trace_confidential_values
from agents.document.resource_references import collect_resource_names, list_dynamic_kinds
from agents.document.steps import SetStateStep
from agents.document.triggers import RunTrigger
from agents.document_cache import attach_documents, get_current_document, get_documents
from agents.models import Agent
from agents.permissions import get_callee_slugs, list_callable_agents
from agents.placeholders import list_placeholder_paths
from common.text import add_article, join_with_conjunction
from crm.workspace.cache import get_workspace_cache
from crm.workspace.dependency_index import RESOURCE_KINDS, ResourceKind
from crm.workspace.models import Member
from crm.workspace.models.access_lists import AccessListModel
from webhooks.models import Webhook


class AccessComparison:
    """Caches what it loads, so use an instance for one request at most."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self._list_usable_names = cache(_list_usable_names)
        self.can_read_state = cache(self._check_state_access)

    def describe_missing_access(
        self, document: AgentDocument, agent: Agent | None, run_as_name: str | None = None
    ) -> str:
        """Return the kinds of access that the member lacks, without names: "a space and a secret". Empty if none.

        `document` is a version or an edit of `agent`, which is None if unsaved. `run_as_name` overrides
        `document.run_as`.
        """
        run_as = self._members_by_name[run_as_name or document.run_as or ""]
        if missing_kinds := dict.fromkeys(self._iter_missing_access(document, run_as, set())):
            return join_with_conjunction(missing_kinds)
        if agent and document.list_steps(SetStateStep) and not self.can_read_state(agent):
            return "state that an earlier version set with access"
        return ""

    def _check_state_access(self, agent: Agent) -> bool:
        """A state value does not record its version, and a later version may have copied it."""
        documents = get_documents(agent.versions.values_list("pk", flat=True)).values()
        run_as = get_workspace_cache().members[agent.run_as_id]
        return not any(
            any(self._iter_missing_access(document, run_as, set()))
            for document in documents
            if document.list_steps(SetStateStep)
        )

    @cached_property
    def _members_by_name(self) -> dict[str, Member]:
        return get_workspace_cache().by_username

    @cached_property
    def _agents(self) -> list[tuple[Agent, AgentDocument]]:
        return attach_documents(Agent.objects.select_related("run_as"))

    def _iter_missing_access(
        self, document: AgentDocument, run_as: Member, visited_slugs: set[str | None]
    ) -> Iterator[str]:
        visited_slugs.add(document.slug)
        if any(
            run_as.can_access_space(pk) and not self.member.can_access_space(pk)
            for pk in get_workspace_cache().spaces
        ):
            yield "a space"
        names_by_kind = collect_resource_names([document])
        dynamic_kinds = list_dynamic_kinds(document)
        if _has_run_trigger(document):
            # A failed run's error may quote a delivery of any webhook.
            dynamic_kinds.add("webhook")
        for kind in RESOURCE_KINDS.values():
            if issubclass(kind.model, AccessListModel):
                names = names_by_kind[kind.key]
                if kind.key in dynamic_kinds:
                    names |= self._list_usable_names(kind, run_as)
                yield from self._check_resources(kind, names)
        yield from self._check_other_agents(document, run_as, visited_slugs)

    def _check_resources(self, kind: ResourceKind, names: set[str]) -> Iterator[str]:
        required_names = {name for name in names if not list_placeholder_paths(name)}
        if required_names and kind.model is Webhook:
            # The trigger of a deleted webhook has stopped, and blocks no edit.
            required_names = set(Webhook.objects.filter(slug__in=names).values_list("slug", flat=True))
        if required_names and not required_names <= self._list_usable_names(kind, self.member):
            yield add_article(kind.key)

    def _check_other_agents(
        self, document: AgentDocument, run_as: Member, visited_slugs: set[str | None]
    ) -> Iterator[str]:
        """A `call` step and a `run` trigger get other agents' errors as `run_as` may read them."""
        slugs = get_callee_slugs(document) - {document.slug}
        if any(map(list_placeholder_paths, slugs)):
            slugs = {slug for slug in slugs if not list_placeholder_paths(slug)}
            slugs |= self._list_usable_names(RESOURCE_KINDS["agent"], run_as) - {document.slug}
        if slugs and not slugs <= self._list_usable_names(RESOURCE_KINDS["agent"], self.member):
            yield "a callable agent"
        reads_all_agents = _has_run_trigger(document)
        for other, other_document in self._agents if slugs or reads_all_agents else ():
            if (
                (reads_all_agents or other.slug in slugs)
                and other.slug not in visited_slugs
                and (other.is_managed_by(run_as) or is_listed_editor(other, run_as))
                and trace_confidential_values(other_document).step_ids
                and not self._can_edit_other_agent(other, other_document, visited_slugs)
            ):
                yield "another agent's confidential values"

    def _can_edit_other_agent(
        self, agent: Agent, document: AgentDocument, visited_slugs: set[str | None]
    ) -> bool:
        return agent.is_managed_by(self.member) or (
            is_listed_editor(agent, self.member)
            and not any(self._iter_missing_access(document, agent.run_as, visited_slugs))
        )


def is_listed_editor(agent: Agent, member: Member) -> bool:
    """Whether `member` is in `editors`, whatever their role and access. An unsaved `agent` lists nobody."""
    return bool(agent.version_id) and member.username in get_current_document(agent).editors


def _list_usable_names(kind: ResourceKind, member: Member) -> set[str]:
    if kind.model is Agent:
        return {agent.slug for agent, _ in list_callable_agents(member)}
    rows = kind.model._default_manager.usable_by(member)  # type: ignore[attr-defined]
    return set(rows.values_list(kind.name_fields[0], flat=True))


def _has_run_trigger(document: AgentDocument) -> bool:
    return any(isinstance(trigger, RunTrigger) for trigger in document.triggers)
