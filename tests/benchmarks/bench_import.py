"""Importing 100,000 rows while a webhook is called, and a lookup by email at two sizes."""

import time
from statistics import median

from tests.benchmarks.harness import measure_median_ms, report_metric, scale_count, start_server
from tests.support.resource_usage import get_peak_memory_mb

SMALL_ROW_COUNT = scale_count(10_000)
LARGE_ROW_COUNT = scale_count(100_000)


def generate_person_rows(count, domain):
    yield "Name,Email,Phone,Job title,Score,Status,Organization,Created\n"
    for index in range(count):
        yield f"Person {index},p{index}@{domain},+420 {index:09},Buyer,{index % 100},New,Company {index % 1000},2026-01-04\n"


def import_rows(server, type_key, lines, on_poll=lambda: None):
    file = {"file": ("rows.csv", "".join(lines))}
    started_at = time.perf_counter()
    headers = {"Authorization": f"Bearer {server.key}"}
    job = server.http.post(
        f"{server.url}/api/v1/imports/", {"type": type_key}, files=file, headers=headers
    ).json()
    while job["status"] == "running":
        on_poll()
        time.sleep(0.2)
        job = server.call_api("GET", f"imports/{job['id']}/")
    assert (job["status"], job["errors"]) == ("done", []), job
    return job, time.perf_counter() - started_at


def measure_lookup_ms(server, type_key):
    """Time an upsert that matches an existing record and changes no value."""
    body = {"type": type_key, "match_on": "email", "records": [{"values": {"email": "P0@example.com"}}]}
    assert server.call_api("POST", "records/bulk/", body)["unchanged"] == 1
    return measure_median_ms(lambda: server.call_api("POST", "records/bulk/", body), sample_count=51)


def main() -> None:
    with start_server() as server:
        webhook = server.call_api("POST", "webhooks/", {"name": "Pings"})
        latencies_ms = []
        import_rows(server, "organization", ["Name\n", *(f"Company {index}\n" for index in range(1000))])
        import_rows(server, "lead", generate_person_rows(SMALL_ROW_COUNT, "example.com"))
        report_metric(
            f"Lookup by email among {SMALL_ROW_COUNT:,} records, through the API",
            measure_lookup_ms(server, "lead"),
            "ms",
        )
        report_metric(
            f"Peak memory of the server after importing {SMALL_ROW_COUNT:,} rows",
            get_peak_memory_mb(server.processes[0]),
            "MB",
        )

        def measure_delivery():
            latencies_ms.append(
                measure_median_ms(
                    lambda: server.send_delivery(webhook, b"{}").raise_for_status(), sample_count=1
                )
            )

        job, seconds = import_rows(
            server, "lead", generate_person_rows(LARGE_ROW_COUNT, "example.org"), measure_delivery
        )
        assert job["created"] == LARGE_ROW_COUNT
        report_metric(
            f"Import of {LARGE_ROW_COUNT:,} rows of 8 columns, each linked to an organization", seconds, "s"
        )
        report_metric("A webhook's answer meanwhile, median", median(latencies_ms), "ms")
        report_metric("A webhook's answer meanwhile, longest", max(latencies_ms), "ms")
        report_metric(
            f"Peak memory of the server after importing {LARGE_ROW_COUNT:,} rows",
            get_peak_memory_mb(server.processes[0]),
            "MB",
        )
        report_metric(
            f"Lookup by email among {SMALL_ROW_COUNT + LARGE_ROW_COUNT:,} records, through the API",
            measure_lookup_ms(server, "lead"),
            "ms",
        )
        job, seconds = import_rows(server, "lead", generate_person_rows(LARGE_ROW_COUNT, "example.org"))
        assert job["unchanged"] == LARGE_ROW_COUNT
        report_metric("The same import again", seconds, "s")
