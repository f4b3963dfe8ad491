"""Helpers for the pages that show or link to a webhook."""

from django.urls import reverse

from crm.workspace.admin.base import AdminRequest
from webhooks.models import Webhook

# The session stores the id and revision of the webhook whose secret is displayed next, never the secret.
SHOW_SECRET_SESSION_KEY = "show_webhook_secret"
LIST_URL_NAMES = {
    "Webhooks": "admin:webhooks_webhook_changelist",
    "Deliveries": "admin:webhooks_delivery_changelist",
    "Rejections": "admin:webhooks_rejection_changelist",
}


def build_list_tabs(current_title: str) -> list[tuple[str, str, bool]]:
    return [(title, reverse(name), title == current_title) for title, name in LIST_URL_NAMES.items()]


def build_webhook_breadcrumbs(webhook: Webhook) -> list[tuple[str, str]]:
    return [
        ("Webhooks", reverse("admin:webhooks_webhook_changelist")),
        (webhook.name, reverse("admin:webhooks_webhook_change", args=[webhook.pk])),
    ]


def show_secret_once(request: AdminRequest, webhook: Webhook) -> None:
    if not webhook.awaits_secret:
        request.session[SHOW_SECRET_SESSION_KEY] = [webhook.pk, webhook.revision]
