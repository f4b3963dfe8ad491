from typing import Any, ClassVar, Self

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from common.db.encrypted_fields import EncryptedTextField
from common.db.fields import JsonTextField
from common.db.primary_keys import FastPrimaryKeyMixin
from common.tokens import hash_token
from crm.mail.models import Mailbox
from crm.workspace.models import AccessListModel, Member, SharedQuerySet
from webhooks.senders import SENDERS
from webhooks.senders.base import WebhookSender

HOOK_PATH_PREFIX = "/api/hook/"


def get_max_rate_limit() -> int:
    return settings.NIGHTDESK_MAX_WEBHOOK_RATE


def build_mailbox_slug(mailbox_name: str) -> str:
    """The slug of a mailbox's internal webhook. No member can choose a slug with a colon."""
    return f"mailbox:{hash_token(mailbox_name)[:32]}"


class WebhookQuerySet(SharedQuerySet):
    def usable_by(self, member: Member) -> Self:
        if member.is_admin:
            return self
        return super().usable_by(member) | self.filter(mailbox__in=Mailbox.objects.usable_by(member))

    def exclude_internal(self) -> Self:
        return self.filter(mailbox=None)


class Webhook(FastPrimaryKeyMixin, AccessListModel):
    """An endpoint for inbound requests. Modify it only through `webhooks.services.webhooks`.

    A webhook with a `mailbox` is internal: it has no address, its deliveries are that mailbox's messages, and the
    mailbox's access list applies.
    """

    mailbox = models.OneToOneField(Mailbox, models.CASCADE, null=True, editable=False, related_name="webhook")
    name = models.CharField(max_length=200)
    slug = models.SlugField(max_length=100, unique=True)
    description = models.TextField(blank=True, max_length=2000)
    listening = models.BooleanField(default=True)
    created_at = models.DateTimeField(default=timezone.now)

    token = EncryptedTextField()
    token_digest = models.CharField(max_length=64, unique=True)
    auth = models.CharField(
        max_length=20, default="hmac", choices=[(key, sender.label) for key, sender in SENDERS.items()]
    )
    secret = EncryptedTextField(blank=True)
    awaits_secret = models.BooleanField(
        default=False, help_text="The sender issues the secret, and none has been pasted yet."
    )

    verify_token = EncryptedTextField(blank=True, default="")
    allowed_origins = JsonTextField(default=list, blank=True)

    delivery_id_path = models.CharField(
        max_length=200, blank=True, help_text="Where in the body the id is that tells a repeat."
    )
    schema = JsonTextField(null=True, blank=True)
    rate_limit = models.PositiveIntegerField(
        default=get_max_rate_limit,
        validators=[MinValueValidator(1), MaxValueValidator(get_max_rate_limit)],
        help_text="Deliveries a second.",
    )
    max_in_flight = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(100_000)],
        help_text="How many deliveries may be running at once.",
    )
    wait_for_response = models.BooleanField(default=False)

    # Incremented on every change, which invalidates the cached copy in each process.
    revision = models.PositiveIntegerField(default=0)
    calls = models.BigIntegerField(default=0)
    last_call_at = models.DateTimeField(null=True, blank=True)
    last_call_rejected = models.BooleanField(default=False)

    objects: ClassVar[Any] = WebhookQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        if self.mailbox_id:
            return f"{reverse('admin:webhooks_receivedmessage_changelist')}?mailbox={self.mailbox_id}"
        return reverse("admin:webhooks_webhook_change", args=[self.pk])

    @property
    def save_lock_names(self) -> list[str]:
        return [get_webhook_lock_name(self.pk)]

    @property
    def sender(self) -> WebhookSender:
        return SENDERS[self.auth]

    @property
    def url(self) -> str:
        return f"{settings.NIGHTDESK_URL}{HOOK_PATH_PREFIX}{self.token}"

    @property
    def masked_url(self) -> str:
        return f"{settings.NIGHTDESK_URL}{HOOK_PATH_PREFIX}{'•' * 16}"

    def allows_origin(self, origin: str) -> bool:
        return bool(origin) and (origin in self.allowed_origins or "*" in self.allowed_origins)

    def is_usable_by(self, member: Member) -> bool:
        return self.mailbox.is_usable_by(member) if self.mailbox else super().is_usable_by(member)

    def is_editable_by(self, member: Member) -> bool:
        return member.can_build and (member.is_admin or self.made_by_id == member.pk)


class RetiredSlug(models.Model):
    """A deleted webhook's slug. Agents may still reference it, and would be triggered by a new webhook that reused it."""

    slug = models.SlugField(max_length=100, primary_key=True)


def get_webhook_lock_name(webhook_id: int) -> str:
    """The advisory lock that is held while a webhook is modified and while its requests are stored."""
    return f"webhook:{webhook_id}"
