"""Controls about records: their type, their fields and the values written to them."""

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
    build_choices,
    build_name_choices,
    build_remove_button,
)
from agents.admin.wizard.context import BoundDocumentField, FormSection
from agents.document.fields import FieldKind
from agents.document.steps import AiTool
from agents.document.steps.ai import DEFAULT_TYPE_LABELS
from agents.validation.fields import READ_ONLY_FIELDS
from crm.admin.widgets import RecordPicker
from crm.records.lookup import is_matchable_field
from crm.records.schema import FieldInfo
from crm.rules.operators import NUMBER_TYPES

TYPE_DEPENDENT_KINDS = (
    FieldKind.FIELD,
    FieldKind.FIELDS,
    FieldKind.SORT,
    FieldKind.RECORD_RULES,
    FieldKind.RECORD_VALUES,
)
SEARCH = "search"
EXAMPLES = {"date": '2027-01-31, or {now | add:"3 days"}', "datetime": "2027-01-31T09:00, or {now}"}


def build_record_type_control(bound_field: BoundDocumentField) -> FormComponent:
    def change_record_type(key: str | None) -> None:
        if bound_field.binding.value:
            bound_field.section.clear_fields(*TYPE_DEPENDENT_KINDS)
        if bound_field.section.binding.value.get("ids"):
            bound_field.section.binding.update_values(ids=[])
        bound_field.write_value(key)

    return bound_field.build_select(
        bound_field.wizard.list_record_type_choices(),
        write=change_record_type,
        blank=bound_field.blank
        and DEFAULT_TYPE_LABELS.get(bound_field.section.binding.value.get("type"), bound_field.blank),
        changes_layout=True,
    )


def build_field_control(bound_field: BoundDocumentField) -> FormComponent | None:
    section = bound_field.section
    fields = list(bound_field.section.fields.values())
    if not section.binding.value.get("record_type"):
        return None
    labels = {info.key: info.label for info in fields}
    match bound_field.declared_field.key:
        case "by":
            labels = {"external_id": "By CRM external ID"}
            labels |= {
                field_info.key: f"By {field_info.label}"
                for field_info in fields
                if is_matchable_field(field_info) and field_info.key not in labels
            }
        case "match_on":
            labels = {
                field_info.key: field_info.label
                for field_info in fields
                if is_matchable_field(field_info) and field_info.key in section["values"].binding.value
            }
        case "sum":
            labels = {
                field_info.key: field_info.label
                for field_info in fields
                if field_info.type in NUMBER_TYPES and field_info.key != "id"
            }
        case "group_by":
            for link in (field_info for field_info in fields if field_info.links_to):
                linked_fields = section.wizard.schema.types[link.links_to or ""].own_fields.values()
                labels |= {
                    f"{link.key}.{field_info.key}": f"{link.label} › {field_info.label}"
                    for field_info in linked_fields
                }
        case "sort":
            directions = {"": "ascending", "-": "descending"}
            labels = {
                sign + key: f"{label}, {direction}"
                for key, label in labels.items()
                for sign, direction in directions.items()
            }
    return bound_field.build_select(build_choices(labels))


def build_fields_control(bound_field: BoundDocumentField) -> FormComponent | None:
    section = bound_field.section
    if section.model_class is not AiTool and not section.binding.value.get("record_type"):
        return None
    options = [Choice(info.key, info.label) for info in _list_writable_fields(section)]
    return inputs.build_checkboxes(bound_field.binding, bound_field.label, options, help=bound_field.help)


def build_record_control(bound_field: BoundDocumentField) -> FormComponent:
    def write_record(value: Any) -> None:
        bound_field.write_value(inputs.coerce_number(value) if isinstance(value, str) else value)

    options = [
        choice for choice in _list_record_choices(bound_field.section) if choice.label != bound_field.blank
    ]
    return values.build_field_choice(bound_field, options, write=write_record, changes_layout=True)


def build_record_values_control(bound_field: BoundDocumentField) -> FormComponent | None:
    section = bound_field.section
    binding = bound_field.binding
    if "record_type" in section.declared_fields and not section["record_type"].binding.value:
        return None
    rows = []
    for row in binding.list_rows():
        info = section.fields.get(row.key) or FieldInfo(row.key, row.key, "text")
        delete_button = build_remove_button(row.name, f"Remove {info.label}", row.remove_value)
        rows.append(Container("row", [_build_field_value_control(section, row, info), delete_button]))
    unused_fields = [
        Choice(info.key, info.label)
        for info in _list_writable_fields(section)
        if info.key not in binding.value
    ]
    add_select = inputs.build_action_select(
        f"{binding.name}:add",
        "Add a field",
        None,
        unused_fields,
        lambda key: binding.get_child(key).set_value(None),
        blank="Add a field…",
        hide_label=True,
        style="short",
    )
    return bound_field.build_group([*rows, Container("row", [add_select])])


def _build_field_value_control(section: FormSection, binding: Binding, info: FieldInfo) -> FormComponent:
    wizard = section.wizard
    value = binding.value

    def write_value(submitted: Any) -> None:
        is_number = isinstance(submitted, str) and (info.type in NUMBER_TYPES or info.type == "link")
        binding.set_value(
            None if submitted == "" else inputs.coerce_number(submitted) if is_number else submitted
        )

    if info.type == "multi_select" and isinstance(value, list | None):
        return _build_multi_select_control(section, binding, info)
    if isinstance(value, dict | list):
        return values.build_json_value_control(binding, info.label)
    if info.links_to:
        return _build_link_control(section, binding, info, write_value)
    options = {
        "select": build_name_choices(info.options),
        "boolean": values.YES_OR_NO,
        "member": list_member_choices(section),
        "space": [Choice(key, space.name) for key, space in wizard.workspace.space_by_key.items()],
    }.get("space" if info.key == "space" else info.type)
    if options:
        return values.build_choice_or_placeholder(
            wizard, binding, info.label, options, write=write_value, blank="Empty"
        )
    kind = "textarea" if info.key == "body" else "text"
    blank = EXAMPLES.get(info.type, "")
    return inputs.build_text_input(
        binding, info.label, write=write_value, kind=kind, placeholders=True, blank=blank
    )


def _build_multi_select_control(section: FormSection, binding: Binding, info: FieldInfo) -> FormComponent:
    placeholder_button = Button(
        f"{binding.name}:type",
        "Use a list from the run",
        partial(binding.set_value, ""),
        style=SUBTLE_BUTTON_STYLE,
    )
    options = build_name_choices(info.options)
    rows = values.build_choice_rows(
        section.wizard, binding, info.label, options, None if binding.value else placeholder_button
    )
    return Container("group", rows, info.label, path=binding.path)


def _build_link_control(
    section: FormSection, binding: Binding, info: FieldInfo, write: inputs.WriteCallback
) -> FormComponent:
    search_state = section.wizard.ui_state.get_child("searching")
    if isinstance(binding.value, int) or (not binding.value and search_state.value == binding.name):
        return inputs.build_widget_input(binding, info.label, RecordPicker(info.links_to or ""), write)

    def select_record(submitted: Any) -> None:
        search_state.set_value(binding.name if submitted == SEARCH else None)
        write(None if submitted == SEARCH else submitted)

    options = [*_list_record_choices(section, info.links_to), Choice(SEARCH, "A record that I search for…")]
    return values.build_choice_or_placeholder(
        section.wizard, binding, info.label, options, write=select_record, blank="Empty", changes_layout=True
    )


def list_member_choices(section: FormSection) -> list[Choice]:
    suggestions = [suggestion for suggestion in section.suggestions if suggestion.type == "member"]
    return [
        *(Choice(suggestion.placeholder, suggestion.full_label) for suggestion in suggestions),
        *section.wizard.list_member_choices(),
    ]


def _list_record_choices(section: FormSection, type_key: str | None = None) -> list[Choice]:
    suggestions = [suggestion for suggestion in section.suggestions if suggestion.type == "link"]
    matching_suggestions = [
        suggestion for suggestion in suggestions if not type_key or suggestion.links_to in (None, type_key)
    ]
    return [
        Choice(
            suggestion.placeholder,
            "The run's record" if suggestion.path == "record" else suggestion.full_label,
        )
        for suggestion in matching_suggestions
    ]


def _list_writable_fields(section: FormSection) -> list[FieldInfo]:
    return [info for key, info in section.fields.items() if key not in READ_ONLY_FIELDS and not info.rollup]
