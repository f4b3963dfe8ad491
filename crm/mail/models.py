"""Mailboxes, the messages that email steps send, and suppressed addresses."""

from dataclasses import replace
from typing import Any, ClassVar, Self

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.utils import timezone

from common.db.encrypted_fields import EncryptedTextField
from common.db.fields import JsonTextField
from crm.oauth.authorizer import DelegatedTokenSource
from crm.oauth.models import Credential
from crm.workspace.models import AccessListModel, Member, SharedQuerySet
from crm.workspace.services.mail_servers import MailServer, parse_server_url

_RATE_VALIDATORS = [MinValueValidator(1), MaxValueValidator(1_000_000)]


class MailboxQuerySet(SharedQuerySet):
    def usable_by(self, member: Member) -> Self:
        shared_mailboxes = super().usable_by(member)
        return shared_mailboxes if member.is_admin else shared_mailboxes | self.filter(owner=member)


class Mailbox(AccessListModel):
    """An email account. Its owner has access, like its creator and the admins."""

    name = models.CharField(
        max_length=100,
        unique=True,
        validators=[RegexValidator(r"[{}]", "A name cannot contain { or }.", inverse_match=True)],
    )
    address = models.EmailField()
    sender_name = models.CharField(max_length=100, blank=True)
    smtp_url = EncryptedTextField("SMTP URL", max_length=2000)
    imap_url = EncryptedTextField("IMAP URL", max_length=2000, blank=True)
    # Whether an admin entered the URL, which may then be a private address.
    is_smtp_trusted = models.BooleanField("SMTP URL entered by an admin", default=False)
    is_imap_trusted = models.BooleanField("IMAP URL entered by an admin", default=False)
    # If set, SMTP and IMAP log in with XOAUTH2, for as long as `credential_granted_by` may use the credential.
    credential = models.ForeignKey(Credential, models.PROTECT, null=True, blank=True, related_name="+")
    credential_granted_by = models.ForeignKey(
        Member, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    owner = models.ForeignKey(Member, models.SET_NULL, null=True, blank=True, related_name="+")
    max_per_minute = models.PositiveIntegerField(
        "most emails a minute", default=30, validators=_RATE_VALIDATORS
    )
    max_per_day = models.PositiveIntegerField(
        "most emails in 24 hours", default=500, validators=_RATE_VALIDATORS
    )

    objects: ClassVar[Any] = MailboxQuerySet.as_manager()

    save_lock_names = ("mailboxes",)

    class Meta:
        verbose_name_plural = "mailboxes"

    def __str__(self) -> str:
        return self.name

    def is_usable_by(self, member: Member) -> bool:
        return self.owner_id == member.pk or super().is_usable_by(member)

    def is_editable_by(self, member: Member) -> bool:
        return member.is_admin or (member.can_build and member.pk in (self.owner_id, self.made_by_id))

    @property
    def is_folder_trusted(self) -> bool:
        """Whether the IMAP account is the workspace's. A member can put any message into an account of their own."""
        return self.is_imap_trusted and (self.owner is None or self.owner.is_admin)

    @property
    def smtp_server(self) -> MailServer:
        return self._add_credential(
            parse_server_url(self.smtp_url, protocol="smtp", is_trusted=self.is_smtp_trusted)
        )

    @property
    def imap_server(self) -> MailServer | None:
        if not self.imap_url:
            return None
        return self._add_credential(
            parse_server_url(self.imap_url, protocol="imap", is_trusted=self.is_imap_trusted)
        )

    def _add_credential(self, server: MailServer) -> MailServer:
        if self.credential_id is None:
            return server
        token_source = DelegatedTokenSource(self.credential_id, self.credential_granted_by_id)
        return replace(
            server, username=server.username or self.address, password="", token_source=token_source
        )


class SentMessage(models.Model):
    """An email step's message. It is stored before the first attempt, so a reply can never precede it."""

    # With its angle brackets.
    message_id = models.CharField(max_length=400, unique=True)
    # Not a foreign key, because runs are in a higher package.
    run_id = models.BigIntegerField(db_index=True)
    # Null for the default sender, or after the mailbox is deleted.
    mailbox = models.ForeignKey(
        Mailbox, models.SET_NULL, null=True, db_index=False, related_name="sent_messages"
    )
    # The lower-case addresses of To, Cc and Bcc.
    recipients = JsonTextField(default=list)
    subject = models.TextField(blank=True)
    # The Message-IDs of the thread's earlier messages, oldest first.
    references = JsonTextField(default=list)
    # The time that the mailbox's sending rate has reserved for it.
    due_at = models.DateTimeField()
    # The start of the latest attempt. Null while it waits for `due_at`.
    attempted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["mailbox", "due_at"], name="mail_sent_due"),
            models.Index(fields=["mailbox", "attempted_at"], name="mail_sent_attempted"),
        ]

    def __str__(self) -> str:
        return self.message_id


class SuppressionReason(models.TextChoices):
    UNSUBSCRIBED = "unsubscribed"
    BOUNCED = "bounced"
    MANUAL = "manual", "Added by an admin"


class Suppression(models.Model):
    """An address that an email step with `unsubscribe` never mails."""

    # Normalized by `normalize_address`.
    address = models.CharField(max_length=320, db_index=True)
    # If set, only this mailbox omits the address. Otherwise every sender does.
    mailbox = models.ForeignKey(Mailbox, models.CASCADE, null=True, blank=True, related_name="+")
    reason = models.CharField(max_length=20, choices=SuppressionReason, default=SuppressionReason.MANUAL)
    # The sender whose email led to it and, for a bounce, the mail server's reply.
    detail = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["address", "mailbox"], name="one_suppression_per_mailbox"),
            models.UniqueConstraint(
                fields=["address"], condition=models.Q(mailbox=None), name="one_workspace_suppression"
            ),
        ]

    def __str__(self) -> str:
        return self.address
