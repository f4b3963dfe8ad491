"""Deliveries whose list is split into runs: the quickest way to create many."""

import json

from tests.support.server import wait_until

STOP = [{"type": "stop"}]


def create_split_webhook(server, name, agent_count, steps=STOP, trigger=None, **options):
    """The agents have the slugs `NAME-0`, `NAME-1` and so on."""
    webhook = server.call_api("POST", "webhooks/", {"name": name})
    triggers = [{"kind": "webhook", "webhook": webhook["slug"], "split": "items", **(trigger or {})}]
    for index in range(agent_count):
        server.create_agent(f"{name}-{index}", triggers, steps, **options)
    return webhook


def send_list(server, webhook, item_count, item=0):
    server.send_delivery(webhook, json.dumps({"items": [item] * item_count}).encode()).raise_for_status()


def wait_until_routed(server, kind="delivery"):
    headers = {"Authorization": f"Bearer {server.key}"}
    expected_line = f'facts_unrouted{{kind="{kind}"}} 0.0'
    wait_until(
        lambda: expected_line in server.http.get(f"{server.url}/metrics", headers=headers).text,
        timeout_seconds=1800,
        poll_interval=1,
    )
