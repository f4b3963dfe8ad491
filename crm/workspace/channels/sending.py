"""Plain-text messages to chat channels, whose URLs Apprise parses."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
lazy import apprise
lazy from apprise.plugins import url_to_dict
lazy from apprise.utils.parse import parse_urls

from common.http.errors import TRANSIENT_STATUSES, OutboundError
from crm.workspace.models import Channel
lazy from crm.workspace.channels.discord import DiscordService
lazy from crm.workspace.channels.slack import SlackService

INVALID_URL_MESSAGE = "The channel's URL is not a valid Apprise URL."
# Apprise returns no HTTP status. Its plugins log it as "Failed to send …, error=404."
_LOGGED_STATUS = re.compile(r"\berror=([1-5]\d\d)\b")


def load_services(url: str) -> list[Any]:
    """One Apprise service per URL in `url`, or an empty list if any URL is invalid."""
    services = [_load_service(single_url) for single_url in parse_urls(url)]
    return [] if any(service is None for service in services) else services


def build_send_operations(*, channel: Channel, subject: str, message: str) -> list[Callable[[], None]]:
    """Return the operations that post the message when called in order. Each raises OutboundError.

    Slack and Discord have one operation per request, so a retry can skip the parts that were posted.
    """
    title, body = (subject, message) if message else ("", subject)
    operations = [
        operation
        for service in load_services(channel.url)
        for operation in _render_operations(service, title, body)
    ]
    operations = operations or [partial(_raise_error, INVALID_URL_MESSAGE)]
    return [partial(_run_operation, operation, channel.name) for operation in operations]


def _load_service(url: str) -> Any:
    if (options := url_to_dict(url)) is None:
        return None
    # By default Apprise sends a message that exceeds the service's length limit unchanged.
    options.setdefault("overflow", "split")
    # Without an image URL, services show the icon that is configured for the webhook or bot.
    asset = apprise.AppriseAsset(
        app_id="Nightdesk",
        app_desc="Nightdesk",
        app_url=settings.NIGHTDESK_URL,
        image_url_mask="",
        image_url_logo="",
    )
    service = apprise.Apprise.instantiate(dict(options), asset=asset)
    for subclass in (DiscordService, SlackService):
        if type(service) is subclass.__base__:
            return subclass(**options, asset=asset)
    return service


def _render_operations(service: Any, title: str, body: str) -> list[Callable[[], None]]:
    if not isinstance(service, (DiscordService, SlackService)):
        return [partial(_send_with_apprise, service, title, body)]
    if service.notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT):
        return service.operations
    return [partial(_raise_error, "The message is empty, or the URL has an invalid target or template.")]


def _raise_error(message: str) -> None:
    raise OutboundError(message)


def _send_with_apprise(service: Any, title: str, body: str) -> None:
    result = apprise.Apprise(service).notify(title=title, body=body, body_format=apprise.NotifyFormat.TEXT)
    if result:
        return
    # Only the status is used: the rest of a log message may contain the channel's credentials.
    statuses = [int(status) for entry in result.logs() for status in _LOGGED_STATUS.findall(entry.message)]
    if not statuses:
        raise OutboundError(
            f"The request to {service.service_name} failed.", is_transient=True, was_sent=True
        )
    message = f"{service.service_name} returned HTTP {statuses[-1]}."
    raise OutboundError(message, is_transient=statuses[-1] in TRANSIENT_STATUSES, was_sent=True)


def _run_operation(operation: Callable[[], None], channel_name: str) -> None:
    try:
        operation()
    except OutboundError as error:
        error.message = f"Posting to the channel {channel_name} failed. {error.message}"
        raise
