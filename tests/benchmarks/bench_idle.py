"""Startup time, and the CPU and memory use of an idle installation."""

import time

from tests.benchmarks.harness import report_metric, start_server
from tests.support.resource_usage import get_memory_mb, measure_cpu_percent


def main() -> None:
    started_at = time.perf_counter()
    with start_server() as server:
        report_metric("First start, with migrations, to ready", time.perf_counter() - started_at, "s")
        server.kill()
        started_at = time.perf_counter()
        server.start()
        report_metric("A later start, to ready", time.perf_counter() - started_at, "s")
        time.sleep(3)
        process = server.processes[0]
        report_metric("Processor, over 20 s", measure_cpu_percent(process, seconds=20), "% of a core")
        report_metric("Memory", get_memory_mb(process), "MB")
