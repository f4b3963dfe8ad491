"""`serve` and its worker process stop together, so that a supervisor restarts both."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from tests.support.resource_usage import list_process_tree
from tests.support.server import wait_until

pytestmark = pytest.mark.slow


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start_waiting_request(server, executor, *, wait_seconds):
    """Return the future of a delivery whose sender waits for a suspended run."""
    webhook = server.call_api("POST", "webhooks/", {"name": "Slow", "wait_for_response": True})
    steps = [{"type": "wait", "seconds": wait_seconds}, {"type": "respond", "status": 201, "body": "done"}]
    server.create_agent("slow", [{"kind": "webhook", "webhook": "slow"}], steps)
    response = executor.submit(server.send_delivery, webhook, b"{}")
    wait_until(lambda: server.count_runs("slow", "waiting") or response.done(), "the run to suspend")
    return response


def test_worker_process_exits_with_killed_server(make_server):
    server = make_server().start()
    web_process, worker_process = list_process_tree(server.processes[0])

    web_process.kill()

    wait_until(lambda: has_exited(worker_process), "the worker process to exit")
    assert server.start().http.get(f"{server.url}/readyz").json() == {"status": "ready"}


def test_server_exits_without_draining_requests_after_worker_process_is_killed(make_server):
    server = make_server().start()
    _, worker_process = list_process_tree(server.processes[0])

    with ThreadPoolExecutor(1) as executor:
        response = start_waiting_request(server, executor, wait_seconds=20)
        worker_process.kill()

        assert isinstance(response.exception(), requests.ConnectionError)
    assert server.processes[0].wait(60) == 1
    assert f"The worker process {worker_process.pid} has exited" in server.log


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_process_group_completes_request_that_waits_for_run(make_server, signal_number):
    server = make_server().start()
    _, worker_process = list_process_tree(server.processes[0])

    with ThreadPoolExecutor(1) as executor:
        response = start_waiting_request(server, executor, wait_seconds=3)
        os.killpg(server.processes[0].pid, signal_number)

        assert (response.result().status_code, response.result().text) == (201, "done")
    assert server.processes[0].wait(60) == 0
    assert has_exited(worker_process)
    assert "Traceback" not in server.log
    assert "has exited" not in server.log


def test_terminating_worker_process_stops_server(make_server):
    server = make_server().start()
    _, worker_process = list_process_tree(server.processes[0])

    worker_process.terminate()

    assert server.processes[0].wait(60) == 0
    assert has_exited(worker_process)


def test_stopped_server_leaves_no_frozen_worker_process(make_server):
    server = make_server().start()
    web_process, worker_process = list_process_tree(server.processes[0])
    worker_process.suspend()

    web_process.terminate()

    assert server.processes[0].wait(60) == 0
    assert has_exited(worker_process)


def test_port_bound_during_startup_is_the_only_reported_error(make_server):
    server = make_server()
    process = server.spawn_process("--port", str(server.port), "--demo")
    # The demo's records take far longer than this poll interval.
    wait_until(lambda: "Sign in as admin" in server.log, "the first port check to pass", poll_interval=0.005)

    with socket.create_server(("127.0.0.1", server.port)):
        assert process.wait(120) == 1

    assert f"Cannot listen on 127.0.0.1:{server.port}" in server.log
    assert "has exited" not in server.log
