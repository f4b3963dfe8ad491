"""The components of a wizard stage."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

SUBTLE_BUTTON_STYLE = "nd-small nd-quiet"


@dataclass(frozen=True)
class Choice:
    value: Any
    label: str
    help: str = ""
    icon: str = ""

    @property
    def text(self) -> str:
        return to_text(self.value)


def build_choices(labels: Any) -> list[Choice]:
    """From {value: label} or {value: (label, help)}."""
    return [Choice(key, *(label if isinstance(label, tuple) else [label])) for key, label in labels.items()]


def to_text(value: Any) -> str:
    return "" if value is None else str(value)


@dataclass(kw_only=True)
class FormComponent:
    # Errors at this document path, or at a descendant path without a component, are shown here.
    path: str = ""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def template(self) -> str:
        name = type(self).__name__.removesuffix("Component").lower()
        return f"agents/wizard/{name}.html"

    def render(self) -> SafeString:
        return render_to_string(self.template, {"component": self})

    def walk_tree(self) -> Iterator[FormComponent]:
        yield self


@dataclass
class InputComponent(FormComponent):
    """`kind` is select, radios, cards, pills, checkboxes, switch, textarea, widget(s) or an HTML input type."""

    kind: str
    name: str
    label: str
    # A string, or the list of checked values for checkboxes and switches.
    display_value: Any
    write: Callable[[Any], object]
    help: str = ""
    blank: str = ""
    options: Sequence[Choice] = ()
    # Whether a change to this input adds or removes controls.
    changes_layout: bool = False
    placeholders: bool = False
    hide_label: bool = False
    style: str = ""
    widget: str = ""
    # The name of the button that Enter presses.
    enter_action: str = ""
    # Written after the other inputs, like those that change the layout, because it invalidates their bindings.
    is_written_last: bool = False
    addon_button: Button | None = None
    # False if `write` itself preserves the previous option's values. See `is_selector`.
    restores_values: bool = True
    # The name of the input on another stage that selects the same option.
    alias: str = ""

    @property
    def is_selector(self) -> bool:
        """Whether selecting an earlier option again restores the values that leaving it replaced."""
        is_choice = self.kind in ("select", "radios", "pills", "cards", "switch")
        return is_choice and self.restores_values and bool(self.changes_layout or self.alias)

    @property
    def shifts_indexes(self) -> bool:
        return self.name.endswith(":move")

    def walk_tree(self) -> Iterator[FormComponent]:
        yield from (self, self.addon_button) if self.addon_button else (self,)

    @property
    def is_group(self) -> bool:
        return self.kind in ("radios", "cards", "pills", "checkboxes", "widgets")

    def render_options(self) -> SafeString:
        """Rendered in Python because a template loop is slow over hundreds of time zones."""
        tags = []
        for option in self.options:
            selected = " selected" if option.text == self.display_value else ""
            tags.append(
                f'<option value="{escape(option.text)}"{selected}>{escape(str(option.label))}</option>'
            )
        return mark_safe("".join(tags))

    @property
    def checked_values(self) -> list[str]:
        return self.display_value if isinstance(self.display_value, list) else [self.display_value]


@dataclass
class Button(FormComponent):
    name: str
    label: str
    on_click: Callable[[], object]
    icon: str = ""
    style: str = "nd-small"
    help: str = ""
    icon_only: bool = False
    disabled: bool = False
    # "true" or "false" on a button that shows its state.
    pressed: str = ""
    confirm: str = ""
    # Names the click on the Undo button, where `label` would not.
    undo_label: str = ""

    @property
    def shifts_indexes(self) -> bool:
        """Whether a click can change the list indexes in other controls' names."""
        return self.name == "undo" or self.name.endswith((":remove", ":up", ":down", ":copy"))

    @property
    def is_plain(self) -> bool:
        """Any other `style` is a CSS class of the standard button."""
        return self.style not in ("tab", "tile", "title")


@dataclass
class Container(FormComponent):
    """`kind` is a CSS class: stack, row, panel, card, collapsible, and a few more."""

    kind: str
    children: Sequence[FormComponent | None]
    title: str = ""
    help: str = ""
    name: str = ""
    opened: bool = False

    @property
    def id(self) -> str:
        return f"{self.kind}-{self.name or self.path}"

    def render(self) -> SafeString:
        # Render the children first: recursing inside the template would overflow the stack on deeply nested steps.
        children_html = mark_safe("".join([child.render() for child in self.children if child]))
        return render_to_string(self.template, {"component": self, "children_html": children_html})

    def walk_tree(self) -> Iterator[FormComponent]:
        yield self
        for child in self.children:
            yield from child.walk_tree() if child else ()

    @property
    def is_open(self) -> bool:
        return self.opened or any(component.errors for component in self.walk_tree())


@dataclass
class TemplateFragment(FormComponent):
    """A read-only component rendered from the template `name`."""

    name: str
    context: dict[str, Any]

    def render(self) -> SafeString:
        return render_to_string(f"agents/wizard/{self.name}.html", {"component": self, **self.context})


def build_name_choices(names: Iterable[str]) -> list[Choice]:
    return [Choice(name, name) for name in names]


def build_notice(text: str, tone: str = "info") -> TemplateFragment:
    return TemplateFragment("notice", {"text": text, "tone": tone})


def build_remove_button(name: str, label: str, on_click: Callable[[], object]) -> Button:
    return Button(f"{name}:remove", label, on_click, icon="close", style=SUBTLE_BUTTON_STYLE, icon_only=True)


def attach_errors(root: FormComponent, problems: dict[str, list[str]]) -> None:
    for path, messages in problems.items():
        errors = _find_closest_component(root, path).errors
        errors += [message for message in messages if message not in errors]


def attach_warnings(root: FormComponent, warnings: list[tuple[str, str]]) -> None:
    for path, message in warnings:
        _find_closest_component(root, path).warnings.append(message)


def _find_closest_component(root: FormComponent, path: str) -> FormComponent:
    ancestors = [
        component
        for component in root.walk_tree()
        if component.path and f"{path}.".startswith(f"{component.path}.")
    ]
    return max(reversed(ancestors), key=lambda component: len(component.path), default=root)
