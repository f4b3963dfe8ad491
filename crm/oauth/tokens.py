"""Refreshing and storing tokens. A lease on the credential's row allows one refresh at a time across processes."""

import time
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from common.db.leases import claim_lease
from common.errors import format_error
from common.event_loop import sleep_cooperatively
from common.http.errors import OutboundError
from crm.oauth.models import Credential, CredentialStatus, Grant
from crm.oauth.token_endpoint import TIMEOUT_SECONDS, GrantRejected, TokenSet, request_tokens
from crm.workspace.models import Member, Role
from crm.workspace.services.notifications import send_notifications

LEASE_DURATION = timedelta(seconds=TIMEOUT_SECONDS * 2)
# Longer than the lease, so that a waiter takes over from a process that died.
MAX_WAIT_SECONDS = LEASE_DURATION.total_seconds() + 5
MIN_POLL_SECONDS = 0.02
MAX_POLL_SECONDS = 1
NO_LEASE: dict[str, Any] = {"lease": "", "leased_until": None}


def load_authorized_credential(credential_id: int, *, rejected_token: str = "") -> Credential:
    """Return the credential with an unexpired `access_token`, refreshed if it equals `rejected_token`.

    Call it outside a transaction. Raises OutboundError.
    """
    started_at = time.monotonic()
    while (elapsed := time.monotonic() - started_at) < MAX_WAIT_SECONDS:
        credential = Credential.objects.filter(pk=credential_id).first()
        if credential is None:
            raise OutboundError("The credential was deleted.")
        if _has_valid_token(credential, rejected_token):
            return credential
        _require_grant(credential)
        is_leased = credential.leased_until is not None and credential.leased_until > timezone.now()
        if is_leased or not _refresh_under_lease(credential, rejected_token):
            sleep_cooperatively(min(max(MIN_POLL_SECONDS, elapsed / 4), MAX_POLL_SECONDS))
        else:
            return credential
    raise OutboundError("Timed out waiting for another refresh of the credential's token.", is_transient=True)


def build_token_values(tokens: TokenSet) -> dict[str, Any]:
    """Return the field values of a credential that has just received `tokens`."""
    return {
        "access_token": tokens.access_token,
        "refresh_token": tokens.refresh_token,
        "refresh_at": tokens.refresh_at,
        "status": CredentialStatus.CONNECTED,
        "error": "",
    }


@transaction.atomic
def revoke_credential(*, credential_id: int, rejected_token: str, cause: str) -> None:
    """Mark the credential revoked and alert its owner, unless `rejected_token` has been replaced meanwhile."""
    rows = Credential.objects.filter(pk=credential_id, status=CredentialStatus.CONNECTED)
    credential = rows.select_for_update(no_key=True).first()
    if credential and credential.access_token == rejected_token:
        # Keeping the lease lets a refresh in progress store its rotated refresh token.
        rows.update(status=CredentialStatus.REVOKED, error=cause, access_token="")
        _alert_owner(credential, cause)


def build_revocation_error(cause: str) -> OutboundError:
    return OutboundError(f"{cause} Reconnect it under Settings › Credentials.")


def _has_valid_token(credential: Credential, rejected_token: str) -> bool:
    is_expired = credential.refresh_at is not None and credential.refresh_at <= timezone.now()
    return credential.access_token not in ("", rejected_token) and not is_expired


def _require_grant(credential: Credential) -> None:
    if credential.status == CredentialStatus.REVOKED:
        raise build_revocation_error(credential.error)
    if credential.status == CredentialStatus.NOT_CONNECTED and credential.grant == Grant.AUTHORIZATION_CODE:
        raise OutboundError(
            f"The credential “{credential}” is not connected. Connect it under Settings › Credentials."
        )


def _refresh_under_lease(credential: Credential, rejected_token: str) -> bool:
    """Return whether new tokens were stored. `credential` is then reloaded, and has them."""
    leased = claim_lease(Credential.objects.filter(status=credential.status), credential.pk, LEASE_DURATION)
    if leased is None:
        return False
    leased_row = Credential.objects.filter(pk=leased.pk, lease=leased.lease)
    try:
        # Another process may have refreshed it between the read and the claim.
        if _has_valid_token(leased, rejected_token):
            return False
        tokens = _request_new_tokens(leased)
        values = build_token_values(tokens) | {"refresh_token": tokens.refresh_token or leased.refresh_token}
        with transaction.atomic():
            is_stored = bool(leased_row.update(**values))
            if is_stored:
                credential.refresh_from_db()
        return is_stored
    except GrantRejected as error:
        with transaction.atomic():
            if leased_row.update(status=CredentialStatus.REVOKED, error=format_error(error)):
                _alert_owner(leased, format_error(error))
        return False
    finally:
        with transaction.atomic():
            leased_row.update(**NO_LEASE)


def _request_new_tokens(credential: Credential) -> TokenSet:
    if credential.grant == Grant.CLIENT_CREDENTIALS:
        return request_tokens(credential, "client_credentials", scope=credential.scopes)
    if not credential.refresh_token:
        raise GrantRejected(
            f"The access token of the credential “{credential}” is no longer valid, "
            "and the server issued no refresh token."
        )
    return request_tokens(credential, "refresh_token", refresh_token=credential.refresh_token)


def _alert_owner(credential: Credential, cause: str) -> None:
    active_members = Member.objects.filter(is_active=True)
    owner_ids = list(filter(None, [credential.made_by_id, credential.connected_by_id]))
    owners = [
        member for member in active_members.filter(pk__in=owner_ids) if credential.is_editable_by(member)
    ]
    send_notifications(
        owners or active_members.filter(role=Role.ADMIN),
        f"Reconnect the credential “{credential}”",
        f"{cause}\nSteps that use it fail until it is reconnected. Then retry their runs, which continue at that step.",
        link=credential.get_absolute_url(),
    )
