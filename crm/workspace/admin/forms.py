from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet

from crm.workspace.models import ApiKey, Channel, Member, Secret, Space
from crm.workspace.models.members import get_timezone_names
from crm.workspace.services.credentials import check_channel_url
from crm.workspace.services.members import hash_password


def _build_timezone_field(**options: Any) -> forms.ChoiceField:
    def get_choices() -> list[tuple[str, str]]:
        return [("", "Not set (UTC)"), *((name, name.replace("_", " ")) for name in get_timezone_names())]

    return forms.ChoiceField(label="Time zone", choices=get_choices, required=False, **options)


def _build_absence_field(help_text: str) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
    return forms.DateTimeField(label="Away until", help_text=help_text, required=False, widget=widget)


class WordListField(forms.Field):
    """A list of strings, typed one per line or separated by commas or spaces."""

    widget = forms.Textarea({"rows": 2})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        text = forms.CharField(required=False).clean(self.prepare_value(value))
        return text.replace(",", " ").split()

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(initial or [], data)


def build_write_only_field(label: str, help_text: str = "", **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(label=label, help_text=help_text, widget=widget, **options)


def get_selectable_members(selected_members: Iterable[Member]) -> QuerySet[Member]:
    """Return the active members and `selected_members`, so that saving a form drops no deactivated member."""
    selected_ids = [member.pk for member in selected_members]
    return Member.objects.filter(Q(is_active=True) | Q(pk__in=selected_ids)).order_by("name", "username")


class ImmutableNameForm(forms.ModelForm):
    """The first field identifies the row, and is read-only after creation."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        next(iter(self.fields.values())).disabled = self.instance.pk is not None


class MemberForm(ImmutableNameForm):
    timezone = _build_timezone_field()
    away_until = _build_absence_field(
        "In your time zone. Until then, assign steps pass over them and their approvals go to their manager."
    )
    password = build_write_only_field(
        "Password",
        "Leave it empty to invite them next, so that they choose their own.",
        required=False,
        strip=False,
    )

    class Meta:
        model = Member
        fields = [
            "username",
            "name",
            "email",
            "role",
            "spaces",
            "manager",
            "away_until",
            "timezone",
            "monthly_allowance",
            "monthly_chat_budget",
            "is_active",
        ]
        widgets = {"spaces": forms.CheckboxSelectMultiple}
        help_texts = {
            "username": "For signing in. It cannot be changed later.",
            "role": (
                "A viewer only looks. An editor changes records and runs agents. A member also builds agents. "
                "An admin also manages settings."
            ),
            "spaces": "They see records in these spaces and records in no space. An admin sees all.",
            "monthly_allowance": "Credits a month. Leave it empty for no limit.",
            "monthly_chat_budget": "US dollars a month for the model in their chats. Leave it empty for no limit.",
            "is_active": "When off, they cannot sign in, their API keys stop working and their agents pause.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        manager_field: Any = self.fields["manager"]
        manager_field.empty_label = "No manager"
        manager_field.queryset = Member.objects.exclude(pk=self.instance.pk).order_by("name", "username")
        if not Space.objects.exists():
            del self.fields["spaces"]
        if self.instance.pk:
            self.fields["password"].label = "New password"
            self.fields["password"].help_text = "Leave it empty to keep the current one."

    def clean_password(self) -> str:
        """Hashing is slow, so it happens here, before the member's row is locked."""
        password = self.cleaned_data["password"]
        try:
            return password and hash_password(password)
        except ValidationError as error:
            raise ValidationError(error.messages) from None


class SpaceForm(ImmutableNameForm):
    class Meta:
        model = Space
        fields = ["key", "name"]
        help_texts = {
            "key": "A short word for agents, imports and the API, such as eu. It cannot be changed later."
        }


class SharedResourceForm(ImmutableNameForm):
    write_only: str

    class Meta:
        fields = ["name", "shared_with_all", "shared_with"]
        widgets = {"shared_with": forms.CheckboxSelectMultiple}
        labels = {"shared_with": "Or only these members"}
        help_texts = {"shared_with": "Admins and whoever made it always may."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        members_field: Any = self.fields["shared_with"]
        members_field.queryset = get_selectable_members(self.initial.get("shared_with", ()))
        if self.instance.pk:
            self.fields[self.write_only].required = False
            self.fields[self.write_only].widget.attrs["placeholder"] = "Stored. Type to replace it."


class SecretForm(SharedResourceForm):
    write_only = "value"
    field_order = ["name", "value", "hosts", "allow_public_http"]
    value = build_write_only_field("Value", "It is encrypted, and never shown again.")
    hosts = WordListField(
        widget=forms.Textarea({"rows": 3, "placeholder": "api.example.com"}),
        help_text="The secret is sent nowhere else. One host a line; *.example.com covers its subdomains.",
    )

    class Meta(SharedResourceForm.Meta):
        model = Secret
        fields = [*SharedResourceForm.Meta.fields, "hosts", "allow_public_http"]
        help_texts = SharedResourceForm.Meta.help_texts | {
            "name": "SHOP_TOKEN is used in an HTTP step as {secrets.SHOP_TOKEN}.",
            "allow_public_http": "Only for a service without https://. Anyone on the network path can then read it.",
        }


class ChannelForm(SharedResourceForm):
    write_only = "url"
    field_order = ["name", "url"]
    url = build_write_only_field(
        "Address",
        "Paste a Slack, Discord or Teams webhook URL, or any Apprise URL. It is encrypted, and never shown again.",
    )

    class Meta(SharedResourceForm.Meta):
        model = Channel
        help_texts = SharedResourceForm.Meta.help_texts | {
            "name": "What a Notify step calls it, such as sales."
        }

    def clean(self) -> None:
        super().clean()
        # The first check imports Apprise, which is too slow to do while the channel's row is locked.
        if url := self.cleaned_data.get("url"):
            check_channel_url(url)


class ApiKeyForm(forms.ModelForm):
    class Meta:
        model = ApiKey
        fields = ["name", "read_only"]
        help_texts = {"name": "What will use it, such as Weekly report."}


class AbsenceForm(forms.Form):
    away_until = _build_absence_field("The absence begins when you save it.")


class TimezoneForm(forms.Form):
    timezone = _build_timezone_field(
        help_text="Times are shown in it, and the schedules of your agents follow it."
    )
