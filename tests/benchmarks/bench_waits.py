"""Idle CPU use, write latency and wakeup latency, before and after 100,000 runs wait for conditions."""

import itertools

from tests.benchmarks.harness import measure_median_ms, report_metric, scale_count, start_server
from tests.benchmarks.request_costs import report_request_costs
from tests.support.documents import build_rule_group
from tests.support.resource_usage import measure_cpu_percent
from tests.support.server import wait_until

RUN_COUNT = scale_count(100_000)
IDLE_SECONDS = scale_count(20, minimum=2)

SEED_SCRIPT = f"""
from runs.models import Run
from tests.support.history import seed_waiting_runs
seed_waiting_runs({RUN_COUNT}, prototype=Run.objects.latest("pk"))
"""


def wait_for_status(server, run_id, status):
    wait_until(lambda: server.call_api("GET", f"runs/{run_id}/")["status"] == status, poll_interval=0.005)


def start_waiting_run(server):
    """Return the ids of a new deal and of the run that waits for it."""
    deal_id = server.call_api("POST", "records/", {"type": "deal", "values": {"name": "Tea"}})["id"]
    [run_id] = server.call_api("POST", "agents/sla/run/", {"records": [deal_id]})["runs"]
    wait_for_status(server, run_id, "waiting")
    return deal_id, run_id


def report_costs(server, phase):
    waiting_runs = [start_waiting_run(server) for _ in range(12)]
    cpu_percent = measure_cpu_percent(server.processes[0], seconds=IDLE_SECONDS)
    report_metric(f"Idle processor, {phase}", cpu_percent, "% of a core")
    amounts = itertools.count()

    def update_amount():
        server.call_api("PATCH", f"records/{waiting_runs[0][0]}/", {"values": {"amount": next(amounts)}})

    def wake_run():
        deal_id, run_id = waiting_runs.pop()
        server.call_api("PATCH", f"records/{deal_id}/", {"values": {"stage": "Won"}})
        wait_for_status(server, run_id, "succeeded")

    report_metric(f"Write to a watched record, {phase}", measure_median_ms(update_amount), "ms")
    bodies = [{"values": {"amount": next(amounts)}} for _ in range(5)]
    path = f"/api/v1/records/{waiting_runs[0][0]}/"
    report_request_costs(server, f"Write to a watched record, {phase}", "PATCH", path, bodies)
    report_metric(f"Matching write to finished run, {phase}", measure_median_ms(wake_run), "ms")


def main() -> None:
    with start_server() as server:
        wait = {"type": "wait", "for": build_rule_group(("record.stage", "is", "Won"))}
        server.create_agent("sla", [{"kind": "on_demand", "record_type": "deal"}], [wait])
        report_costs(server, "few runs waiting")
        start_waiting_run(server)
        server.run_command("shell", "-c", SEED_SCRIPT)
        report_costs(server, f"{RUN_COUNT:,} runs waiting")
