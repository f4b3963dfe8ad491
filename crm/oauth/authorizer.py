"""Authorizing outbound requests with a credential."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError

from common.http.errors import OutboundError
from common.http.redaction import is_distinctive
from common.http.transport import HttpResponse
from crm.oauth.models import ENCRYPTED_FIELDS, Credential
from crm.oauth.tokens import build_revocation_error, load_authorized_credential, revoke_credential
from crm.workspace.http_responses import parse_json_object
from crm.workspace.models import Member
from crm.workspace.services.http_client import get_origin, parse_http_url, send_http_request

# Slack reports these with status 200 and "ok": false.
_TOKEN_ERROR_CODES = ("token_revoked", "invalid_auth", "token_expired", "account_inactive")
MAX_TOKEN_ERROR_BYTES = 4096


def get_usable_credential(name: str, member: Member) -> Credential:
    credential = Credential.objects.usable_by(member).defer(*ENCRYPTED_FIELDS).filter(name=name).first()
    if credential is None:
        raise ValidationError(f"There is no credential “{name}” that {member} may use.")
    return credential


class Authorizer:
    """Supplies one credential's access token. It waits only through `common.event_loop`.

    The caller checks access to the credential, and redacts `secret_values` from every response and error.
    """

    def __init__(self, credential: Credential) -> None:
        self.credential = credential
        # Grows with each token that is used, so read it after the request.
        self.secret_values: list[str] = []

    def send_request(
        self, method: str, url: str, *, headers: Mapping[str, str] | None = None, **options: Any
    ) -> HttpResponse:
        """Call `send_http_request` with a bearer token, and once more with a new token if that is rejected.

        A redirect to another origin is followed without the token, so its response cannot reject the token.
        A 401 after a 303 redirect is returned, because sending the request again would repeat its effect.
        """

        def send_with_token(token: str) -> HttpResponse:
            authorized_headers = {**(headers or {}), "authorization": f"Bearer {token}"}
            return send_http_request(method, url, headers=authorized_headers, has_token=True, **options)

        origin = get_origin(parse_http_url(url))
        token = self.get_access_token(origin)
        response = send_with_token(token)
        if response.is_method_changed or not _is_token_rejected(response):
            return response
        token = self.get_access_token(origin, rejected_token=token)
        response = send_with_token(token)
        if code := _find_token_error(response):
            cause = f"{origin} rejects the access token of the credential “{self.credential}” ({code})."
            revoke_credential(credential_id=self.credential.pk, rejected_token=token, cause=cause)
            raise build_revocation_error(cause)
        return response

    def get_access_token(self, origin: str, *, rejected_token: str = "") -> str:
        """Return a token that may be sent to `origin`, such as "https://example.com". Raises OutboundError."""
        self._require_host(origin)
        self.credential = load_authorized_credential(self.credential.pk, rejected_token=rejected_token)
        # The hosts may have changed with the token.
        self._require_host(origin)
        values = [self.credential.access_token, self.credential.refresh_token]
        values += filter(is_distinctive, [self.credential.client_secret])
        self.secret_values += [value for value in values if value and value not in self.secret_values]
        return self.credential.access_token

    def _require_host(self, origin: str) -> None:
        if not self.credential.allows_url(origin):
            raise OutboundError(f"{origin} is not among the hosts of the credential “{self.credential}”.")


def _is_token_rejected(response: HttpResponse) -> bool:
    return (response.status == 401 and not response.is_origin_changed) or bool(_find_token_error(response))


def _find_token_error(response: HttpResponse) -> str | None:
    if response.status != 200 or response.is_origin_changed or len(response.body) > MAX_TOKEN_ERROR_BYTES:
        return None
    match parse_json_object(response):
        case {"ok": False, "error": code} if code in _TOKEN_ERROR_CODES:
            return code
    return None


@dataclass(frozen=True)
class DelegatedTokenSource:
    """Supplies tokens to a mailbox while the member who attached the credential may use it."""

    credential_id: int
    member_id: int | None

    def get_access_token(self, origin: str, *, rejected_token: str = "") -> str:
        member = Member.objects.filter(pk=self.member_id, is_active=True).first() if self.member_id else None
        credential = Credential.objects.defer(*ENCRYPTED_FIELDS).get(pk=self.credential_id)
        if member is None or not credential.is_usable_by(member):
            raise OutboundError(
                f"The member who chose the credential “{credential}” may no longer use it. "
                "A member who may use it must save the mailbox again."
            )
        return Authorizer(credential).get_access_token(origin, rejected_token=rejected_token)
