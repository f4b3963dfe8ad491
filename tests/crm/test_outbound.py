import gzip
import itertools
import json
import time
from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import quote, quote_plus

import pytest

from common.http import transport
from common.http.address_policy import is_address_allowed
from common.http.errors import OutboundError
from common.http.redaction import MASK, SecretRedactor
from common.http.transport import HttpResponse
from crm.workspace.models import Secret
from crm.workspace.services.http_client import send_http_request
from tests.support.certificates import create_server_context


def capture_send_error(*args, **kwargs):
    with pytest.raises(OutboundError) as exc_info:
        send_http_request(*args, **kwargs)
    return exc_info.value


def test_address_policy_allows_only_public_and_allowlisted_addresses(settings):
    settings.NIGHTDESK_ALLOWED_NETWORKS = ["10.1.0.0/16"]
    private_addresses = (
        "127.0.0.1 0.0.0.0 10.2.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 :: ::1 fe80::1 fd00::1"
    )
    embedded_ipv4_addresses = (
        "::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: fec0::1 64:ff9b:1::1"
    )
    reserved_addresses = "192.0.0.192 192.88.99.1 2001::1 2001:20::1 3fff::1 5f00::1"

    assert [
        address
        for address in f"{private_addresses} {embedded_ipv4_addresses} {reserved_addresses}".split()
        if is_address_allowed(address)
    ] == []
    assert all(
        map(is_address_allowed, ["93.184.216.34", "2606:2800:220:1::1", "10.1.2.3", "::ffff:10.1.2.3"])
    )


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_private_address_is_rejected_in_any_notation(other_http_server, host):
    error = capture_send_error("GET", f"http://{host}:{other_http_server.server_port}/")

    assert "NIGHTDESK_ALLOWED_NETWORKS" in error.message
    assert (error.is_transient, other_http_server.received) == (False, [])


def test_redirect_target_is_validated(http_server, other_http_server, settings):
    def clear_allowlist_and_redirect(request):
        settings.NIGHTDESK_ALLOWED_NETWORKS = []
        return 302, {"Location": other_http_server.url}, b""

    http_server.responder = clear_allowlist_and_redirect

    assert "private address" in capture_send_error("GET", http_server.url).message
    assert other_http_server.received == []


def test_trusted_request_does_not_follow_cross_origin_redirect(http_server, other_http_server, settings):
    settings.NIGHTDESK_ALLOWED_NETWORKS = []
    http_server.queue_responses(
        (307, {"Location": "/moved"}, b""), (307, {"Location": other_http_server.url}, b"")
    )

    response = send_http_request(
        "POST", http_server.url, params={"q": "a b"}, json={"n": Decimal("1.10")}, trusted=True
    )

    assert [(request.path, request.body) for request in http_server.received] == [
        ("/?q=a+b", b'{"n":1.10}'),
        ("/moved", b'{"n":1.10}'),
    ]
    assert (response.status, other_http_server.received) == (307, [])


def test_credentials_are_dropped_on_cross_origin_redirect(http_server, other_http_server):
    http_server.queue_responses((303, {"Location": other_http_server.url}, b""))

    assert send_http_request("POST", f"http://ada:p%40ss@{http_server.host}/", form={"a": "1"}).json() == {
        "ok": True
    }
    assert http_server.received[0].headers["authorization"] == "Basic " + b64encode(b"ada:p@ss").decode()
    assert (
        other_http_server.received[0].method,
        other_http_server.received[0].headers.get("authorization"),
    ) == ("GET", None)


def test_secret_is_sent_only_to_allowed_hosts(http_server, other_http_server):
    secrets = [Secret(name="KEY", hosts=[http_server.host])]
    http_server.queue_responses((307, {"Location": other_http_server.url}, b""))

    for url in (
        other_http_server.url,
        http_server.url,
        f"http://{http_server.host}@{other_http_server.host}",
    ):
        assert "hosts of the secret KEY" in capture_send_error("GET", url, secrets=secrets).message
    assert (len(http_server.received), other_http_server.received) == (1, [])


def iter_delayed_chunks(first_chunk):
    yield first_chunk
    while True:
        time.sleep(0.02)
        yield b"x"


@pytest.mark.parametrize("first_chunk", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_slow_response_times_out(http_server, first_chunk):
    http_server.responder = lambda request: iter_delayed_chunks(first_chunk)

    error = capture_send_error("GET", http_server.url, timeout=0.3)

    assert ("in time" in error.message, error.is_transient, error.was_sent) == (True, True, True)


@pytest.mark.parametrize(
    "handler",
    [
        lambda request: itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b"x" * 65536)),
        lambda request: (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(6 * 2**20), 1)),
    ],
)
def test_oversized_response_is_rejected(http_server, handler):
    http_server.responder = handler

    assert capture_send_error("GET", http_server.url).message == "The answer is larger than 5 MiB."


def test_truncated_response_raises_error(http_server):
    http_server.responder = lambda request: [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"]

    assert "broke off" in capture_send_error("GET", http_server.url).message


def test_https_verifies_certificate_and_enforces_timeout(
    http_server, other_http_server, tmp_path, monkeypatch
):
    pem_path = tmp_path / "localhost.pem"
    ssl_context = create_server_context(pem_path)
    http_server.socket = ssl_context.wrap_socket(http_server.socket, server_side=True)
    url = f"https://localhost:{http_server.server_port}/"
    assert "certificate of localhost is not trusted" in capture_send_error("GET", url).message

    tls_context = transport._get_tls_context.__wrapped__()
    tls_context.load_verify_locations(pem_path)
    monkeypatch.setattr(transport, "_get_tls_context", lambda: tls_context)
    assert send_http_request("GET", url).json() == {"ok": True}
    assert "not trusted" in capture_send_error("GET", f"https://{http_server.host}/").message

    http_server.queue_responses((307, {"Location": other_http_server.url}, b""))
    assert (
        "redirected"
        in capture_send_error("GET", url, secrets=[Secret(hosts=["localhost", "127.0.0.1"])]).message
    )
    http_server.responder = lambda request: iter_delayed_chunks(b"HTTP/1.1 200 OK\r\n\r\n")
    assert "in time" in capture_send_error("GET", url, timeout=0.5).message


def test_invalid_request_error_states_cause(http_server):
    http_server.queue_responses((302, {"Location": "/"}, b""))

    assert "http://" in capture_send_error("GET", "example.com/orders").message
    assert (
        "line break"
        in capture_send_error("GET", http_server.url, headers={"X-Name": "a\r\nX-Admin: 1"}).message
    )
    assert "leave it out" in capture_send_error("GET", http_server.url, headers={"Host": "other"}).message
    assert "more than 5 times" in capture_send_error("GET", http_server.url).message


@pytest.mark.parametrize(
    ("header_value", "expected_seconds"), [("7", 7), ("Mon, 04 Jan 2027 09:02:00 GMT", 120), ("soon", None)]
)
def test_retry_after_parses_seconds_and_http_date(header_value, expected_seconds):
    assert (
        HttpResponse(429, {"retry-after": header_value}, b"").get_retry_after(
            datetime(2027, 1, 4, 9, tzinfo=UTC)
        )
        == expected_seconds
    )


def test_secret_is_redacted_in_every_encoding():
    secret = 'sk/ü "live"+1234&5'
    redactor = SecretRedactor([secret, "987654"])
    encoded_secrets = [secret, quote(secret), quote_plus(secret).lower(), json.dumps(secret)[1:-1]]

    assert redactor.redact_value({secret: encoded_secrets, "pin": 987654, "n": 5}) == {
        MASK: [MASK] * 4,
        "pin": MASK,
        "n": 5,
    }
    assert (
        SecretRedactor(["https://example.com/hooks/T1/abcdef"]).redact_value("No /hooks/T1/abcdef")
        == f"No /{MASK}"
    )
    for user in ("a", "ab", "abc"):
        assert MASK in redactor.redact_value(b64encode(f"{user}:{secret}".encode()).decode())


def build_post_step(url):
    return {"type": "http", "method": "POST", "url": url, "json": {"name": "Ada"}}


@pytest.mark.parametrize("status", [301, 302])
def test_post_redirected_with_301_or_302_fails_and_names_location(run_steps, http_server, status):
    http_server.queue_responses((status, {"Location": "/leads/"}, b""), (200, {}, []))

    run = run_steps(build_post_step(f"{http_server.url}/leads"))

    assert run.status == "failed"
    assert f"{status} redirect to {http_server.url}/leads/" in run.error
    assert len(http_server.received) == 1


@pytest.mark.parametrize(
    ("status", "expected_method", "expected_body"),
    [(303, "GET", b""), (307, "POST", b'{"name":"Ada"}'), (308, "POST", b'{"name":"Ada"}')],
)
def test_post_follows_other_redirects(run_steps, http_server, status, expected_method, expected_body):
    http_server.queue_responses((status, {"Location": "/leads/"}, b""), (200, {}, []))

    run = run_steps(build_post_step(f"{http_server.url}/leads"))

    request = http_server.received[1]
    assert run.status == "succeeded"
    assert (request.method, request.path, request.body) == (expected_method, "/leads/", expected_body)


@pytest.mark.parametrize(
    ("content_type", "encoding"),
    [
        ("application/json", "utf-8"),
        ("application/json; charset=utf-8", "utf-8"),
        ("application/json; charset=utf-16le", "utf-16le"),
    ],
)
def test_json_response_with_byte_order_mark_is_parsed(run_steps, http_server, content_type, encoding):
    http_server.queue_responses(
        (200, {"Content-Type": content_type}, '\ufeff{"city": "Plzeň"}'.encode(encoding))
    )

    run = run_steps(build_post_step(http_server.url))

    assert run.output["body"] == {"city": "Plzeň"}
