"""The form field of each kind of parameter. The setup page and the API both validate through them."""

import re
from collections.abc import Callable
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db.models import QuerySet

from agents.agent_templates import TemplateParameter
from agents.agent_templates.territories import TerritoriesField, split_list
from crm.integrations.models import Integration
from crm.mail.models import Mailbox
from crm.models import Field, RecordType
from crm.oauth.models import Credential, CredentialStatus, Grant
from crm.workspace.models import Channel, Member, Team
from webhooks.models import Webhook

OWNER_MAILBOX = "{record.owner}"

FieldBuilder = Callable[[TemplateParameter, Member], forms.Field]


class NameField(forms.ChoiceField):
    """Chooses a row by the name that an agent document uses for it. A sole row is preselected."""

    default_error_messages = {"invalid_choice": "There is no “%(value)s” that you may use here."}

    def __init__(self, rows: QuerySet[Any], key: str = "name", blank: str = "", **options: Any) -> None:
        self.rows = {getattr(row, key): row for row in rows.order_by(key)}
        choices = [(name, str(row)) for name, row in self.rows.items()]
        options.setdefault("initial", choices[0][0] if len(choices) == 1 else None)
        super().__init__(choices=[("", blank or ("Choose" if choices else "None yet")), *choices], **options)


class CredentialField(NameField):
    def validate(self, value: str) -> None:
        super().validate(value)
        _require_connected_credential(value)


class IntegrationField(NameField):
    def validate(self, value: str) -> None:
        super().validate(value)
        _require_connected_credential(self.rows[value].credential)


class AddressesField(forms.Field):
    def to_python(self, value: Any) -> list[str]:
        addresses = split_list(value or "")
        for address in addresses:
            validate_email(address)
        return addresses


class SpreadsheetField(forms.CharField):
    """Takes a spreadsheet's URL or ID, and returns the ID."""

    def clean(self, value: Any) -> str:
        match = re.fullmatch(
            r"(?:https://.*/spreadsheets/(?:u/\d+/)?d/)?([\w-]+)(?:[/?#].*)?", super().clean(value)
        )
        if match is None:
            raise ValidationError("Enter a spreadsheet's ID, or its URL, which contains /spreadsheets/d/.")
        return match[1]


def _require_connected_credential(name: str) -> None:
    credentials = Credential.objects.filter(name=name, grant=Grant.AUTHORIZATION_CODE)
    if credentials.exclude(status=CredentialStatus.CONNECTED).exists():
        raise ValidationError(f"The credential “{name}” is not connected. Press Connect under Credentials.")


def _get_readable_mailboxes(member: Member) -> QuerySet[Mailbox]:
    return Mailbox.objects.usable_by(member).exclude(cursor=None)


def _build_owner_mailbox_field(parameter: TemplateParameter, member: Member) -> forms.Field:
    field: Any = NameField(_get_readable_mailboxes(member))
    if any(mailbox.owner_id for mailbox in field.rows.values()):
        field.choices = [*field.choices, (OWNER_MAILBOX, "Each deal owner's own mailbox")]
    return field


def _build_webhook_field(parameter: TemplateParameter, member: Member) -> forms.Field:
    webhooks = Webhook.objects.exclude_internal().usable_by(member)
    return NameField(webhooks, "slug", blank="A new webhook", required=False, initial="")


def _build_stage_field(parameter: TemplateParameter, member: Member) -> forms.Field:
    stage = Field.objects.filter(record_type__key="deal", key="stage").first()
    if not (stage and stage.options):
        return forms.CharField()
    return forms.ChoiceField(choices=[("", "Choose"), *((option, option) for option in stage.options)])


FIELD_BUILDERS: dict[str, FieldBuilder] = {
    "text": lambda parameter, member: forms.CharField(max_length=200),
    "long_text": lambda parameter, member: forms.CharField(
        widget=forms.Textarea({"rows": 5}),
        help_text="In Markdown. Each run fills in the placeholders in braces.",
    ),
    "url": lambda parameter, member: forms.URLField(max_length=2000),
    # It is inserted into a placeholder's path.
    "key": lambda parameter, member: forms.RegexField(
        r"^\w+(\.\w+)*\Z",
        error_messages={"invalid": "Enter a key such as name, or a path such as company.name."},
    ),
    "number": lambda parameter, member: forms.IntegerField(
        min_value=parameter.minimum, max_value=parameter.maximum
    ),
    "choice": lambda parameter, member: forms.ChoiceField(choices=list(parameter.choices.items())),
    "addresses": lambda parameter, member: AddressesField(initial=member.email),
    "spreadsheet": lambda parameter, member: SpreadsheetField(max_length=500),
    "stage": _build_stage_field,
    "record_type": lambda parameter, member: NameField(RecordType.objects.all(), "key"),
    "member": lambda parameter, member: NameField(
        Member.objects.filter(is_active=True), "username", initial=member.username
    ),
    "team": lambda parameter, member: NameField(Team.objects.all(), "key"),
    "territories": lambda parameter, member: TerritoriesField(
        dict(Team.objects.order_by("name").values_list("key", "name"))
    ),
    "channel": lambda parameter, member: NameField(Channel.objects.usable_by(member)),
    "mailbox": lambda parameter, member: NameField(Mailbox.objects.usable_by(member)),
    "readable_mailbox": lambda parameter, member: NameField(_get_readable_mailboxes(member)),
    "owner_mailbox": _build_owner_mailbox_field,
    "credential": lambda parameter, member: CredentialField(Credential.objects.usable_by(member)),
    "google_sheets": lambda parameter, member: IntegrationField(
        Integration.objects.usable_by(member).filter(preset="google_sheets")
    ),
    "webhook": _build_webhook_field,
}


class ParameterForm(forms.Form):
    def __init__(self, parameters: dict[str, TemplateParameter], member: Member, data: Any = None) -> None:
        super().__init__(data)
        for name, parameter in parameters.items():
            field = self.fields[name] = FIELD_BUILDERS[parameter.kind](parameter, member)
            field.label = parameter.label
            field.help_text = parameter.help or field.help_text
            if parameter.default is not None:
                field.initial = parameter.default

    def get_default_values(self) -> dict[str, Any]:
        """A parameter without a default gets an empty string."""
        return {name: "" if field.initial is None else field.initial for name, field in self.fields.items()}
