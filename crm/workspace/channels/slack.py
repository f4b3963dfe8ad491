"""Slack webhooks, workflows and bots. Apprise parses the URL and renders the payloads; this module sends them."""

from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

from apprise.plugins.slack import NotifySlack, SlackMode
from apprise.utils.parse import is_email

from common.http.errors import OutboundError
from common.http.transport import HttpResponse
from crm.workspace.channels import http
from crm.workspace.http_responses import parse_json_object

# What an active incoming webhook returns, with status 400, for a payload that has no message.
_EMPTY_PAYLOAD_ERRORS = ("no_text", "invalid_payload", "missing_text_or_fallback_or_attachments")
_POSTING_SCOPES = {"chat:write", "chat:write:bot", "chat:write:user", "bot"}


class SlackService(NotifySlack):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.operations: list[Callable[[], None]] = []
        self._text = ""

    def send(self, body: str, title: str = "", *args: Any, **kwargs: Any) -> bool:
        # Apprise has escaped `body`, but not `title`.
        escaped_title = escape(title, quote=False)
        self._text = (
            (escaped_title or body) if self.use_blocks else "\n".join(filter(None, [escaped_title, body]))
        )
        return super().send(body, title, *args, **kwargs)

    def lookup_userid(self, email: str) -> str:
        """Defer the lookup to `_post_message`, so that rendering makes no request."""
        return email

    def verify_credentials(self) -> str | None:
        """Return None for a workflow, which any request would start."""
        if self.mode == SlackMode.BOT:
            return self._verify_bot_token()
        if self.workflow_path:
            return None
        base_url = self.webhook_gov_url if self.mode == SlackMode.WEBHOOK_GOV else self.webhook_url
        url = f"{base_url}/{self.token_a}/{self.token_b}/{self.token_c}"
        response = http.send_request(self, "POST", url, json={})
        if response.status != 400 or response.text not in _EMPTY_PAYLOAD_ERRORS:
            raise self._build_error(response)
        return f"The webhook exists: Slack rejected an empty payload with {response.text}."

    def _verify_bot_token(self) -> str:
        response = self._call_api("POST", self.api_url.format("auth.test"))
        scopes = response.headers.get("x-oauth-scopes")
        if scopes is not None and _POSTING_SCOPES.isdisjoint(map(str.strip, scopes.split(","))):
            raise OutboundError("The token is valid, but lacks the scope chat:write.")
        identity = response.json()
        return f"The token belongs to {identity.get('user')} in the workspace {identity.get('team')}."

    def _send(self, url: str, payload: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Collect the request that Apprise would send."""
        payload = dict(payload)
        if not self.workflow_path:
            # Mobile notifications show only the top-level `text`. Apprise puts the message in an attachment.
            payload["text"] = self._text
            if not self.use_blocks:
                del payload["attachments"]
        self.operations.append(partial(self._post_message, url, payload))
        return {"ok": True}

    def _post_message(self, url: str, payload: dict[str, Any]) -> None:
        target = payload.get("channel", "")
        if not target.startswith(("#", "@")) and is_email(target):
            payload = payload | {"channel": self._fetch_user_id(target)}
        self._call_api("POST", url, json=payload)

    def _fetch_user_id(self, email: str) -> str:
        if self.mode != SlackMode.BOT:
            raise OutboundError(
                "A Slack target that is an email address requires a bot token.", was_sent=True
            )
        response = self._call_api("GET", self.api_url.format("users.lookupByEmail"), params={"email": email})
        return response.json()["user"]["id"]

    def _call_api(self, method: str, url: str, **options: Any) -> HttpResponse:
        headers = {"User-Agent": self.app_id}
        if self.mode == SlackMode.BOT:
            headers["Authorization"] = f"Bearer {self.access_token}"
        response = http.send_request(self, method, url, headers=headers, **options)
        # The Web API reports errors with status 200 and `"ok": false`.
        is_api_error = self.mode == SlackMode.BOT and not parse_json_object(response).get("ok")
        if response.status != 200 or is_api_error:
            raise self._build_error(response)
        return response

    def _build_error(self, response: HttpResponse) -> OutboundError:
        token = self.access_token or self.token_c or self.workflow_path[-1]
        reason = parse_json_object(response).get("error")
        return http.build_response_error(self, response, reason=reason, token=token)
