"""Requests to a credential's token endpoint (RFC 6749, section 3.2)."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
lazy from authlib.oauth2.auth import ClientAuth
lazy from authlib.oauth2.rfc6749.parameters import prepare_token_request

from common.errors import format_error
from common.http.errors import TRANSIENT_STATUSES, OutboundError
from common.http.redaction import SecretRedactor
from common.http.transport import HttpResponse
from crm.oauth.models import Credential
from crm.workspace.http_responses import parse_json_object
from crm.workspace.services.http_client import send_http_request

TIMEOUT_SECONDS = 20
MAX_RESPONSE_BYTES = 2**20
MAX_ERROR_LENGTH = 300
MAX_EXPIRY_MARGIN_SECONDS = 60
_HEADERS = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
_TOKEN_PATTERN = re.compile(r"[ -~]{1,20000}")
_LIFETIME_PATTERN = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")
# The codes of RFC 6749, then Microsoft's, then Slack's.
_REJECTION_CODES = frozenset(
    {"invalid_grant", "invalid_client", "unauthorized_client", "invalid_scope"}
    | {"interaction_required", "consent_required"}
    | {"invalid_refresh_token", "token_revoked", "bad_client_secret", "invalid_client_id"}
)
_TRANSIENT_CODES = frozenset({"temporarily_unavailable", "server_error", "ratelimited", "internal_error"})


class GrantRejected(OutboundError):
    """The server rejects the grant or the client, and will until a member reconnects."""


@dataclass(frozen=True)
class TokenSet:
    access_token: str = field(repr=False)
    # Empty if the server issued none.
    refresh_token: str = field(repr=False)
    refresh_at: datetime | None


def request_tokens(credential: Credential, grant_type: str, **parameters: Any) -> TokenSet:
    """Raises OutboundError, whose message contains no secret."""
    method = credential.client_authentication if credential.client_secret else "none"
    url, headers, body = ClientAuth(credential.client_id, credential.client_secret, method).prepare(
        "POST", credential.token_url, dict(_HEADERS), prepare_token_request(grant_type, **parameters)
    )
    requested_at = timezone.now()
    try:
        response = send_http_request(
            "POST",
            url,
            headers=headers,
            text=body,
            timeout=TIMEOUT_SECONDS,
            max_bytes=MAX_RESPONSE_BYTES,
            # A redirect would send the body, which has the secrets, to another URL.
            follow_redirects=False,
            has_token=True,
        )
    except OutboundError as error:
        message = f"The token request of the credential “{credential}” failed. {format_error(error)}"
        raise OutboundError(message, is_transient=error.is_transient) from None
    data = parse_json_object(response)
    if response.status >= 300 or not _is_token(data.get("access_token")):
        secret_values = [credential.client_secret, credential.refresh_token, credential.access_token]
        raise _build_error(credential, response, SecretRedactor([*secret_values, parameters.get("code", "")]))
    return TokenSet(
        access_token=data["access_token"],
        refresh_token=data["refresh_token"] if _is_token(data.get("refresh_token")) else "",
        refresh_at=_compute_refresh_time(str(data.get("expires_in")), requested_at),
    )


def _is_token(value: Any) -> bool:
    return isinstance(value, str) and _TOKEN_PATTERN.fullmatch(value) is not None


def _compute_refresh_time(expires_in: str, requested_at: datetime) -> datetime | None:
    if not _LIFETIME_PATTERN.fullmatch(expires_in):
        return None
    lifetime = float(expires_in)
    return requested_at + timedelta(seconds=lifetime - min(MAX_EXPIRY_MARGIN_SECONDS, lifetime / 10))


def _build_error(credential: Credential, response: HttpResponse, redactor: SecretRedactor) -> OutboundError:
    data = parse_json_object(response)
    code = str(data.get("error", ""))
    cause = ": ".join(filter(None, [code, str(data.get("error_description", ""))])) or "no access_token"
    excerpt = redactor.redact_value(cause)[:MAX_ERROR_LENGTH]
    message = f"The token URL of the credential “{credential}” answered {response.status} ({excerpt})."
    if response.status in TRANSIENT_STATUSES or code in _TRANSIENT_CODES:
        return OutboundError(message, is_transient=True, retry_after=response.get_retry_after(timezone.now()))
    is_rejection = code in _REJECTION_CODES or response.status == 401
    return GrantRejected(message) if is_rejection else OutboundError(message)
