"""The ASGI application that Granian calls.

Granian's WSGI and RSGI interfaces drop header values that are not ASCII, and its WSGI interface reports a
truncated chunked body as complete. Its ASGI interface does neither.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Any

from config.server.wsgi_adapter import (
    Receive,
    RequestBody,
    Send,
    WsgiRequest,
    build_environ,
    build_start_message,
    get_declared_length,
)
from webhooks.ingress import parsers
from webhooks.ingress.handler import get_async_webhook, handle_request_async
from webhooks.ingress.request import WebhookRequest
from webhooks.ingress.responses import WebhookResponse

REQUEST_THREADS = 128
# Bodies over MAX_PREFETCH_BYTES, such as imports, are read by threads of their own, so stalled ones block no other request.
UPLOAD_THREADS = 16
MAX_PREFETCH_BYTES = parsers.MAX_BYTES
# A delivery up to MAX_BUFFERED_BYTES is validated on the event loop. Larger ones share these threads, which bounds the
# number of them in memory.
LARGE_DELIVERY_THREADS = 8


class AsgiApplication:
    def __init__(self, wsgi_application: Any) -> None:
        self._wsgi_application = wsgi_application
        self._request_executor = ThreadPoolExecutor(REQUEST_THREADS, thread_name_prefix="request")
        self._upload_executor = ThreadPoolExecutor(UPLOAD_THREADS, thread_name_prefix="upload")
        self._delivery_executor = ThreadPoolExecutor(LARGE_DELIVERY_THREADS, thread_name_prefix="delivery")

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        environ = build_environ(scope)
        with RequestBody(receive) as body:
            # The application can refuse a declared length that is over its limit without reading the body.
            is_large = get_declared_length(environ) > MAX_PREFETCH_BYTES
            content = None if is_large else await body.prefetch_chunks(MAX_PREFETCH_BYTES)
            if response := await _handle_small_delivery(environ, content):
                await send(build_start_message(response.status, response.headers.items()))
                await send({"type": "http.response.body", "body": response.body})
                return
            executor = self._select_executor(environ, body)
            await WsgiRequest(body, send).run(self._wsgi_application, environ, executor)

    def _select_executor(self, environ: Mapping[str, Any], body: RequestBody) -> ThreadPoolExecutor:
        if body.may_block:
            return self._upload_executor
        is_large_delivery = body.is_spooled and get_async_webhook(environ["PATH_INFO"])
        return self._delivery_executor if is_large_delivery else self._request_executor


async def _handle_small_delivery(environ: dict[str, Any], content: bytes | None) -> WebhookResponse | None:
    """None if the request must go to the WSGI application."""
    if content is None or "CONTENT_LENGTH" not in environ:
        return None
    webhook = get_async_webhook(environ["PATH_INFO"])
    if webhook is None:
        return None
    return await handle_request_async(WebhookRequest(environ, BytesIO(content).read), webhook)
