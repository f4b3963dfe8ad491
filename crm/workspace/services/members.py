"""Member creation and updates. Members are never deleted, because records, runs and usage reference them."""

import secrets
from collections.abc import Mapping
from datetime import MAXYEAR, MINYEAR, datetime
from itertools import chain, count
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import make_password
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from django.utils.text import slugify

from common.db.advisory_locks import acquire_advisory_locks
from common.db.versioned_cache import invalidate_cache
from common.errors import assign_errors_to_field
from crm.workspace.models import Member, Role
from crm.workspace.services.audit import require_admin, save_audited
from crm.workspace.signals import member_changed

SELF_EDITABLE_FIELDS = {"timezone", "away_until", "email_notifications", "password"}


class PasswordHash(str):
    """A validated and hashed password."""


def save_member(
    *, values: Mapping[str, Any], actor: Member, now: datetime, member_id: int | None = None
) -> Member:
    """`values` are by field name, with `password` in plain text or as a PasswordHash; an empty password changes nothing."""
    if member_id != actor.pk or not SELF_EDITABLE_FIELDS.issuperset(values):
        require_admin(actor)
    values = dict(values)
    # A time in the first or last year can overflow when it is converted to another time zone.
    if (away_until := values.get("away_until")) and not MINYEAR < away_until.year < MAXYEAR:
        raise ValidationError({"away_until": f"The year {away_until.year} is out of range."})
    # Hashing is slow on purpose, so it stays outside the transaction.
    if password := values.pop("password", ""):
        values["password"] = password if isinstance(password, PasswordHash) else hash_password(password)
    with transaction.atomic():
        acquire_advisory_locks(Member.save_lock_names)
        if member_id is None:
            _check_new_username(values.get("username", ""))
            member = Member()
        else:
            member = Member.objects.get(pk=member_id)
            _check_manager(member, values.get("manager"))
            _check_last_admin(member, values)
        was_active = member.is_active
        if values.get("is_active"):
            values["successor"] = None
        save_audited(member, values, actor=actor, identifier_field="username")
        invalidate_cache("members")
        # Also on reactivation, for a sign-in that was in progress during the deactivation.
        if member_id is not None and member.is_active != was_active:
            delete_sessions(member)
        if member_id is not None:
            member_changed.send(Member, member=member, now=now)
    return member


def save_profile(*, member: Member, values: Mapping[str, Any]) -> Member:
    """Save a change that `member` makes to their own account."""
    return save_member(values=values, actor=member, member_id=member.pk, now=timezone.now())


def delete_sessions(member: Member, *, except_key: str | None = None) -> None:
    session_keys = [
        session.pk
        for session in Session.objects.iterator()
        if session.get_decoded().get(SESSION_KEY) == str(member.pk) and session.pk != except_key
    ]
    Session.objects.filter(pk__in=session_keys).delete()


def hash_password(password: str) -> PasswordHash:
    with assign_errors_to_field("password"):
        validate_password(password)
    return PasswordHash(make_password(password))


def generate_username(email_or_name: str) -> str:
    """Return a valid username that no member has, such as `ada.king2`."""
    stem = slugify(email_or_name.partition("@")[0].replace(".", " ")).replace("-", ".")[:100]
    if not stem or stem.isdecimal():
        stem = f"member{stem}"
    used_usernames = {name.casefold() for name in Member.objects.values_list("username", flat=True)}
    candidates = chain([stem], (f"{stem}{suffix}" for suffix in count(2)))
    return next(username for username in candidates if username not in used_usernames)


def _check_new_username(username: str) -> None:
    existing_usernames = {name.casefold() for name in Member.objects.values_list("username", flat=True)}
    if Member.normalize_username(username).casefold() in existing_usernames:
        raise ValidationError({"username": "A member already has this username."})


def _check_manager(member: Member, manager: Member | None) -> None:
    manager_ids = dict(Member.objects.values_list("pk", "manager_id")) if manager else {}
    ancestor_id = manager.pk if manager else None
    while ancestor_id is not None:
        if ancestor_id == member.pk:
            raise ValidationError(
                {"manager": f"{member} would be their own manager, directly or through others."}
            )
        ancestor_id = manager_ids.pop(ancestor_id, None)


def _check_last_admin(member: Member, values: Mapping[str, Any]) -> None:
    if not (member.is_admin and member.is_active):
        return
    for field, required_value in (("role", Role.ADMIN), ("is_active", True)):
        other_admins = Member.objects.filter(role=Role.ADMIN, is_active=True).exclude(pk=member.pk)
        if values.get(field, required_value) != required_value and not other_admins.exists():
            raise ValidationError({field: f"{member} is the last admin. Make someone else an admin first."})


@transaction.atomic
def ensure_admin() -> str | None:
    """Create the member `admin` and return its password. Return None if an admin exists."""
    acquire_advisory_locks(Member.save_lock_names)
    if Member.objects.filter(role=Role.ADMIN).exists():
        return None
    password = secrets.token_urlsafe(15)
    Member.objects.create_superuser("admin", password, name="Admin")
    return password
