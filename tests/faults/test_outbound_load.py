"""One agent's outbound load does not stop other work. Each test uses real worker processes."""

import json
import threading

import pytest

from tests.support.http_server import FakeHttpServer
from tests.support.mail import FakeSmtpServer
from tests.support.server import ServerInstance, wait_until

pytestmark = pytest.mark.slow

HTTP_TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def mail_server():
    with FakeSmtpServer() as service:
        yield service


@pytest.fixture(scope="module")
def server(tmp_path_factory, mail_server):
    with ServerInstance(
        tmp_path_factory.mktemp("outbound"),
        NIGHTDESK_ALLOWED_NETWORKS="127.0.0.1/32",
        EMAIL_URL="smtp://{}:{}".format(*mail_server.server_address),
    ) as instance:
        yield instance.start()


@pytest.fixture
def hanging_server():
    """It answers only once `release_event` is set."""
    with FakeHttpServer() as service:
        service.release_event = threading.Event()
        service.responder = lambda request: service.release_event.wait() and (200, {}, {})
        yield service
        service.release_event.set()


def start_runs(server, slug, steps, run_count, concurrency=1000):
    webhook = server.call_api("POST", "webhooks/", {"name": slug})
    trigger = {"kind": "webhook", "webhook": webhook["slug"], "split": "items"}
    server.create_agent(slug, [trigger], steps, concurrency=concurrency, flood_limit=None)
    body = json.dumps({"items": [{"number": number} for number in range(run_count)]})
    assert server.send_delivery(webhook, body.encode()).ok


def wait_for_runs(server, slug, run_count):
    wait_until(lambda: server.count_runs(slug) == run_count, f"the runs of {slug}", 180, poll_interval=0.3)


def build_http_step(url, **overrides):
    return {"type": "http", "method": "POST", "url": url, "timeout_seconds": HTTP_TIMEOUT_SECONDS} | overrides


def test_hanging_requests_do_not_block_another_agent_or_an_import(server, hanging_server, other_http_server):
    slugs = [f"hanging-{number}" for number in range(7)]
    for slug in slugs:
        start_runs(server, slug, [build_http_step(hanging_server.url)], 40)
    wait_until(lambda: len(hanging_server.received) == 280, "all requests to be sent")

    start_runs(server, "healthy", [build_http_step(other_http_server.url)], 1)
    wait_for_runs(server, "healthy", 1)
    response = server.http.post(
        f"{server.url}/api/v1/imports/",
        data={"type": "person"},
        files={"file": ("people.csv", b"Name,Email\nAda,ada@example.com\n")},
        headers={"Authorization": f"Bearer {server.key}"},
    )
    import_path = f"imports/{response.json()['id']}/"
    wait_until(lambda: server.call_api("GET", import_path)["status"] == "done", "the import")

    assert [server.count_runs(slug, "running") for slug in slugs] == [40] * 7
    hanging_server.release_event.set()
    for slug in slugs:
        wait_for_runs(server, slug, 40)
    assert len(hanging_server.received) == 280


def test_backlogs_of_two_agents_do_not_block_another_agent(server, hanging_server, other_http_server):
    slugs = ["backlog-0", "backlog-1"]
    for slug in slugs:
        start_runs(server, slug, [build_http_step(hanging_server.url)], 300, concurrency=40)
    wait_until(lambda: len(hanging_server.received) == 80, "the first requests to be sent")

    start_runs(server, "beside-backlog", [build_http_step(other_http_server.url)], 1)
    wait_for_runs(server, "beside-backlog", 1)

    assert [server.count_runs(slug, "queued") for slug in slugs] == [260, 260]
    for slug in slugs:
        server.call_api("POST", f"runs/cancel/?agent={slug}")


def test_request_on_the_event_loop_times_out(server, hanging_server):
    start_runs(server, "timeout", [build_http_step(hanging_server.url, timeout_seconds=1)], 1)

    [run] = wait_until(lambda: server.call_api("GET", "runs/?agent=timeout&status=failed")["results"])

    assert "did not finish answering in time" in run["error"]


def test_run_cancelled_during_a_request_sends_no_further_request(server, hanging_server, other_http_server):
    steps = [build_http_step(hanging_server.url), build_http_step(other_http_server.url)]
    start_runs(server, "cancelled", steps, 3)
    wait_until(lambda: len(hanging_server.received) == 3)
    run = server.call_api("GET", "runs/?agent=cancelled")["results"][0]

    server.call_api("POST", f"runs/{run['id']}/cancel/")
    hanging_server.release_event.set()
    wait_for_runs(server, "cancelled", 2)

    assert len(other_http_server.received) == 2
    assert server.count_runs("cancelled", "cancelled") == 1


def test_concurrent_runs_that_mix_code_searches_and_email_send_each_message_once(server, mail_server):
    steps = [
        {"id": "address", "type": "code", "source": "f'user{item[\"number\"]}@example.com'"},
        {"type": "find_records", "record_type": "person"},
        {"type": "notify", "to": [{"email": "{steps.address}"}], "subject": "Hello", "message": "Hello"},
    ]

    start_runs(server, "mixed", steps, 48)
    wait_for_runs(server, "mixed", 48)

    assert sorted(message["To"] for message in mail_server.received) == sorted(
        f"user{number}@example.com" for number in range(48)
    )
