"""Atomic import of an agent bundle. A dry run does the same writes and rolls them back."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from agents.bundles.credentials import CredentialRedactor
from agents.bundles.dependencies import apply_dependencies
from agents.bundles.record_ids import RecordFinder
from agents.bundles.results import ApplyBase, ApplyItemResult, ApplyResult
from agents.bundles.schema import AgentBundle, read_agent, read_bundle
from agents.descriptions import AgentDescriber
from agents.descriptions.diff import DocumentDifference, diff_documents, format_on_off
from agents.document import AgentDocument
from agents.document.ids import generate_unique_id
from agents.document.parser import parse_document
from agents.document.triggers import RunTrigger
from agents.document_cache import evict_new_versions, get_current_document
from agents.editors import can_edit_agent, require_editor
from agents.locks import lock_agents
from agents.models import Agent
from agents.permissions import get_callee_slugs
from agents.redaction import export_document
from agents.services.access import review_access
from agents.services.agents import anchor_schedules, index_matched_fields, lock_agent_saves, store_document
from agents.services.concurrent_edits import merge_agent_edit
from agents.validation import RESERVED_SLUGS, generate_slug, validate_document
from agents.validation.conflicts import find_conflicts, list_comparable_agents
from agents.validation.warnings import collect_warnings
from common.db.advisory_locks import acquire_advisory_locks
from common.db.versioned_cache import snapshot_revisions
from common.errors import ConflictError
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member


@dataclass
class _PendingAgent:
    item: ApplyItemResult
    document: AgentDocument
    # The agent's document before the import, including `enabled`.
    previous: AgentDocument | None


def apply_agents(
    *,
    content: str | bytes,
    member: Member,
    now: datetime,
    dry_run: bool = False,
    skip_blocked: bool = False,
    base: ApplyBase | None = None,
) -> ApplyResult:
    """Agents absent from `content` are unchanged. With `skip_blocked`, the unblocked items are still applied.

    `base` is that of a preview. Changes saved since then are kept; a conflicting one raises ConflictError.
    """
    require_editor(member, None)
    bundle = read_bundle(content)
    skipped = dict[int, ApplyItemResult]()
    while True:
        with evict_new_versions(), transaction.atomic():
            dependency_items, agents, current_base = _apply_bundle(bundle, skipped, member, now, base)
            result = ApplyResult([*dependency_items, *agents], current_base)
            # A saved agent may call one that was blocked later, so retry without the blocked agents.
            should_retry = skip_blocked and sum(bool(item.problems) for item in agents) > len(skipped)
            result.applied = not (dry_run or should_retry or (result.blocked_items and not skip_blocked))
            transaction.set_rollback(not result.applied)
        if not should_retry:
            break
        skipped = {index: item for index, item in enumerate(agents) if item.problems}
    return result


def _apply_bundle(
    bundle: AgentBundle,
    skipped: dict[int, ApplyItemResult],
    member: Member,
    now: datetime,
    base: ApplyBase | None,
) -> tuple[list[ApplyItemResult], list[ApplyItemResult], ApplyBase]:
    # Same lock order as `save_member`.
    acquire_advisory_locks(["members"])
    lock_agent_saves(None)
    dependency_items = list(apply_dependencies(bundle, member, now))
    dependency_changes = _describe_dependency_changes(dependency_items)
    if base and (conflicts := [text for text in dependency_changes if text not in base.dependency_changes]):
        raise ConflictError(conflicts)
    importer = _AgentImporter(bundle, member, now, base)
    with snapshot_revisions():
        items = [
            skipped.get(index) or importer.parse_agent(data, index)
            for index, data in enumerate(bundle.agents)
        ]
    agent_states = {
        item.key: (agent.version.number, agent.enabled)
        for item in items
        if (agent := importer.agents.get(item.key)) and agent.version and can_edit_agent(agent, member)
    }
    lock_agents(agent.pk for slug, agent in importer.agents.items() if slug in importer.unsaved_agents)
    while importer.unsaved_agents:
        importer.save_with_callees(next(iter(importer.unsaved_agents)), callers=())
    importer.review_saved_agents()
    return dependency_items, items, ApplyBase(agent_states, dependency_changes)


def _describe_dependency_changes(items: list[ApplyItemResult]) -> list[str]:
    """Describe the values that `items` overwrite."""
    return [
        f"{difference.where} of the {item.kind} {item.key} is now “{difference.before}”, "
        f"and the file has “{difference.after}”."
        for item in items
        for difference in item.differences
        if difference.before is not None
    ]


class _AgentImporter:
    def __init__(self, bundle: AgentBundle, member: Member, now: datetime, base: ApplyBase | None) -> None:
        self.base = base
        self.member = member
        self.now = now
        self.describer = AgentDescriber(member)
        self.agents = {agent.slug: agent for agent in Agent.objects.select_related("run_as", "version")}
        self.record_finder = RecordFinder(bundle.records, member)
        self.credentials = CredentialRedactor(member)
        self.seen_slugs: set[str] = set()
        self.unsaved_agents: dict[str, _PendingAgent] = {}
        self.changed_agents: dict[str, _PendingAgent] = {}
        self.affected_agent_ids: set[int] = set()

    def parse_agent(self, data: dict[str, Any], index: int) -> ApplyItemResult:
        item = ApplyItemResult(
            "agent", str(data.get("slug") or self._derive_slug(str(data.get("name", ""))) or index + 1)
        )
        item.document = data
        try:
            if item.key in self.seen_slugs:
                raise ValidationError("The file has this agent twice. Give each a slug of its own.")
            self.seen_slugs.add(item.key)
            pending_agent = self._build_pending_agent(item, data, self.agents.get(item.key))
        except ConflictError:
            raise
        except ValidationError as error:
            item.mark_blocked(error)
        else:
            if pending_agent.document != pending_agent.previous:
                self.unsaved_agents[item.key] = self.changed_agents[item.key] = pending_agent
        return item

    def _derive_slug(self, name: str) -> str:
        """Match an agent without a slug by `name`, so that reapplying the file creates no duplicate."""
        matching_slugs = [slug for slug, agent in self.agents.items() if agent.name == name.strip()]
        base_slug = generate_slug(name)
        if matching_slugs:
            return base_slug if base_slug in matching_slugs else min(matching_slugs)
        return name and generate_unique_id(
            base_slug, RESERVED_SLUGS.union(self.agents, self.changed_agents), "-"
        )

    def _build_pending_agent(
        self, item: ApplyItemResult, data: dict[str, Any], agent: Agent | None
    ) -> _PendingAgent:
        # Comparing with the unredacted document would confirm a guess at a hidden value.
        saved = export_document(agent, self.member) if agent else None
        previous = AgentDocument.model_validate(saved) if saved else None
        preserved_fields = {key: saved[key] for key in ("enabled", "run_as")} if saved else {}
        localized_data = self.record_finder.localize_record_ids(
            read_agent(preserved_fields | data | {"slug": item.key}, previous), previous
        )
        self.credentials.restore_credentials(localized_data, saved)
        document = parse_document(localized_data)
        if agent and (run_as := get_workspace_cache().by_username.get(document.run_as or "")):
            anchor_schedules(document, run_as=run_as, agent=agent, now=self.now)
        if self.base and document != previous:
            document = self._merge_document(document, agent, self.base.agent_states.get(item.key))
        return _PendingAgent(item, document, previous)

    def _merge_document(
        self, document: AgentDocument, agent: Agent | None, base_state: tuple[int, bool] | None
    ) -> AgentDocument:
        if agent is None and base_state:
            raise ConflictError(f"“{document.name}” was deleted or renamed in the meantime.")
        if agent is None or not can_edit_agent(agent, self.member):
            return document
        if base_state is None:
            raise ConflictError(f"“{agent}” was created in the meantime.")
        base_version, was_enabled = base_state
        if agent.enabled != was_enabled:
            raise ConflictError(
                f"“{agent}” was switched {format_on_off(agent.enabled).lower()} in the meantime."
            )
        return merge_agent_edit(agent=agent, base_version=base_version, document=document, member=self.member)

    def save_with_callees(self, slug: str, callers: tuple[str, ...]) -> None:
        """Save the callees and the agents in `run` triggers first, because validation requires them to exist."""
        pending_agent = self.unsaved_agents.pop(slug)
        document = pending_agent.document
        watched_slugs = [trigger.agents for trigger in document.triggers if isinstance(trigger, RunTrigger)]
        for callee in sorted(get_callee_slugs(document).union(*watched_slugs)):
            if callee in self.unsaved_agents:
                self.save_with_callees(callee, (*callers, slug))
            elif callee in callers:
                self._create_stub(self.changed_agents[callee])
        with pending_agent.item.capture_errors():
            self._save_document(pending_agent.document.to_json())

    @snapshot_revisions()
    def review_saved_agents(self) -> None:
        """Access problems and conflicts depend on other agents, so they are evaluated once all are saved."""
        saved_agents = [agent for agent in self.changed_agents.values() if not agent.item.problems]
        if not saved_agents:
            return
        review_access(list(Agent.objects.filter(pk__in=self.affected_agent_ids)))
        all_agents = list_comparable_agents()
        for pending_agent in saved_agents:
            agent = self.agents[pending_agent.item.key]
            self._describe_changes(pending_agent, agent)
            conflicts = find_conflicts(get_current_document(agent), agent, all_agents)
            pending_agent.item.notes += [conflict.message for conflict in conflicts]

    def _create_stub(self, pending_agent: _PendingAgent) -> None:
        """Break a cycle of references by first saving a version with one trigger and no steps."""
        document = pending_agent.document
        agent = self.agents.get(pending_agent.item.key)
        if document.callable_trigger and not (agent and get_current_document(agent).callable_trigger):
            trigger = document.callable_trigger.to_json() | {"output": None}
        elif agent is None:
            trigger = {"kind": "on_demand"}
        else:
            return
        with replace(pending_agent.item).capture_errors():
            self._save_document(document.to_json() | {"triggers": [trigger], "steps": []})

    # A snapshot must not outlive the savepoint, whose rollback would restore earlier revisions.
    @snapshot_revisions()
    def _save_document(self, data: dict[str, Any]) -> None:
        agent = self.agents.get(data["slug"])
        document = validate_document(data, member=self.member, now=self.now, agent=agent)
        index_matched_fields(document)
        agent, affected_agents = store_document(
            document=document, member=self.member, now=self.now, agent=agent
        )
        self.agents[agent.slug] = agent
        self.affected_agent_ids.update(affected_agent.pk for affected_agent in affected_agents)

    def _describe_changes(self, pending_agent: _PendingAgent, agent: Agent) -> None:
        item = pending_agent.item
        previous = pending_agent.previous
        saved = get_current_document(agent)
        item.action = "update" if previous else "create"
        if previous is None:
            item.differences = [
                DocumentDifference("Name", None, agent.name),
                DocumentDifference("Runs as", None, str(agent.run_as)),
                DocumentDifference("Limits", None, "\n".join(self.describer.describe_limits(saved))),
            ]
        if previous is None or previous.enabled != agent.enabled:
            previous_state = format_on_off(previous.enabled) if previous else None
            item.differences.append(
                DocumentDifference("Switched", previous_state, format_on_off(agent.enabled))
            )
        item.differences += diff_documents(previous, saved, describer=self.describer)
        warnings = collect_warnings(saved, run_as=agent.run_as, now=self.now)
        item.notes = [item.register_message(path, text) for path, text in warnings]
