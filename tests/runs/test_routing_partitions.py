"""Several routers serve different partitions at once, and a partition without progress is reported."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from runs.models import PartitionState, Run
from runs.triggers import router
from runs.triggers.registry import ActiveTrigger
from tests.support.server import needs_cluster
from webhooks.models import Delivery


@pytest.fixture
def send_to(make_agent, make_webhook, deliver_payload):
    webhooks = {slug: make_webhook(name=slug) for slug in ("slow", "fast")}
    for slug, webhook in webhooks.items():
        make_agent([{"kind": "webhook", "webhook": webhook.slug}], [{"type": "stop"}], slug=slug)
    return lambda slug: deliver_payload(webhooks[slug], {}).json()["deliveryId"]


def route_batch():
    return router.route_next_batch(now=timezone.now())


def list_delivery_ids():
    return list(Run.objects.order_by("pk").values_list("delivery_id", flat=True))


@contextmanager
def block_router_in_evaluation(monkeypatch):
    """Start a router in another thread, which blocks in its first evaluation. Yield its future."""
    is_blocked = threading.Event()
    may_continue = threading.Event()

    def block_once(*_args):
        if not is_blocked.is_set():
            is_blocked.set()
            may_continue.wait(60)
        return True

    monkeypatch.setattr(ActiveTrigger, "accepts_event", block_once)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(route_batch)
        executor.submit(lambda: connection.close())
        try:
            assert is_blocked.wait(60)
            yield future
        finally:
            may_continue.set()


@pytest.mark.parametrize("second_router", ["thread", pytest.param("process", marks=needs_cluster)])
def test_blocked_partition_keeps_its_order_and_delays_no_other(
    transactional_db, send_to, monkeypatch, second_router
):
    first_id = send_to("slow")

    with block_router_in_evaluation(monkeypatch) as future, monkeypatch.context() as patch:
        if second_router == "process":
            patch.setattr("runs.triggers.partitions._is_requested_by_partition", {})
        second_id = send_to("slow")
        fast_id = send_to("fast")
        assert not route_batch()
        assert list_delivery_ids() == [fast_id]

    assert future.result(), (
        "The blocked router must be told about the delivery that the second router skipped."
    )
    route_batch()
    assert list_delivery_ids() == [fast_id, first_id, second_id]


@pytest.mark.parametrize("second_router", ["thread", pytest.param("process", marks=needs_cluster)])
def test_repeated_pass_does_not_request_claimed_partition(
    transactional_db, send_to, monkeypatch, second_router
):
    send_to("slow")

    with block_router_in_evaluation(monkeypatch) as future, monkeypatch.context() as patch:
        if second_router == "process":
            patch.setattr("runs.triggers.partitions._is_requested_by_partition", {})
        assert not router.route_next_batch(now=timezone.now(), is_notified=False)

    assert not future.result()


def test_webhooks_without_backlog_share_one_batch(send_to):
    delivery_ids = [send_to(slug) for slug in ("slow", "slow", "fast", "fast")]

    with CaptureQueriesContext(connection) as queries:
        assert not route_batch()

    assert sum("SET routed = TRUE" in query["sql"] for query in queries) == 1
    assert list_delivery_ids() == delivery_ids


def test_unroutable_delivery_is_isolated_from_shared_batch(send_to, monkeypatch):
    failing_id = send_to("slow")
    fast_id = send_to("fast")
    monkeypatch.setattr(
        ActiveTrigger, "accepts_event", lambda _trigger, event_id: 1 / (event_id - failing_id)
    )

    route_batch()

    assert list_delivery_ids() == [fast_id]
    assert Delivery.objects.get(status="failed").pk == failing_id


@needs_cluster
@pytest.mark.parametrize("offset", [timedelta(seconds=-1), timedelta(minutes=10)])
def test_lease_that_expired_or_predates_clock_step_is_replaced(send_to, offset):
    send_to("slow")
    route_batch()
    PartitionState.objects.update(lease="dead", leased_until=timezone.now() + offset)
    send_to("slow")

    route_batch()

    assert Run.objects.count() == 2


def test_partition_without_progress_is_reported(send_to, api, page_client, monkeypatch):
    monkeypatch.setattr("runs.triggers.stalls._recorded_at_by_partition", {})
    monkeypatch.setattr(router, "BATCH_SIZE", 1)
    for _ in range(2):
        send_to("slow")
    assert page_client.get("/readyz").json() == {"status": "ready"}
    Delivery.objects.update(received_at=timezone.now() - timedelta(seconds=100))

    assert page_client.get("/readyz").status_code == 200, "A process without workers still stores deliveries."
    monkeypatch.setattr("config.server.child_processes.WorkerProcess.is_started", True)
    monkeypatch.setattr("config.server.child_processes.WorkerProcess.is_ready", True)
    assert page_client.get("/readyz").status_code == 503
    assert "Routing has made no progress" in page_client.get("/admin/").text
    assert "\nnightdesk_routing_stall_seconds 1" in api.get("/metrics").text

    route_batch()

    assert Delivery.objects.filter(routed=False).exists()
    assert page_client.get("/readyz").json() == {"status": "ready"}
    assert "Routing has made no progress" not in page_client.get("/admin/").text
