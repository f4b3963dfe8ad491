"""The record types that every workspace has."""

from typing import Any

from django.db import transaction

from common.db.versioned_cache import invalidate_cache
from crm.models import Field, RecordType

_CONTACT_FIELDS = {
    "email": "text",
    "phone": "text",
    "job_title": "text",
    "organization": "link",
    "tags": "multi_select",
}

# A list declares a select field with those options. A link's key names its target type.
BUILTIN_TYPES: dict[str, dict[str, str | list[str]]] = {
    "organization": {
        "domain": "text",
        "industry": "text",
        "employees": "number",
        "revenue": "currency",
        "country": "text",
        "tags": "multi_select",
        "parent": "link",
    },
    "person": {**_CONTACT_FIELDS},
    "lead": {**_CONTACT_FIELDS, "score": "number", "status": ["New", "Contacted", "Qualified", "Lost"]},
    "deal": {
        "stage": ["Prospecting", "Engaging", "Won", "Lost"],
        "amount": "currency",
        "close_date": "date",
        "organization": "link",
        "person": "link",
    },
    "task": {
        "status": ["Open", "Done"],
        "due_date": "date",
        "organization": "link",
        "person": "link",
        "deal": "link",
        "project": "link",
    },
    "note": {"body": "text", "organization": "link", "person": "link", "deal": "link", "ticket": "link"},
    "client": {"email": "text", "status": ["Active", "Inactive"], "billable_hours": "number"},
    "ticket": {
        "status": ["Open", "Pending", "Closed"],
        "priority": "text",
        "client": "link",
        "email": "text",
        "body": "text",
    },
    "subscription_item": {
        "status": ["Active", "Cancelled"],
        "next_renewal": "date",
        "amount": "currency",
        "flagged": "boolean",
        "client": "link",
    },
    "project": {
        "status": ["Planned", "Active", "Completed"],
        "completed_at": "datetime",
        "client": "link",
        "deal": "link",
    },
}


def format_label(key: str) -> str:
    return key.replace("_", " ").capitalize()


@transaction.atomic
def ensure_builtin_types(**_signal: Any) -> None:
    """Create the missing built-in types. Existing types are not modified."""
    types = {row.key: row for row in RecordType.objects.all()}
    missing_keys = [key for key in BUILTIN_TYPES if key not in types]
    if not missing_keys:
        return
    types |= {key: RecordType.objects.create(key=key, name=format_label(key)) for key in missing_keys}
    Field.objects.bulk_create(
        Field(
            record_type=types[type_key],
            key=key,
            label=format_label(key),
            type="select" if isinstance(field_type, list) else field_type,
            options=field_type if isinstance(field_type, list) else [],
            links_to=types[type_key if key == "parent" else key] if field_type == "link" else None,
            position=position,
        )
        for type_key in missing_keys
        for position, (key, field_type) in enumerate({"name": "text", **BUILTIN_TYPES[type_key]}.items())
    )
    invalidate_cache("schema")
