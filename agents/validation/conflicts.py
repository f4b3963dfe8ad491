"""Detection of agents that trigger each other or write the same field. Conflicts are warnings, not errors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from agents.document import AgentDocument
from agents.document import steps as s
from agents.document.triggers import RecordTrigger
from agents.document_cache import attach_documents
from agents.models import Agent
from agents.placeholders import list_placeholder_paths
from common.db.versioned_cache import cache_by_revision
from crm.records.schema import RecordSchema, RollupInfo, TypeInfo, load_schema
from crm.records.sort_keys import casefold_text
from crm.rules.tree import Group, Rule, get_field_paths

ConflictKind = Literal["loop", "triggers", "triggered_by", "same_field"]

MAX_CONFLICTS_PER_KIND = 10

# Sentinel for a value that is known only at run time.
UNKNOWN = object()


@dataclass(frozen=True)
class Conflict:
    kind: ConflictKind
    # The other agent's slug; its own, for an agent that would start itself.
    agent: str
    message: str


@dataclass(frozen=True)
class RecordWriteEffect:
    type_key: str
    event: str
    values: dict[str, Any]
    source: str = "agent"


def list_comparable_agents() -> list[tuple[Agent, AgentDocument]]:
    agents = Agent.objects.only("slug", "name", "enabled", "version")
    return attach_documents(agents.order_by("-enabled", "name"))


def find_conflicts(
    document: AgentDocument,
    agent: Agent | None = None,
    all_agents: Sequence[tuple[Agent, AgentDocument]] = (),
) -> list[Conflict]:
    """`document` is a draft of `agent`, or its current version.

    A caller that checks many documents passes `list_comparable_agents()` as `all_agents`.
    """
    schema = load_schema()
    effects = _list_write_effects(document)
    has_record_trigger = any(trigger.kind == "record" for trigger in document.triggers)
    if not (effects or has_record_trigger):
        return []
    conflicts = []
    if description := _describe_triggering_effect(effects, document, schema):
        text = f"This agent {description}, which is its own trigger. The loop guard skips a repeat on the same record."
        conflicts.append(Conflict("loop", document.slug or "", text))
    effect_cache = _get_effect_cache()
    counts = Counter[str]()
    for other, other_document in all_agents or list_comparable_agents():
        if agent and other.pk == agent.pk:
            continue
        if other.pk not in effect_cache or effect_cache[other.pk][0] is not other_document:
            effect_cache[other.pk] = other_document, _list_write_effects(other_document)
        name = f"“{other}”{'' if other.enabled else ' (switched off)'}"
        for kind, text in _find_pair_conflicts(document, effects, *effect_cache[other.pk], name, schema):
            counts[kind] += 1
            if counts[kind] <= MAX_CONFLICTS_PER_KIND:
                conflicts.append(Conflict(kind, other.slug, text))
    return conflicts


@cache_by_revision("schema")
def _get_effect_cache() -> dict[int, tuple[AgentDocument, list[RecordWriteEffect]]]:
    """Write effects by agent id, populated lazily so that a save does not reanalyze every other agent."""
    return {}


def _find_pair_conflicts(
    document: AgentDocument,
    effects: list[RecordWriteEffect],
    other: AgentDocument,
    other_effects: list[RecordWriteEffect],
    name: str,
    schema: RecordSchema,
) -> Iterator[tuple[ConflictKind, str]]:
    outgoing = _describe_triggering_effect(effects, other, schema)
    incoming = _describe_triggering_effect(other_effects, document, schema)
    if outgoing and incoming:
        yield (
            "loop",
            f"This agent and {name} can start each other: this one {outgoing}, and that one {incoming}.",
        )
    elif outgoing:
        yield "triggers", f"This agent {outgoing}, which can start {name}."
    elif incoming:
        yield "triggered_by", f"{name} {incoming}, which can start this agent."
    shared_fields = _get_updated_fields(effects) & _get_updated_fields(other_effects)
    for type_key in sorted({type_key for type_key, _ in shared_fields}):
        field_description = _describe_fields(
            schema,
            type_key,
            sorted(key for field_type_key, key in shared_fields if field_type_key == type_key),
        )
        yield "same_field", f"This agent and {name} both write {field_description}. The later run wins."


def _list_write_effects(document: AgentDocument) -> list[RecordWriteEffect]:
    analysis = document.analyze_steps()
    if not any(step.record_events or isinstance(step, s.AiStep) for _, step in document.walk_steps()):
        return []
    disabled_prefixes = tuple(f"{path}." for path, step in document.walk_steps() if not step.enabled)
    effects = [
        RecordWriteEffect(type_key, event, _get_written_values(node.model, analysis.schema.types[type_key]))
        for node in analysis.nodes
        if isinstance(node.model, s.BaseStep | s.AiTool)
        and node.model.type in s.STEP_TYPES
        and not f"{node.path}.".startswith(disabled_prefixes)
        for event in s.STEP_TYPES[node.model.type].record_events
        for type_key in node.record_type.types or analysis.schema.types
        if type_key in analysis.schema.types
    ]
    return effects + _list_rollup_effects(effects, analysis.schema)


def _list_rollup_effects(effects: list[RecordWriteEffect], schema: RecordSchema) -> list[RecordWriteEffect]:
    """Return the roll-up updates that `effects` can cause, directly or through other roll-ups."""
    rollup_effects: dict[RollupInfo, RecordWriteEffect] = {}
    pending_effects = list(effects)
    while pending_effects:
        effect = pending_effects.pop()
        for rollup in schema.types[effect.type_key].dependent_rollups:
            if rollup not in rollup_effects and _can_change_rollup(effect, rollup):
                rollup_effects[rollup] = RecordWriteEffect(
                    rollup.type_key, "updated", {rollup.key: UNKNOWN}, source="rollup"
                )
                pending_effects.append(rollup_effects[rollup])
    return list(rollup_effects.values())


def _can_change_rollup(effect: RecordWriteEffect, rollup: RollupInfo) -> bool:
    if effect.event == "created":
        return rollup.link_key in effect.values
    rule_keys = get_field_paths(Group.model_validate(rollup.conditions)) if rollup.conditions else ()
    input_keys = {rollup.link_key, rollup.value_key, "space", *rule_keys}
    return effect.event == "deleted" or not input_keys.isdisjoint(effect.values)


def _get_written_values(model: s.BaseStep | s.AiTool, info: TypeInfo) -> dict[str, Any]:
    if isinstance(model, s.AiTool):
        return dict.fromkeys(model.list_writable_fields(info), UNKNOWN)
    if isinstance(model, s.AssignStep):
        return {"owner": UNKNOWN}
    return {
        key: UNKNOWN if list_placeholder_paths(value) else value
        for key, value in getattr(model, "values", {}).items()
        if key != getattr(model, "match_on", None)
    }


def _get_updated_fields(effects: list[RecordWriteEffect]) -> set[tuple[str, str]]:
    return {
        (effect.type_key, key)
        for effect in effects
        if effect.event == "updated" and effect.source == "agent"
        for key in effect.values
    }


def _describe_triggering_effect(
    effects: list[RecordWriteEffect], document: AgentDocument, schema: RecordSchema
) -> str:
    """Describe the first of `effects` that can fire a trigger of `document`, or return an empty string."""
    for trigger in document.triggers:
        for effect in effects:
            if isinstance(trigger, RecordTrigger) and _can_fire_trigger(effect, trigger, schema):
                keys = [key for key in effect.values if key in (trigger.fields or effect.values)]
                if effect.event == "updated" and keys:
                    return f"writes {_describe_fields(schema, effect.type_key, keys)}"
                return f"{effect.event[:-1]}s {schema.types[effect.type_key].name} records"
    return ""


def _can_fire_trigger(effect: RecordWriteEffect, trigger: RecordTrigger, schema: RecordSchema) -> bool:
    if (effect.type_key, effect.event) != (trigger.record_type, trigger.event) or not trigger.enabled:
        return False
    if trigger.integration or (trigger.source or effect.source).casefold() != effect.source:
        return False
    if trigger.fields and effect.values.keys().isdisjoint(trigger.fields):
        return False
    return trigger.conditions is None or _can_match_conditions(trigger.conditions, effect, schema)


def _can_match_conditions(node: Group | Rule, effect: RecordWriteEffect, schema: RecordSchema) -> bool:
    """Return False only if static analysis proves that `effect` cannot match `node`."""
    if isinstance(node, Group):
        results = [_can_match_conditions(child, effect, schema) for child in node.rules]
        return all(results) if node.match == "all" or not results else any(results)
    if node.field not in effect.values:
        return not node.op.startswith("changed")
    value = effect.values[node.field]
    field = schema.types[effect.type_key].fields.get(node.field)
    if not (field and field.type in ("text", "select") and node.op in ("is", "changed_to")):
        return True
    are_literals = isinstance(value, str) and isinstance(node.value, str)
    return not are_literals or casefold_text(value.strip()) == casefold_text(node.value.strip())


def _describe_fields(schema: RecordSchema, type_key: str, keys: list[str]) -> str:
    info = schema.types[type_key]
    labels = (info.fields[key].label if key in info.fields else key for key in keys)
    return f"{', '.join(labels)} on {info.name} records"
