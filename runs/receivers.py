"""Receivers for the signals of lower-level packages. Each signal's definition says which transaction it is sent in."""

from datetime import datetime
from functools import partial
from typing import Any

from django.db import transaction
from django.dispatch import receiver
from django.utils import timezone

from agents.models import Agent
from agents.signals import agent_deleting, agent_switched
from crm.mail.models import Mailbox
from crm.mail.signals import sending_rate_changed
from crm.workspace.models import Member, Space
from crm.workspace.signals import member_changed, space_deleting
from runs.lifecycle import agent_switches, resumption
from runs.lifecycle.cancellation import cancel_runs
from runs.lifecycle.send_queue import requeue_waiting_runs
from runs.models import AgentStateChange, Run
from runs.permissions import restrict_runs_of_deleted_space
from runs.services.approver_reviews import review_member_approvals
from runs.services.payloads import copy_payloads, erase_payloads
from webhooks.signals import deliveries_deleting, webhook_deleted


@receiver(agent_switched)
def handle_agent_switch(*, agent: Agent, now: datetime, keep_queued: bool, **_signal: Any) -> None:
    AgentStateChange.objects.create(agent=agent, enabled=agent.enabled, at=now)
    agent_switches.apply_agent_state(agent=agent, now=now, keep_queued=keep_queued)


@receiver(agent_deleting)
def handle_agent_deletion(*, agent: Agent, now: datetime, **_signal: Any) -> None:
    """Cancelling updates the runs' delivery statuses and wakes their callers, which deleting the rows would not do."""
    cancel_runs(
        runs=Run.objects.filter_unfinished().filter(agent=agent), message="The agent was deleted.", now=now
    )


@receiver(member_changed)
def handle_member_change(*, member: Member, now: datetime, **_signal: Any) -> None:
    resumption.wake_runs_for_member(member)
    review_member_approvals(member=member, now=now)


@receiver(sending_rate_changed)
def handle_sending_rate_change(*, mailbox: Mailbox, **_signal: Any) -> None:
    """After the commit, so that the mailbox's lock is not held while agents are locked."""
    transaction.on_commit(partial(requeue_waiting_runs, mailbox))


@receiver(space_deleting)
def handle_space_deletion(*, space: Space, **_signal: Any) -> None:
    restrict_runs_of_deleted_space(space)


@receiver(deliveries_deleting)
def handle_delivery_deletion(*, delivery_ids: list[int], **_signal: Any) -> None:
    copy_payloads(delivery_ids=delivery_ids)


@receiver(webhook_deleted)
def handle_webhook_deletion(*, webhook_id: int, **_signal: Any) -> None:
    erase_payloads(runs=Run.objects.filter(webhook_id=webhook_id), now=timezone.now())
