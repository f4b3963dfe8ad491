"""Refreshing one credential from two processes."""

import threading

import pytest

from tests.support.processes import prepare_process
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

IMPORTS = """
from common.event_loop import sleep_cooperatively
from crm.oauth import tokens

def report_and_sleep(seconds):
    print("waiting", flush=True)
    sleep_cooperatively(seconds)

tokens.sleep_cooperatively = report_and_sleep
"""


def test_second_process_waits_for_refresh_and_uses_its_token(server, oauth_provider):
    credential = server.call_api(
        "POST", "credentials/", oauth_provider.build_credential(name="two-processes")
    )
    step = {"type": "http", "url": f"{oauth_provider.url}/me", "credential": "two-processes"}
    server.create_agent("two-processes", [{"kind": "on_demand"}], [step])
    may_respond = threading.Event()

    def respond_when_allowed(request):
        may_respond.wait(60)
        return oauth_provider.build_api_response(request)

    oauth_provider.responder = respond_when_allowed
    statement = f"print(tokens.load_authorized_credential({credential['id']}).access_token, flush=True)"

    with prepare_process(server, imports=IMPORTS, statement=statement) as second_process:
        server.call_api("POST", "agents/two-processes/run/", {})
        wait_until(oauth_provider.count_token_requests, "the worker's token request")
        second_process.start_statement()
        assert second_process.read_line() == "waiting"
        may_respond.set()
        while (token := second_process.read_line()) == "waiting":
            pass
    wait_until(lambda: server.count_runs("two-processes"))

    assert {token} == oauth_provider.store.access_tokens
    assert oauth_provider.count_token_requests() == 1
