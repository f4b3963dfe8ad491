"""The outbound HTTP client: validates the request, follows redirects and restricts secrets to their allowed hosts."""

import re
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode, urljoin

from urllib3.util import Url, parse_url

from common import json_codec
from common.http.errors import OutboundError, PublicHostError
from common.http.headers import HEADER_NAME_PATTERN
from common.http.transport import HttpResponse, OutboundRequest, perform_request
from crm.workspace.models import Secret

MAX_BYTES = 5 * 2**20
MAX_REDIRECTS = 5

_DEFAULT_HEADERS = {"user-agent": "Nightdesk", "accept": "*/*", "accept-encoding": "gzip"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
# A custom Host header could send a secret to another virtual host on the same server.
_RESERVED_HEADERS = frozenset({"host", "content-length", "transfer-encoding"})
_SAME_ORIGIN_HEADERS = frozenset({"authorization", "cookie", "proxy-authorization"})


def send_http_request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    params: Mapping[str, Any] | None = None,
    json: Any = None,
    form: Mapping[str, Any] | None = None,
    text: str | None = None,
    content: bytes | None = None,
    timeout: float = 30,
    max_bytes: int = MAX_BYTES,
    trusted: bool = False,
    follow_redirects: bool = True,
    secrets: Sequence[Secret] = (),
    has_token: bool = False,
) -> HttpResponse:
    """Return the response for any status, or raise OutboundError. `timeout` covers the whole call.

    `trusted` is for a URL that an admin configured: it may be private, and cross-origin redirects are not
    followed. `secrets` are the secrets that the request contains. `has_token` is for a request with an OAuth2
    token or client secret, which is not sent to a public address over http://.
    """
    deadline = time.monotonic() + timeout
    if params:
        url += ("&" if "?" in url else "?") + urlencode(params, doseq=True)
    request = _build_request(
        method, parse_http_url(url), headers or {}, *_encode_body(json, form, text, content)
    )
    _check_secrets(secrets, request.url)
    confidential_names = [secret.name for secret in secrets if not secret.allow_public_http]
    is_origin_changed = False
    for redirect_count in range(MAX_REDIRECTS + 1):
        sends_token = has_token and not is_origin_changed
        request = replace(request, is_confidential=sends_token or bool(confidential_names))
        try:
            response = perform_request(request, deadline=deadline, max_bytes=max_bytes, trusted=trusted)
            next_request = _build_redirect_request(request, response) if follow_redirects else None
            if next_request is None or (trusted and get_origin(next_request.url) != get_origin(request.url)):
                return replace(
                    response,
                    is_method_changed=request.method != method.upper(),
                    is_origin_changed=is_origin_changed,
                )
            _check_secrets(secrets, next_request.url, previous_url=request.url)
        except PublicHostError:
            message = _describe_unencrypted_request(
                request.url, None if sends_token else confidential_names[0]
            )
            raise OutboundError(message, was_sent=redirect_count > 0) from None
        except OutboundError as error:
            error.was_sent = error.was_sent or redirect_count > 0
            raise
        # A cross-origin redirect drops the Authorization header.
        is_origin_changed |= get_origin(next_request.url) != get_origin(request.url)
        request = next_request
    raise OutboundError(f"The address redirected more than {MAX_REDIRECTS} times.", was_sent=True)


def _describe_unencrypted_request(url: Url, secret_name: str | None) -> str:
    """Without `secret_name`, the request has an OAuth2 token or client secret."""
    cause = f"{url.host} is a public host, and http:// would send"
    if secret_name is None:
        return f"{cause} the credential's token or client secret to it unencrypted. Use https://."
    return (
        f"{cause} the secret {secret_name} to it unencrypted. Use https://, or edit the secret and turn on "
        "“Also send it unencrypted to public hosts” (allow_public_http in the API)."
    )


def check_header(name: str, value: str) -> None:
    if not HEADER_NAME_PATTERN.fullmatch(name):
        raise OutboundError(f"“{name}” cannot be the name of a header.")
    if _CONTROL_CHARACTER.search(value):
        raise OutboundError(f"The header {name} cannot hold a line break or another control character.")


def parse_http_url(text: str) -> Url:
    try:
        # One stray % would make the parser escape every other % as well.
        url = parse_url(_STRAY_PERCENT.sub("%25", text.strip()))
    except ValueError:
        raise OutboundError("The address is not a valid URL.") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise OutboundError("The address must start with http:// or https:// and name a host.")
    return url


def _encode_body(
    json: Any, form: Mapping[str, Any] | None, text: str | None, content: bytes | None
) -> tuple[str, bytes | None]:
    if content is not None:
        return "application/octet-stream", content
    if form is not None:
        return "application/x-www-form-urlencoded", urlencode(form, doseq=True).encode()
    if json is not None:
        return "application/json", json_codec.dumps(json).encode()
    return "text/plain; charset=utf-8", None if text is None else text.encode()


def _build_request(
    method: str, url: Url, custom_headers: Mapping[str, str], content_type: str, body: bytes | None
) -> OutboundRequest:
    headers = dict(_DEFAULT_HEADERS)
    if body is not None:
        headers["content-type"] = content_type
    if url.auth:
        headers["authorization"] = "Basic " + b64encode(unquote_to_bytes(url.auth)).decode()
    for name, value in custom_headers.items():
        check_header(name, value)
        if name.lower() in _RESERVED_HEADERS:
            raise OutboundError(f"The header {name} is set from the address and the body; leave it out.")
        headers[name.lower()] = value
    return OutboundRequest(method.upper(), url._replace(auth=None), headers, body)


def _build_redirect_request(request: OutboundRequest, response: HttpResponse) -> OutboundRequest | None:
    if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
        return None
    try:
        url = parse_http_url(urljoin(request.url.url, response.headers["location"]))._replace(auth=None)
    except ValueError, OutboundError:
        raise OutboundError(
            "The server redirected to an address that is not a web address.", was_sent=True
        ) from None
    if response.status in (301, 302) and request.method == "POST":
        # Following it would send a GET without the body, and report that request's success.
        raise OutboundError(
            f"The server answered the POST with a {response.status} redirect to {url.url}, "
            "which does not preserve the request body. Send the request to that URL.",
            was_sent=True,
        )
    dropped_headers = set() if get_origin(url) == get_origin(request.url) else set(_SAME_ORIGIN_HEADERS)
    method = request.method
    body = request.body
    if response.status == 303 and method != "HEAD":
        method = "GET"
        body = None
        dropped_headers = dropped_headers | {"content-type"}
    return OutboundRequest(
        method,
        url,
        {name: value for name, value in request.headers.items() if name not in dropped_headers},
        body,
    )


def _check_secrets(secrets: Sequence[Secret], url: Url, previous_url: Url | None = None) -> None:
    is_downgrade = previous_url is not None and (previous_url.scheme, url.scheme) == ("https", "http")
    for secret in secrets:
        if is_downgrade or not secret.allows_url(get_origin(url)):
            destination = (
                f"The server redirected to {get_origin(url)}, which" if previous_url else get_origin(url)
            )
            raise OutboundError(
                f"{destination} is not among the hosts of the secret {secret.name}.",
                was_sent=bool(previous_url),
            )


def get_origin(url: Url) -> str:
    return f"{url.scheme}://{url.netloc}"
