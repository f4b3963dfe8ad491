"""The current code opens data that the released code wrote. See `generate_fixtures.py`.

These tests use only the API, pages reached through links, and commands, so modules and tables may be renamed.
"""

import json
import shutil
import subprocess
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import pytest

from tests.support.controlled_server import ProcessControl
from tests.support.server import POSTGRES_URL, ServerInstance, wait_until
from tests.upgrade.environment import (
    DRAFT_MARKER,
    FIXTURE_DIRECTORY,
    FIXTURE_TIME,
    SECRET_VALUE,
    WAIT_SECONDS,
    ExternalServices,
    create_session,
)
from tests.upgrade.scenario import PASSWORD

pytestmark = pytest.mark.slow

VENDOR_DIRECTORY = FIXTURE_DIRECTORY / ("postgresql" if POSTGRES_URL else "sqlite")
BACKUP_PATH = VENDOR_DIRECTORY / "backup.zip"
MANIFEST = json.loads((VENDOR_DIRECTORY / "manifest.json").read_text())
RELEASED_RESPONSES = json.loads((VENDOR_DIRECTORY / "responses.json").read_text())
# Values that a running server updates, or derives from its address and from the current checks.
VOLATILE_KEYS = {
    "agents": {"warnings", "conflicts"},
    "api-keys": {"last_used_at"},
    "connections": {"status", "synced_at", "next_sync_at"},
    "usage": {"runs", "credits"},
    "webhooks": {"url"},
}


@dataclass
class UpgradeInstallation:
    server: ServerInstance
    services: ExternalServices
    control: ProcessControl

    def call_api(self, method, path, body=None):
        return self.server.call_api(method, path, body, key=MANIFEST["api_key"])

    def list_results(self, path):
        separator = "&" if "?" in path else "?"
        return self.call_api("GET", f"{path}{separator}page_size=500")["results"]

    def wait_for_success(self, slug, run_count=1):
        path = f"runs/?agent={slug}&status=succeeded"
        wait_until(lambda: self.call_api("GET", path)["count"] == run_count, f"{run_count} runs of {slug}")

    def read_responses(self):
        return {
            path: self.list_results(path) if isinstance(released, list) else self.call_api("GET", path)
            for path, released in RELEASED_RESPONSES.items()
        }


@contextmanager
def create_installation(directory):
    with ExternalServices() as services:
        start_time = FIXTURE_TIME + timedelta(minutes=10)
        control = ProcessControl(directory, start_time=start_time, port_map=services.port_map)
        with ServerInstance(directory / "server", command=control.command, **services.settings) as server:
            yield UpgradeInstallation(server, services, control)


def install_released_data(server):
    """Leave the data directory and the database as the released server left them, without current code."""
    data_directory = server.directory / "data"
    with zipfile.ZipFile(BACKUP_PATH) as archive:
        archive.extractall(data_directory)
    if POSTGRES_URL:
        options = ["--no-owner", "--no-privileges", f"--dbname={server.env['DATABASE_URL']}"]
        subprocess.run(["pg_restore", *options, data_directory / "database"], check=True)
    else:
        shutil.move(data_directory / "database", data_directory / "nightdesk.sqlite3")


def is_documented_change(path, released, current):
    """Each of these has an upgrade step in CHANGELOG.md."""
    return path.startswith("deliveries/") and (released, current) == ("working", "waiting")


def find_differences(released, current, path, ignored_keys):
    """Yield released values that are missing or changed. New keys, and new rows of a list, are allowed."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key in released.keys() - ignored_keys:
            yield from find_differences(released[key], current.get(key), f"{path}.{key}", ignored_keys)
    elif isinstance(released, list) and isinstance(current, list) and current:
        for index, item in enumerate(released):
            comparisons = (
                list(find_differences(item, row, f"{path}[{index}]", ignored_keys)) for row in current
            )
            yield from min(comparisons, key=len)
    elif released != current and not is_documented_change(path, released, current):
        yield f"{path}: {released!r} became {current!r}"


def compare_responses(current_responses, paths):
    return [
        difference
        for path in paths
        for difference in find_differences(
            RELEASED_RESPONSES[path],
            current_responses[path],
            path,
            VOLATILE_KEYS.get(path.rstrip("/"), set()),
        )
    ]


def check_suspended_runs_finish(installation):
    installation.control.shift_clock(seconds=WAIT_SECONDS)
    for slug in ("waiting", "called", "calling", "debounced"):
        installation.wait_for_success(slug)

    services = installation.services
    assert services.get_request_paths("/waiting") == ["/waiting/after/order-1"]
    assert services.get_request_paths("/call") == ["/called/after", "/calling/after"]
    assert services.get_request_paths("/debounced") == ["/debounced/c-2"]
    assert [message["Subject"] for message in services.mail.received] == ["After the wait"]
    tasks = installation.list_results("records/?type=task")
    assert [task["owner"] for task in tasks if task["values"]["name"] == "order-1"] == ["ada"]


@pytest.fixture(scope="module")
def upgraded_installation(tmp_path_factory):
    """Each test acts on rows of its own. The responses are read before any of them."""
    with create_installation(tmp_path_factory.mktemp("upgrade")) as installation:
        install_released_data(installation.server)
        installation.server.start()
        # A migration may queue suspended runs, which then suspend again.
        waiting_count = sum(run["status"] == "waiting" for run in RELEASED_RESPONSES["runs/"])
        wait_until(
            lambda: len(installation.list_results("runs/?status=waiting")) == waiting_count, "suspended runs"
        )
        yield installation, installation.read_responses()


@pytest.fixture
def upgraded(upgraded_installation):
    return upgraded_installation[0]


def test_api_returns_every_released_value(upgraded_installation):
    assert compare_responses(upgraded_installation[1], RELEASED_RESPONSES) == []


def test_api_keys_keep_their_permissions(upgraded):
    read_only_key = MANIFEST["read_only_key"]

    assert upgraded.server.send_request("GET", "spaces/", key=read_only_key).status_code == 200
    assert upgraded.server.send_request("POST", "spaces/", {}, key=read_only_key).status_code == 403
    assert upgraded.server.send_request("GET", "spaces/", key=MANIFEST["revoked_key"]).status_code == 401


def test_password_signs_in_and_notification_links_open(upgraded):
    session = create_session(upgraded.server, username="admin", password=MANIFEST["password"])
    links = [message["link"] for message in upgraded.list_results("notifications/") if message["link"]]

    approvals_page, held_runs_page = (session.get(upgraded.server.url + link) for link in links[::-1])

    assert (approvals_page.status_code, held_runs_page.status_code) == (200, 200)
    assert "Approvals" in approvals_page.text
    assert "flooded" in held_runs_page.text


@pytest.mark.parametrize("login", ["ADA", "Ada@example.com"])
def test_password_signs_in_with_any_case_or_the_address(upgraded, login):
    session = create_session(upgraded.server, username=login, password=PASSWORD)

    assert "ada@example.com" in session.get(f"{upgraded.server.url}/admin/profile/").text


def test_webhook_keeps_its_address_secret_and_delivery_keys(upgraded):
    webhook = MANIFEST["webhook"] | {"url": upgraded.server.url + MANIFEST["webhook"]["path"]}

    response = upgraded.server.send_delivery(webhook, b"{}", **{"Idempotency-Key": "order-1"})

    assert response.json()["deliveryId"] == MANIFEST["delivery_id"]


def test_secret_may_still_be_sent_over_http(upgraded):
    assert upgraded.call_api("GET", "secrets/service_token/")["allow_public_http"] is True


def test_channel_keeps_its_encrypted_url(upgraded):
    upgraded.call_api("POST", f"channels/{MANIFEST['channel_id']}/test/")

    assert upgraded.services.get_request_paths("/channel") == ["/channel"]


def test_approval_resumes_without_repeating_an_effect(upgraded):
    upgraded.call_api("POST", f"runs/{MANIFEST['runs']['approving']}/approve/", {})
    upgraded.wait_for_success("approving")

    [request] = [request for request in upgraded.services.http.received if "/approving" in request.path]
    assert request.path == "/approving/after"
    assert request.headers["authorization"] == f"Bearer {SECRET_VALUE}"


def test_failed_run_retries_from_its_failed_step(upgraded):
    upgraded.call_api("POST", f"runs/{MANIFEST['runs']['failing']}/retry/")
    upgraded.wait_for_success("failing")

    assert upgraded.services.get_request_paths("/failing") == ["/failing/second"]


def test_held_runs_start_when_released(upgraded):
    assert upgraded.services.get_request_paths("/flooded") == []

    upgraded.call_api("POST", "agents/flooded/held/release/")
    upgraded.wait_for_success("flooded", 3)

    assert sorted(upgraded.services.get_request_paths("/flooded")) == ["/flooded/2", "/flooded/3"]


def test_once_per_record_memory_skips_a_second_run(upgraded):
    [run_id] = upgraded.call_api("POST", "agents/once/run/", {"records": [MANIFEST["deal_id"]]})["runs"]

    assert upgraded.call_api("GET", f"runs/{run_id}/")["reason"] == "already_ran"


def test_sweep_skips_the_record_with_an_open_episode(upgraded):
    ticket = {"type": "ticket", "values": {"name": "New", "status": "Open"}}
    ticket_id = upgraded.call_api("POST", "records/", ticket)["id"]

    [run_id] = upgraded.call_api("POST", "agents/sweeping/run/", {})["runs"]

    assert upgraded.call_api("GET", f"runs/{run_id}/")["record"] == ticket_id


def test_ticket_gains_a_body_and_notes(upgraded):
    ticket = upgraded.call_api(
        "POST", "records/", {"type": "ticket", "values": {"name": "A", "body": "Text"}}
    )
    note = upgraded.call_api("POST", "records/", {"type": "note", "values": {"ticket": ticket["id"]}})

    assert (ticket["values"]["body"], note["values"]["ticket"]) == ("Text", ticket["id"])


def test_backfill_recognizes_released_slot_keys(upgraded):
    result = upgraded.call_api("POST", "agents/scheduled/backfill/", {"since": "2027-01-03"})

    assert (result["queued"], result["already_run"]) == (0, 2)


def test_undone_run_is_not_undone_again(upgraded):
    deal_path = f"records/{MANIFEST['deal_id']}/"
    upgraded.call_api("PATCH", deal_path, {"values": {"amount": 1}})

    result = upgraded.call_api("POST", f"runs/{MANIFEST['runs']['undone']}/undo/", {})

    assert result["reverted"] == 0
    assert upgraded.call_api("GET", deal_path)["values"]["amount"] == 1


def test_record_trigger_fires_for_unrouted_and_new_changes(upgraded):
    project = upgraded.call_api("POST", "records/", {"type": "project", "values": {"name": "new"}})
    upgraded.wait_for_success("listening", 2)

    assert sorted(upgraded.services.get_request_paths("/listening")) == [
        "/listening/new",
        "/listening/unrouted",
    ]
    assert upgraded.list_results("runs/?agent=disabled") == []
    assert [run["record"] for run in upgraded.list_results("runs/?agent=late")] == [project["id"]]


def test_import_continues_from_its_question(upgraded):
    import_path = f"imports/{MANIFEST['import_id']}/"

    upgraded.call_api("POST", f"{import_path}answer/", {"date_format": "dmy"})
    wait_until(lambda: upgraded.call_api("GET", import_path)["status"] == "done", "the import")

    assert "2027-03-02" in [
        task["values"].get("due_date") for task in upgraded.list_results("records/?type=task")
    ]


def test_chat_continues_with_its_history(upgraded):
    upgraded.call_api("POST", f"chats/{MANIFEST['chat_id']}/messages/", {"text": "Second question"})

    assert b"First question" in upgraded.services.model.received[-1].body


def test_crm_connection_syncs_and_writes_back_to_the_same_record(upgraded):
    crm = upgraded.services.crm
    organization_id = upgraded.services.crm_organization_id
    record_path = f"records/{MANIFEST['mirrored_record_id']}/"
    [connection] = upgraded.list_results("connections/")

    crm.update_record("organization", organization_id, name="Renamed")
    upgraded.call_api("POST", f"connections/{connection['id']}/sync/")
    wait_until(lambda: upgraded.call_api("GET", record_path)["values"]["name"] == "Renamed", "the sync")
    upgraded.call_api("PATCH", record_path, {"values": {"domain": "renamed.example"}})

    assert crm.get_values("organization", organization_id)["domain"] == "renamed.example"


def test_exported_yaml_matches_the_upgraded_agents(upgraded):
    body = {"yaml": (VENDOR_DIRECTORY / "agents.yaml").read_text(), "dry_run": True}

    items = upgraded.call_api("POST", "agents/apply/", body)["items"]

    assert {item["action"] for item in items} == {"unchanged"}
    assert sum(item["kind"] == "agent" for item in items) == len(RELEASED_RESPONSES["agents/"])


def test_draft_is_kept(upgraded):
    """Drafts have no API, and no stable URL leads to one."""
    assert DRAFT_MARKER in upgraded.server.run_command("dumpdata")


def test_suspended_runs_finish_without_repeating_an_effect(upgraded):
    check_suspended_runs_finish(upgraded)

    # A stored beat entry that names a renamed task logs this.
    assert "unregistered task" not in upgraded.server.log


def test_released_backup_restores_paused_and_resumes(tmp_path):
    with create_installation(tmp_path) as restored:
        restored.server.run_command("restore", BACKUP_PATH)
        restored.server.start()

        assert compare_responses(restored.read_responses(), ["records/", "secrets/"]) == []
        assert restored.list_results("agents/?enabled=true") == []
        assert restored.services.http.received == []

        restored.server.run_command("resume_agents")

        assert [agent["slug"] for agent in restored.list_results("agents/?enabled=false")] == ["disabled"]
        restored.wait_for_success("listening")
        check_suspended_runs_finish(restored)
