import uuid
from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone

from agents.document.triggers import DeliveryTrigger
from common import json_codec
from crm.admin.widgets import RecordPicker
from crm.records.builtin import format_label
from crm.records.normalization import MAX_ID
from crm.records.schema import load_schema
from crm.workspace.models import Member
from webhooks.models import Delivery

MAX_DELIVERY_CHOICES = 10
INPUT_PREFIX = "input."


class RunNowForm(forms.Form):
    click = forms.UUIDField(widget=forms.HiddenInput, initial=uuid.uuid4)

    def __init__(
        self,
        data: Any,
        *,
        trigger: Any,
        member: Member,
        may_edit: bool,
        dry_run: bool = False,
        has_ai: bool = False,
    ) -> None:
        super().__init__(data)
        self.trigger = trigger
        self.deliveries = Delivery.objects.visible_to(member)
        self.is_sweep = trigger.kind == "schedule" and trigger.records is not None and not dry_run
        # A dry run processes a delivery as the trigger would, including its split and lookup.
        self.dry_run = dry_run
        self.simulates_delivery = dry_run and may_edit and isinstance(trigger, DeliveryTrigger)
        if trigger.record_type_key and not (self.is_sweep or self.simulates_delivery):
            self.fields["record"] = forms.IntegerField(
                label=load_schema().get_type(trigger.record_type_key).name,
                widget=RecordPicker(trigger.record_type_key),
                min_value=1,
                max_value=MAX_ID,
                error_messages={"required": "Search for a record, and choose it."},
            )
        if may_edit and isinstance(trigger, DeliveryTrigger) and (dry_run or not trigger.split):
            self._add_delivery_field(trigger.webhook)
        schema = getattr(trigger, "input_schema", None) or {}
        for key, property_schema in schema.get("properties", {}).items():
            property_schema = property_schema if isinstance(property_schema, dict) else {}
            self.fields[INPUT_PREFIX + key] = _build_input_field(
                key, property_schema, required=key in schema.get("required", ())
            )
        if dry_run and has_ai:
            self.fields["use_model"] = forms.BooleanField(
                label="Call the model",
                required=False,
                help_text="Its answers are real, and so is their cost.",
            )

    @cached_property
    def selected_delivery(self) -> Delivery | None:
        delivery_id = self.cleaned_data.get("delivery")
        return self.deliveries.get(pk=delivery_id) if delivery_id else None

    def get_run_input(self) -> Any:
        if self.selected_delivery:
            return self.selected_delivery.input
        if self.trigger.kind != "callable":
            return None
        provided_values = {
            name: value for name, value in self.cleaned_data.items() if value not in (None, "")
        }
        return {
            name.removeprefix(INPUT_PREFIX): value
            for name, value in provided_values.items()
            if name.startswith(INPUT_PREFIX)
        }

    def _add_delivery_field(self, slug: str) -> None:
        latest_deliveries = self.deliveries.filter(webhook__slug=slug).order_by("-received_at")
        times = latest_deliveries.values_list("pk", "received_at")[:MAX_DELIVERY_CHOICES]
        choices = [
            (pk, f"Received {timezone.localtime(received_at):%d %b, %H:%M:%S}") for pk, received_at in times
        ]
        # New deliveries may arrive while the form is open, so any visible delivery is a valid value.
        self.fields["delivery"] = forms.IntegerField(
            label="Data to run on",
            required=False,
            max_value=MAX_ID,
            widget=forms.Select(choices=[*choices, ("", "No data")]),
            initial=choices[0][0] if choices else None,
            help_text="One of the latest deliveries. With no data, a step that reads the body fails.",
        )


def _build_input_field(key: str, property_schema: dict[str, Any], *, required: bool) -> forms.Field:
    options: dict[str, Any] = {
        "label": property_schema.get("title") or format_label(key),
        "help_text": property_schema.get("description", "") or ("" if required else "Optional."),
        "required": required,
    }
    json_type = property_schema.get("type", "string")
    if isinstance(json_type, list) and len(json_types := set(json_type) - {"null"}) == 1:
        json_type = json_types.pop()
    if choices := property_schema.get("enum") or (json_type == "boolean" and [True, False]):
        labels = [
            ("Yes" if choice else "No") if isinstance(choice, bool) else str(choice) for choice in choices
        ]
        indexed_choices = [("", "Choose…"), *enumerate(labels)]
        return forms.TypedChoiceField(
            choices=indexed_choices, coerce=lambda index: choices[int(index)], **options
        )
    if json_type == "array" and property_schema.get("items") in (None, {}, {"type": "string"}):
        options["help_text"] += " One item on each line."
        return _LineListField(**options)
    scalar_fields = {"string": forms.CharField, "integer": forms.IntegerField, "number": forms.DecimalField}
    if isinstance(json_type, str) and json_type in scalar_fields:
        return scalar_fields[json_type](initial=property_schema.get("default"), **options)
    options["help_text"] += " As JSON."
    return _JsonInputField(**options)


class _LineListField(forms.Field):
    widget = forms.Textarea(attrs={"rows": 3})

    def to_python(self, value: Any) -> Any:
        return [line.strip() for line in (value or "").splitlines() if line.strip()] or None


class _JsonInputField(forms.Field):
    widget = forms.Textarea(attrs={"rows": 3})

    def to_python(self, value: Any) -> Any:
        try:
            return json_codec.parse_json(value) if value else None
        except ValueError as error:
            raise ValidationError(f"This cannot be read: {error}") from None
