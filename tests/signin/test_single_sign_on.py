import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from django.db import connection
from django.test import Client

from crm.workspace.models import Member
from tests.signin.helpers import (
    authorize_client,
    enroll_member,
    generate_code,
    is_signed_in,
    post_login,
    run_identity_provider,
)
from tests.signin.identity_provider import CLIENT_ID, CLIENT_SECRET, REDIRECT_URI
from tests.support.steps import parse_success_response


@pytest.fixture(scope="session")
def issuer(tmp_path_factory):
    with run_identity_provider(tmp_path_factory.mktemp("identity-provider")) as url:
        yield url


@pytest.fixture
def provider_values(settings):
    settings.NIGHTDESK_URL = "http://127.0.0.1:8000"
    return {
        "name": "Acme SSO",
        "issuer": "http://127.0.0.1:9",
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "allowed_domains": ["Example.com"],
        "role": "editor",
    }


@pytest.fixture
def provider(api, issuer, provider_values, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return parse_success_response(api.post("identity-providers/", provider_values | {"issuer": issuer}))


def sign_in(provider, client=None, **claims):
    client = client or Client()
    return client.get(authorize_client(provider, client, **claims))


def test_new_person_becomes_member_with_the_providers_role(provider, client, make_member):
    make_member("Grace.H")
    assert "Sign in with Acme SSO" in client.get("/admin/login/").text

    response = sign_in(provider, client, email="grace.h@example.com", name="Grace Hopper")

    member = Member.objects.get(email="grace.h@example.com")
    assert response.url == "/admin/inbox/" and is_signed_in(client)
    assert (member.username, member.name, member.role) == ("grace.h2", "Grace Hopper", "editor")
    assert client.get("/admin/password_change/").url == "/admin/profile/"


def test_verified_address_joins_member_who_keeps_role_and_password(provider, ada):
    assert sign_in(provider).wsgi_request.user == ada
    assert sign_in(provider, email="renamed@example.com").wsgi_request.user == ada
    assert Member.objects.get(username="ada").role == "member"
    assert post_login("ada").status_code == 302


@pytest.mark.parametrize(
    ("claims", "expected_text"),
    [
        ({"email_verified": False}, "verified email"),
        ({"email_verified": "false"}, "verified email"),
        ({"email_verified": None}, "verified email"),
        ({"email": None, "preferred_username": "ada"}, "verified email"),
        ({"email": "\N{KELVIN SIGN}im@example.com"}, "verified email"),
        ({"email": "outsider@other.example"}, "not in a domain"),
        ({"email": "new@sub.example.com"}, "not in a domain"),
        ({"email": "former@example.com"}, "no access"),
        ({"email": "kim@example.com"}, "Several members"),
    ],
    ids=str,
)
def test_account_is_refused(provider, ada, make_member, client, claims, expected_text):
    make_member("outsider", email="outsider@other.example")
    make_member("former", email="former@example.com", is_active=False)
    for username in ("kim", "kim2"):
        make_member(username, email="kim@example.com")

    response = sign_in(provider, client, **claims)

    assert response.status_code == 403 and expected_text in response.text
    assert not is_signed_in(client) and Member.objects.count() == 6


@pytest.mark.parametrize(
    ("path", "changes"),
    [
        ("members/ada/", {"is_active": False}),
        ("identity-providers/Acme SSO/", {"allowed_domains": ["b.example"]}),
    ],
)
def test_linked_account_loses_access(provider, ada, api, path, changes):
    assert sign_in(provider).status_code == 302
    parse_success_response(api.patch(path, changes))

    assert sign_in(provider).status_code == 403


def test_corrected_address_unlinks_account_and_ends_its_session(provider, ada, api, client):
    sign_in(provider, client)
    api.patch("members/ada/", {"email": "ada.king@example.com"})

    assert not is_signed_in(client)
    assert sign_in(provider).wsgi_request.user.username == "ada2"


def test_provider_without_role_creates_no_member(provider, api):
    api.patch(f"identity-providers/{provider['id']}/", {"role": ""})

    assert sign_in(provider).status_code == 403 and Member.objects.count() == 1


def test_second_factor_and_its_requirement_apply(provider, api, client):
    api.patch("sign-in-policy/", {"require_second_factor": True})
    sign_in(provider, client)
    assert not is_signed_in(client)
    secret, _ = enroll_member(client)

    assert sign_in(provider, client).url == "/admin/login/code/" and not is_signed_in(client)
    assert client.post("/admin/login/code/", {"code": generate_code(secret)}).url == "/admin/inbox/"


def test_callback_works_once_and_only_in_the_browser_that_started(provider, client):
    callback_url = authorize_client(provider, client)

    assert Client().get(callback_url).status_code == 401
    assert client.get(callback_url).status_code == 302
    assert client.get(callback_url).status_code == 401


def test_wrong_client_secret_shows_error_and_logs_cause(provider, api, caplog):
    api.patch(f"identity-providers/{provider['id']}/", {"client_secret": "wrong"})

    assert "check its issuer" in sign_in(provider).text and "invalid_client" in caplog.text


@pytest.mark.parametrize("response", [(200, {}, {}), (200, {}, []), (200, {}, b"<html>"), (404, {}, b"")])
def test_invalid_discovery_document_shows_error(api, provider_values, http_server, client, response):
    http_server.queue_responses(response)
    provider = api.post("identity-providers/", provider_values | {"issuer": http_server.url}).json()

    assert "check its issuer" in client.get(provider["login_url"]).text


def build_discovery_document(issuer):
    endpoint_names = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
    return {"issuer": issuer, **{name: f"{issuer}/{name}" for name in endpoint_names}}


@pytest.mark.parametrize("endpoint_name", ["token_endpoint", "userinfo_endpoint"])
def test_endpoint_without_tls_is_refused(api, provider_values, http_server, client, caplog, endpoint_name):
    # The same server, by a name that Nightdesk does not recognize as a loopback address.
    endpoint = {endpoint_name: f"http://127.1:{http_server.server_port}/"}
    http_server.queue_responses((200, {}, build_discovery_document(http_server.url) | endpoint))
    provider = api.post("identity-providers/", provider_values | {"issuer": http_server.url}).json()

    assert client.get(provider["login_url"]).status_code == 401
    assert f"{endpoint_name} must start with https://" in caplog.text


@pytest.mark.parametrize(
    ("changed_claims", "expected_status"),
    [({}, 302), ({"iss": "other"}, 401), ({"aud": "other"}, 401), ({"exp": 1}, 401), ({"sub": "other"}, 403)],
    ids=str,
)
def test_id_token_claims_are_validated(
    api, provider_values, http_server, client, changed_claims, expected_status
):
    userinfo = {"sub": "subject-1", "email": "ada@example.com", "email_verified": True}
    claims = {"iss": http_server.url, "aud": CLIENT_ID, "exp": time.time() + 3600, **userinfo}
    id_token = jwt.encode(claims | changed_claims, jwt.Key.load(CLIENT_SECRET * 2, "HS256"))
    documents = {
        "/.well-known/openid-configuration": build_discovery_document(http_server.url),
        "/token_endpoint": {"access_token": "a", "id_token": id_token},
        "/userinfo_endpoint": userinfo,
    }
    http_server.responder = lambda request: (200, {}, documents[request.path])
    provider = api.post("identity-providers/", provider_values | {"issuer": http_server.url}).json()
    [state] = parse_qs(urlsplit(client.get(provider["login_url"]).url).query)["state"]

    response = client.get(provider["redirect_uri"], {"state": state, "code": "code-1"})

    assert response.status_code == expected_status and is_signed_in(client) == (expected_status == 302)


def test_new_issuer_needs_secret_and_unlinks_accounts(provider, ada, api):
    sign_in(provider)
    path = f"identity-providers/{provider['id']}/"
    new_issuer = {"issuer": provider["issuer"] + "/"}

    assert list(api.patch(path, new_issuer).json()) == ["client_secret"]
    api.patch(path, new_issuer | {"client_secret": CLIENT_SECRET})
    assert sign_in(provider, email="grace@example.com").wsgi_request.user.username == "grace"


def test_provider_pages_keep_the_secret_encrypted_and_write_only(page_client, api, provider_values):
    form = provider_values | {"allowed_domains": "example.com\n@b.example"}
    page_client.post("/admin/identity-providers/new/", form)
    [provider] = api.get("identity-providers/").json()["results"]
    page_path = f"/admin/identity-providers/{provider['id']}/"
    page_client.post(page_path, form | {"client_secret": "", "role": "viewer"})

    with connection.cursor() as cursor:
        cursor.execute("SELECT role, client_secret FROM signin_identityprovider")
        role, stored_secret = cursor.fetchone()
    assert (provider["allowed_domains"], provider["redirect_uri"]) == (
        ["example.com", "b.example"],
        REDIRECT_URI,
    )
    assert role == "viewer" and stored_secret
    assert CLIENT_SECRET not in f"{provider} {stored_secret} {page_client.get(page_path).text}"
    page_client.post(f"{page_path}delete/")
    assert page_client.get(provider["login_url"]).status_code == 404


@pytest.mark.parametrize(
    "invalid_values",
    [
        {"issuer": "http://idp.example"},
        {"issuer": "idp.example"},
        {"allowed_domains": []},
        {"allowed_domains": ["*"]},
        {"role": "owner"},
        {"name": "***"},
    ],
    ids=str,
)
def test_invalid_provider_returns_field_error(api, provider_values, invalid_values):
    response = api.post("identity-providers/", provider_values | invalid_values)

    assert (response.status_code, list(response.json())) == (400, list(invalid_values))
