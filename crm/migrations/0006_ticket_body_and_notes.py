from typing import Any

from django.db import migrations

# Record type key, field key, field type, and the key of a link's target type.
NEW_FIELDS = [
    ("ticket", "email", "text", None),
    ("ticket", "body", "text", None),
    ("note", "ticket", "link", "ticket"),
]


def add_builtin_fields(apps: Any, schema_editor: Any) -> None:
    """An existing field with the same key is kept. A new database gets its record types after the migrations."""
    record_types = apps.get_model("crm", "RecordType").objects.in_bulk(field_name="key")
    if not {"ticket", "note"} <= record_types.keys():
        return
    for type_key, key, field_type, target_key in NEW_FIELDS:
        existing_fields = list(record_types[type_key].fields.all())
        if any(field.key == key for field in existing_fields):
            continue
        is_label_used = any(field.label.casefold() == key for field in existing_fields)
        record_types[type_key].fields.create(
            key=key,
            label=f"{key.capitalize()} (built in)" if is_label_used else key.capitalize(),
            type=field_type,
            links_to=record_types.get(target_key),
            position=max((field.position + 1 for field in existing_fields), default=0),
        )


class Migration(migrations.Migration):
    dependencies = [("crm", "0005_change_times")]

    operations = [migrations.RunPython(add_builtin_fields, migrations.RunPython.noop)]
