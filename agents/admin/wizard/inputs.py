"""Builders of basic inputs, each attached to a `Binding`."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from django import forms

from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import Choice, InputComponent, to_text

WriteCallback = Callable[[Any], object]

_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")


def coerce_number(text: str) -> Any:
    """Non-numeric text is returned as a string, for the validator to report."""
    if not _NUMBER.fullmatch(text := text.strip()):
        return text
    return Decimal(text) if "." in text else int(text)


def build_text_input(
    binding: Binding,
    label: str,
    *,
    write: WriteCallback | None = None,
    kind: str = "text",
    value: Any = None,
    **kwargs: Any,
) -> InputComponent:
    """`value` is displayed instead of `binding.value`, if it is given."""
    display_value = to_text(binding.value if value is None else value).replace("\r\n", "\n")
    # A single-line input would strip the line breaks.
    kind = "textarea" if "\n" in display_value else kind
    return InputComponent(
        kind, binding.name, label, display_value, write or binding.set_value, path=binding.path, **kwargs
    )


def build_select(
    binding: Binding,
    label: str,
    options: Sequence[Choice],
    *,
    write: WriteCallback | None = None,
    kind: str = "select",
    blank: str = "",
    **kwargs: Any,
) -> InputComponent:
    display_value = to_text(binding.value)
    options = _add_current_options(options, [binding.value] if display_value else [])
    if blank or (kind == "select" and display_value not in [option.text for option in options]):
        options = [Choice(None, blank or "Choose…"), *options]
    values = {option.text: option.value for option in options}
    write_value = write or binding.set_value
    return InputComponent(
        kind,
        binding.name,
        label,
        display_value,
        lambda submitted: write_value(values.get(submitted, submitted)),
        options=options,
        path=binding.path,
        **kwargs,
    )


def build_action_select(
    name: str, label: str, current: Any, options: Sequence[Choice], write: WriteCallback, **kwargs: Any
) -> InputComponent:
    """Build an unbound select that changes the layout. `write` is called only with a value in `options`."""
    allowed = [option.value for option in options]

    def write_if_allowed(value: Any) -> None:
        if value in allowed:
            write(value)

    kwargs.setdefault("changes_layout", True)
    return build_select(
        Binding(None, None, name, "", current), label, options, write=write_if_allowed, **kwargs
    )


def build_checkboxes(
    binding: Binding,
    label: str,
    options: Sequence[Choice],
    *,
    write: WriteCallback | None = None,
    **kwargs: Any,
) -> InputComponent:
    current = list(binding.value or ())
    write_value = write or binding.set_value

    def write_preserving_order(submitted: list[str]) -> None:
        write_value(
            [value for value in current if value in submitted]
            + [value for value in submitted if value not in current]
        )

    options = _add_current_options(options, current)
    return InputComponent(
        "checkboxes",
        binding.name,
        label,
        current,
        write_preserving_order,
        options=options,
        path=binding.path,
        **kwargs,
    )


def build_switch(binding: Binding, label: str, **kwargs: Any) -> InputComponent:
    display_value = ["on"] if binding.value else []
    return InputComponent(
        "switch",
        binding.name,
        label,
        display_value,
        lambda submitted: binding.set_value(bool(submitted)),
        path=binding.path,
        **kwargs,
    )


def build_widget_input(
    binding: Binding,
    label: str,
    widget: forms.Widget,
    write: WriteCallback,
    *,
    kind: str = "widget",
    **kwargs: Any,
) -> InputComponent:
    """A Django widget that submits one value."""
    html = widget.render(binding.name, binding.value, {"id": f"field-{binding.name}"})
    display_value = widget.format_value(binding.value) or ""
    return InputComponent(
        kind, binding.name, label, display_value, write, widget=html, path=binding.path, **kwargs
    )


def _add_current_options(options: Sequence[Choice], current: list[Any]) -> list[Choice]:
    """Add the `current` values missing from `options`, so that no other option appears selected."""
    option_texts = {option.text for option in options}
    return [
        *options,
        *(Choice(value, to_text(value)) for value in current if to_text(value) not in option_texts),
    ]
