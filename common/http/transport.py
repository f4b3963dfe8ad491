"""One HTTP request and its response, with a deadline and a size limit."""

import http.client
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cache, cached_property, lru_cache
from typing import Any, cast

import certifi
import urllib3.exceptions
from urllib3.connection import HTTPConnection
from urllib3.util import Url

from common import json_codec
from common.http import address_policy
from common.http.connection_pool import ConnectionPool
from common.http.errors import OutboundError, RequestTimeout
from common.http.sockets import CooperativeTlsSocket, get_remaining_seconds
from common.http.spooled_body import SpooledBody

_CHUNK_BYTES = 65_536


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: dict[str, str]  # Names are lower-case.
    # `len` gives its size without loading it.
    body: bytes | SpooledBody
    # True if a 303 redirect replaced the request with a GET. The server has then processed the original request.
    is_method_changed: bool = False
    # True if a redirect led to another origin. The final request then had no Authorization header.
    is_origin_changed: bool = False

    @cached_property
    def content(self) -> bytes:
        return bytes(self.body)

    @cached_property
    def text(self) -> str:
        try:
            text = self.content.decode(_parse_charset(self.headers.get("content-type", "")), "replace")
        except LookupError, ValueError:
            text = self.content.decode(errors="replace")
        return json_codec.sanitize_value(text.removeprefix("\N{BYTE ORDER MARK}"))

    def json(self) -> Any:
        """Raises ValueError."""
        return json_codec.parse_json(self.text)

    def get_retry_after(self, now: datetime) -> float | None:
        """Return the Retry-After delay in seconds, or None if the header is missing or invalid."""
        text = self.headers.get("retry-after", "").strip()
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        try:
            retry_at = parsedate_to_datetime(text)
        except ValueError, OverflowError:
            return None
        return max(0, (retry_at.replace(tzinfo=retry_at.tzinfo or UTC) - now).total_seconds())


@lru_cache(maxsize=64)
def _parse_charset(content_type: str) -> str:
    header_parser = Message()
    header_parser["content-type"] = content_type
    return header_parser.get_content_charset("utf-8")


@dataclass(frozen=True)
class OutboundRequest:
    method: str
    url: Url
    headers: Mapping[str, str]
    body: bytes | None
    # If True, it is sent over http:// only to a private address.
    is_confidential: bool = False


class _Connection:
    """An HTTP connection to an address that has passed the address policy."""

    def __init__(self, host: str, port: int, *, deadline: float, trusted: bool, private_only: bool) -> None:
        self._socket = address_policy.open_connection(
            host, port, deadline=deadline, trusted=trusted, private_only=private_only
        )
        self.client = HTTPConnection(host, port, timeout=None)
        self.client.sock = self._socket

    def set_deadline(self, deadline: float) -> None:
        self._socket.deadline = deadline

    def start_tls(self, host: str) -> None:
        if isinstance(self._socket, CooperativeTlsSocket):
            return
        tls_socket = cast(
            CooperativeTlsSocket,
            _get_tls_context().wrap_socket(self._socket, server_hostname=host, do_handshake_on_connect=False),
        )
        tls_socket.deadline = self._socket.deadline
        self._socket = tls_socket
        self.client.sock = tls_socket
        tls_socket.do_handshake()

    def is_open(self) -> bool:
        return self.client.is_connected

    def close(self) -> None:
        self.client.close()


_CONNECTION_POOL = ConnectionPool[_Connection]()


@contextmanager
def _acquire_connection(
    scheme: str, host: str, port: int, *, deadline: float, trusted: bool, private_only: bool
) -> Iterator[_Connection]:
    # The key includes the options that determine which of the host's addresses a request may use.
    key = (scheme, host, port, trusted, private_only)
    connection = _CONNECTION_POOL.acquire(key) or _Connection(
        host, port, deadline=deadline, trusted=trusted, private_only=private_only
    )
    try:
        yield connection
    except BaseException:
        connection.close()
        raise
    if connection.client.is_closed:
        connection.close()
    else:
        _CONNECTION_POOL.release(key, connection)


def perform_request(
    request: OutboundRequest, *, deadline: float, max_bytes: int, trusted: bool
) -> HttpResponse:
    url = request.url
    was_sent = False
    host = str(url.host).strip("[]")
    is_https = url.scheme == "https"
    port = url.port or (443 if is_https else 80)
    private_only = request.is_confidential and not is_https
    try:
        get_remaining_seconds(deadline)
        with _acquire_connection(
            str(url.scheme), host, port, deadline=deadline, trusted=trusted, private_only=private_only
        ) as connection:
            connection.set_deadline(deadline)
            if is_https:
                connection.start_tls(host)
            was_sent = True
            return _send_and_read(connection.client, request, max_bytes)
    except TimeoutError, urllib3.exceptions.ReadTimeoutError:
        raise RequestTimeout(
            f"{host} did not finish answering in time.", is_transient=True, was_sent=was_sent
        ) from None
    except ssl.SSLCertVerificationError as error:
        raise OutboundError(f"The certificate of {host} is not trusted: {error.verify_message}.") from None
    except urllib3.exceptions.DecodeError:
        raise OutboundError(f"The answer from {host} could not be decompressed.", was_sent=True) from None
    except (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
        # The library's message may quote the URL or the response, which may contain a secret.
        cause = getattr(error, "strerror", None) or "the answer broke off"
        raise OutboundError(
            f"The connection to {host} failed: {cause}.", is_transient=True, was_sent=was_sent
        ) from None


def _send_and_read(connection: HTTPConnection, request: OutboundRequest, max_bytes: int) -> HttpResponse:
    text_headers = {"host": str(request.url.netloc), **request.headers}
    headers: Any = {name: value.encode() for name, value in text_headers.items()}
    connection.request(request.method, request.url.request_uri, request.body, headers, preload_content=False)
    body = SpooledBody()
    with connection.getresponse() as response:
        for chunk in response.stream(_CHUNK_BYTES, decode_content=True):
            body.write(chunk)
            if len(body) > max_bytes:
                raise OutboundError(f"The answer is larger than {max_bytes / 2**20:g} MiB.", was_sent=True)
        response_headers = {
            name.lower(): json_codec.sanitize_value(value) for name, value in response.headers.itermerged()
        }
        return HttpResponse(response.status, response_headers, body)


@cache
def _get_tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    context.sslsocket_class = CooperativeTlsSocket
    return context
