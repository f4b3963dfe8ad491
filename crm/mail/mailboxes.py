"""Services for mailboxes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction

from common.db.advisory_locks import acquire_advisory_locks
from common.errors import assign_errors_to_field
from common.http.address_policy import is_address_allowed
from crm.mail.models import Mailbox
from crm.mail.signals import sending_rate_changed
from crm.oauth.models import Credential
from crm.workspace.models import Member
from crm.workspace.permissions import require_builder
from crm.workspace.services.audit import delete_audited, save_audited
from crm.workspace.services.mail_servers import parse_server_url
from crm.workspace.signals import sharing_changed


@transaction.atomic
def save_mailbox(*, values: Mapping[str, Any], actor: Member, row_id: int | None = None) -> Mailbox:
    """An empty `smtp_url` keeps the stored one. An empty `imap_url` removes it."""
    acquire_advisory_locks(Mailbox.save_lock_names)
    mailbox = Mailbox(made_by=actor) if row_id is None else Mailbox.objects.get(pk=row_id)
    require_editor(mailbox, actor)
    values = {name: value for name, value in values.items() if value or name != "smtp_url"}
    if not actor.is_admin:
        _validate_member_changes(mailbox, values, actor)
    for protocol in ("smtp", "imap"):
        if url := values.get(f"{protocol}_url"):
            _validate_url(url, protocol, actor)
            values[f"is_{protocol}_trusted"] = actor.is_admin
    if credential := values.get("credential", mailbox.credential):
        values |= _grant_credential(mailbox, credential, values, actor)
    previous_owner_id = mailbox.owner_id
    previous_rate = (mailbox.max_per_minute, mailbox.max_per_day)
    save_audited(mailbox, values, actor=actor, identifier_field="name")
    if row_id is not None and mailbox.owner_id != previous_owner_id:
        sharing_changed.send(Mailbox)
    if row_id is not None and (mailbox.max_per_minute, mailbox.max_per_day) != previous_rate:
        sending_rate_changed.send(Mailbox, mailbox=mailbox)
    return mailbox


@transaction.atomic
def delete_mailbox(*, row_id: int, actor: Member) -> None:
    mailbox = Mailbox.objects.get(pk=row_id)
    require_editor(mailbox, actor)
    delete_audited(mailbox, actor=actor)


def require_editor(mailbox: Mailbox, member: Member) -> None:
    require_builder(member)
    if not mailbox.is_editable_by(member):
        raise PermissionDenied("Only the mailbox's owner, its creator or an admin can do this.")


def _validate_member_changes(mailbox: Mailbox, values: Mapping[str, Any], actor: Member) -> None:
    # Otherwise a member could route a colleague's emails through a server of their own.
    if values.get("owner") not in (None, actor, mailbox.owner):
        raise ValidationError({"owner": "Only an admin can make another member the owner."})
    if mailbox.owner not in (None, actor) and "smtp_url" in values:
        raise ValidationError({"smtp_url": f"Only {mailbox.owner} or an admin can replace this URL."})
    # An admin's relay may accept any sender address.
    is_new_address = values.get("address", mailbox.address) != mailbox.address
    if mailbox.is_smtp_trusted and is_new_address and "smtp_url" not in values:
        raise ValidationError({"smtp_url": "Enter the SMTP URL again to change the address."})


def _grant_credential(
    mailbox: Mailbox, credential: Credential, values: Mapping[str, Any], actor: Member
) -> dict[str, Any]:
    """Return the values that record who lets `mailbox` use `credential`."""
    if not credential.is_usable_by(actor):
        # One token may be valid for several accounts, and a URL or the address selects the account.
        is_new_address = values.get("address", mailbox.address) != mailbox.address
        is_new_account = is_new_address or values.get("smtp_url") or values.get("imap_url")
        if is_new_account or credential.pk != mailbox.credential_id:
            raise ValidationError({"credential": "This change needs a credential that you may use."})
        return {}
    for protocol in ("smtp", "imap"):
        if url := values.get(f"{protocol}_url", getattr(mailbox, f"{protocol}_url")):
            server = parse_server_url(url, protocol=protocol)
            if not credential.allows_url(server.origin):
                message = f"Add {server.host} to the hosts of the credential “{credential}”."
                raise ValidationError({"credential": message})
    return {"credential_granted_by": actor}


def _validate_url(url: str, protocol: str, actor: Member) -> None:
    field_name = f"{protocol}_url"
    with assign_errors_to_field(field_name):
        host = parse_server_url(url, protocol=protocol).host
    # A host name raises ValueError. Its addresses are checked on each connection.
    with suppress(ValueError):
        if not (actor.is_admin or is_address_allowed(host)):
            raise ValidationError({field_name: f"{host} is a private address. Only an admin can enter one."})
