"""Conversion of a raw message to a run's `message` input. It uses neither the database nor the network."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from email import message_from_bytes
from email.message import EmailMessage
from email.utils import parsedate_to_datetime
from typing import Any

from django.core.exceptions import ValidationError

from common import json_codec
from common.html.plain_text import convert_html_to_text
from crm.files.services import PendingFile, prepare_file
from crm.workspace.services.email import HOP_COUNT_HEADER, ORIGINAL_ID_HEADER
from webhooks.mail import reports
from webhooks.mail.headers import (
    INCOMING_POLICY,
    decode_header_text,
    get_codec,
    get_raw_header,
    list_addresses,
    list_message_ids,
)
from webhooks.mail.quoting import remove_quoted_history
from webhooks.models import MessageKind

MAX_TEXT_BYTES = 2 * 1024 * 1024
MAX_PART_COUNT = 500
MAX_SUBJECT_LENGTH = 1000


@dataclass
class ParsedMessage:
    # The run's `message`.
    value: dict[str, Any]
    # The Message-IDs of the messages that it responds to, the nearest last.
    parent_ids: list[str]
    is_automated: bool
    # The Message-ID that Nightdesk gave it, even if a provider replaced that. Otherwise its Message-ID.
    original_id: str
    # The hop count that the sending Nightdesk installation declared, or 0.
    declared_hop_count: int
    files: list[PendingFile] = field(default_factory=list)
    hard_bounces: list[reports.HardBounce] = field(default_factory=list)
    # Why the content could not be read. `value` then has only the headers.
    error: str = ""

    @property
    def kind(self) -> MessageKind:
        return MessageKind(self.value["kind"])


def parse_message(raw_message: bytes) -> ParsedMessage:
    """A message that is malformed or over a limit is returned with `error`."""
    parsed = parse_headers(raw_message)
    try:
        if not parsed.value["from"] and parsed.kind != MessageKind.BOUNCE:
            raise ValidationError("It has no From header with an address.")
        _read_content(message_from_bytes(raw_message, policy=INCOMING_POLICY), parsed)
    except ValidationError as error:
        parsed.error = error.messages[0]
    # The `email` package documents no set of exceptions for malformed input.
    except Exception as error:
        parsed.error = f"It cannot be parsed: {type(error).__name__}: {str(error)[:200]}"
    return parsed


def parse_headers(raw_message: bytes) -> ParsedMessage:
    """Read only the headers of `raw_message`."""
    header_block = re.split(rb"\r?\n\r?\n", raw_message, maxsplit=1)[0]
    # Headers that cannot be parsed leave an empty message, which has no sender.
    with suppress(Exception):
        return _read_headers(message_from_bytes(header_block, policy=INCOMING_POLICY))
    return _read_headers(EmailMessage(INCOMING_POLICY))


def _read_headers(message: EmailMessage) -> ParsedMessage:
    subject = decode_header_text(get_raw_header(message, "Subject"))[:MAX_SUBJECT_LENGTH]
    senders = list_addresses(message, "From")
    reply_addresses = list_addresses(message, "Reply-To") or senders
    parent_ids = [*list_message_ids(message, "References"), *list_message_ids(message, "In-Reply-To")]
    value = {
        "from": senders[0].addr_spec if senders else "",
        "from_name": senders[0].display_name if senders else "",
        "reply_to": reply_addresses[0].addr_spec if reply_addresses else "",
        "to": [address.addr_spec for address in list_addresses(message, "To")],
        "cc": [address.addr_spec for address in list_addresses(message, "Cc")],
        "subject": subject,
        "date": _get_date(message),
        "kind": reports.classify_message(message, subject).value,
        "text": "",
        "full_text": "",
        "html": "",
        "attachments": [],
        "message_id": next(iter(list_message_ids(message, "Message-ID")), ""),
        "references": list(dict.fromkeys(parent_ids)),
    }
    value = json_codec.sanitize_value(value)
    original_id = next(iter(list_message_ids(message, ORIGINAL_ID_HEADER)), value["message_id"])
    hop_count = get_raw_header(message, HOP_COUNT_HEADER)
    return ParsedMessage(
        value,
        parent_ids=list(value["references"]),
        is_automated=reports.is_automated(message) or bool(hop_count),
        original_id=json_codec.sanitize_value(original_id),
        declared_hop_count=int(hop_count) if re.fullmatch(r"[0-9]{1,4}", hop_count) else 0,
    )


def _get_date(message: EmailMessage) -> str | None:
    try:
        date = parsedate_to_datetime(get_raw_header(message, "Date"))
    except ValueError, OverflowError:
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).isoformat()


def _read_content(message: EmailMessage, parsed: ParsedMessage) -> None:
    if (part_count := sum(1 for _ in message.walk())) > MAX_PART_COUNT:
        raise ValidationError(f"It has {part_count:,} MIME parts, and the limit is {MAX_PART_COUNT}.")
    text = _extract_text(message).strip()
    html = "\n".join(_extract_html(message))
    if (size := max(len(text), len(html))) > MAX_TEXT_BYTES:
        raise ValidationError(f"Its text has {size:,} characters, and the limit is {MAX_TEXT_BYTES:,}.")
    files = list(map(_prepare_attachment, _list_attachments(message)))
    new_text = text
    if parsed.kind == MessageKind.BOUNCE:
        parsed.parent_ids += json_codec.sanitize_value(reports.find_bounced_message_ids(message, text))
        parsed.hard_bounces = reports.list_hard_bounces(message, text)
    else:
        new_text = remove_quoted_history(
            text, subject=parsed.value["subject"], has_parent=bool(parsed.parent_ids)
        )
    parsed.files = files
    parsed.value |= json_codec.sanitize_value({"text": new_text, "full_text": text, "html": html})
    parsed.value["attachments"] = [file.value for file in files]


def _list_children(part: EmailMessage) -> list[Any]:
    if not part.is_multipart():
        raise ValidationError("It cannot be parsed: a multipart body does not contain its boundary.")
    return list(part.iter_parts())


def _is_body(part: EmailMessage, content_type: str) -> bool:
    return part.get_content_type() == content_type and not (part.is_attachment() or part.get_filename())


def _extract_text(part: EmailMessage) -> str:
    """Apple Mail splits the text around each inline image, so all inline parts are joined."""
    if _is_body(part, "text/plain"):
        return _unwrap_flowed_text(part, _decode_text(part))
    if _is_body(part, "text/html"):
        return convert_html_to_text(_decode_text(part))
    if part.get_content_maintype() != "multipart":
        return ""
    texts = filter(None, (_extract_text(child).strip("\n").rstrip() for child in _list_children(part)))
    # Alternatives are ordered from the plainest.
    return next(texts, "") if part.get_content_subtype() == "alternative" else "\n\n".join(texts)


def _extract_html(part: EmailMessage) -> list[str]:
    if part.get_content_maintype() == "multipart":
        return [html for child in _list_children(part) for html in _extract_html(child)]
    return [_decode_text(part)] if _is_body(part, "text/html") else []


def _decode_text(part: EmailMessage) -> str:
    content: Any = part.get_payload(decode=True)
    if len(content) > MAX_TEXT_BYTES:
        raise ValidationError(f"Its text has {len(content):,} bytes, and the limit is {MAX_TEXT_BYTES:,}.")
    charset = part.get_content_charset() or "utf-8"
    try:
        text = content.decode(get_codec(charset), errors="replace")
    except LookupError:
        raise ValidationError(f"Its charset “{charset[:50]}” is unknown.") from None
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def _unwrap_flowed_text(part: EmailMessage, text: str) -> str:
    """Join the soft line breaks of RFC 3676. Quoted lines and the signature separator keep theirs."""
    if str(part.get_param("format", "")).lower() != "flowed":
        return text
    separator = "" if str(part.get_param("delsp", "")).lower() == "yes" else " "
    unstuffed_text = re.sub(r"^ ", "", text, flags=re.MULTILINE)
    soft_break = re.compile(r"^(?!>|-- $)(.*) \n(?!>)", re.MULTILINE)
    return soft_break.sub(rf"\1{separator}", unstuffed_text)


def _list_attachments(part: EmailMessage) -> list[EmailMessage]:
    if part.get_content_maintype() == "multipart":
        return [attachment for child in _list_children(part) for attachment in _list_attachments(child)]
    return [] if _is_body(part, "text/plain") or _is_body(part, "text/html") else [part]


def _prepare_attachment(part: Any) -> PendingFile:
    if part.is_multipart():
        content = b"".join(child.as_bytes() for child in part.get_payload())
    else:
        content = part.get_payload(decode=True)
    return prepare_file(content=content, name=part.get_filename(""), content_type=part.get_content_type())
