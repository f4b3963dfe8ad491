"""The email step."""

from typing import Annotated, Any, Literal, Self

from django.core.exceptions import ValidationError
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from agents.document.fields import FieldKind, document_field
from agents.document.steps.base import BaseStep
from agents.placeholders import list_placeholder_paths
from crm.workspace.services.email_addresses import parse_mailboxes

MAX_RECIPIENTS = 50


def _wrap_single_item(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _remove_blank_items(items: list[Any]) -> list[Any]:
    return [item for item in items if not isinstance(item, str) or item.strip()]


def _validate_addresses(text: str) -> str:
    try:
        if not list_placeholder_paths(text):
            parse_mailboxes(text)
    except ValidationError as error:
        raise ValueError(error.messages[0]) from None
    return text


def _validate_attachment(attachment: Any) -> Any:
    if isinstance(attachment, str) and (not attachment.strip() or list_placeholder_paths(attachment)):
        return attachment
    if not (isinstance(attachment, dict) and attachment.keys() == {"name", "content"}):
        raise ValueError("An attachment is a placeholder for a file, or has the keys name and content.")
    if not (isinstance(attachment["name"], str) and attachment["name"].strip()):
        raise ValueError("Give the attachment a name, such as report.csv.")
    return attachment


Addresses = Annotated[
    list[Annotated[str, AfterValidator(_validate_addresses)]],
    Field(max_length=MAX_RECIPIENTS),
    BeforeValidator(_wrap_single_item),
    AfterValidator(_remove_blank_items),
]
Attachments = Annotated[
    list[Annotated[Any, AfterValidator(_validate_attachment)]],
    Field(max_length=100),
    BeforeValidator(_wrap_single_item),
    AfterValidator(_remove_blank_items),
]


class EmailStep(BaseStep):
    label = "Email"
    help = "Send a formatted email from a mailbox, with attachments."
    icon = "mail"
    category = "People"
    has_external_effects = True
    is_long_running = True
    output_type = {"message_id": None}

    type: Literal["email"]
    mailbox: str | None = document_field(FieldKind.MAILBOX, "From", default=None, blank="The default sender")
    to: Addresses = document_field(FieldKind.ADDRESSES, "To", default=[], validate_default=True)
    cc: Addresses = document_field(FieldKind.ADDRESSES, "Cc", default=[], is_advanced=True)
    bcc: Addresses = document_field(FieldKind.ADDRESSES, "Bcc", default=[], is_advanced=True)
    reply_to: Addresses = document_field(FieldKind.ADDRESSES, "Reply to", default=[], is_advanced=True)
    thread: str | None = document_field(
        FieldKind.THREAD,
        "Thread",
        "A reply without a subject takes that of the earlier email.",
        default=None,
        blank="Start a new thread",
    )
    subject: str = document_field(FieldKind.TEXT, "Subject", default="")
    markdown: str = document_field(
        FieldKind.MARKDOWN,
        "Message",
        "Markdown: **bold**, [a link](https://example.com), - a list.",
        default="",
    )
    text: str = document_field(
        FieldKind.LONG_TEXT,
        "Plain text",
        "Sent as it is, instead of the message.",
        default="",
        is_advanced=True,
    )
    attachments: Attachments = document_field(FieldKind.ATTACHMENTS, "Attachments", default=[])
    unsubscribe: bool = document_field(
        FieldKind.SWITCH,
        "Add an unsubscribe link",
        "Addresses that unsubscribed or bounced are then left out.",
        default=False,
    )

    @field_validator("to")
    @classmethod
    def _require_recipient(cls, addresses: list[str]) -> list[str]:
        if not addresses:
            raise ValueError("Enter at least one address.")
        return addresses

    @model_validator(mode="after")
    def _validate_content(self) -> Self:
        if not (self.subject.strip() or self.thread):
            raise ValueError("Write a subject.")
        if self.markdown.strip() and self.text.strip():
            raise ValueError("Write the message either in Markdown or as plain text, not both.")
        return self
