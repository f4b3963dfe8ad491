"""Rendering an email step's fields as a message. The step, its dry run and its preview share this."""

import mimetypes
import re
from collections.abc import Iterator, Mapping
from email.utils import getaddresses
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q

from agents.document.steps.email import EmailStep
from agents.placeholders import compile_text, compile_value, to_text
from agents.placeholders.templates import Fragment
from agents.placeholders.values import quote_text
from common.coercion import is_empty
from crm.files.values import is_file_value
from crm.mail.messages import Attachment, OutgoingMessage
from crm.mail.models import Mailbox, SentMessage
from crm.records.proxies import MemberProxy
from crm.workspace.models import Member
from crm.workspace.services.email_addresses import NamedAddress, parse_mailboxes
from runs.executor.state import RunState
from runs.files import get_run_file
from runs.steps.email.markdown import render_markdown
from runs.steps.email.masking import ValueMask
from runs.steps.recipients import list_nonempty_values, replace_departed_member, resolve_mailboxes

MAX_ATTACHMENT_MIB = 25
MAX_REFERENCES = 20

# Printable ASCII without spaces and angle brackets, within the header line limit.
_MESSAGE_ID = re.compile(r"<?([!-;=?-~]{1,900})>?")


class EmailRenderer:
    def __init__(self, step: EmailStep, state: RunState) -> None:
        self.step = step
        self.state = state

    def render_message(self) -> OutgoingMessage:
        mailbox = self.resolve_mailbox()
        references, earlier_subject = self.resolve_thread(mailbox)
        text, html = self.render_body()
        return OutgoingMessage(
            mailbox=mailbox,
            to=self.render_addresses(self.step.to),
            cc=self.render_addresses(self.step.cc),
            bcc=self.render_addresses(self.step.bcc),
            reply_to=self.render_addresses(self.step.reply_to),
            subject=self.render_text(self.step.subject).strip() or _build_reply_subject(earlier_subject),
            text=text,
            html=html,
            attachments=self.render_attachments(),
            references=references,
            has_unsubscribe_link=self.step.unsubscribe,
        )

    def render_value(self, template: Any) -> Any:
        return compile_value(template).render(self.state.variables, zone=self.state.zone)

    def render_fragments(self, source: str) -> list[Fragment]:
        return compile_text(source).render_fragments(
            self.state.variables, zone=self.state.zone, for_display=True
        )

    def render_text(self, source: str) -> str:
        return "".join(fragment.text for fragment in self.render_fragments(source))

    def render_body(self) -> tuple[str, str]:
        if self.step.markdown.strip():
            return render_markdown(self.render_fragments(self.step.markdown))
        return self.render_text(self.step.text), ""

    def resolve_mailbox(self) -> Mailbox | None:
        if not self.step.mailbox:
            return None
        value = self.render_value(self.step.mailbox)
        if is_empty(value):
            raise ValidationError(f"{self.step.mailbox} is empty, so there is no mailbox to send from.")
        if isinstance(value, MemberProxy):
            return self._get_member_mailbox(replace_departed_member(value, self.state).member)
        member = self.state.member
        if mailbox := Mailbox.objects.usable_by(member).filter(name=to_text(value)).first():
            return mailbox
        raise ValidationError(f"There is no mailbox {quote_text(value)} that {member} may use.")

    def _get_member_mailbox(self, owner: Member) -> Mailbox:
        if not owner.is_active:
            raise ValidationError(f"{owner} is deactivated, so no email is sent from their mailbox.")
        member = self.state.member
        if mailbox := Mailbox.objects.usable_by(member).filter(owner=owner).order_by("pk").first():
            return mailbox
        raise ValidationError(f"{owner} owns no mailbox that {member} may use.")

    def render_addresses(self, sources: list[str]) -> list[NamedAddress]:
        return [entry for source in sources for entry in self._iter_addresses(source)]

    def _iter_addresses(self, source: str) -> Iterator[NamedAddress]:
        template = compile_text(source)
        if not template.placeholders:
            yield from parse_mailboxes(source)
            return
        if template.single_placeholder:
            for value in list_nonempty_values(self.render_value(source)):
                yield from resolve_mailboxes(replace_departed_member(value, self.state))
            return
        # In "{record.name} <{record.email}>", a name with a comma or an address in it must add no recipient.
        mask = ValueMask()
        masked_source = "".join(
            mask.mask_value(fragment.text) if fragment.placeholder else fragment.text
            for fragment in self.render_fragments(source)
        )
        for name, address in getaddresses([masked_source], strict=False):
            for entry in parse_mailboxes(mask.restore_values(address)):
                yield NamedAddress(mask.restore_values(name).strip() or entry.display_name, entry.address)

    def resolve_thread(self, mailbox: Mailbox | None) -> tuple[list[str], str]:
        """Return the References and the earlier subject. A step that sent nothing gives no thread."""
        value = self.render_value(self.step.thread)
        earlier: Mapping[str, Any] = value if isinstance(value, dict) else {"message_id": value}
        if "message_id" not in earlier and "error" not in earlier:
            raise ValidationError(f"{self.step.thread} is not an email: it has no message_id.")
        if is_empty(earlier.get("message_id")):
            return [], to_text(earlier.get("subject"))
        message_id = _normalize_message_id(earlier["message_id"])
        if message_id is None:
            raise ValidationError(f"{quote_text(earlier['message_id'])} is not a Message-ID.")
        earlier = self._find_sent_message(message_id, mailbox) or earlier
        references = [
            *filter(None, map(_normalize_message_id, list_nonempty_values(earlier.get("references")))),
            message_id,
        ]
        # The first one identifies the thread.
        del references[1 : 1 - MAX_REFERENCES]
        return references, to_text(earlier.get("subject"))

    def _find_sent_message(self, message_id: str, mailbox: Mailbox | None) -> Mapping[str, Any] | None:
        if self.state.strategy.is_dry_run:
            entries = self.state.journal.entries.values()
            inputs = (entry.input for entry in entries if entry.type == "email" and entry.input)
            return next((values for values in inputs if values.get("message_id") == message_id), None)
        messages = SentMessage.objects.filter(
            Q(mailbox=mailbox) | Q(run_id=self.state.run.pk), message_id=message_id
        )
        return messages.values("references", "subject").first()

    def render_attachments(self) -> list[Attachment]:
        attachments = [
            attachment
            for template in self.step.attachments
            for attachment in self.render_attachment(template)
        ]
        if sum(attachment.size for attachment in attachments) > MAX_ATTACHMENT_MIB * 2**20:
            raise ValidationError(f"An email's attachments may add up to {MAX_ATTACHMENT_MIB} MiB at most.")
        return attachments

    def render_attachment(self, template: Any) -> list[Attachment]:
        """A placeholder may give a file, a list of files or nothing."""
        if isinstance(template, str):
            return [self._open_file(value) for value in list_nonempty_values(self.render_value(template))]
        name = to_text(self.render_value(template["name"])).strip() or "attachment"
        content = self.render_value(template["content"])
        if is_file_value(content):
            return [self._open_file(content, name)]
        text = to_text(content)
        # Without a byte order mark, Excel reads a CSV file in the system's legacy encoding.
        needs_mark = name.lower().endswith((".csv", ".tsv")) and not text.isascii()
        data = text.removeprefix("\N{BYTE ORDER MARK}").encode("utf-8-sig") if needs_mark else text.encode()
        content_type = mimetypes.guess_file_type(name)[0] or "text/plain"
        return [Attachment(name, content_type, len(data), lambda: data, charset="utf-8")]

    def _open_file(self, value: Any, name: str = "") -> Attachment:
        file = get_run_file(run=self.state.run, value=value)
        return Attachment(name or file.name, file.content_type, file.size, file.read_content)


def _normalize_message_id(value: Any) -> str | None:
    match = _MESSAGE_ID.fullmatch(to_text(value).strip())
    return f"<{match[1]}>" if match else None


def _build_reply_subject(subject: str) -> str:
    return subject if not subject or subject.lower().startswith("re:") else f"Re: {subject}"
