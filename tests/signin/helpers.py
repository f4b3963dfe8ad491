"""Steps that the sign-in tests share."""

import base64
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import requests
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.contrib.auth.hashers import make_password
from django.test import Client

from tests.signin import identity_provider

PASSWORD = "plum-orbit-lantern"
NEW_PASSWORD = "fig-comet-harbour"
PASSWORD_HASH = make_password(PASSWORD)


def post_login(username, password=PASSWORD, client=None, **options):
    return (client or Client()).post("/admin/login/", {"username": username, "password": password}, **options)


def is_signed_in(client):
    return client.get("/admin/inbox/").status_code == 200


def open_link(url, client):
    """Return the path of the link's form."""
    return client.get(urlsplit(url).path, follow=True).request["PATH_INFO"]


def redeem_link(url, password=NEW_PASSWORD, client=None):
    client = client or Client()
    return client.post(open_link(url, client), {"password1": password, "password2": password}, follow=True)


def generate_code(secret):
    """An implementation of RFC 6238 that is independent of allauth's."""
    return TOTP(base64.b32decode(secret), 6, SHA1(), 30).generate(time.time()).decode()


def enroll_member(client):
    """Turn on TOTP in a session that signed in recently. Return the secret and the recovery codes."""
    secret = re.search(r'id="totp-secret"[^>]*>(\w+)', client.get("/admin/two-factor/on/").text)[1]
    response = client.post("/admin/two-factor/on/", {"code": generate_code(secret)}, follow=True)
    return secret, re.findall(r"(\d{8})&#10;", response.text)


@contextmanager
def run_identity_provider(directory):
    """Yield the issuer's URL."""
    # -P keeps this directory's modules from shadowing others.
    command = [sys.executable, "-P", identity_provider.__file__, directory]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            url = process.stdout.readline().strip()
            assert url, (directory / "log").read_text()
            yield url
        finally:
            process.kill()


def authorize_client(provider, client, **claims):
    """Sign in at the provider, and return the callback URL that it redirects to."""
    claims = {"sub": "subject-1", "email": "ada@example.com", "email_verified": True} | claims
    authorization_url = client.get(provider["login_url"], {"next": "/admin/inbox/"}).url
    with requests.Session() as session:
        session.get(f"{provider['issuer']}/login/", params={"claims": json.dumps(claims)}).raise_for_status()
        return session.get(authorization_url, allow_redirects=False).headers["Location"]
