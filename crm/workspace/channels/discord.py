"""Discord webhooks. Apprise parses the URL and renders the payloads; this module sends them."""

import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from apprise import NotifyFormat
from apprise.plugins.discord import NotifyDiscord
from apprise.utils.parse import parse_bool

from crm.workspace.channels import http
from crm.workspace.http_responses import parse_json_object

# Discord renders Markdown in every message. A backslash inside a URL would break the link, so URLs are skipped.
_MARKDOWN = re.compile(r"(?P<url>https?://[^\s<>\[\]\\*`|]+)|[\\*_~`|\[\]<]|^[ \t]*[#>-]", re.MULTILINE)


class DiscordService(NotifyDiscord):
    def __init__(self, **options: Any) -> None:
        # Apprise's default lets `<@ID>` in a record's text notify that user.
        options["parse"] = parse_bool(options["qsd"].get("parse", False))
        super().__init__(**options)
        self.operations: list[Callable[[], None]] = []
        self.is_plain_text = not (options.get("template") or options.get("format") == NotifyFormat.MARKDOWN)
        if self.is_plain_text:
            # Apprise then merges the title into the body, before it escapes and splits the text.
            self.title_maxlen = 0

    def dialect_convert(self, body: str, *args: Any, **kwargs: Any) -> str:
        if self.is_plain_text:
            body = _MARKDOWN.sub(self._escape_match, body)
        return super().dialect_convert(body, *args, **kwargs)

    def verify_credentials(self) -> str:
        """Discord's "Get Webhook with Token" request."""
        webhook = self._call_webhook("GET")
        return f"The webhook “{webhook.get('name')}” exists and posts to channel {webhook.get('channel_id')}."

    def _escape_match(self, match: re.Match[str]) -> str:
        text = match[0]
        is_allowed_mention = self.parse and match.string.startswith("<@", match.start())
        return text if match["url"] or is_allowed_mention else f"{text[:-1]}\\{text[-1]}"

    def _send(
        self, payload: dict[str, Any], *args: Any, params: dict[str, str] | None = None, **kwargs: Any
    ) -> bool:
        """Collect the request that Apprise would send."""
        # Without `wait` in the query, Discord reports no error for a message that it does not save.
        query = {"wait": "true", **(params or {})}
        self.operations.append(partial(self._post_message, deepcopy(payload), query))
        return True

    def _post_message(self, payload: dict[str, Any], query: dict[str, str]) -> None:
        self._call_webhook("POST", json=payload, params=query)

    def _call_webhook(self, method: str, **options: Any) -> dict[str, Any]:
        url = f"{self.notify_url}/{self.webhook_id}/{self.webhook_token}"
        response = http.send_request(self, method, url, headers={"User-Agent": self.app_id}, **options)
        body = parse_json_object(response)
        if response.status not in (200, 204):
            raise http.build_response_error(
                self, response, reason=body.get("message"), token=self.webhook_token
            )
        return body
