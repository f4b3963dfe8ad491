"""Agent versions with their compiled rules and templates, cached per process."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from agents.document import AgentDocument
from agents.document.steps import BaseStep, walk_steps
from agents.document.triggers import AnyTrigger
from agents.document_cache import get_document
from agents.models import Agent
from crm.records.schema import RecordSchema, load_schema
from crm.rules.evaluator import GroupMatcher, compile_context_matcher, compile_record_matcher
from crm.workspace.cache import get_workspace_cache

MAX_CACHE_SIZE = 20_000


class CompiledAgent:
    def __init__(self, document: AgentDocument) -> None:
        self.document = document
        self.analysis = document.analyze_steps()
        steps = [step for _, step in document.walk_steps()]
        self.has_long_queries = any(step.has_long_queries for step in steps)
        self.has_short_writes = any(step.has_short_write for step in steps) and not self.has_long_queries
        self.is_pure = all(step.is_pure for step in steps)
        self.can_share_transaction = self.has_short_writes or self.is_pure
        self.has_watches_or_approvals = bool(document.exit_when) or any(
            step.has_watches_or_approvals for step in steps
        )
        self.has_only_final_write = _has_only_final_write(document.steps)
        self.triggers: dict[str, Any] = {trigger.id: trigger for trigger in document.triggers}
        self._cache: dict[Hashable, Any] = {}
        self._analysis_results: tuple[RecordSchema | None, dict[Hashable, Any]] = (None, {})

    def get_declared_output(self, trigger_id: str) -> Any:
        # Looking up a missing attribute of a pydantic model is slow.
        return self.get_or_compile(
            ("declared output", trigger_id), lambda: getattr(self.triggers.get(trigger_id), "output", None)
        )

    def get_trigger_matcher(self, trigger: AnyTrigger) -> GroupMatcher | None:
        """None for a trigger without conditions."""
        return self.get_or_compile(("trigger", trigger.id), lambda: _compile_conditions(trigger))

    def get_or_compile[T](self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    def get_or_analyze[T](self, analyze: Callable[..., T], *arguments: Hashable) -> T:
        """Return `analyze(document, *arguments)`, cached until the record schema changes.

        `analyze` may read nothing else from the database, and callers must not mutate its result.
        """
        schema = load_schema()
        analyzed_schema, results = self._analysis_results
        if analyzed_schema is not schema:
            results = {}
            self._analysis_results = (schema, results)
        key = (analyze, *arguments)
        if key not in results:
            results[key] = analyze(self.document, *arguments)
        return results[key]


def _compile_conditions(trigger: AnyTrigger) -> GroupMatcher | None:
    conditions = getattr(trigger, "conditions", None)
    if conditions is None:
        return None
    if trigger.kind == "record":
        return compile_record_matcher(conditions, trigger.record_type)
    return compile_context_matcher(conditions)


def _has_only_final_write(steps: Sequence[BaseStep]) -> bool:
    """Whether, down every branch, no step but the last has an effect, and that one can batch its write."""
    if not steps:
        return True
    if any(not step.is_pure for _, step in walk_steps(steps[:-1])):
        return False
    last_step = steps[-1]
    return (last_step.is_pure or last_step.can_batch_write) and all(
        _has_only_final_write(branch) for _, branch in last_step.iter_branches()
    )


def build_unsaved_agent(document: AgentDocument, agent: Agent | None) -> Agent:
    """Build the `Agent` that saving `document` would produce. It is never stored; a new agent has pk 0."""
    run_as = get_workspace_cache().by_username[document.run_as or ""]
    return Agent(pk=agent.pk if agent else 0, slug=document.slug or "", name=document.name, run_as=run_as)


_compiled_agents: dict[int, CompiledAgent] = {}


def get_compiled_agent(version_id: int | None) -> CompiledAgent:
    # An agent lacks a version only inside the transaction that creates it.
    assert version_id is not None
    document = get_document(version_id)
    compiled_agent = _compiled_agents.get(version_id)
    if compiled_agent is None or compiled_agent.document is not document:
        if len(_compiled_agents) >= MAX_CACHE_SIZE:
            _compiled_agents.clear()
        compiled_agent = _compiled_agents[version_id] = CompiledAgent(document)
    return compiled_agent
