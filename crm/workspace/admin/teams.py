from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.text import slugify

from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.configuration import ConfigurationAdmin
from crm.workspace.admin.forms import get_selectable_members
from crm.workspace.admin.model_admin import EmptyState
from crm.workspace.models import Member, Team
from crm.workspace.services import teams

MAX_KEY_LENGTH = 50


def format_member_availability(member: Member) -> str:
    if not member.is_active:
        return f"{member} (deactivated)"
    return f"{member} (away)" if member.is_away(timezone.now()) else str(member)


class TeamForm(forms.ModelForm):
    class Meta:
        model = Team
        fields = ["name", "key", "members"]
        widgets = {"members": forms.CheckboxSelectMultiple}
        help_texts = {
            "key": "A short word for agents and the API, such as sales-eu. By default it is made from the name. "
            "Agents follow if you change it."
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["key"].required = bool(self.instance.pk)
        members_field: Any = self.fields["members"]
        members_field.queryset = get_selectable_members(self.initial.get("members", ()))
        members_field.label_from_instance = format_member_availability

    def clean_key(self) -> str:
        if key := self.cleaned_data["key"] or slugify(self.cleaned_data.get("name", ""))[:MAX_KEY_LENGTH]:
            return key
        raise forms.ValidationError("Enter a key: none can be derived from the name.")


@admin.register(Team)
class TeamAdmin(ConfigurationAdmin):
    url_prefix = "teams"
    title = "Teams"
    object_name = "team"
    intro = "Agents can assign records to a team in turn, notify it, and ask it for approval."
    empty_state = EmptyState(
        "No teams yet.",
        "Name a team in your agents, and you need not edit them when someone joins or leaves.",
        "groups",
    )
    form = TeamForm
    save_service = staticmethod(teams.save_team)
    delete_service = staticmethod(teams.delete_team)
    list_display = ["name", "key", "display_members"]
    search_fields = ["name", "key"]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Team]:
        return super().get_queryset(request).prefetch_related("members")

    @admin.display(description="Members")
    def display_members(self, team: Team) -> str:
        return ", ".join(sorted(map(format_member_availability, team.members.all()))) or "—"
