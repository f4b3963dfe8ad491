"""The variables in scope at each node of a document, and static resolution of placeholder paths."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from agents.document.exit_rule import ExitRule
from agents.document.fields import DocumentModel, FieldKind
from agents.document.steps import AiTool, BaseStep, ForEachStep
from agents.document.steps.ai import DEFAULT_CREATABLE_TYPES
from agents.document.triggers import (
    FAILED_RUN_KEYS,
    BaseTrigger,
    CallableTrigger,
    EmailTrigger,
    OnDemandTrigger,
    RecordTrigger,
    RunTrigger,
    ScheduleTrigger,
    SweepConfig,
    WebhookTrigger,
)
from agents.document.value_types import MEMBER_TYPE, RecordValueType, ValueType, infer_type_from_schema
from agents.placeholders import compile_text
from common.dotted_paths import split_path
from crm.records.schema import FieldInfo, RecordSchema
from crm.rules.tree import Group

Scope = dict[str, Any]
FieldKey = tuple[str, str]


@dataclass(frozen=True)
class DocumentNode:
    """A trigger, step or nested model, with its scope and the record type that its field keys refer to."""

    path: str
    model: DocumentModel
    scope: Scope
    record_type: RecordValueType

    def get_field_path(self, key: str) -> str:
        """Return the document path of the model's `key`. The exit rule's node is at the root, and has no path."""
        return f"{self.path}.{key}" if self.path else key

    @cached_property
    def field_values(self) -> list[tuple[str, FieldKind, Any]]:
        """The document path, the kind and the value of each declared field."""
        return [
            (
                self.get_field_path(declared_field.key),
                declared_field.metadata.kind,
                getattr(self.model, declared_field.name),
            )
            for declared_field in self.model.get_declared_fields()
        ]


@dataclass
class ResolvedPath:
    value_type: ValueType = None
    # The record fields that the path traverses, as (type key, field key).
    fields: list[FieldKey] = field(default_factory=list)
    problem: str = ""


def iter_document_nodes(
    triggers: Sequence[BaseTrigger],
    steps: Sequence[BaseStep],
    schema: RecordSchema,
    sample_types: Scope | None = None,
    *,
    exit_when: Group | None = None,
    output_types: Scope | None = None,
) -> Iterator[DocumentNode]:
    """`sample_types` has the input types inferred from deliveries, and `output_types` those of steps' samples."""
    initial_scope = build_initial_scope(triggers, sample_types)
    final_scope = yield from _iter_step_nodes(steps, "steps", initial_scope, schema, output_types or {})
    for index, trigger in enumerate(triggers):
        # A callable trigger's outputs are evaluated after the last step.
        scope = (
            final_scope
            if isinstance(trigger, CallableTrigger)
            else build_initial_scope([trigger], sample_types)
        )
        yield from _iter_model_nodes(f"triggers.{index}", trigger, scope, schema)
    if exit_when:
        yield from _iter_model_nodes("", ExitRule(exit_when=exit_when), initial_scope, schema)


def build_initial_scope(triggers: Sequence[BaseTrigger], sample_types: Scope | None) -> Scope:
    input_scope: Scope = {}
    for trigger in triggers:
        input_scope |= _get_input_scope(trigger)
    input_scope |= {
        name: value_type for name, value_type in (sample_types or {}).items() if name in input_scope
    }
    types = tuple(dict.fromkeys(trigger.record_type_key for trigger in triggers if trigger.record_type_key))
    accepts_any_type = any(
        isinstance(trigger, CallableTrigger | OnDemandTrigger) and not trigger.record_type_key
        for trigger in triggers
    )
    record = (
        {"record": RecordValueType(types, allows_any_type=accepts_any_type)}
        if types or accepts_any_type
        else {}
    )
    return input_scope | record | {"input": input_scope, "steps": {}, "now": None}


def _get_input_scope(trigger: BaseTrigger) -> Scope:
    match trigger:
        case ScheduleTrigger():
            return dict.fromkeys(("fired_at", "trigger_kind"))
        case RecordTrigger():
            return dict.fromkeys(("changes", "event", "values", "trigger_kind"))
        case WebhookTrigger():
            return dict.fromkeys(
                ("body", "query", "headers", "method", *(["item", "index"] if trigger.split else []))
            )
        case RunTrigger():
            return {"failed_run": dict.fromkeys(FAILED_RUN_KEYS), "trigger_kind": None}
        case EmailTrigger():
            return {"message": infer_message_type()}
        case CallableTrigger():
            input_type = infer_type_from_schema(trigger.input_schema)
            return input_type if isinstance(input_type, dict) else {}
    return {}


def infer_message_type() -> Scope:
    scalar_keys = ("from", "from_name", "reply_to", "subject", "text", "full_text", "html", "date", "kind")
    return dict.fromkeys((*scalar_keys, "message_id")) | {
        **{key: [None] for key in ("to", "cc", "references")},
        "attachments": [dict.fromkeys(("name", "size", "content_type"))],
    }


def _iter_step_nodes(
    steps: Sequence[BaseStep], path: str, scope: Scope, schema: RecordSchema, output_types: Scope
) -> Generator[DocumentNode, None, Scope]:
    for index, step in enumerate(steps):
        step_path = f"{path}.{index}"
        yield from _iter_model_nodes(step_path, step, scope, schema)
        outputs = {
            step.id: output_types.get(step.id)
            or step.get_output_type(_infer_record_type(step, scope, schema))
        }
        if isinstance(step, ForEachStep):
            items_type = _infer_value_type(step.items, scope, schema)
            branch_scope = scope | {step.item_name: items_type[0] if isinstance(items_type, list) else None}
        else:
            # The steps of a rejected approval can read who rejected it.
            branch_scope = scope | {"steps": scope["steps"] | outputs}
        for key, branch_steps in step.iter_branches():
            outputs |= (
                yield from _iter_step_nodes(
                    branch_steps, f"{step_path}.{key}", branch_scope, schema, output_types
                )
            )["steps"]
        scope = scope | {"steps": scope["steps"] | outputs}
    return scope


def _iter_model_nodes(
    path: str, model: DocumentModel, scope: Scope, schema: RecordSchema
) -> Iterator[DocumentNode]:
    yield DocumentNode(path, model, scope, _infer_record_type(model, scope, schema))
    for declared_field in model.get_declared_fields():
        value = getattr(model, declared_field.name)
        if declared_field.metadata.kind is FieldKind.NESTED_MODEL and value:
            yield from _iter_model_nodes(f"{path}.{declared_field.key}", value, scope, schema)
        elif declared_field.metadata.kind is FieldKind.NESTED_MODELS:
            for index, nested_model in enumerate(value):
                yield from _iter_model_nodes(
                    f"{path}.{declared_field.key}.{index}", nested_model, scope, schema
                )


def _infer_record_type(model: DocumentModel, scope: Scope, schema: RecordSchema) -> RecordValueType:
    if type_key := model.type if isinstance(model, SweepConfig) else getattr(model, "record_type", None):
        return RecordValueType((type_key,))
    if isinstance(model, AiTool) and model.type not in ("update_record", "delete_record"):
        return RecordValueType(
            DEFAULT_CREATABLE_TYPES if model.type in ("create_record", "upsert_record") else ()
        )
    record_reference = getattr(model, "record", None)
    if isinstance(record_reference, str):
        # `{record.client_id}` and `{steps.found.records.0.id}` name the same records as their parents do.
        record_reference = record_reference.replace(".id}", "}").replace("_id}", "}")
    value_type = (
        _infer_value_type(record_reference, scope, schema) if record_reference else scope.get("record")
    )
    return (
        replace(value_type, extra_keys=()) if isinstance(value_type, RecordValueType) else RecordValueType()
    )


def _infer_value_type(value: Any, scope: Scope, schema: RecordSchema) -> ValueType:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [dict.fromkeys(value[0])]
    placeholder = compile_text(value).single_placeholder if isinstance(value, str) else None
    return resolve_path(placeholder.path, scope, schema).value_type if placeholder else None


def resolve_path(path: str, scope: Scope, schema: RecordSchema) -> ResolvedPath:
    """Resolve `path` as far as types are known. Only a path that can never exist sets `problem`."""
    root, *keys = split_path(path)
    if root == "steps" and keys and keys[0] not in scope["steps"]:
        return ResolvedPath(problem=f"No earlier step is called “{keys[0]}”.")
    if root == "changes" and "changes" in scope and keys:
        return resolve_keys(scope["record"], keys[:1], schema)
    return resolve_keys(scope.get(root, RecordValueType() if root == "record" else None), keys, schema)


def resolve_keys(value_type: ValueType, keys: Sequence[str], schema: RecordSchema) -> ResolvedPath:
    resolved = ResolvedPath(value_type)
    for key in keys:
        match resolved.value_type:
            case RecordValueType() as record:
                _resolve_record_key(resolved, record, key, schema)
            case [item] if key.isdecimal():
                resolved.value_type = item
            case dict() as properties:
                resolved.value_type = properties.get(key)
            case _:
                resolved.value_type = None
    return resolved


def _resolve_record_key(
    resolved: ResolvedPath, record: RecordValueType, key: str, schema: RecordSchema
) -> None:
    resolved.value_type = None
    if fields := find_fields_by_key(key, record, schema):
        links = tuple(dict.fromkeys(info.links_to for info in fields.values() if info.links_to))
        is_member = any(info.type == "member" for info in fields.values())
        resolved.value_type = RecordValueType(links) if links else MEMBER_TYPE if is_member else None
    elif key.endswith("_id"):
        fields = find_fields_by_key(key.removesuffix("_id"), record, schema)
    resolved.fields += [(type_key, info.key) for type_key, info in fields.items()]
    if not fields and key not in ("type", "url", *record.extra_keys):
        resolved.problem = format_unknown_field_error(key, record, schema)


def find_fields_by_key(key: str, record: RecordValueType, schema: RecordSchema) -> dict[str, FieldInfo]:
    """The field with this key in each of the types that the record may have."""
    types = [schema.types[name] for name in record.types or schema.types if name in schema.types]
    fields = {info.key: info.fields[key] for info in types if key in info.fields}
    return (
        fields if fields or not record.allows_any_type else find_fields_by_key(key, RecordValueType(), schema)
    )


def format_unknown_field_error(key: str, record: RecordValueType, schema: RecordSchema) -> str:
    if record.allows_any_type or not record.types:
        return f"No record type has a field “{key}”."
    names = [schema.types[name].name for name in record.types if name in schema.types]
    # An unknown type is reported where it is named.
    return f"{' or '.join(names)} has no field “{key}”." if names else ""
