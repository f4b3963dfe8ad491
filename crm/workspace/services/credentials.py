"""Services for secrets and channels. An empty secret value or channel URL keeps the stored one."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from common.db.advisory_locks import acquire_advisory_locks
from common.db.versioned_cache import invalidate_cache
from common.http.hosts import normalize_host
from crm.workspace.channels.sending import build_send_operations, load_services
from crm.workspace.models import Channel, Member, Secret
from crm.workspace.services.audit import delete_audited, require_admin, save_audited


@transaction.atomic
def save_secret(*, values: Mapping[str, Any], actor: Member, row_id: int | None = None) -> Secret:
    require_admin(actor)
    acquire_advisory_locks(Secret.save_lock_names)
    secret = Secret(made_by=actor) if row_id is None else Secret.objects.defer("value").get(pk=row_id)
    values = {name: value for name, value in values.items() if value or name != "value"}
    values["hosts"] = list(dict.fromkeys(map(normalize_host, values.get("hosts", secret.hosts))))
    if not values["hosts"]:
        raise ValidationError({"hosts": "List at least one host that this secret may be sent to."})
    # Otherwise anyone who may edit a secret could read it, by having it sent to a host of their own.
    if row_id is not None and "value" not in values and not set(values["hosts"]) <= set(secret.hosts):
        raise ValidationError({"value": "Enter the value again to allow a new host."})
    is_http_enabled = values.get("allow_public_http") and not secret.allow_public_http
    if row_id is not None and "value" not in values and is_http_enabled:
        raise ValidationError({"value": "Enter the value again to allow sending it unencrypted."})
    save_audited(secret, values, actor=actor, identifier_field="name")
    invalidate_cache("secrets")
    return secret


def save_channel(*, values: Mapping[str, Any], actor: Member, row_id: int | None = None) -> Channel:
    require_admin(actor)
    values = {name: value for name, value in values.items() if value or name != "url"}
    if "url" in values:
        check_channel_url(values["url"])
    with transaction.atomic():
        acquire_advisory_locks(Channel.save_lock_names)
        channel = Channel(made_by=actor) if row_id is None else Channel.objects.defer("url").get(pk=row_id)
        save_audited(channel, values, actor=actor, identifier_field="name")
    return channel


def send_test_message(*, row_id: int, actor: Member) -> None:
    require_admin(actor)
    channel = Channel.objects.get(pk=row_id)
    message = f"{actor} is checking that agents can post here."
    for operation in build_send_operations(channel=channel, subject="A test from Nightdesk", message=message):
        operation()


@transaction.atomic
def delete_secret(*, row_id: int, actor: Member) -> None:
    require_admin(actor)
    delete_audited(Secret.objects.defer("value").get(pk=row_id), actor=actor)
    invalidate_cache("secrets")


@transaction.atomic
def delete_channel(*, row_id: int, actor: Member) -> None:
    require_admin(actor)
    delete_audited(Channel.objects.defer("url").get(pk=row_id), actor=actor)


def check_channel_url(url: str) -> None:
    if not load_services(url):
        raise ValidationError(
            {
                "url": "This is not an address that Nightdesk can post to. Paste a Slack webhook URL, or an Apprise URL."
            }
        )
