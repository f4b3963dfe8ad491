"""The signed-in member's profile, time zone and email preference."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import path
from django.utils import timezone

from crm.workspace.admin import forms
from crm.workspace.admin.base import (
    AdminRequest,
    admin_view,
    redirect_to_referrer,
    render_page,
)
from crm.workspace.admin.edit_session import BASE_FIELD_NAME, EditSession
from crm.workspace.models import Member
from crm.workspace.services.members import save_profile


@admin_view(viewers_post=True)
def profile_view(request: AdminRequest) -> HttpResponse:
    return _render_profile(request, _open_timezone_session(request, None).form)


@admin_view(viewers_post=True, post_only=True)
def set_timezone(request: AdminRequest) -> HttpResponse:
    session = _open_timezone_session(request, request.POST)
    if updated_member := session.save_atomically(
        lambda form: save_profile(member=request.user, values=form.cleaned_data)
    ):
        messages.success(request, f"Your time zone is {updated_member.zone}.")
        # After a conflict, the referrer is this view, which accepts only POST.
        is_from_profile = BASE_FIELD_NAME in request.POST
        return (
            redirect("admin:profile") if is_from_profile else redirect_to_referrer(request, "admin:profile")
        )
    return _render_profile(request, session.form)


@admin_view(viewers_post=True, post_only=True)
def set_email_notifications(request: AdminRequest) -> HttpResponse:
    is_enabled = request.POST.get("email_notifications") == "on"
    save_profile(member=request.user, values={"email_notifications": is_enabled})
    messages.success(request, f"Inbox messages are {'also' if is_enabled else 'no longer'} emailed to you.")
    return redirect("admin:profile")


@admin_view(viewers_post=True, post_only=True)
def set_absence(request: AdminRequest) -> HttpResponse:
    form = forms.AbsenceForm({} if "is_back" in request.POST else request.POST)
    if not form.is_valid():
        raise ValidationError(form.errors.as_data()["away_until"])
    member = save_profile(member=request.user, values=form.cleaned_data)
    messages.success(
        request, "Your absence is saved." if member.is_away(timezone.now()) else "You are not away."
    )
    return redirect("admin:profile")


def _open_timezone_session(request: AdminRequest, submitted_data: Any) -> EditSession[forms.TimezoneForm]:
    def build_form(data: Any) -> forms.TimezoneForm:
        return forms.TimezoneForm(data, initial={"timezone": Member.objects.get(pk=request.user.pk).timezone})

    return EditSession(submitted_data, row=request.user, build_form=build_form)


def _render_profile(request: AdminRequest, timezone_form: forms.TimezoneForm) -> HttpResponse:
    is_away = request.user.is_away(timezone.now())
    context = {
        "title": "Your profile",
        "is_away": is_away,
        "absence_form": forms.AbsenceForm(initial={"away_until": request.user.away_until} if is_away else {}),
        "timezone_form": timezone_form,
        "is_email_set_up": settings.NIGHTDESK_EMAIL_IS_SET_UP,
    }
    return render_page(request, "workspace/profile.html", context)


urlpatterns = [
    path("profile/", profile_view, name="profile"),
    path("profile/zone/", set_timezone, name="profile_timezone"),
    path("profile/absence/", set_absence, name="profile_absence"),
    path("profile/email/", set_email_notifications, name="profile_email"),
]
