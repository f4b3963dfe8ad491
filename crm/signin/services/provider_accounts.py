"""Finds or creates the member of an identity provider's account."""

from collections.abc import Mapping
from typing import Any

from allauth.socialaccount.models import SocialAccount
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.db.models import Q

from common import json_codec
from common.db.advisory_locks import acquire_advisory_locks
from common.db.versioned_cache import invalidate_cache
from crm.signin.models import IdentityProvider
from crm.workspace.models import Member
from crm.workspace.services.audit import record_audit_entry, save_audited
from crm.workspace.services.members import generate_username

# Microsoft Entra ID has no `email_verified`. Its optional claim says that the domain's owner is verified.
VERIFICATION_CLAIMS = ("email_verified", "xms_edov")
NO_ACCESS_MESSAGE = "This account has no access to Nightdesk. Ask an admin."


@transaction.atomic
def resolve_member(
    *, provider: IdentityProvider, id_token: Mapping[str, Any], userinfo: Mapping[str, Any]
) -> Member:
    """Return the active member for these claims, or raise ValidationError with a message for the person."""
    subject = id_token.get("sub")
    if not subject or userinfo.get("sub") != subject:
        raise ValidationError(f"{provider} sent no ID token for this account.")
    email = _get_verified_email(provider, [userinfo, id_token])
    acquire_advisory_locks(Member.save_lock_names)
    account = SocialAccount.objects.filter(provider=provider.key, uid=subject).first()
    if account:
        member = account.user
    else:
        name = userinfo.get("name") or id_token.get("name") or ""
        member = _find_member(email) or _create_member(provider, email, str(name))
        SocialAccount.objects.create(provider=provider.key, uid=subject, user=member)
        record_audit_entry(member, "Linked account", member.username, f"{email} at {provider}.")
    if not member.is_active:
        raise ValidationError(NO_ACCESS_MESSAGE)
    return member


def _get_verified_email(provider: IdentityProvider, claim_sets: list[Mapping[str, Any]]) -> str:
    for claims in claim_sets:
        email = claims.get("email")
        is_verified = any(claims.get(name) in (True, "true") for name in VERIFICATION_CLAIMS)
        # Lowercasing maps some other characters to ASCII, which would match another person's address.
        if is_verified and isinstance(email, str) and email.isascii():
            validate_email(email)
            if email.rpartition("@")[2].lower() not in provider.allowed_domains:
                raise ValidationError(f"{email} is not in a domain that may sign in with {provider}.")
            return email.lower()
    raise ValidationError(f"{provider} did not send a verified email address for this account.")


def _find_member(email: str) -> Member | None:
    """An inactive member is returned too, so that they do not get a new account."""
    members = list(Member.objects.filter(Q(email__iexact=email) | Q(email="", username__iexact=email)))
    active_members = [member for member in members if member.is_active]
    if len(active_members) > 1:
        raise ValidationError(f"Several members have the address {email}. Ask an admin to correct that.")
    return next(iter(active_members or members), None)


def _create_member(provider: IdentityProvider, email: str, name: str) -> Member:
    if not provider.role:
        raise ValidationError(NO_ACCESS_MESSAGE)
    member = Member()
    values = {
        "username": generate_username(email),
        "name": json_codec.sanitize_value(name)[:200],
        "email": email,
        "role": provider.role,
    }
    save_audited(member, values, actor=None, identifier_field="username")
    invalidate_cache("members")
    return member
