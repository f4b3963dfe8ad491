from typing import Any

from django.contrib import admin
from django.contrib.auth import update_session_auth_hash
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

from crm.workspace.admin import filters, forms
from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.columns import build_column, render_with_note
from crm.workspace.admin.model_admin import ServiceModelAdmin
from crm.workspace.models import Member
from crm.workspace.services.members import save_member
from crm.workspace.templatetags.components import format_relative_time, render_badge
from runs.admin.handover import deactivate_member_view
from runs.handover.inventory import MemberInventory


@admin.register(Member)
class MemberAdmin(ServiceModelAdmin):
    url_prefix = "members"
    title = "Members"
    object_name = "member"
    intro = "Who can sign in, and what each of them sees."
    admin_only = True
    show_in_palette = True
    form = forms.MemberForm
    change_form_template = "workspace/member_form.html"
    filterset_class = filters.MemberFilter
    list_display = [
        "display_name",
        "display_role",
        "display_spaces",
        "display_manager",
        build_column("Time zone", "zone", ordering="timezone"),
        "display_last_login",
    ]
    search_fields = ["name", "username", "email"]
    ordering = ["-is_active", "username"]
    actions = ["deactivate_selected", "activate_selected"]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Member]:
        return super().get_queryset(request).select_related("manager").prefetch_related("spaces")

    def get_urls(self) -> list[Any]:
        return [
            self.build_path("<int:pk>/deactivate/", deactivate_member_view, "deactivate"),
            *super().get_urls(),
        ]

    def has_delete_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: AdminRequest, obj: Member, form: Any, change: bool) -> Member:
        return save_member(values=form.cleaned_data, actor=request.user, member_id=obj.pk, now=timezone.now())

    def response_add(self, request: AdminRequest, obj: Member) -> HttpResponse:
        response = super().response_add(request, obj)
        return response if obj.has_usable_password() else redirect("member_invitation", obj.pk)

    def response_change(self, request: AdminRequest, obj: Member) -> HttpResponse:
        response = super().response_change(request, obj)
        if not obj.is_active and MemberInventory(obj, timezone.now()).list_nonempty_parts():
            return redirect(self.get_object_url(obj, "deactivate"))
        if obj != request.user:
            return response
        update_session_auth_hash(request, obj)
        return response if obj.is_admin else redirect("admin:index")

    @admin.action(description="Deactivate", permissions=["change"])
    def deactivate_selected(self, request: AdminRequest, queryset: QuerySet[Member]) -> HttpResponse | None:
        if self.is_confirmed(request):
            self._set_active(request, queryset, is_active=False)
            return None
        if len(queryset) == 1:
            return redirect(self.get_object_url(queryset[0], "deactivate"))
        text = (
            "They cannot sign in, their API keys stop working and their agents pause. "
            "To hand their work over, deactivate them one at a time."
        )
        return self.render_confirmation(request, queryset, label="Deactivate", text=text, danger=True)

    @admin.action(description="Activate", permissions=["change"])
    def activate_selected(self, request: AdminRequest, queryset: QuerySet[Member]) -> HttpResponse | None:
        if not self.is_confirmed(request):
            text = "They can sign in, and their API keys work again."
            return self.render_confirmation(request, queryset, label="Activate", text=text)
        self._set_active(request, queryset, is_active=True)
        return None

    def _set_active(self, request: AdminRequest, queryset: QuerySet[Member], *, is_active: bool) -> None:
        def update_member(member: Member) -> None:
            values = {"is_active": is_active}
            save_member(values=values, actor=request.user, member_id=member.pk, now=timezone.now())

        participle = "activated" if is_active else "deactivated"
        self.apply_to_each(request, queryset, update_member, participle=participle)

    @admin.display(description="Member", ordering="username")
    def display_name(self, member: Member) -> str:
        return render_with_note(member, " · ".join(filter(None, [member.username, member.email])))

    @admin.display(description="Role", ordering="role")
    def display_role(self, member: Member) -> str:
        if not member.is_active:
            return render_badge("Deactivated", "warn")
        role_badge = render_badge(member.role, "info" if member.is_admin else "plain")
        if member.is_away(timezone.now()):
            return format_html("{} {}", role_badge, render_badge("Away", "warn"))
        return role_badge

    @admin.display(description="Spaces")
    def display_spaces(self, member: Member) -> str:
        return "All" if member.is_admin else ", ".join(map(str, member.spaces.all())) or "—"

    @admin.display(description="Manager", ordering="manager__username")
    def display_manager(self, member: Member) -> str:
        return str(member.manager or "—")

    @admin.display(description="Last sign-in", ordering="last_login")
    def display_last_login(self, member: Member) -> str:
        if member.is_active and not member.last_login:
            return format_html('<a href="{}">Invite</a>', reverse("member_invitation", args=[member.pk]))
        return format_relative_time(member.last_login)
