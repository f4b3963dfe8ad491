"""One interface for Nightdesk and the baseline: a URL that accepts orders, and a count of finished runs."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median

import requests

from tests.support.burst import send_burst
from tests.support.server import (
    POSTGRES_URL,
    create_temporary_database,
    find_free_port,
    start_temporary_redis,
    wait_until,
)

BASELINE_POSTGRES = (
    os.environ.get("BENCH_POSTGRES") or POSTGRES_URL or "postgres://postgres@127.0.0.1:5432/postgres"
)
TAG_BIG_ORDERS = [
    {
        "type": "if",
        "conditions": {"rules": [{"field": "body.total", "op": "gt", "value": 100}]},
        "then": [{"type": "set", "values": {"order": "{body.id}", "size": "big"}}],
    }
]


def build_order_body(item_count=5):
    """Each item adds about 90 bytes."""
    name = uuid.uuid4().hex
    items = [
        {"sku": f"SKU-{1000 + index}", "name": "Mechanical keyboard, brown", "qty": index, "price": 49.9}
        for index in range(item_count)
    ]
    customer = {"id": name[:12], "name": "Ada Lovelace", "email": f"{name}@example.com", "tier": "gold"}
    return json.dumps({"id": name, "total": 249.5, "customer": customer, "items": items}).encode()


class ProductTarget:
    def __init__(self, server, slug, steps=TAG_BIG_ORDERS, **trigger):
        webhook = server.call_api("POST", "webhooks/", {"name": slug})
        server.create_agent(slug, [{"kind": "webhook", "webhook": webhook["slug"], **trigger}], steps)
        self.server = server
        self.slug = slug
        self.url = webhook["url"]
        self.secret = webhook["secret"]

    def get_progress(self):
        page = self.server.call_api("GET", f"runs/?agent={self.slug}&status=succeeded&page_size=1")
        return page["count"], page["results"] and page["results"][0]["finished_at"]


class BaselineTarget:
    secret = "secret"

    def __init__(self, port):
        self.base_url = f"http://127.0.0.1:{port}"
        self.url = f"http://127.0.0.1:{port}/hook"

    def get_progress(self):
        response = requests.get(f"{self.base_url}/progress", proxies={"http": ""}).json()
        return response["count"], response["last"]


@contextmanager
def start_baseline():
    with ExitStack() as stack:
        database = stack.enter_context(create_temporary_database(BASELINE_POSTGRES))
        broker = stack.enter_context(start_temporary_redis())
        env = os.environ | {"DATABASE_URL": database, "CELERY_BROKER_URL": broker}
        port = find_free_port()
        process_options = {
            "cwd": Path(__file__).parent,
            "env": env,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        subprocess.run([sys.executable, "baseline.py"], check=True, **process_options)
        for command in (
            f"gunicorn baseline -w2 -b127.0.0.1:{port}",
            "celery -Abaseline worker -c2 --without-mingle --without-gossip",
        ):
            process = subprocess.Popen(
                [sys.executable, "-m", *command.split()], start_new_session=True, **process_options
            )
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        baseline = BaselineTarget(port)
        wait_until(baseline.get_progress, "the baseline")
        yield baseline


def measure_throughput(target, bodies, sender_count=16):
    """Send `bodies` and wait for every run. Return runs per second and the p99 acknowledgement latency in ms."""
    initial_count = target.get_progress()[0]
    started_at = time.time()
    ack_latencies = sorted(send_burst(target.url, target.secret, bodies, sender_count).values())
    assert len(ack_latencies) == len(bodies), f"only {len(ack_latencies)} of {len(bodies)} were accepted"
    time.sleep(0.05)
    wait_until(
        lambda: target.get_progress()[0] >= initial_count + len(bodies),
        "the runs",
        timeout_seconds=600,
        poll_interval=0.1,
    )
    return len(bodies) / (time.time() - started_at), ack_latencies[len(ack_latencies) * 99 // 100] * 1000


def measure_run_latency_ms(target, sample_count=9):
    def measure_latency_ms():
        time.sleep(0.1)
        body = build_order_body()
        initial_count = target.get_progress()[0]
        sent_at = time.time()
        send_burst(target.url, target.secret, [body], 1)
        time.sleep(0.1)
        wait_until(lambda: target.get_progress()[0] > initial_count)
        return (datetime.fromisoformat(target.get_progress()[1]).timestamp() - sent_at) * 1000

    return median(measure_latency_ms() for _ in range(sample_count))
