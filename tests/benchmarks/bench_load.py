"""Heavy loads within the stated limits: how long an unrelated webhook waits for its run, and what ten times the size costs.

A case prepares a server for `size`, and returns the function that applies the load and waits for its end.
BENCH_CASES=stalled_uploads,split_list selects cases.
"""

import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from operator import sub

from tests.benchmarks.bench_import import import_rows
from tests.benchmarks.harness import report_metric, scale_count, start_server
from tests.benchmarks.peers import ProductTarget, measure_run_latency_ms
from tests.benchmarks.split_lists import STOP, create_split_webhook, send_list, wait_until_routed
from tests.support.documents import build_rule_group, build_sweep_trigger
from tests.support.http_server import FakeHttpServer
from tests.support.resource_usage import get_cpu_seconds, list_process_tree
from tests.support.server import wait_until

AGENT_COUNT = 20
MAX_LIST_SIZE = 10_000
PROBE_INTERVAL_SECONDS = 0.5
SET = [{"type": "set", "values": {"done": True}}]


def wait_for_runs(server, slug, run_count, status="succeeded"):
    wait_until(lambda: server.count_runs(slug, status) == run_count, timeout_seconds=1800, poll_interval=0.5)


def send_lists(server, webhook, item_count, item=0):
    for offset in range(0, item_count, MAX_LIST_SIZE):
        send_list(server, webhook, min(MAX_LIST_SIZE, item_count - offset), item)


def prepare_runs(server, run_count, steps, *, item=0, trigger=None, **options):
    """Return the load of `run_count` runs of one agent."""
    webhook = create_split_webhook(server, "load", 1, steps, trigger, **options)

    def apply_load():
        send_lists(server, webhook, run_count, item)
        wait_for_runs(server, "load-0", run_count)

    return apply_load


def build_hanging_steps(stack, *, connection_count):
    # The connections wait in the backlog of a socket that accepts none.
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=connection_count))
    return [{"type": "http", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/", "timeout_seconds": 120}]


def import_leads(server, row_count, title="Buyer"):
    rows = (f"Person {index},p{index}@example.com,{title}\n" for index in range(row_count))
    import_rows(server, "lead", ["Name,Email,Job title\n", *rows])
    wait_until_routed(server, "change")


def prepare_split_list(server, size, stack):
    webhook = create_split_webhook(server, "list", AGENT_COUNT)
    return lambda: (send_list(server, webhook, size), wait_until_routed(server))


def prepare_split_list_with_rules(server, size, stack):
    conditions = build_rule_group(*(("item", "gt", index) for index in range(60)), match="any")
    webhook = create_split_webhook(server, "list", AGENT_COUNT, STOP, {"conditions": conditions})
    return lambda: (send_list(server, webhook, size), wait_until_routed(server))


def prepare_disabled_backlog(server, size, stack):
    # The first run hangs, so all others stay queued.
    steps = build_hanging_steps(stack, connection_count=10)
    send_lists(server, create_split_webhook(server, "queue", 1, steps, concurrency=1, flood_limit=None), size)
    wait_until_routed(server)

    def apply_load():
        server.call_api("PATCH", "agents/queue-0/", {"enabled": False})
        wait_for_runs(server, "queue-0", 0, "queued")

    return apply_load


def prepare_import_under_sweeps(server, size, stack):
    import_leads(server, size)
    for index in range(AGENT_COUNT):
        trigger = build_sweep_trigger("lead", ("job_title", "is", "Buyer"))
        server.create_agent(f"sweep-{index}", [trigger], STOP)
        server.call_api("POST", f"agents/sweep-{index}/run/", {})
    return lambda: import_leads(server, size, "Seller")


def prepare_stalled_uploads(server, size, stack):
    path = server.call_api("POST", "webhooks/", {"name": "Stalled"})["url"].removeprefix(server.url)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 500000\r\n\r\n{{"

    def apply_load():
        for _ in range(size):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(head.encode())
        time.sleep(3)

    return apply_load


def prepare_hanging_requests(server, size, stack):
    steps = build_hanging_steps(stack, connection_count=size * 7)
    webhook = create_split_webhook(server, "hanging", 7, steps, concurrency=1000, flood_limit=None)

    def apply_load():
        send_list(server, webhook, size)
        wait_for_runs(server, "hanging-6", size, "running")
        time.sleep(3)

    return apply_load


def prepare_code_steps(server, size, stack):
    source = "total = 0\nfor number in range(5_000_000): total += 1\ntotal"
    return prepare_runs(server, size, [{"type": "code", "source": source}], concurrency=1000)


def prepare_calls_in_loop(server, size, stack):
    server.create_agent("callee", [{"kind": "callable"}], SET)
    steps = [{"type": "for_each", "items": "{item}", "steps": [{"type": "call", "agent": "callee"}]}]
    return prepare_runs(server, 1, steps, item=[0] * size)


def prepare_runs_on_one_record(server, size, stack):
    import_leads(server, 1)
    lookup = {"path": "item", "record_type": "lead", "by": "email"}
    return prepare_runs(server, size, SET, item="p0@example.com", trigger={"lookup": lookup})


def prepare_field_deletion(server, size, stack):
    server.call_api("PATCH", "record-types/lead/", {"fields": [{"key": "code"}]})
    import_rows(server, "lead", ["Name,Code\n", *(f"Person {index},{index}\n" for index in range(size))])
    wait_until_routed(server, "change")
    return lambda: server.call_api("DELETE", "record-types/lead/fields/code/")


def prepare_record_searches(server, size, stack):
    import_leads(server, 10_000)
    conditions = build_rule_group(("job_title", "contains", "Seller"))
    return prepare_runs(
        server, size, [{"type": "find_records", "record_type": "lead", "conditions": conditions}]
    )


def prepare_blocked_runs(server, size, stack):
    steps = [{"type": "wait", "seconds": 3600}]
    webhook = create_split_webhook(server, "limited", 1, steps, daily_limit=1)
    return lambda: (send_lists(server, webhook, size), wait_until_routed(server), time.sleep(1))


def prepare_large_deliveries(server, size, stack):
    target = ProductTarget(server, "large", SET)
    body = json.dumps({"items": [{"sku": f"SKU-{index}", "price": 1.5} for index in range(28_000)]}).encode()

    def apply_load():
        with ThreadPoolExecutor(64) as pool:
            pool.map(lambda _: server.send_delivery(vars(target), body), range(size))
        wait_for_runs(server, "large", size)

    return apply_load


def prepare_large_posts_in_loop(server, size, stack):
    service = stack.enter_context(FakeHttpServer())
    post_step = {"type": "http", "method": "POST", "url": service.url, "body": "{input.item.text}"}
    steps = [{"type": "for_each", "items": "{input.item.rounds}", "steps": [post_step]}]
    return prepare_runs(server, 1, steps, item={"text": "x" * 500_000, "rounds": [0] * size})


def prepare_yaml_aliases(server, size, stack):
    content = f"text: &text {'x' * 100_000}\ncopies: [{', '.join(['*text'] * size)}]"

    def apply_load():
        response = server.send_request("POST", "agents/apply/", {"yaml": content})
        assert "aliases spelled out" in response.text, response.text

    return apply_load


SIZES_BY_CASE = {
    prepare_split_list: 10_000,
    prepare_split_list_with_rules: 10_000,
    prepare_disabled_backlog: 150_000,
    prepare_import_under_sweeps: 30_000,
    prepare_stalled_uploads: 500,
    prepare_hanging_requests: 100,
    prepare_code_steps: 50,
    prepare_calls_in_loop: 10_000,
    prepare_runs_on_one_record: 10_000,
    prepare_field_deletion: 100_000,
    prepare_record_searches: 1000,
    prepare_blocked_runs: 50_000,
    prepare_large_deliveries: 100,
    prepare_large_posts_in_loop: 1000,
    prepare_yaml_aliases: 3000,
}


def list_cpu_seconds(server):
    web_process, worker_process = list_process_tree(server.processes[0])[:2]
    return [sum(web_process.cpu_times()[:2]), get_cpu_seconds(worker_process)]


def measure_case(prepare_case, size):
    """Return the busier process's CPU seconds, because the other one mostly answers polls, and the slowest run's seconds."""
    with start_server(NIGHTDESK_ALLOWED_NETWORKS="127.0.0.1/32") as server, ExitStack() as stack:
        target = ProductTarget(server, "unrelated")
        apply_load = prepare_case(server, size, stack)
        measure_run_latency_ms(target, sample_count=1)
        initial_cpu_seconds = list_cpu_seconds(server)
        future = stack.enter_context(ThreadPoolExecutor(1)).submit(apply_load)
        latencies_ms = [measure_run_latency_ms(target, sample_count=1)]
        while wait([future], PROBE_INTERVAL_SECONDS).not_done:
            latencies_ms.append(measure_run_latency_ms(target, sample_count=1))
        future.result()
        return max(map(sub, list_cpu_seconds(server), initial_cpu_seconds, strict=True)), max(
            latencies_ms
        ) / 1000


def main() -> None:
    selected_names = os.environ.get("BENCH_CASES", "").split(",")
    for prepare_case, full_size in SIZES_BY_CASE.items():
        name = prepare_case.__name__.removeprefix("prepare_")
        if selected_names != [""] and name not in selected_names:
            continue
        size = scale_count(full_size, minimum=10)
        small_cpu_seconds, _ = measure_case(prepare_case, size // 10)
        cpu_seconds, latency_seconds = measure_case(prepare_case, size)
        report_metric(f"{name}, {size:,}: slowest unrelated run", latency_seconds, "s")
        report_metric(
            f"  CPU time of {cpu_seconds:.1f} s, against a tenth", cpu_seconds / small_cpu_seconds, "times"
        )
