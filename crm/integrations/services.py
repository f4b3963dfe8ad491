"""Services for integrations. An import requests the network, so it precedes the transaction that stores it."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from common.db.advisory_locks import acquire_advisory_locks
from common.errors import assign_errors_to_field
from crm.integrations import openapi, specifications
from crm.integrations.authentication import load_authentication
from crm.integrations.models import Integration, IntegrationKind, Operation
from crm.workspace.models import Member
from crm.workspace.services.audit import delete_audited, record_audit_entry, require_admin, save_audited
from crm.workspace.signals import sharing_changed
lazy from crm.integrations import mcp_client


@dataclass(frozen=True)
class PreparedSave:
    values: dict[str, Any]
    # None keeps the stored operations.
    operations: list[Operation] | None


def prepare_save(*, values: Mapping[str, Any], stored: Integration, refresh: bool = False) -> PreparedSave:
    """Validate `values`, and import the operations if their source is new or `refresh` is set."""
    values = dict(values)
    spec = values.pop("spec", None) or None
    changed_sources = [
        key for key in ("url", "preset") if values.get(key) not in (None, "", getattr(stored, key))
    ]
    if len(changed_sources) + (spec is not None) > 1:
        raise ValidationError("Give only one of spec, url and preset.")
    if spec is not None or changed_sources:
        values |= {key: "" for key in ("url", "preset") if key not in changed_sources}
    integration = copy(stored)
    for key in values.keys() - {"shared_with"}:
        setattr(integration, key, values[key])
    _validate_settings(integration, stored, has_spec=spec is not None)
    if not (spec is not None or changed_sources or refresh or stored.pk is None):
        _validate_authentication(integration)
        return PreparedSave(values, None)
    if integration.kind == IntegrationKind.MCP:
        _validate_authentication(integration)
        with assign_errors_to_field("url"):
            return PreparedSave(values, mcp_client.list_tools(integration))
    source_key = "url" if integration.url else "preset" if integration.preset else "spec"
    with assign_errors_to_field(source_key):
        document = _load_document(integration, spec)
        operations = openapi.list_operations(document)
    # Stored once, so that a later version of the document cannot move the calls to another host.
    if not integration.base_url:
        integration.base_url = openapi.get_server_url(document, integration.url)
        values["base_url"] = integration.base_url
        _validate_url("base_url", integration.base_url)
    _validate_authentication(integration)
    return PreparedSave(values, operations)


@transaction.atomic
def store_integration(*, prepared: PreparedSave, actor: Member, row_id: int | None = None) -> Integration:
    require_admin(actor)
    acquire_advisory_locks(Integration.save_lock_names)
    integration = Integration(made_by=actor) if row_id is None else Integration.objects.get(pk=row_id)
    save_audited(integration, prepared.values, actor=actor, identifier_field="name")
    if prepared.operations is not None:
        _replace_operations(integration, prepared.operations, actor)
    return integration


def refresh_integration(*, row_id: int, actor: Member) -> Integration:
    require_admin(actor)
    stored = Integration.objects.get(pk=row_id)
    prepared = prepare_save(values={}, stored=stored, refresh=True)
    with transaction.atomic():
        acquire_advisory_locks(Integration.save_lock_names)
        if not Integration.objects.filter(pk=row_id, imported_at=stored.imported_at).exists():
            raise ValidationError(f"“{stored}” was changed during the import. Try again.")
        return store_integration(prepared=prepared, actor=actor, row_id=row_id)


@transaction.atomic
def delete_integration(*, row_id: int, actor: Member) -> None:
    require_admin(actor)
    delete_audited(Integration.objects.get(pk=row_id), actor=actor)


def _replace_operations(integration: Integration, operations: list[Operation], actor: Member) -> None:
    previous = dict(integration.operations.values_list("key", "fingerprint"))
    current = {operation.key: operation.fingerprint for operation in operations}
    had_outdated_operation = integration.operations.filter(is_outdated=True).exists()
    integration.operations.only("pk").delete()
    for operation in operations:
        operation.integration = integration
    Operation.objects.bulk_create(operations, batch_size=100)
    integration.imported_at = timezone.now()
    integration.save(update_fields=["imported_at"])
    if had_outdated_operation or (previous and previous != current):
        changed_count = sum(current.get(key, value) != value for key, value in previous.items())
        detail = (
            f"{len(current.keys() - previous)} added, {changed_count} changed, "
            f"{len(previous.keys() - current)} removed"
        )
        record_audit_entry(actor, "Imported operations", integration, detail)
        sharing_changed.send(Integration)


def _load_document(integration: Integration, spec: Any) -> dict[str, Any]:
    if integration.url:
        spec = specifications.fetch_specification(integration.url)
    elif integration.preset:
        spec = specifications.read_preset(integration.preset)
    elif spec is None:
        raise ValidationError("Give a specification (spec), its URL (url) or a preset.")
    return specifications.parse_specification(spec)


def _validate_settings(integration: Integration, stored: Integration, *, has_spec: bool) -> None:
    if stored.pk and integration.kind != stored.kind:
        raise ValidationError({"kind": "This cannot be changed. Create another integration."})
    is_mcp = integration.kind == IntegrationKind.MCP
    if is_mcp and (has_spec or integration.preset or integration.base_url):
        raise ValidationError({"kind": "An MCP server takes a url, and no spec, preset or base_url."})
    if is_mcp or integration.url:
        _validate_url("url", integration.url)
    if integration.base_url or stored.base_url:
        _validate_url("base_url", integration.base_url)
    if integration.secret and integration.credential:
        raise ValidationError({"credential": "Choose a secret or a credential, not both."})


def _validate_url(field_name: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "{" not in url
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValidationError({field_name: "Enter an absolute URL, such as https://api.example.com/v1."})
    if "@" in parts.netloc:
        raise ValidationError({field_name: "Save the password under Secrets, and remove it from the URL."})
    if field_name == "base_url" and ("?" in url or "#" in url):
        raise ValidationError({field_name: "A base URL cannot have a query or a fragment."})


def _validate_authentication(integration: Integration) -> None:
    field_name = "secret" if integration.secret else "credential"
    with assign_errors_to_field(field_name):
        authentication = load_authentication(integration)
    row = authentication.secret or authentication.credential
    if row and not row.allows_url(integration.endpoint_url):
        host = urlsplit(integration.endpoint_url).netloc
        raise ValidationError({field_name: f"{host} is not among the hosts of the {field_name} {row.name}."})
