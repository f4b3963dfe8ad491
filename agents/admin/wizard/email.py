"""The controls of the email step, with its live preview."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError

from agents.admin.wizard import inputs, values
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    TemplateFragment,
    build_notice,
    build_remove_button,
)
from agents.admin.wizard.context import BoundDocumentField, FormSection
from agents.admin.wizard.records import list_member_choices
from agents.admin.wizard.suggestions import list_latest_deliveries
from agents.document import unvalidated
from agents.document.fields import FieldKind
from agents.document.steps import BaseStep
from agents.document.value_types import RecordValueType
from crm.mail.models import Mailbox
from crm.models import Record
from runs.services.email_preview import EmailPreview, build_email_preview
from webhooks.models.webhooks import build_mailbox_slug


def _build_mailbox_control(bound_field: BoundDocumentField) -> FormComponent:
    mailboxes = Mailbox.objects.usable_by(bound_field.wizard.run_as).order_by("name")
    options = [
        Choice(name, f"{name} ({address})") for name, address in mailboxes.values_list("name", "address")
    ]
    help = bound_field.help if options else "Add a mailbox under Settings › Mailboxes."
    if not issubclass(bound_field.section.model_class, BaseStep):
        return bound_field.build_select(options, help=help)
    options += [
        Choice(choice.value, f"The mailbox of: {choice.label}")
        for choice in list_member_choices(bound_field.section)
        if choice.text.startswith("{")
    ]
    return values.build_field_choice(bound_field, options, help=help)


def _build_addresses_control(bound_field: BoundDocumentField) -> FormComponent:
    """One input for the whole list. A list with several items gets one for each."""
    binding = bound_field.binding
    build_input = partial(inputs.build_text_input, placeholders=True, blank="ada@example.com, {record.email}")
    rows = binding.list_rows()
    if len(rows) > 1:
        controls = [
            Container(
                "row",
                [
                    build_input(row, bound_field.label, hide_label=True),
                    build_remove_button(row.name, f"Remove from {bound_field.label}", row.remove_value),
                ],
            )
            for row in rows
        ]
        return bound_field.build_group(controls)
    return build_input(
        binding,
        bound_field.label,
        value=rows[0].value if rows else "",
        write=lambda text: binding.set_value([text] if text else []),
    )


def _build_thread_control(bound_field: BoundDocumentField) -> FormComponent | None:
    options = [
        Choice(f"{{{suggestion.path.removesuffix('.message_id')}}}", f"Reply to: {suggestion.group}")
        for suggestion in bound_field.section.suggestions
        if suggestion.path.endswith(".message_id")
    ]
    if not (options or bound_field.binding.value):
        return None
    return values.build_field_choice(bound_field, options)


def _build_attachments_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    add_text = partial(binding.append_item, {"name": "", "content": ""})
    buttons = [
        Button(f"{binding.name}:add", "Attach text or CSV", add_text, "add"),
        Button(
            f"{binding.name}:add_file",
            "Attach a file from the run",
            partial(binding.append_item, ""),
            "attach_file",
        ),
    ]
    rows = [_build_attachment_row(row) for row in binding.list_rows()]
    return bound_field.build_group([*rows, Container("row", buttons)])


def _build_attachment_row(row: Binding) -> FormComponent:
    build_input = partial(inputs.build_text_input, placeholders=True, hide_label=True)
    if isinstance(row.value, dict):
        controls = [
            build_input(row.get_child("name"), "File name", blank="report.csv", style="short"),
            build_input(row.get_child("content"), "Content", blank="{steps.found.records | csv}"),
        ]
    else:
        controls = [build_input(row, "File", blank="{steps.download.body}")]
    remove_button = build_remove_button(row.name, "Remove attachment", row.remove_value)
    return Container("row", [*controls, remove_button], path=row.path, name=f"{row.name}:row")


def _build_markdown_control(bound_field: BoundDocumentField) -> FormComponent:
    section = bound_field.section
    wizard = bound_field.wizard
    binding = bound_field.binding
    test_name = f"{section.binding.name}:send_test"

    def send_test() -> None:
        try:
            _build_preview(section).send_test(wizard.member)
        except ValidationError as error:
            wizard.response_state[test_name] = (" ".join(error.messages), "bad")
        else:
            wizard.response_state[test_name] = (f"A test was sent to {wizard.member.email}.", "good")

    editor = inputs.build_text_input(
        binding, bound_field.label, kind="textarea", placeholders=True, help=bound_field.help
    )
    # A callable, because a request builds the form several times and renders it once.
    preview = TemplateFragment(
        "email_preview", {"id": binding.name, "preview": partial(_describe_preview, section)}
    )
    result = wizard.response_state.get(test_name)
    test_button = Button(test_name, "Send me a test", send_test, "send")
    return Container(
        "group", [editor, preview, Container("row", [test_button]), result and build_notice(*result)]
    )


def _describe_preview(section: FormSection) -> dict[str, Any]:
    preview = _build_preview(section)
    message = preview.render_content()
    text, html = message.render_body("#" if message.has_unsubscribe_link else "")
    return {
        "subject": message.subject,
        "text": text,
        "html": html,
        "record": preview.state.variables["record"],
    }


def _build_preview(section: FormSection) -> EmailPreview:
    wizard = section.wizard
    document = wizard.draft.document
    earlier_steps = [
        unvalidated.remove_blank_rows(data)
        for _, data in unvalidated.walk_step_data(document["steps"])
        if data["id"] in section.node.scope["steps"]
    ]
    slugs = [trigger["webhook"] for trigger in document["triggers"] if trigger.get("webhook")]
    slugs += [
        build_mailbox_slug(trigger["mailbox"]) for trigger in document["triggers"] if trigger.get("mailbox")
    ]
    deliveries = list_latest_deliveries(slugs, wizard.member)
    step: Any = section.node.model
    return build_email_preview(
        step=step,
        earlier_steps=earlier_steps,
        run_as=wizard.run_as,
        record_id=_find_sample_record_id(section),
        input=deliveries[0].input if deliveries else {},
        now=wizard.now,
    )


def _find_sample_record_id(section: FormSection) -> int | None:
    record_type = section.node.scope.get("record")
    if not isinstance(record_type, RecordValueType):
        return None
    records = Record.objects.visible_to(section.wizard.run_as).filter(type__key__in=record_type.types)
    return records.order_by("-pk").values_list("pk", flat=True).first()


CONTROL_BUILDERS: dict[FieldKind, Callable[[BoundDocumentField], FormComponent | None]] = {
    FieldKind.MAILBOX: _build_mailbox_control,
    FieldKind.ADDRESSES: _build_addresses_control,
    FieldKind.MARKDOWN: _build_markdown_control,
    FieldKind.ATTACHMENTS: _build_attachments_control,
    FieldKind.THREAD: _build_thread_control,
}
