"""python -m tests.benchmarks.soak [MINUTES]: the server's memory under the fault suite's mixed load."""

import sys
import time

from tests.benchmarks.harness import report_metric, start_server
from tests.faults.workload import Workload
from tests.support.http_server import FakeHttpServer
from tests.support.resource_usage import get_memory_mb

MINUTES = int(sys.argv[1]) if sys.argv[1:] else 20
EVENTS_PER_SECOND = 50

with start_server(NIGHTDESK_ALLOWED_NETWORKS="127.0.0.1/32") as server, FakeHttpServer() as http_server:
    workload = Workload(
        server, [server.port], http_server.url, seed=1, events=MINUTES * 60 * EVENTS_PER_SECOND
    )
    workload.start_sending(EVENTS_PER_SECOND)
    for minute in range(1, MINUTES + 1):
        time.sleep(60)
        report_metric(
            f"After {minute} min and {workload.acknowledged_count:,} events",
            get_memory_mb(server.processes[0]),
            "MB",
        )
    workload.stop_sending()
