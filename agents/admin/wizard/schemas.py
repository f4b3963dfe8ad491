"""A row editor for the JSON Schema of inputs and outputs. Keywords that it does not edit are preserved."""

from functools import partial
from typing import Any

from agents.admin.wizard import inputs, values
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    SUBTLE_BUTTON_STYLE,
    Button,
    Container,
    FormComponent,
    InputComponent,
    build_choices,
    build_remove_button,
)
from agents.admin.wizard.context import BoundDocumentField
from common import json_codec

TYPES = {
    "string": "Text",
    "number": "Number",
    "integer": "Whole number",
    "boolean": "Yes or no",
    "array": "List",
    "object": "Group",
    "": "Anything",
}


def build_schema_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    json_mode = bound_field.wizard.ui_state.get_child("as_json")
    if json_mode.value == binding.name or not _is_editable_as_rows(binding.value):
        display_value = (
            binding.value
            if isinstance(binding.value, str)
            else json_codec.dumps(binding.value or {}, indent=2)
        )
        source = InputComponent(
            "textarea",
            binding.name,
            "JSON Schema",
            display_value,
            partial(_write_json, binding),
            style="code",
        )
        rows_button = Button(
            f"{binding.name}:rows",
            "Back to the list",
            partial(json_mode.set_value, None),
            disabled=json_mode.value != binding.name,
        )
        children: list[FormComponent | None] = [source, Container("row", [rows_button])]
    else:
        json_button = Button(
            f"{binding.name}:json",
            "Edit as JSON Schema",
            partial(json_mode.set_value, binding.name),
            style=SUBTLE_BUTTON_STYLE,
        )
        children = _build_property_rows(binding, json_button, is_root=True)
    return bound_field.build_group(children)


def _is_editable_as_rows(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return schema is None
    properties = schema.get("properties", {})
    if not (isinstance(properties, dict) and isinstance(schema.get("required", []), list)):
        return False
    subschemas = [*properties.values(), schema.get("items", {})] if properties or "items" in schema else []
    return isinstance(schema.get("type", ""), str) and all(
        subschema is not None and _is_editable_as_rows(subschema) for subschema in subschemas
    )


def _write_json(binding: Binding, text: str) -> None:
    try:
        binding.set_value(json_codec.parse_json(text) or None if text.strip() else None)
    except ValueError:
        binding.set_value(text)


def _build_property_rows(
    schema: Binding, extra_control: FormComponent | None = None, *, is_root: bool = False
) -> list[FormComponent | None]:
    def add_property() -> None:
        schema.update_values(type="object")
        schema.get_child("properties").add_row({"type": "string"})

    rows = schema.get_child("properties").list_rows()
    containers = [_build_property_row(schema, row, is_last=is_root and len(rows) == 1) for row in rows]
    return [
        *containers,
        Container("row", [Button(f"{schema.name}:add", "Add a field", add_property, "add"), extra_control]),
    ]


def _build_property_row(schema: Binding, row: Binding, *, is_last: bool) -> FormComponent:
    required = schema.get_child("required", [])

    def set_required(is_required: Any) -> None:
        required.set_value([key for key in required.value if key != row.key] + [row.key] * bool(is_required))

    def rename_property(name: str) -> None:
        new_key = row.rename_key(name)
        if row.key in required.value:
            required.set_value([new_key if key == row.key else key for key in required.value])

    def remove_property() -> None:
        set_required(False)
        (schema if is_last else row).remove_value()

    controls = [
        values.build_name_input(row, rename_property),
        _build_type_select(row, "Kind of value"),
        inputs.build_text_input(
            row.get_child("description"), "Description", blank="What it means", hide_label=True
        ),
        InputComponent(
            "switch", f"{row.name}:required", "Required", ["on"] * (row.key in required.value), set_required
        ),
        build_remove_button(row.name, "Remove field", remove_property),
    ]
    return Container(
        "group", [Container("row", controls), _build_nested_rows(row)], path=row.path, name=row.name
    )


def _build_type_select(schema: Binding, label: str) -> FormComponent:
    def change_type(kind: str) -> None:
        annotations = {
            key: value for key, value in (schema.value or {}).items() if key in ("title", "description")
        }
        schema.set_value(annotations | ({"type": kind} if kind else {}))

    current = (schema.value or {}).get("type", "")
    return inputs.build_action_select(
        f"{schema.name}:type",
        label,
        current,
        build_choices(TYPES),
        change_type,
        hide_label=True,
        style="tiny",
    )


def _build_nested_rows(schema: Binding) -> FormComponent | None:
    match (schema.value or {}).get("type"):
        case "object":
            return Container("nested", _build_property_rows(schema))
        case "array":
            items = schema.get_child("items")
            return Container(
                "nested",
                [Container("row", [_build_type_select(items, "Kind of item")]), _build_nested_rows(items)],
                "Each item is",
            )
    return None
