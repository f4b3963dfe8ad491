"""Resolves a step's members, teams, roles, addresses and channels to current recipients."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError

from agents.placeholders import compile_value, to_text
from agents.placeholders.values import quote_text
from common.coercion import is_empty, to_list
from crm.records.proxies import MemberProxy
from crm.workspace.cache import WorkspaceCache
from crm.workspace.models import Member, Role
from crm.workspace.services.email_addresses import NamedAddress, parse_mailboxes
from runs.executor.state import RunState
from runs.executor.step_context import StepContext
from runs.lifecycle.approvers import can_see_run_record


@dataclass
class ResolvedRecipients:
    members: list[Member] = field(default_factory=list)
    emails: list[str] = field(default_factory=list)
    # By lower-case address, for the `emails` that were given with a name.
    display_names: dict[str, str] = field(default_factory=dict)
    channels: list[str] = field(default_factory=list)


def resolve_recipients(context: StepContext, key: str) -> ResolvedRecipients:
    """Empty placeholders and deactivated members are omitted. An unknown name raises ValidationError."""
    recipients = ResolvedRecipients()
    loader = context.state.loader
    for kind, value in _iter_recipient_values(context, key):
        if kind == "member":
            recipients.members.append(resolve_member_or_successor(value, context))
        elif kind == "team":
            recipients.members += resolve_team_members(value, loader.get_workspace())
        elif kind == "role":
            recipients.members += _list_members_with_role(to_text(value), loader.get_workspace())
        elif kind == "email":
            mailboxes = resolve_mailboxes(replace_departed_member(value, context.state))
            recipients.emails += [mailbox.address for mailbox in mailboxes]
            recipients.display_names |= {address.lower(): name for name, address in mailboxes if name}
        else:
            recipients.channels.append(to_text(value))
    recipients.members = [member for member in dict.fromkeys(recipients.members) if member.is_active]
    return recipients


def resolve_member_or_successor(value: Any, context: StepContext) -> Member:
    """A run that began before a hand-over still names the deactivated member, in its version or its journal."""
    if isinstance(value, MemberProxy):
        return replace_departed_member(value, context.state).member
    workspace = context.state.loader.get_workspace()
    return workspace.resolve_successor(resolve_member(value, workspace))


def replace_departed_member(value: Any, state: RunState) -> Any:
    """Return a successor's proxy if `value` is that of a member who was handed over. Otherwise return `value`."""
    if not (isinstance(value, MemberProxy) and value.member.successor_id):
        return value
    successor = state.loader.get_workspace().resolve_successor(value.member)
    # The member may still own the record because the successor cannot see it.
    return (
        state.loader.get_member_proxy(successor.username)
        if can_see_run_record(successor, state.run)
        else value
    )


def resolve_team_members(value: Any, workspace: WorkspaceCache) -> list[Member]:
    if (team := workspace.find_team(to_text(value).strip())) is None:
        raise ValidationError(f"There is no team {quote_text(value)}.")
    return workspace.list_team_members(team)


def resolve_member(value: Any, workspace: WorkspaceCache) -> Member:
    name = to_text(getattr(value, "identity", value)).strip()
    if member := workspace.by_username.get(name):
        return member
    email_matches = [
        candidate
        for candidate in workspace.members.values()
        if name and candidate.email.lower() == name.lower()
    ]
    if len(email_matches) != 1:
        raise ValidationError(f"There is no member {quote_text(value)}.")
    return email_matches[0]


def _iter_recipient_values(context: StepContext, key: str) -> Iterator[tuple[str, Any]]:
    recipients = getattr(context.step, key)
    values = [recipient.value for recipient in recipients]
    if not context.is_literal:
        template = context.get_or_compile(key, lambda: compile_value(values))
        values = template.render(context.state.variables, zone=context.state.zone)
    for recipient, value in zip(recipients, values, strict=True):
        for item in list_nonempty_values(value):
            yield recipient.kind, item


def list_nonempty_values(value: Any) -> list[Any]:
    """A placeholder may give one value, a list of values or nothing."""
    return [item for item in to_list(value) if not is_empty(item)]


def _list_members_with_role(role: str, workspace: WorkspaceCache) -> list[Member]:
    if role not in Role.values:
        raise ValidationError(f"There is no role {quote_text(role)}. Choose from {', '.join(Role.values)}.")
    return [member for member in workspace.members.values() if member.role == role]


def resolve_mailboxes(value: Any) -> list[NamedAddress]:
    if isinstance(value, MemberProxy) and not value.member.is_active:
        return []
    text = to_text(value.get("email") if hasattr(value, "identity") else value)
    return parse_mailboxes(text)
