"""allauth's hooks for passwords and second factors."""

import time
from typing import Any

from allauth.account import app_settings
from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.authentication import get_authentication_records
from allauth.core import ratelimit
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.shortcuts import render
from django.urls import reverse

from common.db.encrypted_fields import decrypt_text, encrypt_text
from common.http.client_ip import get_client_ip
from crm.signin.services.second_factor import get_policy
from crm.workspace.models import Member
from crm.workspace.models.members import normalize_login
from crm.workspace.services.members import save_profile


class AccountAdapter(DefaultAccountAdapter):
    error_messages = DefaultAccountAdapter.error_messages | {
        "username_password_mismatch": "That username and password do not match.",
        "enter_current_password": "That is not your current password.",
        "too_many_login_attempts": "Too many wrong codes. Try again in 15 minutes.",
    }

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_client_ip(self, request: HttpRequest) -> str:
        return get_client_ip(request.META)

    def get_login_stages(self) -> list[str]:
        return ["crm.signin.stages.SecondFactorStage"]

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return reverse("admin:profile")

    def set_password(self, user: Member, password: str) -> None:
        user.password = save_profile(member=user, values={"password": password}).password

    def is_reauthentication_required(self, *, app: str, **kwargs: Any) -> bool:
        """A recent sign-in counts too. A member with neither a password nor a second factor has nothing to present."""
        records = get_authentication_records(self.request, self.request.user)
        is_recent = records and time.time() - records[-1]["at"] < app_settings.REAUTHENTICATION_TIMEOUT
        return not is_recent and bool(self.get_reauthentication_methods(self.request.user))

    def authenticate(self, request: HttpRequest, **credentials: Any) -> Member | None:
        """Answer 429 from the attempt that reaches the limit. A correct password resets the count."""
        key = self._get_login_attempts_cache_key(request, **credentials)
        try:
            member = super().authenticate(request, **credentials)
        except ValidationError:
            member = None
        if member:
            ratelimit.clear(request, action="login_failed", key=key)
        elif not ratelimit.consume(request, action="login_failed", key=key, dry_run=True):
            raise ImmediateHttpResponse(render(request, "signin/locked_out.html", status=429))
        return member

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: Any) -> str:
        """With the IP address, nobody can lock out a member elsewhere. With the hash, a new password lifts a lockout."""
        login = credentials["username"]
        member = Member.objects.find_by_login(login)
        return f"{normalize_login(login)}\n{self.get_client_ip(request)}\n{member.password if member else ''}"


class MfaAdapter(DefaultMFAAdapter):
    error_messages = DefaultMFAAdapter.error_messages | {
        "cannot_delete_authenticator": "An admin requires two-factor authentication, so it cannot be turned off.",
    }

    def encrypt(self, text: str) -> str:
        return encrypt_text(text)

    def decrypt(self, encrypted_text: str) -> str:
        return decrypt_text(encrypted_text)

    def can_delete_authenticator(self, authenticator: Authenticator) -> bool:
        return not get_policy().require_second_factor
