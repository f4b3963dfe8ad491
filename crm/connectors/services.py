"""Services that create, update and disconnect CRM connections. They require an admin."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count

from common.db.advisory_locks import acquire_advisory_locks
from common.db.versioned_cache import invalidate_cache
from common.tokens import hash_token
from crm.connectors.client import MALFORMED_RESPONSE_ERRORS
from crm.connectors.errors import CrmError
from crm.connectors.models import Connection, ConnectionStatus
from crm.connectors.registry import CLIENT_CLASSES
from crm.connectors.sync.pending_writes import get_in_doubt_creations
from crm.connectors.sync.refresh_requests import SYNC_NOTIFIER
from crm.connectors.types import RECORD_KINDS, CrmAccount, SyncState
from crm.models import Record
from crm.workspace.models import Member
from crm.workspace.services import audit
from crm.workspace.services.audit import require_admin

# Prefix of the fallback account id, used if the token cannot read the account.
_TOKEN_HASH_PREFIX = "token:"


def connect_crm(
    *, crm: str, token: str, base_url: str = "", member: Member, now: datetime, **settings: Any
) -> Connection:
    """Create a connection. A previously connected account reuses its connection and records, with the new `token`."""
    require_admin(member)
    token = token.strip()
    base_url = _normalize_base_url(base_url)
    account = _fetch_account(crm, token, base_url)
    with transaction.atomic():
        acquire_advisory_locks(["connections"])
        connection, _ = Connection.objects.get_or_create(
            crm=crm, base_url=base_url, account_id=account.id, defaults={"next_sync_at": now}
        )
        connection.acquire_lock()
        if connection.status == ConnectionStatus.DISCONNECTED:
            _reset_sync_state(connection)
        _set_token(connection, token, account, now)
        _apply_settings(connection, settings)
        audit.record_audit_entry(member, "Connected CRM", connection)
    return connection


def update_connection(
    *,
    connection: Connection,
    values: Mapping[str, Any],
    member: Member,
    now: datetime,
    precondition: Callable[[], None],
) -> Connection:
    """`precondition` runs under the connection's lock, after a new token is tested, and raises to stop the update."""
    require_admin(member)
    settings = dict(values)
    token = settings.pop("token", "").strip()
    account = _fetch_account(connection.crm, token, connection.base_url) if token else None
    account_ids = [
        account_id
        for account_id in (connection.account_id, account.id if account else _TOKEN_HASH_PREFIX)
        if not account_id.startswith(_TOKEN_HASH_PREFIX)
    ]
    if len(set(account_ids)) > 1:
        raise ValidationError(
            {"token": "This token is for another account. Add that as a connection of its own."}
        )
    with transaction.atomic():
        connection.acquire_lock()
        precondition()
        changes = (settings | {"token": token}) if token else settings
        detail = audit.describe_changes(Connection.objects.defer("token").get(pk=connection.pk), changes)
        if account:
            _set_token(connection, token, account, now)
        _apply_settings(connection, settings)
        audit.record_audit_entry(member, "Changed CRM connection", connection, detail)
    return connection


def check_token(*, connection: Connection) -> None:
    _fetch_account(connection.crm, connection.token, connection.base_url)


@transaction.atomic
def request_sync(*, connection: Connection, now: datetime) -> None:
    """Request a full sync, which starts once `held_until` has passed."""
    connection.acquire_lock()
    connection.refresh_from_db(from_queryset=Connection.objects.exclude_disconnected())
    is_held = connection.held_until is not None and connection.held_until > now
    connection.update_fields(requested=True)
    if not is_held:
        connection.update_fields(status=ConnectionStatus.SYNCING, next_sync_at=now)
        SYNC_NOTIFIER.notify_task()


@transaction.atomic
def disconnect_crm(*, connection: Connection, member: Member) -> None:
    """Delete the token. The mirrored records become local records."""
    require_admin(member)
    connection.acquire_lock()
    connection.update_fields(
        status=ConnectionStatus.DISCONNECTED,
        token="",
        lease="",
        leased_until=None,
        error="",
        alerted=False,
        webhook_id=None,
        subscription_id="",
    )
    connection.refresh_requests.all().delete()
    invalidate_cache("connections")
    audit.record_audit_entry(member, "Disconnected CRM", connection)


@transaction.atomic
def allow_creation_retry(*, connection: Connection, push_id: int, member: Member, now: datetime) -> None:
    """Delete the in-doubt creation `push_id`, after an admin has confirmed that it is not in the CRM."""
    require_admin(member)
    connection.acquire_lock()
    push = get_in_doubt_creations(connection, now).get(pk=push_id)
    audit.record_audit_entry(member, "Allowed a creation to be sent again", connection, push.kind)
    push.delete()


def count_mirrors(connection: Connection) -> dict[str, int]:
    counts_by_kind = dict(connection.mirrors.values_list("kind").annotate(Count("id")))
    return {
        kind: counts_by_kind.get(kind, 0)
        for kind in RECORD_KINDS
        if kind in CLIENT_CLASSES[connection.crm].mirrored_kinds
    }


def _normalize_base_url(base_url: str) -> str:
    """Strip the API version from `base_url`, because each client appends it."""
    root = re.sub(r"(/api)?/v[12]$", "", base_url.strip().rstrip("/"))
    if root and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", root):
        raise ValidationError({"base_url": "Write an address such as https://api.example.com."})
    return root


def _fetch_account(crm: str, token: str, base_url: str) -> CrmAccount:
    if not token.isascii() or not token.isprintable() or " " in token:
        raise ValidationError({"token": "A token has no spaces or special characters. Copy it again."})
    try:
        account = CLIENT_CLASSES[crm](token, base_url).fetch_account()
    except CrmError as error:
        raise ValidationError({"token": error.message}) from None
    except MALFORMED_RESPONSE_ERRORS:
        raise ValidationError(
            {"base_url": f"This address does not answer as {CLIENT_CLASSES[crm].label} does."}
        ) from None
    return CrmAccount(account.id or _TOKEN_HASH_PREFIX + hash_token(token), account.name)


def _set_token(connection: Connection, token: str, account: CrmAccount, now: datetime) -> None:
    # Clearing the lease stops a sync that still uses the old token.
    connection.update_fields(
        token=token,
        account_name=account.name,
        lease="",
        leased_until=None,
        held_until=None,
        status=ConnectionStatus.SYNCING,
        error="",
    )
    request_sync(connection=connection, now=now)


def _apply_settings(connection: Connection, settings: Mapping[str, Any]) -> None:
    if settings.get("takes_new_records"):
        Connection.objects.update(takes_new_records=False)
    if settings:
        connection.update_fields(**settings)
    invalidate_cache("connections")


def _reset_sync_state(connection: Connection) -> None:
    """Records may have changed locally while disconnected. The next sync restores the CRM's values without firing
    triggers.
    """
    connection.mirrors.exclude(record_id__in=Record.objects.values("id")).delete()
    connection.mirrors.update(edition="")
    connection.update_fields(
        progress=msgspec.to_builtins(SyncState(scans=connection.get_sync_state().scans)), failures=0
    )
