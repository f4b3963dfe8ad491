"""Rate-limited HTTP requests to a CRM, with an exception class for each kind of failure."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from django.utils import timezone

from common.http.errors import OutboundError
from common.http.redaction import SecretRedactor
from common.http.transport import HttpResponse
from common.polling import release_connection
from crm.connectors.errors import (
    CrmOutcomeUnknown,
    CrmRequestRejected,
    CrmUnavailable,
    DailyQuotaExceeded,
    InvalidTokenError,
)
from crm.workspace.services import http_client as outbound

MAX_ATTEMPTS = 3
TIMEOUT_SECONDS = 20
MAX_RETRY_DELAY_SECONDS = 10
MAX_RESPONSE_BYTES = 64 * 2**20

# Too many requests, locked, and account migration in progress: the request was not executed.
_RETRYABLE_STATUSES = (429, 423, 477)
_DAILY_QUOTA_PATTERN = re.compile("daily|budget", re.IGNORECASE)


@dataclass(frozen=True)
class CrmRateLimits:
    # The smallest plan's quota, used until a response header reports the account's.
    daily: int
    window_seconds: float
    remaining_header: str = ""
    daily_header: str = ""
    daily_remaining_header: str = ""


class CrmTransport:
    label: ClassVar[str]
    default_url: ClassVar[str]
    limits: ClassVar[CrmRateLimits]

    def __init__(self, token: str, base_url: str) -> None:
        self.token = token
        self.base_url = base_url or self.default_url
        self.quota_used = 0
        self.daily_limit: int | None = None
        self.daily_remaining: int | None = None
        # Called before every request, so that the lease holder can renew its lease.
        self.heartbeat: Callable[[], None] = lambda: None
        self._delay_seconds = 0.0

    def get_auth_headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"}

    def get_request_cost(self, method: str, path: str) -> int:
        """Return the units of the daily quota that the request consumes."""
        return 1

    def get_json(self, path: str, **query: Any) -> Any:
        return self.send_request(
            "GET", path, query={name: value for name, value in query.items() if value is not None}
        )

    def post_query(self, path: str, body: Any) -> Any:
        """Send a read-only POST request."""
        return self.send_request("POST", path, body)

    def send_request(
        self, method: str, path: str, body: Any = None, query: dict[str, Any] | None = None
    ) -> Any:
        for attempt in range(1, MAX_ATTEMPTS + 1):
            response = self._send_single_request(method, path, body, query)
            if response.status not in _RETRYABLE_STATUSES:
                break
            self._delay_seconds = self._get_retry_delay(response, is_last_attempt=attempt == MAX_ATTEMPTS)
        self.quota_used += self.get_request_cost(method, path)
        return self._parse_response(response)

    def build_token_error(self) -> InvalidTokenError:
        return InvalidTokenError(
            f"{self.label} does not accept the token. It may have been revoked; enter a new one."
        )

    def _send_single_request(
        self, method: str, path: str, body: Any, query: dict[str, Any] | None
    ) -> HttpResponse:
        self.heartbeat()
        release_connection()
        time.sleep(self._delay_seconds)
        self._delay_seconds = 0
        try:
            response = outbound.send_http_request(
                method,
                self.base_url + path,
                headers={"accept": "application/json", **self.get_auth_headers()},
                params=query,
                json=body,
                timeout=TIMEOUT_SECONDS,
                max_bytes=MAX_RESPONSE_BYTES,
                trusted=True,
            )
        except OutboundError as error:
            error_class = CrmOutcomeUnknown if error.was_sent else CrmUnavailable
            raise error_class(f"{self.label} could not be reached. {error.message}") from None
        self.daily_limit = _get_int_header(response, self.limits.daily_header, self.daily_limit)
        self.daily_remaining = _get_int_header(
            response, self.limits.daily_remaining_header, self.daily_remaining
        )
        if _get_int_header(response, self.limits.remaining_header, None) == 0:
            self._delay_seconds = self.limits.window_seconds
        return response

    def _get_retry_delay(self, response: HttpResponse, *, is_last_attempt: bool) -> float:
        retry_after = response.get_retry_after(timezone.now())
        if response.status == 429 and (
            self.daily_remaining == 0 or _DAILY_QUOTA_PATTERN.search(response.text)
        ):
            raise DailyQuotaExceeded(
                f"The account's daily allowance of {self.label} calls is used up.", retry_after=retry_after
            )
        delay = self.limits.window_seconds if retry_after is None else retry_after
        if is_last_attempt or delay > MAX_RETRY_DELAY_SECONDS:
            raise CrmUnavailable(f"{self.label} asks for a pause between calls.", retry_after=delay)
        return delay

    def _parse_response(self, response: HttpResponse) -> Any:
        if response.status == 401:
            raise self.build_token_error()
        try:
            body = response.json() if response.content else {}
        except ValueError:
            body = None
        if response.status == 403 and body is None:
            # A web page instead of JSON comes from a firewall in front of the API, not from a missing scope.
            raise CrmUnavailable(
                f"{self.label} is blocking calls from this address for now.", retry_after=300
            )
        if response.status >= 500 or response.status == 408:
            raise CrmOutcomeUnknown(
                f"{self.label} had a fault of its own (status {response.status}). {self._get_error_message(body)}".strip()
            )
        if response.status >= 300 or (isinstance(body, dict) and body.get("success") is False):
            code = str(body.get("code", "")) if isinstance(body, dict) else ""
            message = self._get_error_message(body) or f"status {response.status}."
            raise CrmRequestRejected(f"{self.label} refused: {message}", status=response.status, code=code)
        if body is None:
            raise CrmOutcomeUnknown(f"{self.label} sent an answer that is not JSON.")
        return body

    def _get_error_message(self, body: Any) -> str:
        """Return the redacted message of `body`. It ends in punctuation, because callers append sentences."""
        message = (body.get("message") or body.get("error") or "") if isinstance(body, dict) else ""
        message = SecretRedactor([self.token]).redact_value(str(message))[:1000].strip()
        return f"{message}." if message and message[-1] not in ".!?" else message


def _get_int_header(response: HttpResponse, header: str, default: int | None) -> int | None:
    text = response.headers.get(header, "")
    return int(text) if text.isdecimal() else default
