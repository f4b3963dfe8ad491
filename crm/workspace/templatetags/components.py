"""Template tags of the UI components. See docs/development/admin.md."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django import forms, template
from django.template import Context
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.dateformat import format as format_date
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.timesince import timesince

from common.html.json_tree import render_json_tree
from crm.workspace.pagination import ListPage

register = template.Library()

LABELS_BY_TONE = {
    "good": "succeeded, ran, done, on, active, listening, approved, connected, ok",
    "bad": "failed, needs a look, rejected, error",
    "warn": "held, waiting, paused, needs answer, waiting for the first call",
    "info": "running, working, queued, syncing",
}
TONES = {label: tone for tone, labels in LABELS_BY_TONE.items() for label in labels.split(", ")}
NOTICE_ICONS = {"good": "check_circle", "bad": "error", "warn": "warning", "info": "info"}
MESSAGE_TONES = {"success": "good", "error": "bad", "warning": "warn"}


@register.simple_tag(name="icon")
def render_icon(name: str) -> SafeString:
    return format_html('<span class="material-symbols-outlined" aria-hidden="true">{}</span>', name)


@register.simple_tag(name="badge")
def render_badge(text: object, tone: str = "") -> SafeString:
    label = str(text).replace("_", " ")
    tone = tone or TONES.get(label.lower(), "plain")
    return format_html('<span class="nd-badge nd-{}">{}</span>', tone, label[:1].upper() + label[1:])


@register.simple_block_tag(name="card")
def render_card(content: str, title: str = "", note: str = "", flush: bool = False) -> SafeString:
    return render_to_string(
        "components/card.html", {"content": content, "title": title, "note": note, "flush": flush}
    )


@register.simple_block_tag(name="notice")
def render_notice(content: str, tone: str = "info") -> SafeString:
    tone = tone if tone in NOTICE_ICONS else MESSAGE_TONES.get(tone, "info")
    return format_html(
        '<div class="nd-notice nd-{}" role="{}">{}<div>{}</div></div>',
        tone,
        "alert" if tone == "bad" else "status",
        render_icon(NOTICE_ICONS[tone]),
        content,
    )


@register.simple_block_tag(takes_context=True, name="confirm")
def render_confirmation(
    context: Context,
    content: str,
    label: str,
    action: str,
    title: str = "",
    danger: bool = False,
    small: bool = False,
) -> SafeString:
    """A button that opens a dialog whose form posts to `action`. It must not be nested in another form."""
    return render_to_string(
        "components/confirm.html",
        {"content": content, "label": label, "action": action, "title": title or f"{label}?"}
        | {"danger": danger, "small": small, "csrf_token": context.get("csrf_token")},
    )


@register.inclusion_tag("components/empty.html", name="empty_state")
def render_empty_state(
    title: str, text: str = "", icon: str = "inbox", href: str = "", label: str = ""
) -> dict[str, Any]:
    return {"title": title, "text": text, "icon_name": icon, "href": href, "label": label}


@register.inclusion_tag("components/field.html", name="field")
def render_field(bound_field: forms.BoundField) -> dict[str, Any]:
    return {"field": bound_field, "is_checkbox": isinstance(bound_field.field.widget, forms.CheckboxInput)}


@register.inclusion_tag("components/fields.html", name="fields")
def render_fields(form: forms.BaseForm) -> dict[str, Any]:
    return {"form": form}


@register.inclusion_tag("components/filters.html", takes_context=True, name="filter_bar")
def render_filter_bar(context: Context, form: forms.BaseForm) -> dict[str, Any]:
    return {"form": form, "request": context["request"]}


@register.inclusion_tag("components/pager.html", takes_context=True, name="pager")
def render_pager(context: Context, page: ListPage) -> dict[str, Any]:
    return {"page": page, "query": context["request"].GET}


@register.inclusion_tag("components/tabs.html", name="tabs")
def render_tabs(items: Iterable[tuple[str, str, bool]]) -> dict[str, Any]:
    return {"items": items}


@register.inclusion_tag("components/copy.html", name="copy_field")
def render_copy_field(text: str, hidden: bool = False, mask: str = "•" * 24) -> dict[str, Any]:
    return {"text": text, "hidden": hidden, "mask": mask}


@register.inclusion_tag("components/shown_once.html", name="shown_once")
def render_one_time_secret(text: str, noun: str = "secret") -> dict[str, Any]:
    return {"text": text, "noun": noun}


@register.simple_tag(name="progress")
def render_progress_bar(done: int, total: int) -> SafeString:
    return format_html('<progress class="nd-progress" value="{}" max="{}"></progress>', done or 0, total or 1)


@register.simple_tag(name="json_tree")
def render_json_tree_tag(value: Any) -> SafeString:
    return render_json_tree(value)


@register.filter(name="when")
def format_timestamp(timestamp: datetime | str | None, pattern: str = "j M Y, H:i") -> str:
    """Format a datetime or an ISO 8601 string in the member's time zone."""
    return _render_time(timestamp, pattern)


@register.filter(name="ago")
def format_relative_time(timestamp: datetime | str | None) -> str:
    return _render_time(timestamp, None)


def _render_time(timestamp: datetime | str | None, pattern: str | None) -> str:
    if not timestamp:
        return "—"
    local_time = timezone.localtime(
        datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    )
    return format_html(
        '<time datetime="{}" title="{} ({})">{}</time>',
        local_time.isoformat(),
        format_date(local_time, "D j M Y, H:i:s"),
        timezone.get_current_timezone_name(),
        format_date(local_time, pattern) if pattern else _format_relative_time(local_time),
    )


def _format_relative_time(timestamp: datetime) -> str:
    now = timezone.now()
    earlier, later = sorted([timestamp, now])
    if (later - earlier).total_seconds() < 60:
        return "just now" if timestamp <= now else "in under a minute"
    # `timesince` rounds down, so a timestamp set one week ahead would immediately read "in 6 days".
    duration_text = timesince(
        earlier, later if timestamp <= now else later + (later - earlier) / 100, depth=1
    )
    return f"{duration_text} ago" if timestamp <= now else f"in {duration_text}"
