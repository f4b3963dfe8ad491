"""HTML rendering of field values."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

from django.urls import reverse
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.text import Truncator

from crm.records.proxies import RecordProxy
from crm.records.schema import FieldInfo
from crm.workspace.cache import WorkspaceCache
from crm.workspace.templatetags.components import format_timestamp

SOURCE_LABELS = {
    "api": "API",
    "page": "By hand",
    "demo": "Sample data",
    "sync": "CRM sync",
    "rollup": "Roll-up",
}
BADGE_TONES = {
    **dict.fromkeys(["Won", "Done", "Active", "Qualified", "Completed"], "good"),
    **dict.fromkeys(["Lost", "Cancelled"], "bad"),
}
EMPTY_CELL = SafeString('<span class="nd-muted">—</span>')


def render_record_link(proxy: RecordProxy) -> SafeString:
    url = reverse("admin:crm_record_change", args=[proxy.identity])
    return format_html('<a href="{}">{}</a>', url, Truncator(str(proxy)).chars(120))


def render_field_value(
    field: FieldInfo, value: Any, workspace: WorkspaceCache, *, max_length: int | None = None
) -> SafeString:
    """Render `value` from a RecordProxy. A value from an earlier type of the field is rendered as text."""
    if value is None:
        return EMPTY_CELL
    if field.key == "space":
        return escape(workspace.space_by_key.get(value, value))
    if field.key == "source":
        return escape(get_source_label(value))
    with suppress(ValueError, OverflowError):
        match field.type, value:
            case "link", RecordProxy():
                return render_record_link(value)
            case "select" | "multi_select", str() | list():
                return _render_badges(value if isinstance(value, list) else [value])
            case "datetime", str():
                return SafeString(format_timestamp(value))
            case "date", str():
                day = date.fromisoformat(value)
                return format_html('<time datetime="{}">{} {}</time>', value, day.day, f"{day:%b %Y}")
            case "boolean", bool():
                return escape("Yes" if value else "No")
            case "number" | "currency", int() | Decimal() if field.key != "id":
                return escape(_format_number(Decimal(value), 2 if field.type == "currency" else 0))
    text = str(value)
    return escape(text[:max_length] + "…" if max_length and len(text) > max_length else text)


def get_source_label(source: str) -> str:
    return SOURCE_LABELS.get(source, source.capitalize())


def _format_number(number: Decimal, min_decimal_places: int) -> str:
    return f"{number:,.{max(min_decimal_places, -int(number.as_tuple().exponent))}f}"


def _render_badges(choices: Iterable[str]) -> SafeString:
    badges = ((BADGE_TONES.get(text, "plain"), text) for text in choices)
    return format_html_join(" ", '<span class="nd-badge nd-{}">{}</span>', badges)
