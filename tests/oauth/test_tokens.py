import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from django.db import connection

from common.http import address_policy
from crm.oauth.models import Credential
from crm.oauth.tokens import load_authorized_credential
from crm.workspace.models import Notification
from runs.models import JournalEntry
from tests.support.integrations import build_action_step
from tests.support.oauth import CLIENT_SECRET
from tests.support.steps import parse_success_response, reload_run


@pytest.fixture
def step(oauth_provider):
    return {"id": "ask", "type": "http", "url": f"{oauth_provider.url}/me", "credential": "acme"}


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
@pytest.mark.parametrize("grant", ["authorization_code", "client_credentials"])
def test_token_is_reused_until_it_expires(
    create_credential, oauth_provider, run_steps, step, advance_clock, grant, method
):
    create_credential(grant=grant, client_authentication=method)
    runs = [run_steps(step), run_steps(step)]
    assert oauth_provider.count_token_requests() == 1

    advance_clock(hours=1)
    runs.append(run_steps(step))

    assert [run.status for run in runs] == ["succeeded"] * 3
    assert oauth_provider.count_token_requests() == 2


def test_tokens_are_not_stored_in_plain_text(api, create_credential, oauth_provider, run_steps, step):
    create_credential()
    run = run_steps(step)

    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM oauth_credential")
        rows = cursor.fetchall()
    stored_text = repr([rows, list(JournalEntry.objects.values()), api.get("credentials/").json()])
    assert run.output["body"] == {"authorization": "Bearer ••••••"}
    assert not any(value in stored_text for value in [CLIENT_SECRET, *oauth_provider.store.issued_tokens])


def test_token_echoed_to_step_without_credential_is_masked(
    create_credential, oauth_provider, run_steps, step
):
    create_credential()
    run_steps(step)
    oauth_provider.queue_responses((200, {}, oauth_provider.store.issued_tokens[:1]))

    assert run_steps(step | {"credential": None}).output["body"] == ["••••••"]


def test_401_refreshes_once(create_credential, oauth_provider, run_steps, step):
    create_credential()
    run_steps(step)
    oauth_provider.store.access_tokens.clear()
    assert run_steps(step).status == "succeeded"

    oauth_provider.responder = lambda request: (
        oauth_provider.build_api_response(request) if request.path == "/token" else (401, {}, {})
    )

    assert "401" in run_steps(step).error
    assert oauth_provider.count_token_requests() == 3


def test_401_after_303_redirect_does_not_repeat_post(
    create_credential, oauth_provider, http_server, run_steps, step
):
    create_credential(hosts=[oauth_provider.host, http_server.host])
    http_server.queue_responses((303, {"Location": f"{oauth_provider.url}/orders/1"}, b""))

    run = run_steps(step | {"method": "POST", "url": f"{http_server.url}/orders"})

    assert "401" in run.error
    assert len(http_server.received) == 1


@pytest.mark.parametrize("has_access_token", [False, True])
def test_no_token_or_client_secret_goes_to_public_host_over_http(
    create_credential, oauth_provider, run_steps, step, monkeypatch, has_access_token
):
    create_credential()
    if has_access_token:
        assert run_steps(step).status == "succeeded"
    oauth_provider.received.clear()
    # The loopback server represents a public host.
    monkeypatch.setattr(address_policy, "_is_public", lambda address: True)

    assert "Use https://" in run_steps(step).error
    assert oauth_provider.received == []


@pytest.mark.parametrize(("code", "has_refresh_token"), [("token_revoked", False), ("invalid_auth", True)])
def test_slack_token_error_revokes_credential(
    api, create_credential, http_server, run_steps, page_client, code, has_refresh_token
):
    credential_id = create_credential(hosts=[http_server.host])["id"]
    values = {"name": "slack", "preset": "slack", "base_url": http_server.url, "credential": "acme"}
    parse_success_response(api.post("integrations/", values))
    step = build_action_step("findUserByEmail", "slack", email="ada@example.com")
    http_server.queue_responses((200, {}, {"ok": False, "error": "users_not_found"}))
    assert "users_not_found" in run_steps(step).error
    assert api.get("credentials/acme/").json()["status"] == "connected"
    if not has_refresh_token:
        Credential.objects.update(refresh_token="")

    http_server.queue_responses((200, {}, {"ok": False, "error": code}))
    runs = [run_steps(step), run_steps(step)]

    assert all("Reconnect it" in run.error for run in runs)
    assert api.get("credentials/acme/").json()["status"] == "revoked"
    assert Notification.objects.filter(subject__startswith="Reconnect").count() == 1
    assert "Reconnect" in page_client.get(Credential(pk=credential_id).get_absolute_url()).text


def test_slack_expired_token_is_refreshed(create_credential, http_server, run_steps, step):
    create_credential(hosts=[http_server.host])
    http_server.queue_responses((200, {}, {"ok": False, "error": "token_expired"}), (200, {}, {"ok": True}))

    assert run_steps(step | {"url": http_server.url}).output["body"] == {"ok": True}
    assert len({request.headers["authorization"] for request in http_server.received}) == 2


def test_revoked_grant_alerts_once_and_run_can_be_retried(
    api, create_credential, oauth_provider, run_steps, run_until_idle, step
):
    create_credential()
    oauth_provider.store.refresh_tokens.clear()
    runs = [run_steps(step), run_steps(step)]

    assert all("invalid_grant" in run.error and "Reconnect" in run.error for run in runs)
    assert oauth_provider.count_token_requests() == 1
    assert Notification.objects.filter(subject__startswith="Reconnect").count() == 1
    assert api.get("credentials/acme/").json()["status"] == "revoked"

    oauth_provider.store.refresh_tokens.add("second-grant")
    parse_success_response(api.patch("credentials/acme/", {"refresh_token": "second-grant"}))
    api.post(f"runs/{runs[0].pk}/retry/")
    run_until_idle()
    assert reload_run(runs[0]).status == "succeeded"


def test_corrected_client_secret_keeps_grant(api, create_credential, run_steps, step):
    create_credential(client_secret="expired-secret")
    assert "invalid_client" in run_steps(step).error

    api.patch("credentials/acme/", {"client_secret": CLIENT_SECRET})

    assert run_steps(step).status == "succeeded"


def test_token_endpoint_outage_is_retried(create_credential, oauth_provider, run_steps, step, advance_clock):
    create_credential()
    oauth_provider.queue_responses((503, {}, b"unavailable"))
    run = run_steps(step)
    assert run.status == "waiting"

    oauth_provider.responder = oauth_provider.build_api_response
    advance_clock(seconds=2)

    assert reload_run(run).status == "succeeded"


def test_token_is_sent_only_to_hosts(create_credential, oauth_provider, other_http_server, run_steps, step):
    create_credential()
    assert "not among the hosts" in run_steps(step | {"url": other_http_server.url}).error
    assert other_http_server.received == []

    redirect = (307, {"Location": other_http_server.url}, b"")
    oauth_provider.responder = lambda request: (
        oauth_provider.build_api_response(request) if request.path == "/token" else redirect
    )

    assert run_steps(step).status == "succeeded"
    assert "authorization" not in other_http_server.received[0].headers


@pytest.mark.parametrize("rejection", [(401, {}, b""), (200, {}, {"ok": False, "error": "invalid_auth"})])
def test_rejection_after_cross_origin_redirect_does_not_revoke_credential(
    api, create_credential, oauth_provider, http_server, other_http_server, run_steps, step, rejection
):
    create_credential(hosts=[oauth_provider.host, http_server.host])
    assert run_steps(step).status == "succeeded"
    Credential.objects.update(refresh_token="")
    http_server.queue_responses((307, {"Location": other_http_server.url}, b""))
    other_http_server.queue_responses(rejection)

    run_steps(step | {"url": http_server.url})

    assert len(other_http_server.received) == 1
    assert api.get("credentials/acme/").json()["status"] == "connected"


def test_token_request_follows_no_redirect(
    create_credential, oauth_provider, other_http_server, run_steps, step
):
    create_credential()
    oauth_provider.queue_responses((307, {"Location": other_http_server.url}, b""))

    assert "307" in run_steps(step).error
    assert other_http_server.received == []


def test_token_request_enforces_address_policy(create_credential, oauth_provider, run_steps, step, settings):
    create_credential()
    settings.NIGHTDESK_ALLOWED_NETWORKS = []

    assert "private address" in run_steps(step).error
    assert oauth_provider.received == []


def test_dry_run_requests_no_token(create_credential, oauth_provider, run_steps, step):
    create_credential()

    assert run_steps(step, dry_run=True).status == "succeeded"
    assert oauth_provider.received == []


def test_agent_depends_on_credential(api, create_credential, run_steps, step):
    create_credential()
    run_steps(step, dry_run=True)

    assert yaml.safe_load(api.get("agents/export/").text)["needs"] == {"credentials": ["acme"]}
    assert "is used by" in json.dumps(api.delete("credentials/acme/").json())


def test_unshared_credential_fails_step(
    api, create_credential, make_member, oauth_provider, run_steps, run_until_idle, step
):
    make_member("rep")
    create_credential(shared_with=["rep"])
    agent = run_steps(step, run_as="rep", dry_run=True).agent
    api.patch("credentials/acme/", {"shared_with": []})

    [run_id] = api.post(f"agents/{agent.slug}/run/", {}).json()["runs"]
    run_until_idle()

    assert "no credential “acme”" in api.get(f"runs/{run_id}/").json()["error"]
    assert oauth_provider.received == []
    assert agent.access_problems.exists()


@pytest.mark.django_db(transaction=True)
def test_concurrent_connections_refresh_once(create_credential, oauth_provider):
    credential_id = create_credential()["id"]
    barrier = threading.Barrier(6)

    def load_token(_):
        barrier.wait()
        try:
            return load_authorized_credential(credential_id).access_token
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        tokens = set(pool.map(load_token, range(6)))

    assert tokens == oauth_provider.store.access_tokens
    assert oauth_provider.count_token_requests() == 1
    assert {Credential.objects.get().refresh_token} == oauth_provider.store.refresh_tokens
