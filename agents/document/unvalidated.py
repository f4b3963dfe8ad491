"""Helpers for unvalidated draft documents: JSON data that may be incomplete or invalid."""

from collections.abc import Iterator
from typing import Any, cast, get_args

from agents.document.fields import DeclaredField, DocumentModel, FieldKind
from agents.document.ids import generate_unique_id
from agents.document.steps import STEP_TYPES

# An invisible suffix that keeps dict keys unique while the user is typing duplicate or empty names.
DUPLICATE_KEY_MARKER = "\u2063"

_EMPTY_VALUES: dict[FieldKind, Any] = {
    FieldKind.VALUES: {},
    FieldKind.RECORD_VALUES: {},
    FieldKind.STEPS: [],
    FieldKind.NESTED_MODELS: [],
    FieldKind.MEMBERS: [],
    FieldKind.RECIPIENTS: [],
}


def get_field_default(declared_field: DeclaredField) -> Any:
    """Return the field's initial value in a draft."""
    return (
        _EMPTY_VALUES.get(declared_field.metadata.kind)
        if declared_field.info.is_required()
        else declared_field.info.default
    )


def get_nested_model(declared_field: DeclaredField) -> type[DocumentModel]:
    return get_args(declared_field.info.annotation)[0]


def list_webhook_triggers(document: dict[str, Any], slug: str) -> list[dict[str, Any]]:
    """Return the triggers of the webhook `slug`. An empty `slug` selects those that name no webhook yet."""
    triggers = document.get("triggers")
    return [
        trigger
        for trigger in (triggers if isinstance(triggers, list) else [])
        if isinstance(trigger, dict)
        and trigger.get("kind") == "webhook"
        and (trigger.get("webhook") or "") == slug
    ]


def construct_unvalidated[P: DocumentModel](model_class: type[P], data: dict[str, Any]) -> P:
    """Build a `model_class` instance without validation. It is suitable only for computing scopes."""
    values = dict(data)
    for declared_field in model_class.get_declared_fields():
        value = data.get(declared_field.key, get_field_default(declared_field))
        match declared_field.metadata.kind:
            case FieldKind.STEPS:
                value = [construct_unvalidated(STEP_TYPES[step["type"]], step) for step in value]
            case FieldKind.NESTED_MODELS:
                value = [construct_unvalidated(get_nested_model(declared_field), item) for item in value]
            case FieldKind.NESTED_MODEL if value is not None:
                value = construct_unvalidated(get_nested_model(declared_field), value)
        values[declared_field.key] = value
    return cast(P, model_class.model_construct(**values))


def get_branch_fields(step: dict[str, Any]) -> list[DeclaredField]:
    return [
        declared_field
        for declared_field in STEP_TYPES[step["type"]].get_declared_fields()
        if declared_field.metadata.kind is FieldKind.STEPS
    ]


def walk_step_data(steps: list[dict[str, Any]], path: str = "steps") -> Iterator[tuple[str, dict[str, Any]]]:
    for index, step in enumerate(steps):
        yield f"{path}.{index}", step
        for case_index, case in enumerate(step.get("cases", [])):
            yield from walk_step_data(case.get("steps", []), f"{path}.{index}.cases.{case_index}.steps")
        for branch in get_branch_fields(step):
            yield from walk_step_data(step.get(branch.key, []), f"{path}.{index}.{branch.key}")


def assign_ids(document: dict[str, Any]) -> None:
    steps = [step for _, step in walk_step_data(document["steps"])]
    for key, items in (("kind", document["triggers"]), ("type", steps)):
        for item in items:
            item["id"] = item.get("id") or generate_unique_id(
                item[key], {other.get("id", "") for other in items}
            )


def remove_blank_rows(value: Any) -> Any:
    if isinstance(value, list):
        return [remove_blank_rows(item) for item in value]
    if not isinstance(value, dict):
        return value
    blank_keys = [
        key for key, item in value.items() if key and not key.strip(DUPLICATE_KEY_MARKER) and item == ""
    ]
    return {key: remove_blank_rows(item) for key, item in value.items() if key not in blank_keys}


def find_invalid_keys(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield (path, message) for each empty or duplicate key."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        if isinstance(key, str) and key.endswith(DUPLICATE_KEY_MARKER):
            name = key.strip(DUPLICATE_KEY_MARKER)
            yield f"{path}{key}", f"“{name}” is used twice." if name else "Give this a name."
        yield from find_invalid_keys(item, f"{path}{key}.")
