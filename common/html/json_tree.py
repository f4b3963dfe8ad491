"""Rendering of nested data as a collapsible HTML tree."""

from collections.abc import Mapping
from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

MAX_VALUES = 3000
MAX_TEXT_LENGTH = 20_000
EXPANDED_DEPTH = 2
MAX_EXPANDED_ENTRIES = 20


def render_json_tree(value: Any) -> SafeString:
    return format_html('<div class="nd-data">{}</div>', _JsonTreeRenderer().render_value(value, 0))


class _JsonTreeRenderer:
    def __init__(self) -> None:
        self.remaining_value_count = MAX_VALUES

    def render_value(self, value: Any, depth: int) -> SafeString:
        self.remaining_value_count -= 1
        if value is None or value in ("", [], {}):
            return _render_muted_text("empty")
        if isinstance(value, Mapping):
            return self._render_container(list(value.items()), "field", depth)
        if isinstance(value, (list, tuple)):
            return self._render_container(list(enumerate(value)), "item", depth)
        if isinstance(value, bool):
            value = "true" if value else "false"
        elif isinstance(value, str):
            omitted_count = len(value) - MAX_TEXT_LENGTH
            truncation_notice = (
                _render_muted_text(f" … and {omitted_count:,} more characters") if omitted_count > 0 else ""
            )
            return format_html(
                '<span class="nd-data-text">{}</span>{}', value[:MAX_TEXT_LENGTH], truncation_notice
            )
        return format_html('<span class="nd-data-literal">{}</span>', str(value))

    def _render_container(self, entries: list[tuple[Any, Any]], entry_label: str, depth: int) -> SafeString:
        rendered_entries = [
            (key, self.render_value(child, depth + 1))
            for key, child in entries
            if self.remaining_value_count > 0
        ]
        truncation_notice = (
            _render_muted_text(f"… and {len(entries) - len(rendered_entries):,} more")
            if len(rendered_entries) < len(entries)
            else ""
        )
        body = format_html(
            "<dl>{}</dl>{}",
            format_html_join("", "<div><dt>{}</dt><dd>{}</dd></div>", rendered_entries),
            truncation_notice,
        )
        if depth == 0:
            return body
        summary = f"{len(entries):,} {entry_label}{'' if len(entries) == 1 else 's'}"
        open_attribute = "open" if depth < EXPANDED_DEPTH and len(entries) <= MAX_EXPANDED_ENTRIES else ""
        return format_html("<details {}><summary>{}</summary>{}</details>", open_attribute, summary, body)


def _render_muted_text(text: str) -> SafeString:
    return format_html('<span class="nd-muted">{}</span>', text)
