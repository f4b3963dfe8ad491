"""The page that deactivates a member and hands their work over."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone

from common.text import join_with_conjunction
from crm.jobs.admin.results import build_job_response
from crm.workspace.admin.base import AdminRequest, add_errors_to_form, get_post_data, render_page
from crm.workspace.admin.teams import format_member_availability
from crm.workspace.models import Member
from crm.workspace.services.members import save_member
from runs.handover.inventory import HandoverPart, MemberInventory
from runs.handover.requirements import find_missing_access
from runs.handover.service import hand_over_work

PART_LABELS = {
    HandoverPart.RECORDS: "Records",
    HandoverPart.AGENTS: "Agents and open approvals",
    HandoverPart.TEAMS: "Membership of teams",
}


class HandoverForm(forms.Form):
    successor: Any = forms.ModelChoiceField(
        Member.objects.none(), label="Hand over to", required=False, empty_label="Nobody"
    )
    parts = forms.MultipleChoiceField(
        label="What to hand over",
        choices=PART_LABELS.items(),
        initial=list(PART_LABELS),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    grant_access = forms.BooleanField(label="Give them this access", required=False)

    def __init__(self, data: Any, member: Member) -> None:
        super().__init__(data)
        successor_field: Any = self.fields["successor"]
        candidates = Member.objects.filter(is_active=True).exclude(pk=member.pk)
        successor_field.queryset = candidates.order_by("name", "username")
        successor_field.label_from_instance = format_member_availability


def deactivate_member_view(request: AdminRequest, pk: int) -> HttpResponse:
    """A GET with the form's values previews the hand-over."""
    member = Member.objects.get(pk=pk)
    form = HandoverForm(get_post_data(request) or request.GET or None, member)
    inventory = MemberInventory(member, timezone.now())
    values = form.cleaned_data if form.is_valid() else {}
    successor = values.get("successor")
    missing_access = find_missing_access(inventory, successor, values["parts"]) if successor else []
    is_blocked = any(not (item.is_grantable and values["grant_access"]) for item in missing_access)
    if request.method == "POST" and values and not is_blocked:
        with add_errors_to_form(form):
            return _deactivate_member(request, member, values)
    transfers_agents = successor and HandoverPart.AGENTS in values["parts"]
    gained_spaces = inventory.list_gained_spaces(values["successor"]) if transfers_agents else []
    context = {
        "title": f"Deactivate {member}?" if member.is_active else f"Hand over the work of {member}",
        "breadcrumbs": [("Members", reverse("admin:workspace_member_changelist"))],
        "departing_member": member,
        "successor": successor,
        "form": form,
        "inventory": inventory,
        "transfers_agents": transfers_agents,
        "blockers": [item for item in missing_access if not item.is_grantable],
        "grantable_access": [item for item in missing_access if item.is_grantable],
        "gained_space_names": join_with_conjunction(map(str, gained_spaces)),
        "is_rejected": request.method == "POST" and is_blocked,
    }
    return render_page(request, "runs/handover.html", context)


def _deactivate_member(request: AdminRequest, member: Member, values: dict[str, Any]) -> HttpResponse:
    members_url = reverse("admin:workspace_member_changelist")
    now = timezone.now()
    if (successor := values["successor"]) is None:
        save_member(values={"is_active": False}, actor=request.user, member_id=member.pk, now=now)
        messages.success(request, f"{member} is deactivated.")
        return redirect(members_url)
    job = hand_over_work(
        member_id=member.pk,
        successor_id=successor.pk,
        parts=values["parts"],
        grant_access=values["grant_access"],
        actor=request.user,
        source="page",
        now=now,
    )
    messages.success(request, f"{member} is deactivated, and {successor} takes over.")
    return build_job_response(request, job, members_url) if job else redirect(members_url)
