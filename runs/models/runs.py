from datetime import datetime
from typing import Self

from django.apps import apps
from django.db import models
from django.db.models import Q

from agents.models import Agent, Version
from common.db.batches import build_length_field
from common.db.fields import JsonTextField
from common.db.primary_keys import FastPrimaryKeyMixin
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from runs.models.inputs import RunInputField
from webhooks.models import Webhook

ALL_SPACES = "*"
# The columns that `RunQuerySet.listed_for` reads.
_ACCESS_COLUMNS = ["reach", "webhook_id", "billed_to", "run_as"]


class RunStatus(models.TextChoices):
    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


class RunStage(models.TextChoices):
    """The scheduling state of an unfinished run. A finished run has no stage."""

    DELAYED = "delayed", "Waiting for the record to go quiet"
    BLOCKED = "gated", "Waiting for the outcome of other runs"
    HELD = "held", "Held by the flood brake"
    READY = "ready", "Waiting for a worker"
    RUNNING = "running", "Running"
    BACKOFF = "backoff", "Waiting to try a step again"
    SUSPENDED = "asleep", "Waiting in a step"
    PAUSED = "paused", "Paused while the agent is off"


# Runs in these stages have been admitted and count towards the limits.
ADMITTED_STAGES = [RunStage.READY, RunStage.RUNNING, RunStage.BACKOFF, RunStage.SUSPENDED, RunStage.PAUSED]

_STATUS_BY_STAGE = {
    RunStage.DELAYED: RunStatus.QUEUED,
    RunStage.BLOCKED: RunStatus.QUEUED,
    RunStage.HELD: RunStatus.HELD,
    RunStage.READY: RunStatus.QUEUED,
    RunStage.RUNNING: RunStatus.RUNNING,
    RunStage.BACKOFF: RunStatus.WAITING,
    RunStage.SUSPENDED: RunStatus.WAITING,
    RunStage.PAUSED: RunStatus.WAITING,
}


class WorkerQueue(models.TextChoices):
    QUICK = "quick"
    SLOW = "slow"


class Cause(models.TextChoices):
    DELIVERY = "delivery", "Webhook"
    CHANGE = "change", "Record change"
    SLOT = "slot", "Schedule"
    BACKFILL = "backfill", "Backfill"
    SWEEP = "sweep", "Sweep"
    CLICK = "click", "Run by hand"
    CALL = "call", "Call"
    REPLAY = "replay", "Replay"
    FAILURE = "failure", "Failed run"


# Runs with these causes are subject to their trigger's overlap policy.
SLOT_CAUSES = [Cause.SLOT, Cause.BACKFILL]


class RunReason(models.TextChoices):
    AGENT_OFF = "agent_off", "The agent is switched off"
    ALREADY_RAN = "already_ran", "Already ran for this record"
    ALREADY_RUNNING = "already_running", "Another run on this record had not finished"
    BUDGET = "budget", "Monthly budget used up"
    DAILY_LIMIT = "daily_limit", "Daily limit reached"
    EXITED = "exited", "Exited early"
    FLOOD = "flood", "Held by the flood brake"
    LOOP = "loop", "Stopped a loop"
    MISSED = "missed", "Missed"
    NO_CREDITS = "no_credits", "No credits left"
    NO_LONGER_MATCHES = "no_longer_matches", "No longer matches"
    NO_RECORD = "no_record", "No record"
    OVERLAP = "overlap", "The previous run was still going"
    RECORD_DELETED = "record_deleted", "The record was deleted"
    REPLACED = "replaced", "Replaced by a newer run"
    UNUSABLE = "unusable", "The trigger could not use what arrived"


def build_space_filter(member: Member) -> Q:
    """Match the rows whose `reach` holds no space that is hidden from `member`."""
    hidden_space_ids = [
        space_id for space_id in get_workspace_cache().spaces if not member.can_access_space(space_id)
    ]
    exclusions = [~Q(reach__contains=f",{space_id},") for space_id in hidden_space_ids]
    return Q(~Q(reach=ALL_SPACES), *exclusions) if hidden_space_ids else Q()


def build_read_filter(member: Member) -> Q:
    """Match the runs whose spaces and webhook `member` may read."""
    webhook_ids = Webhook.objects.usable_by(member).values("pk")
    return build_space_filter(member) & (Q(webhook_id=None) | Q(webhook_id__in=webhook_ids))


def merge_accessible_spaces(first_spaces: str, second_spaces: str) -> str:
    if ALL_SPACES in (first_spaces, second_spaces):
        return ALL_SPACES
    return first_spaces + "".join(
        f"{pk}," for pk in second_spaces.split(",") if pk and f",{pk}," not in first_spaces
    )


class RunQuerySet(models.QuerySet["Run"]):
    def visible_to(self, member: Member) -> Self:
        """Runs whose spaces and webhook `member` may read. Display them through `runs.redaction`."""
        return self if member.is_admin else self.filter(build_read_filter(member))

    def listed_for(self, member: Member) -> Self:
        """`visible_to`, and the runs that `member` paid for, ran as or was asked to approve."""
        if member.is_admin:
            return self
        approvals = apps.get_model("runs", "Approval").objects.visible_to(member)
        # The cheapest comparisons are first, because a count evaluates them for every run.
        is_participant = Q(billed_to=member) | Q(run_as=member)
        return self.filter(is_participant | build_read_filter(member) | Q(pk__in=approvals.values("run")))

    def filter_unfinished(self) -> Self:
        return self.filter(stage__in=RunStage.values)


class Run(FastPrimaryKeyMixin, models.Model):
    """Created only by admission. Records and deliveries are referenced by plain id, as a run may outlive them."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="runs", db_index=False)
    version = models.ForeignKey(
        Version, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )

    cause = models.CharField(max_length=10, choices=Cause)
    key = models.TextField()
    trigger = models.CharField(max_length=64, blank=True)
    record_id = models.BigIntegerField(null=True)
    delivery_id = models.BigIntegerField(null=True)
    # The run whose `call` step started this one.
    parent_id = models.BigIntegerField(null=True)
    # The schedule slot; once-per-record periods count from it.
    slot_at = models.DateTimeField(null=True)
    # As on Change, without this run itself.
    chain = JsonTextField(default=list)
    root = models.CharField(max_length=200, blank=True)
    dry_run = models.BooleanField(default=False)
    # The dry run sends real requests to the model.
    use_model = models.BooleanField(default=False, db_default=False)
    # Set for a dry run, and for a run that an editor started while the agent was disabled. Other runs pause.
    runs_while_off = models.BooleanField(default=False, db_default=False)
    # The UTC day on which it was admitted, or began to wait for the daily limit. It counts towards that day.
    counted_on = models.DateField(null=True)
    # A replay that succeeded after this run had failed.
    replayed_by_id = models.BigIntegerField(null=True)

    run_as = models.ForeignKey(Member, models.PROTECT, related_name="+", db_index=False)
    # Members whose access also bounds this run's.
    limited_by = JsonTextField(default=list)
    # The spaces that the run could access, as ",1,3," or "*". Stored because a member's spaces can change.
    reach = models.TextField(default=",")
    # The webhook and delivery that `input` came from, also through calls and replays.
    webhook_id = models.BigIntegerField(null=True)
    source_delivery_id = models.BigIntegerField(null=True)
    # When that delivery's payload was erased from this run.
    payload_erased_at = models.DateTimeField(null=True)
    # The calling agents whose HTTP or code values `input` may hold. Only an editor of all of them reads the run.
    confidential_agent_ids = JsonTextField(null=True)
    # The other webhooks whose data it may have read from agent state. Only a user of all of them reads its values.
    state_webhook_ids = JsonTextField(null=True)
    billed_to = models.ForeignKey(Member, models.PROTECT, related_name="+", db_index=False)
    credits = models.PositiveIntegerField(default=0)

    status = models.CharField(max_length=10, choices=RunStatus)
    reason = models.CharField(max_length=20, choices=RunReason, blank=True)
    # A user-facing explanation of why the run was skipped, held or cancelled, or why it exited.
    message = models.TextField(blank=True)
    error = models.TextField(blank=True)

    stage = models.CharField(max_length=10, choices=RunStage, null=True)
    lane = models.CharField(max_length=5, choices=WorkerQueue, default=WorkerQueue.QUICK)
    # When the delay, the wait or the lease expires.
    due_at = models.DateTimeField(null=True)
    lease = models.CharField(max_length=32, blank=True)
    # A wakeup arrived while the run was executing, so it must not suspend.
    woken = models.BooleanField(default=False)
    crashes = models.PositiveSmallIntegerField(default=0)
    worked_ms = models.PositiveIntegerField(default=0)

    created_at = models.DateTimeField(db_index=True)
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)

    size = build_length_field("input")
    output = JsonTextField(null=True)
    input = RunInputField(null=True)

    objects = RunQuerySet.as_manager()

    # Set by `runs.redaction` on an instance that is about to be displayed.
    values_hidden = False

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "key"], name="one_run_per_cause")]
        indexes = [
            # The lists' indexes end with `cause` and `_ACCESS_COLUMNS`, so that a list reads only the rows that it shows.
            models.Index(fields=["agent", "id", "cause", *_ACCESS_COLUMNS], name="runs_by_agent"),
            # Without this index, a member's home page would read and discard every run of the admins' agents.
            models.Index(
                fields=["id", "reach", "webhook_id"],
                condition=~Q(reach=ALL_SPACES),
                name="runs_within_spaces",
            ),
            models.Index(
                fields=["agent", "status", "id", "cause", *_ACCESS_COLUMNS], name="runs_by_agent_and_status"
            ),
            models.Index(fields=["agent", "created_at"], name="runs_by_agent_and_time"),
            models.Index(fields=["root"], condition=Q(root__gt=""), name="runs_by_first_cause"),
            models.Index(fields=["status", "id", "cause", *_ACCESS_COLUMNS], name="runs_by_status"),
            models.Index(fields=["cause", "id", *_ACCESS_COLUMNS], name="runs_by_cause"),
            models.Index(
                fields=["reason", "id", "cause", *_ACCESS_COLUMNS],
                condition=Q(reason__gt=""),
                name="runs_by_reason",
            ),
            models.Index(
                fields=["agent", "reason", "id", "cause", *_ACCESS_COLUMNS],
                condition=Q(reason__gt=""),
                name="runs_by_agent_and_reason",
            ),
            models.Index(
                fields=["stage", "agent", "id"], condition=Q(stage__isnull=False), name="unfinished_runs"
            ),
            models.Index(
                fields=["record_id", "agent", "stage", "id"],
                condition=Q(record_id__isnull=False),
                name="runs_by_record",
            ),
            models.Index(
                fields=["delivery_id", "stage"],
                condition=Q(delivery_id__isnull=False),
                name="runs_by_delivery",
            ),
            models.Index(
                fields=["agent", "record_id", "id"], condition=Q(stage="ready"), name="ready_runs_by_record"
            ),
            models.Index(
                fields=["agent", "reason", "billed_to", "id"], condition=Q(stage="gated"), name="blocked_runs"
            ),
            models.Index(fields=["parent_id"], condition=Q(parent_id__isnull=False), name="runs_by_parent"),
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="due_runs"),
        ]

    def __str__(self) -> str:
        return f"Run {self.pk}"

    @property
    def timeline(self) -> models.QuerySet:
        return self.journal.order_by("started_at", "pk")

    @property
    def causation_chain(self) -> list[list[int | None]]:
        """The causation chain, including this run, that its writes and calls propagate."""
        return [*self.chain, [self.agent_id, self.record_id]]

    @property
    def is_paused(self) -> bool:
        return self.stage is not None and not (self.runs_while_off or self.agent.enabled)

    @property
    def root_cause_key(self) -> str:
        return self.root or self.key[:200]

    def set_stage(self, stage: RunStage, *, due_at: datetime | None = None) -> None:
        self.stage = stage
        self.status = _STATUS_BY_STAGE[stage]
        self.due_at = due_at
        self.lease = ""

    def mark_finished(self, status: RunStatus, now: datetime) -> None:
        self.stage = None
        self.status = status
        self.due_at = None
        self.lease = ""
        self.finished_at = now

    def add_accessible_spaces(self, member: Member) -> None:
        member_spaces = ALL_SPACES if member.space_ids is None else ",".join(map(str, member.space_ids))
        self.reach = merge_accessible_spaces(self.reach, member_spaces)


class RecordWatch(models.Model):
    """A record whose values a suspended run depends on. A change to it wakes the run."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="watches", db_index=False)
    record_id = models.BigIntegerField(db_index=True)
    # The record's `sequence` when the run last suspended. Later changes happened during the wait.
    sequence = models.PositiveIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "record_id"], name="one_watch_per_record")]


def get_stage_values(stage: RunStage) -> dict[str, object]:
    """Return the field values that `Run.set_stage` sets, for `QuerySet.update`."""
    return {"stage": stage, "status": _STATUS_BY_STAGE[stage], "due_at": None, "lease": ""}


def parse_replay_target(key: str) -> str:
    """Return the target in a delivery's or a replay's `key`, or "" for any other key."""
    cause, _, suffix = key.partition(":")
    return suffix if cause == Cause.DELIVERY else suffix.partition(":")[2] if cause == Cause.REPLAY else ""
