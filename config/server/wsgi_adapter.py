"""Runs a WSGI application in a thread pool, for requests that arrive through ASGI.

asgiref's adapter buffers a request body of any size before it calls the application, and runs all requests in
one thread.
"""

import asyncio
import io
import logging
import sys
from collections.abc import Awaitable, Buffer, Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import unquote_to_bytes

from common.polling import release_connection

logger = logging.getLogger(__name__)

type Message = dict[str, Any]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]

_FLUSH_BYTES = 64 * 1024
# A larger request body waits in a temporary file.
MAX_BUFFERED_BYTES = 128 * 1024
# The longest pause within a request body.
READ_TIMEOUT_SECONDS = 30
# The limits for discarding a body that the application has not read: its size, and the longest pause within it.
MAX_DISCARDED_BYTES = 32 * 1024 * 1024
DISCARD_TIMEOUT_SECONDS = 2


def build_environ(scope: Mapping[str, Any]) -> dict[str, Any]:
    """The WSGI environment of an ASGI HTTP scope, without `wsgi.input`."""
    environ: dict[str, Any] = {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(scope["raw_path"]).decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "SERVER_NAME": scope["server"][0],
        "SERVER_PORT": str(scope["server"][1]),
        "REMOTE_ADDR": scope["client"][0],
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope["scheme"],
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    headers: dict[bytes, bytes] = {}
    for name, value in scope["headers"]:
        separator = b"; " if name == b"cookie" else b","
        headers[name] = headers[name] + separator + value if name in headers else value
    for name, value in headers.items():
        # X_Forwarded_For has the same key as X-Forwarded-For, and must not replace the value that a proxy set.
        if b"_" in name and name.replace(b"_", b"-") in headers:
            continue
        prefix = "" if name in (b"content-type", b"content-length") else "HTTP_"
        environ[prefix + name.decode("latin-1").upper().replace("-", "_")] = value.decode("latin-1")
    return environ


def get_declared_length(environ: Mapping[str, Any]) -> int:
    """0 if the request has no Content-Length."""
    length = environ.get("CONTENT_LENGTH", "")
    return int(length) if length.isdecimal() else 0


async def receive_chunk(receive: Receive) -> tuple[bytes, bool]:
    """The next bytes of the request body, and whether more follow. Raises ConnectionError on a disconnect."""
    message = await receive()
    if message["type"] == "http.disconnect":
        raise ConnectionError("The client disconnected before the end of the request body.")
    return message.get("body", b""), message.get("more_body", False)


def build_start_message(status: int, headers: Iterable[tuple[str, str]]) -> Message:
    encoded = [(name.lower().encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers]
    return {"type": "http.response.start", "status": status, "headers": encoded}


class RequestBody(io.RawIOBase):
    """A blocking reader of the ASGI request body. Create it on the event loop, and read it in another thread."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._chunk = memoryview(b"")
        self._has_more = True
        self._file: io.BufferedRandom | None = None
        self._error: OSError | None = None

    async def prefetch_chunks(self, max_bytes: int) -> bytes | None:
        """Receive on the event loop until the body ends or exceeds `max_bytes`, so that a slow sender holds no thread.

        Return the body if it is complete and within MAX_BUFFERED_BYTES. Reading starts at its first byte in any case.
        """
        received = bytearray()
        while self.may_block and len(received) <= MAX_BUFFERED_BYTES:
            received += await self._receive_chunk()
        if len(received) > MAX_BUFFERED_BYTES:
            await self._spool_to_file(received, max_bytes)
            return None
        content = bytes(received)
        self._chunk = memoryview(content)
        return None if self._has_more else content

    async def _spool_to_file(self, received: bytearray, max_bytes: int) -> None:
        """Move `received` and the following chunks to a file, so that a waiting request holds little memory."""
        try:
            self._file = TemporaryFile()  # noqa: SIM115  `close` closes it.
            self._file.write(received)
            received.clear()
            while self.may_block and self._file.tell() <= max_bytes:
                self._file.write(await self._receive_chunk())
            self._file.seek(0)
        except OSError as error:
            # The application reports this as a server error, so that the sender tries again.
            self._close_file()
            self._has_more = True
            self._error = error

    async def discard_chunks(self) -> None:
        """Many clients write the whole body before they read, and Granian may close the connection after a response."""
        discarded_size = 0
        while self.may_block and discarded_size <= MAX_DISCARDED_BYTES:
            discarded_size += len(await self._receive_chunk(DISCARD_TIMEOUT_SECONDS))

    async def wait_for_disconnect(self) -> None:
        with suppress(ConnectionError):
            while True:
                await receive_chunk(self._receive)

    def close(self) -> None:
        self._close_file()
        super().close()

    def _close_file(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._file = None

    @property
    def is_spooled(self) -> bool:
        return self._file is not None

    @property
    def may_block(self) -> bool:
        return self._has_more and self._error is None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        if self._file and (size := self._file.readinto(buffer)):
            return size
        while not self._chunk and self._has_more:
            self._fetch_chunk()
        target = memoryview(buffer)
        size = min(len(target), len(self._chunk))
        target[:size] = self._chunk[:size]
        self._chunk = self._chunk[size:]
        return size

    def _fetch_chunk(self) -> None:
        # ASGI reports a disconnect once. A later read must fail too, not block or look like the end of the body.
        if self._error:
            raise self._error
        # Authentication has taken a connection by now. Stalled uploads that kept theirs would exhaust the pool.
        release_connection()
        self._chunk = memoryview(asyncio.run_coroutine_threadsafe(self._receive_chunk(), self._loop).result())

    async def _receive_chunk(self, timeout_seconds: float = READ_TIMEOUT_SECONDS) -> bytes:
        try:
            async with asyncio.timeout(timeout_seconds):
                chunk, self._has_more = await receive_chunk(self._receive)
            return chunk
        except TimeoutError:
            self._error = ConnectionError(
                f"No part of the request body arrived for {timeout_seconds} seconds."
            )
        except ConnectionError as error:
            self._error = error
        return b""


class WsgiRequest:
    """One call of a WSGI application. Create it on the event loop."""

    def __init__(self, request_body: RequestBody, send: Send) -> None:
        self._request_body = request_body
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._pending_messages: list[Message] = []

    async def run(self, application: Any, environ: dict[str, Any], executor: Executor) -> None:
        environ["wsgi.input"] = io.BufferedReader(self._request_body)
        body = await self._loop.run_in_executor(executor, self._call_application, application, environ)
        # A client that waits for 100 Continue would start to send the refused body.
        if "HTTP_EXPECT" not in environ and get_declared_length(environ) <= MAX_DISCARDED_BYTES:
            await self._request_body.discard_chunks()
        self._pending_messages.append({"type": "http.response.body", "body": body})
        await self._flush_messages()

    def _start_response(self, status: str, headers: Iterable[tuple[str, str]], exc_info: Any = None) -> None:
        self._pending_messages = [build_start_message(int(status[:3]), headers)]

    def _call_application(self, application: Any, environ: dict[str, Any]) -> bytes:
        """Return the part of the response body that has not been sent."""
        response = application(environ, self._start_response)
        try:
            if getattr(response, "streaming", False):
                return self._stream_until_disconnect(response)
            return b"".join(response)
        finally:
            # Django releases this thread's database connection here.
            if hasattr(response, "close"):
                response.close()

    def _stream_until_disconnect(self, response: Iterable[bytes]) -> bytes:
        # Granian's `send` raises no error after a disconnect.
        disconnect = asyncio.run_coroutine_threadsafe(self._request_body.wait_for_disconnect(), self._loop)
        pending = bytearray()
        try:
            for chunk in response:
                pending += chunk
                if len(pending) >= _FLUSH_BYTES:
                    self._send_chunk(bytes(pending))
                    pending.clear()
                if disconnect.done():
                    break
        except Exception:
            # Django has returned by now, and Granian's own logging is disabled.
            logger.exception("A streaming response failed before its end.")
            raise
        finally:
            disconnect.cancel()
        return bytes(pending)

    def _send_chunk(self, chunk: bytes) -> None:
        self._pending_messages.append({"type": "http.response.body", "body": chunk, "more_body": True})
        asyncio.run_coroutine_threadsafe(self._flush_messages(), self._loop).result()

    async def _flush_messages(self) -> None:
        while self._pending_messages:
            await self._send(self._pending_messages.pop(0))
