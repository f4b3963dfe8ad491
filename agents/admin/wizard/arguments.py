"""An action's form, generated from its operation's input schema."""

from functools import partial
from typing import Any

from agents.admin.wizard import inputs, values
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    SUBTLE_BUTTON_STYLE,
    Button,
    Choice,
    Container,
    FormComponent,
    build_remove_button,
)
from agents.admin.wizard.context import WizardContext
from crm.integrations.schemas import Schema, list_types


def build_arguments_form(wizard: WizardContext, binding: Binding, schema: Schema) -> FormComponent:
    return Container("group", _build_properties(wizard, binding, schema), path=binding.path)


def _build_properties(wizard: WizardContext, binding: Binding, schema: Schema) -> list[FormComponent | None]:
    """Build controls for the required and the present properties, and a menu of the others."""
    properties = schema.get("properties", {})
    required = schema.get("required", [])
    present = binding.value or {}
    controls: list[FormComponent | None] = []
    # An HTML name has the property's index, because its key is arbitrary text.
    for index, name in enumerate(dict.fromkeys([*properties, *present])):
        if name not in required and name not in present:
            continue
        child = binding.get_child(name, index=index)
        control = _build_value(wizard, child, name, properties.get(name, {}))
        if name not in required:
            remove_button = build_remove_button(child.name, f"Remove {name}", child.remove_value)
            control = Container("row", [control, remove_button], name=f"{child.name}:argument")
        controls.append(control)
    if options := [Choice(name, name) for name in properties if name not in required and name not in present]:
        controls.append(
            inputs.build_action_select(
                f"{binding.name}:optional",
                "Add an optional value",
                None,
                options,
                lambda name: binding.get_child(name).set_value(_get_initial_value(properties[name])),
                restores_values=False,
            )
        )
    return controls


def _build_value(wizard: WizardContext, binding: Binding, label: str, schema: Schema) -> FormComponent:
    types = list_types(schema)
    description = schema.get("description", "")
    children: list[FormComponent | None]
    if schema.get("properties") and isinstance(binding.value, dict | None):
        children = _build_properties(wizard, binding, schema)
    elif types == ["array"] and isinstance(binding.value, list | None):
        children = _build_items(wizard, binding, schema.get("items", {}))
    elif (
        isinstance(binding.value, dict | list)
        or (types == ["object"] and not schema.get("properties"))
        or not types
    ):
        return values.build_json_value_control(binding, label)
    else:
        return _build_scalar(wizard, binding, label, schema)
    if not binding.value:
        button = Button(
            f"{binding.name}:placeholder",
            "Use a placeholder instead",
            partial(binding.set_value, ""),
            style=SUBTLE_BUTTON_STYLE,
        )
        children.append(Container("row", [button]))
    return Container("panel", children, label, description, path=binding.path)


def _build_items(wizard: WizardContext, binding: Binding, schema: Schema) -> list[FormComponent | None]:
    rows = [
        Container(
            "row",
            [
                _build_value(wizard, row, f"Item {row.key + 1}", schema),
                build_remove_button(row.name, f"Remove item {row.key + 1}", row.remove_value),
            ],
            name=f"{row.name}:item",
        )
        for row in binding.list_rows()
    ]
    add_button = Button(
        f"{binding.name}:add", "Add an item", partial(binding.append_item, _get_initial_value(schema)), "add"
    )
    return [*rows, Container("row", [add_button])]


def _build_scalar(wizard: WizardContext, binding: Binding, label: str, schema: Schema) -> FormComponent:
    """Typed text stays text in the document. The step converts it to the schema's type."""
    description = schema.get("description", "")
    options = [Choice(value, str(value)) for value in schema.get("enum", ()) if isinstance(value, str | int)]
    if list_types(schema) == ["boolean"]:
        options = values.YES_OR_NO
    if options:
        return values.build_choice_or_placeholder(wizard, binding, label, options, help=description)
    control = inputs.build_text_input(binding, label, placeholders=True, help=description)
    if (initial_value := _get_initial_value(schema)) != "":
        control.addon_button = Button(
            f"{binding.name}:structured", "Enter values instead", partial(binding.set_value, initial_value)
        )
    return control


def _get_initial_value(schema: Schema) -> Any:
    types = list_types(schema)
    return {} if types == ["object"] else [] if types == ["array"] else ""
