"""Forms for a record's fields. They pass input through unchanged; only the write path validates it."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.utils import timezone

from crm.admin.widgets import RecordPicker
from crm.records.proxies import RecordLoader, RecordProxy
from crm.records.schema import FieldInfo, TypeInfo
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member

INPUT_TYPES = {"number": "number", "currency": "number", "date": "date", "datetime": "datetime-local"}
MAX_SINGLE_LINE_LENGTH = 120


def get_editable_fields(type_info: TypeInfo) -> list[FieldInfo]:
    columns = ["owner", "space", "external_id"] if get_workspace_cache().spaces else ["owner", "external_id"]
    return [*type_info.editable_fields.values(), *(type_info.fields[key] for key in columns)]


class RecordForm(forms.Form):
    def __init__(
        self,
        data: Any,
        *,
        fields: Iterable[FieldInfo],
        member: Member,
        current: RecordProxy | dict[str, Any],
        prefix: str | None = None,
    ) -> None:
        super().__init__(data, auto_id="field-%s", prefix=prefix)
        self.member = member
        for field in fields:
            form_field = self.fields[field.key] = _build_form_field(field, current.get(field.key), member)
            form_field.label = field.label
            # A record that an import or a CRM created without a name stays editable.
            form_field.required = field.key == "name" and (
                not isinstance(current, RecordProxy) or bool(current["name"])
            )

    def describe_input(self, name: str, value: str) -> str | None:
        if not (isinstance(self.fields[name].widget, RecordPicker) and value.isdecimal()):
            return None
        record_id = int(value[:18])
        return str(RecordLoader(self.member).load_records([record_id]).get(record_id, value))

    def get_values(self, *, changed_only: bool = False) -> dict[str, Any]:
        return {
            key: value.replace("\r\n", "\n") if isinstance(value, str) else value
            for key, value in self.cleaned_data.items()
            if not changed_only or key in self.changed_data
        }


def _build_form_field(field: FieldInfo, value: Any, member: Member) -> forms.Field:
    if field.type == "multi_select" and field.options:
        choices = [(option, option) for option in dict.fromkeys([*field.options, *(value or [])])]
        return forms.MultipleChoiceField(choices=choices, initial=value, widget=forms.CheckboxSelectMultiple)
    text = _format_input_value(field, value)
    return forms.CharField(
        initial=text, widget=_build_widget(field, text, member), help_text=_get_help_text(field)
    )


def _format_input_value(field: FieldInfo, value: Any) -> str:
    """Format `value` as the text of a form input."""
    if value is None:
        return ""
    if field.type == "datetime":
        timestamp = datetime.fromisoformat(value)
        # Other systems write "never" as the first day of year 1, which western zones cannot show.
        with suppress(OverflowError):
            timestamp = timezone.localtime(timestamp)
        return timestamp.replace(tzinfo=None).isoformat(timespec="minutes")
    if isinstance(value, list):
        return ("; " if any("," in item for item in value) else ", ").join(value)
    if isinstance(value, (bool, Decimal)):
        return f"{value:f}" if isinstance(value, Decimal) else str(value).lower()
    return str(getattr(value, "identity", value))


def _build_widget(field: FieldInfo, text: str, member: Member) -> forms.Widget:
    if field.links_to:
        return RecordPicker(field.links_to)
    if choices := _get_choices(field, text, member):
        return forms.Select(
            choices=list(({"": "—"} | choices | {text: choices.get(text, text or "—")}).items())
        )
    if field.type in INPUT_TYPES:
        return forms.TextInput(
            {"type": INPUT_TYPES[field.type], "step": INPUT_TYPES[field.type] == "number" and "any"}
        )
    # A one-line input would drop the line breaks.
    if (
        field.key in ("body", "description", "notes")
        or len(text) > MAX_SINGLE_LINE_LENGTH
        or {"\n", "\r"} & set(text)
    ):
        return forms.Textarea({"rows": 5})
    return forms.TextInput()


def _get_choices(field: FieldInfo, current: str, member: Member) -> dict[str, str]:
    if field.key == "space":
        return {"": "No space"} | get_workspace_cache().get_space_names(member)
    if field.type == "member":
        return {
            candidate.username: str(candidate)
            for candidate in get_workspace_cache().list_members_by_name()
            if candidate.is_active or candidate.username == current
        }
    if field.type == "boolean":
        return {"true": "Yes", "false": "No"}
    return {option: option for option in field.options}


def _get_help_text(field: FieldInfo) -> str:
    if field.type == "datetime":
        return f"In your time zone, {timezone.get_current_timezone_name()}."
    if field.type == "multi_select":
        return "Separate them with commas."
    return {
        "space": "Everyone sees a record that is in no space.",
        "external_id": "This record's id in another system, if it has one.",
    }.get(field.key, "")
