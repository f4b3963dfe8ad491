"""The view that drafts, displays and edits a webhook's payload schema."""

from collections.abc import Iterator
from typing import Any

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect

from common import json_codec
from crm.workspace.admin.base import AdminRequest, render_page
from crm.workspace.admin.edit_session import EditSession
from webhooks.admin.forms import PayloadSchemaForm
from webhooks.admin.utils import build_webhook_breadcrumbs
from webhooks.models import Webhook
from webhooks.payload_schema import draft_schema
from webhooks.services import webhooks

TYPE_LABELS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "yes or no",
    "object": "a group of fields",
    "array": "a list",
    "null": "empty",
}


def handle_schema_form(request: AdminRequest, webhook: Webhook) -> HttpResponse:
    webhooks.require_edit_permission(webhook, request.user)
    is_draft = "draft" in request.GET

    def build_form(data: Any) -> PayloadSchemaForm:
        stored_schema = Webhook.objects.values_list("schema", flat=True).get(pk=webhook.pk)
        return PayloadSchemaForm(data, initial={"schema": _format_schema(stored_schema)})

    def save_form(form: PayloadSchemaForm) -> Webhook:
        return webhooks.update_webhook(webhook=webhook, values=form.cleaned_data, member=request.user)

    submitted_data = _apply_checkboxes(request.POST) if request.method == "POST" else None
    session = EditSession(submitted_data, row=webhook, build_form=build_form)
    if saved := session.save_atomically(save_form):
        messages.success(
            request, "Bodies must now fit this shape." if saved.schema else "Any body is accepted."
        )
        return redirect("admin:webhooks_webhook_change", webhook.pk)
    form = session.form
    schema = None
    # A rejected submission is redisplayed as text only, because it may not be a valid schema.
    if not form.is_bound:
        schema = (
            draft_schema(webhook) if is_draft else json_codec.parse_json(form["schema"].initial or "null")
        )
        form["schema"].initial = _format_schema(schema)
    rows = [
        (path, _describe_type(field_schema), parent is not None, key in (parent or {}).get("required", ()))
        for path, field_schema, parent, key in _iter_schema_fields(schema, "body", None, "")
    ]
    context = {
        "title": "Shape",
        "intro": "What a body must look like. One that does not fit gets 400, naming the field, and starts nothing.",
        "breadcrumbs": build_webhook_breadcrumbs(webhook),
        "webhook": webhook,
        "form": form,
        "rows": rows,
        "is_draft": is_draft,
    }
    return render_page(request, "webhooks/payload_schema.html", context)


def _format_schema(schema: Any) -> str:
    return json_codec.dumps(schema, indent=2) if schema else ""


def _apply_checkboxes(submitted_data: QueryDict) -> QueryDict:
    """The checkboxes refer to the displayed schema, so they are ignored if its text was edited."""
    data = submitted_data.copy()
    form = PayloadSchemaForm(data)
    if data.get("displayed_schema", "").split() == data.get("schema", "").split() and form.is_valid():
        schema = form.cleaned_data["schema"]
        _set_required_fields(schema, set(data.getlist("required")))
        data["schema"] = _format_schema(schema)
    return data


def _iter_schema_fields(schema: Any, path: str, parent: Any, key: str) -> Iterator[tuple[str, Any, Any, str]]:
    """Yield (path, schema, parent schema, key) for each field. The parent is None if the field cannot be required."""
    if isinstance(schema, dict):
        yield path, schema, parent, key
        for variant in (schema, *(option for option in schema.get("anyOf", ()) if isinstance(option, dict))):
            for name, field_schema in variant.get("properties", {}).items():
                yield from _iter_schema_fields(field_schema, f"{path}.{name}", variant, name)
            yield from _iter_schema_fields(variant.get("items"), f"{path}.(each item)", None, "")


def _describe_type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "anything"
    if "anyOf" in schema:
        return " or ".join(map(_describe_type, schema["anyOf"]))
    types = schema.get("type", [])
    return (
        " or ".join(TYPE_LABELS.get(name, "") for name in ([types] if isinstance(types, str) else types))
        or "anything"
    )


def _set_required_fields(schema: Any, checked_rows: set[str]) -> None:
    for row_index, (_, field_schema, parent, key) in enumerate(_iter_schema_fields(schema, "body", None, "")):
        if parent is not None and (str(row_index) in checked_rows) != (key in parent.get("required", ())):
            parent["required"] = sorted({*parent.get("required", ())} ^ {key})
            # Senders often send null for an omitted value.
            if (
                key not in parent["required"]
                and isinstance(type_name := field_schema.get("type"), str)
                and type_name != "null"
            ):
                field_schema["type"] = [type_name, "null"]
