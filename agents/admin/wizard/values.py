"""A row editor for arbitrary JSON values."""

from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from agents.admin.wizard import inputs
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    SUBTLE_BUTTON_STYLE,
    Button,
    Choice,
    Container,
    FormComponent,
    InputComponent,
    build_choices,
    build_remove_button,
    to_text,
)
from agents.admin.wizard.context import BoundDocumentField, WizardContext
from agents.document.unvalidated import DUPLICATE_KEY_MARKER
from common import json_codec

KINDS = {
    "text": "Text",
    "number": "Number",
    "flag": "Yes or no",
    "none": "Nothing",
    "list": "List",
    "group": "Group",
}
YES_OR_NO = [Choice(True, "Yes"), Choice(False, "No")]


def build_values_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    accepts_any_type = bound_field.declared_field.info.annotation is Any
    if not isinstance(binding.value, dict | None):
        named_values_button = Button(
            f"{binding.name}:named", "Use named values instead", binding.remove_value
        )
        children = [
            *_build_value_controls(binding, bound_field.label),
            Container("row", [named_values_button]),
        ]
    else:
        single_value_button = Button(
            f"{binding.name}:single",
            "Use a single value or a list",
            partial(binding.set_value, ""),
            style=SUBTLE_BUTTON_STYLE,
        )
        children = _build_rows(
            binding,
            extra_control=single_value_button if accepts_any_type and not binding.value else None,
            is_root=True,
        )
    return bound_field.build_group(children)


def build_headers_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    rows = [
        Container(
            "row",
            [
                build_name_input(row),
                _build_text_input(row, "Value"),
                build_remove_button(row.name, "Remove header", row.remove_value),
            ],
        )
        for row in binding.list_rows()
    ]
    add = Button(f"{binding.name}:add", "Add a header", partial(binding.add_row, ""), icon="add")
    return bound_field.build_group([*rows, Container("row", [add])])


def build_loop_items_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    if isinstance(binding.value, list):
        toggle_button = Button(
            f"{binding.name}:found",
            "Use a list from the run instead",
            binding.remove_value,
            style=SUBTLE_BUTTON_STYLE,
        )
        return Container(
            "group", _build_rows(binding, extra_control=toggle_button), bound_field.label, path=binding.path
        )
    list_choices = [
        Choice(suggestion.placeholder, suggestion.full_label)
        for suggestion in bound_field.section.suggestions
        if suggestion.type == "list"
    ]
    literal_button = Button(
        f"{binding.name}:own",
        "Type the items myself",
        partial(binding.set_value, [""]),
        style=SUBTLE_BUTTON_STYLE,
    )
    choice_control = build_choice_or_placeholder(
        bound_field.wizard,
        binding,
        bound_field.label,
        list_choices,
        help=bound_field.help,
        changes_layout=True,
    )
    return Container("group", [choice_control, Container("row", [literal_button])])


def build_field_choice(
    bound_field: BoundDocumentField, choices: Sequence[Choice], **kwargs: Any
) -> FormComponent:
    defaults = {"write": bound_field.write_value, "help": bound_field.help, "blank": bound_field.blank}
    return build_choice_or_placeholder(
        bound_field.wizard, bound_field.binding, bound_field.label, choices, **defaults | kwargs
    )


def build_choice_or_placeholder(
    wizard: WizardContext, binding: Binding, label: str, options: Sequence[Choice], **kwargs: Any
) -> FormComponent:
    """Build a select, or a text input if the value is a placeholder that is not in `options`."""
    text_mode = wizard.ui_state.get_child("typing")
    display_value = to_text(binding.value)
    write = kwargs.setdefault("write", binding.set_value)

    def switch_to_select() -> None:
        text_mode.set_value(None)
        write(None)

    if (
        options
        and text_mode.value != binding.name
        and ("{" not in display_value or display_value in [option.text for option in options])
    ):
        control = inputs.build_select(binding, label, options, **kwargs)
        toggle_button = Button(
            f"{binding.name}:type",
            f"Use a placeholder for {label}",
            partial(text_mode.set_value, binding.name),
            "data_object",
        )
    else:
        kwargs["changes_layout"] = False
        control = inputs.build_text_input(binding, label, placeholders=True, **kwargs)
        toggle_button = Button(
            f"{binding.name}:list", f"Choose {label} from a list", switch_to_select, "list"
        )
    toggle_button.icon_only = True
    toggle_button.style = SUBTLE_BUTTON_STYLE
    control.addon_button = toggle_button if options else None
    return control


def build_choice_rows(
    wizard: WizardContext,
    binding: Binding,
    label: str,
    options: Sequence[Choice],
    extra_control: FormComponent | None = None,
) -> list[FormComponent]:
    """Rows for a list whose items are each a choice or a placeholder."""

    def build_row(row: Binding) -> FormComponent:
        choice_control = build_choice_or_placeholder(wizard, row, label, options, hide_label=True)
        return Container(
            "row", [choice_control, build_remove_button(row.name, f"Remove from {label}", row.remove_value)]
        )

    add = Button(f"{binding.name}:add", f"Add to {label}", partial(binding.append_item, ""), "add")
    return [*map(build_row, binding.list_rows()), Container("row", [add, extra_control])]


def build_name_input(row: Binding, write: inputs.WriteCallback | None = None) -> InputComponent:
    return InputComponent(
        "text",
        f"{row.name}:name",
        "Name",
        row.key.strip(DUPLICATE_KEY_MARKER),
        write or row.rename_key,
        blank="Name",
        hide_label=True,
        style="short",
        is_written_last=True,
    )


def build_json_value_control(binding: Binding, label: str) -> FormComponent:
    return Container("group", _build_value_controls(binding, label), label)


def _build_rows(
    binding: Binding, extra_control: FormComponent | None = None, *, is_root: bool = False
) -> list[FormComponent | None]:
    is_list = isinstance(binding.value, list)
    # An empty object differs from None: the HTTP step would send it as a body.
    is_last = is_root and len(binding.list_rows()) == 1
    rows: list[FormComponent | None] = []
    for row in binding.list_rows():
        remove = build_remove_button(row.name, "Remove value", (binding if is_last else row).remove_value)
        rows += _build_value_controls(
            row, "Value", leading_control=None if is_list else build_name_input(row), trailing_control=remove
        )
    add = partial(binding.append_item if is_list else binding.add_row, "")
    return [
        *rows,
        Container(
            "row",
            [
                Button(f"{binding.name}:add", "Add an item" if is_list else "Add a value", add, "add"),
                extra_control,
            ],
        ),
    ]


def _build_value_controls(
    binding: Binding,
    label: str,
    leading_control: FormComponent | None = None,
    trailing_control: FormComponent | None = None,
) -> list[FormComponent | None]:
    kind = _get_value_kind(binding.value)
    convert = partial(_convert_value, binding)
    kind_select = inputs.build_action_select(
        f"{binding.name}:kind",
        "Kind of value",
        kind,
        build_choices(KINDS),
        convert,
        hide_label=True,
        style="tiny",
    )
    control: FormComponent | None = None
    if kind == "text":
        control = _build_text_input(binding, label)
    elif kind == "number":
        control = inputs.build_text_input(
            binding,
            label,
            kind="number",
            write=lambda text: binding.set_value(_parse_number(text)),
            hide_label=True,
        )
    elif kind == "flag":
        control = inputs.build_select(binding, label, YES_OR_NO, hide_label=True)
    nested = (
        Container("nested", _build_rows(binding), path=binding.path) if kind in ("list", "group") else None
    )
    return [
        Container(
            "row",
            [leading_control, kind_select, control, trailing_control],
            path=binding.path,
            name=f"{binding.name}:row",
        ),
        nested,
    ]


def _build_text_input(binding: Binding, label: str) -> InputComponent:
    return inputs.build_text_input(binding, label, placeholders=True, hide_label=True, blank=label)


def _get_value_kind(value: Any) -> str:
    kinds = {str: "text", int: "number", Decimal: "number", bool: "flag", list: "list", dict: "group"}
    return kinds.get(type(value), "none")


def _convert_value(binding: Binding, kind: str) -> None:
    text = to_text(binding.value) if _get_value_kind(binding.value) in ("text", "number") else ""
    converted_values = {
        "text": text,
        "number": _parse_number(text),
        "flag": True,
        "list": [text],
        "group": {DUPLICATE_KEY_MARKER: text},
    }
    binding.set_value(converted_values.get(kind))


def _parse_number(text: str) -> Any:
    try:
        number = json_codec.parse_json(text)
    except ValueError:
        number = inputs.coerce_number(text)
    return number if _get_value_kind(number) == "number" else 0
