"""How two router processes share the load, on PostgreSQL. No item matches, so their CPU time is spent on routing."""

from tests.benchmarks.harness import report_metric, scale_count, start_server
from tests.benchmarks.peers import ProductTarget, measure_run_latency_ms
from tests.benchmarks.split_lists import STOP, create_split_webhook, send_list, wait_until_routed
from tests.support.documents import build_rule_group
from tests.support.resource_usage import get_cpu_seconds
from tests.support.server import POSTGRES_URL


def main() -> None:
    if not POSTGRES_URL:
        print("Skipped: set DATABASE_URL to a PostgreSQL server.")
        return
    with start_server("--only", "web") as server:
        server.spawn_process("--only", "beat")
        workers = [server.spawn_process("--only", "worker") for _ in range(2)]
        trigger = {
            "conditions": build_rule_group(*(("item", "gt", index) for index in range(60)), match="any")
        }
        webhooks = [create_split_webhook(server, f"list{index}", 5, STOP, trigger) for index in range(4)]
        measure_run_latency_ms(ProductTarget(server, "warmup"))
        initial_seconds = list(map(get_cpu_seconds, workers))
        for webhook in webhooks:
            send_list(server, webhook, scale_count(10_000))
        wait_until_routed(server)
        for index, worker in enumerate(workers):
            report_metric(
                f"CPU time of router {index + 1}", get_cpu_seconds(worker) - initial_seconds[index], "s"
            )
