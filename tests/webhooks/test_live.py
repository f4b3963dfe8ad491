"""Webhook tests against real `serve` processes."""

import json
import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime
from http.client import HTTPConnection
from itertools import islice

import pytest
from playwright.sync_api import expect

from common.polling import MAX_WAITERS
from tests.support.server import POSTGRES_URL, find_free_port, wait_until

SET_STEPS = [{"type": "set", "values": {"id": "{body.id}"}}]


def create_webhook_with_agent(server, slug, steps, **settings):
    webhook = server.call_api("POST", "webhooks/", {"name": slug, **settings})
    server.create_agent(slug, [{"kind": "webhook", "webhook": slug}], steps, concurrency=100)
    return webhook


@pytest.fixture
def second_web_port(server):
    """The port of a second web process in a cluster, or of the only process in an embedded installation."""
    if not POSTGRES_URL:
        yield server.port
        return
    process = server.spawn_process("--only", "web", "--port", str(port := find_free_port()))
    wait_until(lambda: server.http.get(f"http://127.0.0.1:{port}/healthz").ok)
    yield port
    process.kill()


def test_deduplication_limits_and_updates_hold_across_web_processes(server, second_web_port):
    def deliver_concurrently(webhook, count, **headers):
        urls = [webhook["url"], webhook["url"].replace(f":{server.port}/", f":{second_web_port}/")] * (
            count // 2
        )
        with ThreadPoolExecutor(count) as pool:
            return list(
                pool.map(
                    lambda url: server.send_delivery(webhook | {"url": url}, b'{"id": 1}', **headers), urls
                )
            )

    deduplicated_webhook = create_webhook_with_agent(server, "once", SET_STEPS)
    assert (
        len(
            {
                response.json()["deliveryId"]
                for response in deliver_concurrently(deduplicated_webhook, 12, **{"Idempotency-Key": "d-1"})
            }
        )
        == 1
    )
    wait_until(lambda: server.count_runs("once"))
    assert server.call_api("GET", "runs/?agent=once")["count"] == 1

    capped_webhook = create_webhook_with_agent(
        server, "capped", [{"type": "wait", "seconds": 600}], max_in_flight=5
    )
    assert Counter(response.status_code for response in deliver_concurrently(capped_webhook, 20)) == {
        200: 5,
        429: 15,
    }

    rate_limited_webhook = create_webhook_with_agent(server, "slow", SET_STEPS, rate_limit=2)
    assert {response.status_code for response in deliver_concurrently(rate_limited_webhook, 30)} == {200, 429}
    times = [
        datetime.fromisoformat(delivery["received_at"])
        for delivery in server.iterate_results(f"deliveries/?webhook={rate_limited_webhook['id']}")
    ]
    assert all(
        (later - earlier).total_seconds() >= 1 for later, earlier in zip(times, times[2:], strict=False)
    )

    regenerated_webhook = server.call_api("POST", f"webhooks/{deduplicated_webhook['id']}/regenerate-secret/")
    assert [
        response.status_code
        for response in deliver_concurrently(deduplicated_webhook, 2)
        + deliver_concurrently(regenerated_webhook, 2)
    ] == [401, 401, 200, 200]
    assert deduplicated_webhook["url"].rpartition("/")[2] not in server.log


def test_waiting_callers_get_own_response_and_are_capped(server):
    echo_webhook = create_webhook_with_agent(
        server, "echo", [{"type": "respond", "status": 201, "body": "{body}"}], wait_for_response=True
    )
    blocked_webhook = create_webhook_with_agent(
        server, "stuck", [{"type": "wait", "seconds": 600}], wait_for_response=True
    )

    with ThreadPoolExecutor(140) as pool:
        responses = pool.map(lambda number: server.send_delivery(echo_webhook, b"[%d]" % number), range(20))
        assert [(response.status_code, response.json()) for response in responses] == [
            (201, [n]) for n in range(20)
        ]

        callers = [pool.submit(server.send_delivery, blocked_webhook, b"{}") for _ in range(140)]
        overflow_callers = list(islice(as_completed(callers), 140 - MAX_WAITERS))
        assert {caller.result().status_code for caller in overflow_callers} == {202}
        server.call_api("DELETE", f"webhooks/{blocked_webhook['id']}/")
        assert Counter(caller.result().status_code for caller in callers)[404] == MAX_WAITERS


def test_rejection_reaches_client_that_sends_full_body_before_reading(server):
    path = server.call_api("POST", "webhooks/", {"name": "Oversized", "auth": "none"})["url"].removeprefix(
        server.url
    )
    connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
    large_body = bytes(20 * 2**20)
    for target, body, status in [
        (path, large_body, 413),
        (path, iter([large_body]), 413),
        (path + "x", large_body, 404),
        (path, b"", 200),
    ]:
        connection.request("POST", target, body)
        assert json.load(connection.getresponse())["code"] == status


def test_webhook_page_curl_example_delivers_and_history_escapes_body(server, page):
    page.goto("/admin/webhooks/new/")
    page.locator("[name=name]").fill("Shop in a browser")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("No deliveries yet.")).to_be_visible()
    secret, url, curl = page.locator("[data-text]").all_text_contents()
    assert url not in page.inner_text("main")

    subprocess.run(
        ["sh", "-c", curl],
        env={"PATH": os.environ["PATH"], "SECRET": secret},
        capture_output=True,
        check=True,
    )
    expect(page.get_by_text("id: ORD-1 · email: ada@example.com · total: 120")).to_be_visible()

    markup = "<img src=x onerror=document.title='owned'><b>bold</b>"
    server.send_delivery(
        {"url": url, "secret": secret}, f'{{"{markup}": "{markup}", "id": 8202522731445525542}}'.encode()
    )
    expect(page.locator("#history")).to_contain_text(markup)
    expect(page.get_by_label("Contains")).to_be_visible()
    page.reload()
    assert secret not in page.content()
    page.locator("#history a").first.click()
    expect(page.get_by_text(markup, exact=True)).to_have_count(2)
    expect(page.get_by_text("8202522731445525542", exact=True)).to_be_visible()
    assert page.locator(".nd-data img, .nd-data b").count() == 0
