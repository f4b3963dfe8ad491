"""HTTP requests to chat services, for the services whose payloads Apprise only renders.

They use `requests` with the Apprise service's options, so `verify`, `cto`, `rto` and the proxy environment
variables apply to every channel alike.
"""

import time
from typing import Any

import requests
from django.utils import timezone

from common.http.errors import TRANSIENT_STATUSES, OutboundError
from common.http.redaction import SecretRedactor
from common.http.transport import HttpResponse

# The parts of one long message can exceed a rate limit. A short wait does not use up one of the step's attempts.
MAX_RATE_LIMIT_WAIT_SECONDS = 5
MAX_REASON_LENGTH = 200


def send_request(service: Any, method: str, url: str, **options: Any) -> HttpResponse:
    """Return the response for any status. `options` go to `requests.request`."""
    response = _send_single_request(service, method, url, options)
    delay = response.get_retry_after(timezone.now())
    if response.status == 429 and delay is not None and delay <= MAX_RATE_LIMIT_WAIT_SECONDS:
        time.sleep(delay)
        return _send_single_request(service, method, url, options)
    return response


def build_response_error(service: Any, response: HttpResponse, *, reason: Any, token: str) -> OutboundError:
    """`token` is masked in `reason`, because an error page may echo the request URL."""
    reason = (
        SecretRedactor([token])
        .redact_value(str(reason or response.text))[:MAX_REASON_LENGTH]
        .strip()
        .rstrip(".")
    )
    return OutboundError(
        f"{service.service_name} returned HTTP {response.status}{': ' if reason else ''}{reason}.",
        is_transient=response.status in TRANSIENT_STATUSES,
        was_sent=True,
        retry_after=response.get_retry_after(timezone.now()),
    )


def _send_single_request(service: Any, method: str, url: str, options: dict[str, Any]) -> HttpResponse:
    try:
        response = requests.request(
            method,
            url,
            verify=service.verify_certificate,
            timeout=service.request_timeout,
            allow_redirects=False,
            **options,
        )
    except requests.RequestException as error:
        # The exception's message contains the URL, and with it the channel's token.
        message = f"The request to {service.service_name} failed with {type(error).__name__}."
        raise OutboundError(message, is_transient=True, was_sent=True) from None
    headers = {name.lower(): value for name, value in response.headers.items()}
    return HttpResponse(response.status_code, headers, response.content)
