"""CPU time and query count of each feature's pages, API and commands, at a usual size and ten times that.

BENCH_CASES=teams,merge selects cases by name.
"""

import logging
import os
from pathlib import Path

import django

from tests.benchmarks.harness import scale_count

WARM_UP_SIZE = 2


def setup_django():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from config.server.gc_tuning import raise_gc_thresholds

    raise_gc_thresholds()
    logging.disable(logging.INFO)


def report_cases():
    from config.server.gc_tuning import freeze_gc
    from tests.benchmarks.features import agent_cases, authorization_cases, step_cases, workspace_cases  # noqa: F401
    from tests.benchmarks.features.runner import CASES, run_case

    for name in os.environ.get("BENCH_CASES", ",".join(CASES)).split(","):
        case = CASES[name]
        size = scale_count(case.usual_size, minimum=WARM_UP_SIZE)
        # Imports and template compilation happen once per process.
        run_case(case, WARM_UP_SIZE)
        freeze_gc()
        usual_costs = run_case(case, size)
        large_costs = run_case(case, size * 10)
        print(f"{name}: {size:,} and {size * 10:,} {case.unit}")
        for interface, usual in usual_costs.items():
            large = large_costs[interface]
            print(
                f"  {interface:<44} {usual.cpu_ms:>7,.0f} ms {large.cpu_ms:>7,.0f} ms"
                f" {large.cpu_ms / usual.cpu_ms:>5.1f}x {usual.query_count:>6,} {large.query_count:>6,} queries",
                flush=True,
            )


def main():
    setup_django()
    from django.db import connection
    from django.test.utils import setup_databases, teardown_databases

    from tests.support.database_template import copy_sqlite_template

    if is_sqlite := connection.vendor == "sqlite":
        copy_sqlite_template(Path(connection.settings_dict["TEST"]["NAME"]))
    databases = setup_databases(verbosity=0, interactive=False, keepdb=is_sqlite, serialized_aliases=set())
    try:
        report_cases()
    finally:
        teardown_databases(databases, verbosity=0)
