"""Input that exceeds each documented limit, sent to a real server with a memory limit."""

import gzip
import resource
from functools import reduce

import pytest

from tests.support.resource_usage import list_process_tree
from tests.support.server import wait_until

MIB = 2**20
# Limit RLIMIT_DATA, not address space: threads and allocators reserve far more address space than they use.
MEMORY_HEADROOM_BYTES = 300 * MIB
SET_STEP = {"type": "set", "values": {"a": 1}}
RULE = {"field": "name", "op": "empty"}


def build_agent_document(*steps):
    return {"name": "Limits", "triggers": [{"kind": "on_demand"}], "steps": steps}


def limit_memory(process):
    """Call before each request: threads start on first use, and their stacks count towards RLIMIT_DATA."""
    for member in list_process_tree(process):
        used_bytes = member.memory_info().data
        member.rlimit(resource.RLIMIT_DATA, (used_bytes + MEMORY_HEADROOM_BYTES, resource.RLIM_INFINITY))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_oversized_input_returns_limit_error_and_server_stays_available(make_server, other_http_server):
    server = make_server(NIGHTDESK_ALLOWED_NETWORKS="127.0.0.1/32").start()
    webhook = server.call_api("POST", "webhooks/", {"name": "Limits"})

    def post_request(path, content_type="application/json", **body):
        limit_memory(server.processes[0])
        headers = {"Authorization": f"Bearer {server.key}", "Content-Type": content_type}
        return server.http.post(f"{server.url}/api/v1/{path}", headers=headers, timeout=60, **body)

    def search_records(conditions):
        return post_request("records/search/", json={"type": "deal", "conditions": conditions})

    def get_step_error(step, run_input=None):
        limit_memory(server.processes[0])
        slug = server.call_api("POST", "agents/", build_agent_document(step))["slug"]
        [run] = server.call_api("POST", f"agents/{slug}/run/", {"input": run_input})["runs"]
        wait_until(
            lambda: server.call_api("GET", f"runs/?agent={slug}&status=failed")["count"], "the run to fail"
        )
        return server.call_api("GET", f"runs/{run}/")["error"]

    def upload_csv(content):
        return post_request("imports/", None, data={"type": "deal"}, files={"file": ("deals.csv", content)})

    def get_import_error(content):
        job = upload_csv(content).json()["id"]
        return wait_until(
            lambda: server.call_api("GET", f"imports/{job}/")["error"],
            "the import to fail",
            poll_interval=0.3,
        )

    assert "items" in get_step_error(
        {"type": "for_each", "items": "{input}", "steps": [SET_STEP]}, [0] * 10_001
    )
    nested = reduce(lambda inner, _: {"rules": [inner]}, range(11), RULE)
    rejections = [
        (post_request("records/", data=b"[" * 101 + b"]" * 101), 400, "100 deep"),
        (post_request("records/", data=b"[" * 200_000), 400, "100 deep"),
        (post_request("records/", data=b"[" + b"{}," * 6 * MIB + b"0]"), 413, "250,000 values"),
        (post_request("records/", json={"type": "none", "values": {"name": '",' * 300_000}}), 400, "none"),
        (post_request("records/", data=b" " * 21 * MIB), 413, "20 MiB"),
        (
            post_request("records/bulk/", json={"type": "deal", "records": [{}] * 100_000}),
            400,
            "1,000 records",
        ),
        (post_request("runs/cancel/", json={"ids": [0] * 200_000}), 400, "10,000 ids"),
        (search_records(nested), 400, "10 deep"),
        (search_records({"rules": [RULE] * 50_000}), 400, "200 rules"),
        (post_request("agents/", json=build_agent_document(*[SET_STEP] * 201)), 400, "200 steps"),
        (
            post_request(
                "agents/",
                json=build_agent_document({"type": "for_each", "items": [1], "steps": [SET_STEP] * 50_000}),
            ),
            400,
            "200 steps",
        ),
        (
            post_request(
                "agents/",
                json=build_agent_document({"type": "find_records", "record_type": "deal", "limit": 10_001}),
            ),
            400,
            "10",
        ),
        (server.send_delivery(webhook, b"[" * 500_000), 400, "100 deep"),
        (server.send_delivery(webhook, b" " * (MIB + 1)), 413, "1 MiB"),
        (
            server.send_delivery(webhook, gzip.compress(bytes(MIB)) * 900, **{"Content-Encoding": "gzip"}),
            413,
            "1 MiB",
        ),
        (upload_csv(bytes(200 * MIB + 1)), 400, "200 MB"),
    ]
    assert [
        (response.status_code, response.text[:200])
        for response, expected_status, expected_message in rejections
        if response.status_code != expected_status or expected_message not in response.text
    ] == []

    other_http_server.responder = lambda request: (200, {}, b"x" * (5 * MIB + 1))
    assert "5 MiB" in get_step_error({"type": "http", "method": "GET", "url": other_http_server.url})
    assert "10,000" in get_step_error(
        {"type": "for_each", "items": "{input}", "steps": [SET_STEP]}, [0] * 200_000
    )
    assert "10 MiB" in get_step_error({"type": "set", "values": {"a": ["{input.a}"] * 11}}, {"a": "x" * MIB})
    assert "10 MiB" in get_step_error({"type": "set", "values": {"a": "{input.a}" * 1000}}, {"a": "x" * MIB})
    assert "1,000,000 rows" in get_import_error(b"name\n" + b"a\n" * 1_000_001)

    assert server.send_delivery(webhook, b"{}").status_code == 200
    assert "Traceback" not in server.log and webhook["url"].rpartition("/")[2] not in server.log


def test_loop_fails_when_total_output_exceeds_limit(make_agent, api, run_until_idle):
    copy_step = {"type": "set", "values": {"a": ["{input.a}"] * 9}}
    loop = {"type": "for_each", "items": list(range(10_000)), "steps": [copy_step, SET_STEP]}
    make_agent([{"kind": "on_demand"}], [loop], slug="copies")
    api.post("agents/copies/run/", {"input": {"a": "x" * MIB}})
    run_until_idle()

    [run] = api.get("runs/?status=failed").json()["results"]
    assert "200 MiB" in run["error"]
