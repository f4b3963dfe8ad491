"""OpenID Connect sign-in and OAuth2 tokens, against providers on the loopback address."""

import os
import tempfile
from pathlib import Path
from unittest import mock

from django.test import Client, override_settings
from time_machine import escape_hatch

from tests.benchmarks.features.runner import register_case
from tests.signin import identity_provider
from tests.signin.helpers import authorize_client, is_signed_in, run_identity_provider
from tests.support.oauth import OAuthProvider


@register_case(50, "members")
@override_settings(NIGHTDESK_URL="http://127.0.0.1:8000")
@mock.patch.dict(os.environ, no_proxy="127.0.0.1")
def measure_single_sign_on(workspace, size):
    workspace.create_members(size)
    with tempfile.TemporaryDirectory() as directory, run_identity_provider(Path(directory)) as issuer:
        values = {
            "name": "Acme SSO",
            "issuer": issuer,
            "client_id": identity_provider.CLIENT_ID,
            "client_secret": identity_provider.CLIENT_SECRET,
            "allowed_domains": ["example.com"],
        }
        provider = workspace.measure_api("add the provider", "POST", "identity-providers/", values)
        with workspace.measure_cost("Page: redirect to the provider"):
            assert Client().get(provider["login_url"]).url.startswith(issuer)
        for description in "a new member", "a returning member":
            # The provider's process uses the real time, and a token must not be issued in the future.
            workspace.clock.move_to(escape_hatch.time.time() + 300)
            client = Client()
            callback_url = authorize_client(provider, client)
            with workspace.measure_cost(f"Page: callback for {description}"):
                client.get(callback_url)
            assert is_signed_in(client)


@register_case(20, "runs that share a credential; the provider's CPU time is included")
@mock.patch.dict(os.environ, OAUTHLIB_INSECURE_TRANSPORT="1")
def measure_token_refresh(workspace, size):
    deal_ids = workspace.create_deals(size)
    workspace.run_until_idle()
    with OAuthProvider() as provider:
        workspace.call_api("POST", "credentials/", provider.build_credential())
        steps = [{"type": "http", "url": f"{provider.url}/me", "credential": "acme"}]
        workspace.measure_runs("one, with the first token", steps)
        workspace.measure_runs("one, with a valid token", steps)
        workspace.measure_runs("all, with a valid token", steps, deal_ids)
        workspace.move_clock(hours=1)
        workspace.measure_runs("all, with an expired token", steps, deal_ids)
        assert provider.count_token_requests() == 2
