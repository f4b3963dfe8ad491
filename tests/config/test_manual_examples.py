"""The product accepts the manual's example agents, steps, trigger sentences and API paths."""

import re

import pytest
from django.conf import settings

from agents.bundles.yaml_codec import load_yaml
from tests.support.steps import parse_success_response

PAGES = {file.name: file.read_text("utf-8") for file in sorted((settings.BASE_DIR / "docs").glob("*.md"))}


def list_yaml_examples(server_url):
    """Return (page, text, value) for each YAML block, with `server_url` in place of each origin.

    The examples page has its own tests, which run its agents."""
    texts = [
        (name, re.sub(r"https://[\w.]+", server_url, text))
        for name, page in PAGES.items()
        if name != "examples.md"
        for text in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    ]
    return [(name, text, load_yaml(text)[0]) for name, text in texts]


@pytest.fixture
def yaml_examples(api, make_member, http_server, mail_server, oauth_provider, create_integration):
    """Create the resources that the examples name, and return the examples."""
    for username in ("ada", "bea", "uma"):
        make_member(username)
    mail_address = f"127.0.0.1:{mail_server.server_address[1]}"
    mailbox = {
        "name": "support",
        "address": "support@example.com",
        "smtp_url": f"smtp://{mail_address}",
        "imap_url": f"imap://support:password@{mail_address}",
    }
    resources = [
        ("teams/", {"key": "sales", "name": "Sales", "members": ["ada"]}),
        ("channels/", {"name": "operations", "url": f"json://{http_server.host}/"}),
        ("channels/", {"name": "sales", "url": f"json://{http_server.host}/"}),
        ("mailboxes/", mailbox),
        ("webhooks/", {"name": "Orders"}),
        ("variables/", {"name": "SHOP_URL", "value": http_server.url}),
        ("secrets/", {"name": "SHOP_TOKEN", "value": "shop-token", "hosts": [http_server.host]}),
        ("credentials/", oauth_provider.build_credential(name="google", hosts=[http_server.host])),
    ]
    for path, body in resources:
        parse_success_response(api.post(path, body))
    for overrides in (
        {},
        {"name": "slack", "preset": "slack"},
        {"name": "sheets", "preset": "google_sheets"},
    ):
        parse_success_response(create_integration(**overrides))
    return list_yaml_examples(http_server.url)


def test_example_agents_pass_validation(api, yaml_examples):
    responses = [
        (name, api.post("agents/apply/", {"yaml": text}))
        for name, text, value in yaml_examples
        if not isinstance(value, list)
    ]

    assert len(responses) > 10
    assert [(name, response.text) for name, response in responses if response.status_code != 200] == []


def test_example_steps_pass_validation(api, yaml_examples):
    step_lists = [(name, value) for name, _, value in yaml_examples if isinstance(value, list)]

    def save_agent(steps, record_type):
        lookup = {"path": "id", "record_type": record_type}
        trigger = {"kind": "webhook", "webhook": "orders", "lookup": lookup}
        return api.post("agents/", {"name": "Example", "triggers": [trigger], "steps": steps})

    errors = []
    for name, steps in step_lists:
        # An example does not state its record type, so it must fit one of these.
        responses = [save_agent(steps, record_type) for record_type in ("deal", "person", "organization")]
        if all(response.status_code != 201 for response in responses):
            errors.append((name, [response.text for response in responses]))

    assert len(step_lists) > 15
    assert errors == []


def test_example_sentences_are_parsed(api):
    table = re.search(r"\| For \| Try \|.*?\n\n", PAGES["schedules.md"], re.DOTALL)[0]
    responses = [api.post("triggers/parse/", {"text": text}) for text in re.findall(r"`(.*?)`", table)]

    assert len(responses) > 5
    assert [response.text for response in responses if response.status_code != 200] == []


def test_documented_api_paths_exist(api):
    operations = [
        (method.upper(), re.compile(re.sub(r"\{\w+\}", "[^/]+", path.removeprefix("/api/v1/"))))
        for path, methods in api.get("schema/?format=json").json()["paths"].items()
        for method in methods
    ]
    requests = {
        request
        for page in PAGES.values()
        for request in re.findall(r"`(GET|POST|PUT|PATCH|DELETE) ([\w/-]+/)[`?]", page)
    }

    assert len(requests) > 30
    assert [
        (method, path)
        for method, path in requests
        if not any(
            method == schema_method and pattern.fullmatch(path) for schema_method, pattern in operations
        )
    ] == []
