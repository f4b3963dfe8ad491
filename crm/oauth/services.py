"""Saving and deleting credentials."""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from common.db.advisory_locks import acquire_advisory_locks
from common.db.versioned_cache import invalidate_cache
from common.errors import assign_errors_to_field
from common.http.hosts import normalize_host
from crm.oauth.models import Credential, CredentialStatus, Grant
from crm.oauth.tokens import NO_LEASE
from crm.workspace.models import Member
from crm.workspace.permissions import require_builder
from crm.workspace.services.audit import delete_audited, save_audited
from crm.workspace.services.http_client import parse_http_url

# The cache key that is invalidated when any credential's hosts change.
CREDENTIAL_HOSTS = "credential hosts"
_NO_ACCESS_TOKEN: dict[str, Any] = {"access_token": "", "refresh_at": None, "error": "", **NO_LEASE}


@transaction.atomic
def save_credential(*, values: Mapping[str, Any], actor: Member, row_id: int | None = None) -> Credential:
    """An empty `client_secret` or `refresh_token` keeps the stored one."""
    acquire_advisory_locks(Credential.save_lock_names)
    credential = Credential(made_by=actor) if row_id is None else lock_credential(row_id)
    require_editor(credential, actor)
    values = {
        name: value
        for name, value in values.items()
        if value or name not in ("client_secret", "refresh_token")
    }
    values["hosts"] = list(dict.fromkeys(map(normalize_host, values.get("hosts", credential.hosts))))
    changed_names = {
        name
        for name in ("grant", "token_url", "client_id", "client_authentication", "scopes")
        if name in values and values[name] != getattr(credential, name)
    }
    has_new_host = not set(values["hosts"]) <= set(credential.hosts)
    # Otherwise an editor could read the stored secret, or a token obtained with it, at a server of their own.
    needs_secret = has_new_host or "token_url" in changed_names
    if needs_secret and credential.client_secret and "client_secret" not in values:
        raise ValidationError(
            {"client_secret": "Enter the client secret again to change the token URL or to allow a new host."}
        )
    is_grant_obsolete = bool(changed_names & {"token_url", "client_id", "grant"}) or (
        has_new_host and credential.connected_by_id != actor.pk
    )
    save_audited(credential, values, actor=actor, identifier_field="name")
    _validate_settings(credential)
    if "refresh_token" in values:
        state = _NO_ACCESS_TOKEN | {"status": CredentialStatus.CONNECTED, "connected_by": actor}
    elif is_grant_obsolete or (credential.grant == Grant.CLIENT_CREDENTIALS and "scopes" in changed_names):
        state = _NO_ACCESS_TOKEN | {
            "status": CredentialStatus.NOT_CONNECTED,
            "refresh_token": "",
            "connected_by": None,
        }
    elif credential.status == CredentialStatus.REVOKED and (
        "client_secret" in values or "client_authentication" in changed_names
    ):
        # The server may have rejected only the client, so the next request tries the grant again.
        status = CredentialStatus.CONNECTED if credential.refresh_token else CredentialStatus.NOT_CONNECTED
        state = _NO_ACCESS_TOKEN | {"status": status}
    else:
        state = {}
    Credential.objects.filter(pk=credential.pk).update(**state)
    invalidate_cache(CREDENTIAL_HOSTS)
    credential.refresh_from_db()
    return credential


@transaction.atomic
def delete_credential(*, row_id: int, actor: Member) -> None:
    acquire_advisory_locks(Credential.save_lock_names)
    credential = Credential.objects.get(pk=row_id)
    require_editor(credential, actor)
    delete_audited(credential, actor=actor)
    invalidate_cache(CREDENTIAL_HOSTS)


def lock_credential(row_id: int) -> Credential:
    return Credential.objects.select_for_update(no_key=True).get(pk=row_id)


def require_editor(credential: Credential, member: Member) -> None:
    require_builder(member)
    if not credential.is_editable_by(member):
        raise PermissionDenied("Only the credential's creator or an admin can do this.")


def _validate_settings(credential: Credential) -> None:
    if not credential.hosts:
        raise ValidationError({"hosts": "List at least one host that the access token may be sent to."})
    if credential.grant == Grant.CLIENT_CREDENTIALS and not credential.client_secret:
        raise ValidationError({"client_secret": "The client credentials grant needs a client secret."})
    if credential.grant == Grant.AUTHORIZATION_CODE and not (
        credential.authorization_url or credential.refresh_token
    ):
        raise ValidationError({"authorization_url": "Enter the authorization URL, or a refresh token."})
    for field_name in ("token_url", "authorization_url"):
        if url := getattr(credential, field_name):
            _validate_url(url, field_name)


def _validate_url(text: str, field_name: str) -> None:
    with assign_errors_to_field(field_name):
        url = parse_http_url(text)
    if url.auth or url.fragment or not (text.isascii() and text.isprintable()) or " " in text:
        raise ValidationError(
            {field_name: "Write the URL in ASCII, without a space, a user, a password or a #fragment."}
        )
