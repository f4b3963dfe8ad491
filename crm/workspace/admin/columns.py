"""The columns of a changelist, and HTML for their cells."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString


def build_column(
    description: str, attribute: str, format_value: Callable[[Any], str] = str, *, ordering: Any = None
) -> Callable[[Any], str]:
    """Return an entry of `list_display` or `readonly_fields` that shows one attribute of the object."""

    def render_cell(obj: Any) -> str:
        return format_value(getattr(obj, attribute))

    # Django derives the column's CSS classes from the name.
    render_cell.__name__ = attribute
    return admin.display(render_cell, description=description, ordering=ordering)


def render_code(text: str) -> SafeString:
    return format_html("<code>{}</code>", text)


def render_with_note(value: object, note: object) -> SafeString:
    return format_html('{}<span class="nd-help nd-cell-note">{}</span>', value, note)


def render_post_buttons(*buttons: tuple[str, str]) -> SafeString:
    """`buttons` are (label, URL) pairs. They submit the changelist's form, as forms cannot be nested."""
    html = format_html_join("", '<button class="nd-button nd-small" formaction="{1}">{0}</button>', buttons)
    return format_html('<div class="nd-row nd-end">{}</div>', html)
