"""Memory stays bounded while large bodies are received, routed and executed."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.resource_usage import get_peak_memory_mb
from tests.support.server import wait_until

DELIVERY_COUNT = 100
SENDER_COUNT = 64
MAX_GROWTH_MB = 300


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak memory is read from /proc")
def test_memory_is_bounded_for_concurrent_large_deliveries(make_server):
    server = make_server().start()
    webhook = server.call_api("POST", "webhooks/", {"name": "Large"})
    step = {"type": "set", "values": {"last": "{body.items.19999.sku}"}}
    server.create_agent("large", [{"kind": "webhook", "webhook": webhook["slug"]}], [step], flood_limit=None)
    items = [{"sku": f"SKU-{index}", "qty": index, "price": 1.5} for index in range(20_000)]
    body = json.dumps({"items": items}).encode()
    initial_mb = get_peak_memory_mb(server.processes[0])

    with ThreadPoolExecutor(SENDER_COUNT) as pool:
        responses = list(pool.map(lambda _: server.send_delivery(webhook, body), range(DELIVERY_COUNT)))
    assert {response.status_code for response in responses} == {200}
    wait_until(lambda: server.count_runs("large") == DELIVERY_COUNT, "the runs", 120, 0.5)

    assert server.call_api("GET", "runs/?page_size=1")["results"][0]["output"] == {"last": "SKU-19999"}
    assert get_peak_memory_mb(server.processes[0]) - initial_mb < MAX_GROWTH_MB
