"""Receivers for the signals of lower-level packages. Each signal's definition says which transaction it is sent in."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.dispatch import receiver

from agents.models import StepTest
from agents.services import access, select_options
from agents.services.agents import lock_agent_saves, update_enabled_agents
from agents.services.renames import propagate_team_key_change
from agents.services.transfers import format_deactivation_reason
from crm.mail.models import Mailbox
from crm.records.schema import FieldInfo
from crm.signals import options_changed
from crm.workspace.models import Member, Team
from crm.workspace.signals import (
    member_changed,
    resource_created,
    resource_deleted,
    sharing_changed,
    team_changed,
)
from webhooks.models import Webhook
from webhooks.signals import deliveries_deleting


@receiver(member_changed)
def handle_member_change(*, member: Member, now: datetime, **_signal: Any) -> None:
    """Reschedule the member's agents after a time zone change, pause them on deactivation, and review access."""
    reason = format_deactivation_reason(member)
    update_enabled_agents(agents=member.agents.all(), enabled=member.is_active, now=now, reason=reason)
    access.review_workspace_access()


@receiver(team_changed)
def handle_team_change(*, team: Team, previous_key: str, member: Member, **_signal: Any) -> None:
    lock_agent_saves(None)
    if team.key != previous_key:
        propagate_team_key_change(old_key=previous_key, new_key=team.key, member=member)
    access.review_workspace_access()


@receiver([sharing_changed, resource_deleted])
def handle_access_change(*, sender: type, **_signal: Any) -> None:
    if sender in (Webhook, Mailbox):
        access.review_webhook_access()
    else:
        access.review_workspace_access()


@receiver(resource_created)
def handle_resource_creation(**_signal: Any) -> None:
    access.review_flagged_agents()


@receiver(deliveries_deleting)
def handle_delivery_deletion(*, delivery_ids: list[int], **_signal: Any) -> None:
    """A step test's output may quote the payload."""
    StepTest.objects.filter(source_delivery_id__in=delivery_ids).delete()


@receiver(options_changed)
def handle_options_change(
    *, type_key: str, previous: FieldInfo, renames: Mapping[str, str], member: Member | None, **_signal: Any
) -> None:
    select_options.apply_option_changes(type_key=type_key, previous=previous, renames=renames, member=member)
