"""The migration that adds `ticket.email`, `ticket.body` and `note.ticket`, on schemas that users have edited."""

from importlib import import_module

import pytest
from django.apps import apps

from common.db.versioned_cache import invalidate_cache


def apply_migration():
    import_module("crm.migrations.0006_ticket_body_and_notes").add_builtin_fields(apps, None)
    invalidate_cache("schema")


def list_fields(scenario, type_key):
    return scenario.call_api("GET", f"record-types/{type_key}/")["fields"]


def add_ticket_field(scenario, **values):
    scenario.call_api("PATCH", "record-types/ticket/", {"fields": [values]})


@pytest.fixture
def new_workspace_fields(scenario):
    """Reduce the schema to that of 0.1.0, and return the fields that it had before."""
    fields = {type_key: list_fields(scenario, type_key) for type_key in ("ticket", "note")}
    scenario.call_api("DELETE", "record-types/ticket/fields/email/")
    scenario.call_api("DELETE", "record-types/ticket/fields/body/")
    scenario.call_api("DELETE", "record-types/note/fields/ticket/")
    return fields


def test_upgraded_schema_equals_new_schema(scenario, new_workspace_fields):
    apply_migration()

    assert {key: list_fields(scenario, key) for key in new_workspace_fields} == new_workspace_fields


@pytest.mark.parametrize(("field_type", "value"), [("text", "It fails."), ("number", 7)])
def test_existing_field_keeps_its_definition_and_values(scenario, new_workspace_fields, field_type, value):
    add_ticket_field(scenario, key="body", label="Mine", type=field_type)
    expected_fields = list_fields(scenario, "ticket")
    ticket_id = scenario.create_record("ticket", "Export", body=value)

    apply_migration()

    assert list_fields(scenario, "ticket")[:-1] == expected_fields
    assert scenario.call_api("GET", f"records/{ticket_id}/")["values"]["body"] == value
    assert list_fields(scenario, "note") == new_workspace_fields["note"]


def test_new_field_avoids_label_of_existing_field(scenario, new_workspace_fields):
    add_ticket_field(scenario, key="text", label="BODY", type="text")

    apply_migration()

    labels = {field["key"]: field["label"] for field in list_fields(scenario, "ticket")}
    assert (labels["text"], labels["body"]) == ("BODY", "Body (built in)")
