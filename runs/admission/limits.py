"""Limit checks. They use no database and no clock, so previews and real runs get the same result."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from runs.admission import causation
from runs.admission.once_per_record import get_next_eligible_at, has_record_cooldown
from runs.models import RunReason

MAX_CHAIN_DEPTH = 10
MAX_WAITING_SLOTS = 50


class AdmissionLimits(NamedTuple):
    once_per_record: Any = "off"
    daily_limit: int | None = None
    price: int = 0
    allowance: int | None = None
    budget: Decimal | None = None
    overlap: str = "concurrent"
    # The overlap policy queues the run regardless of MAX_WAITING_SLOTS, and never skips it.
    ignores_queue_limit: bool = False
    zone: ZoneInfo = ZoneInfo("UTC")
    on_new_run: str = "alongside"

    @property
    def has_record_limit(self) -> bool:
        return has_record_cooldown(self.once_per_record)

    @property
    def has_member_limit(self) -> bool:
        return self.allowance is not None and self.price > 0

    @property
    def has_any_limit(self) -> bool:
        has_agent_limit = self.daily_limit is not None or self.budget is not None
        has_overlap_policy = self.overlap != "concurrent" or self.on_new_run != "alongside"
        return self.has_record_limit or self.has_member_limit or has_agent_limit or has_overlap_policy


@dataclass(slots=True)
class UsageSnapshot:
    """The usage of finished runs, and the amounts reserved by unfinished runs."""

    record_succeeded_at: datetime | None = None
    record_in_progress: bool = False
    # The run is being retried, and a later run on its record is unfinished.
    has_newer_run: bool = False
    runs_today: int = 0
    runs_in_progress: int = 0
    credits_spent: int = 0
    credits_in_progress: int = 0
    slots_in_progress: int = 0
    slots_waiting: int = 0
    dollars_spent: Decimal = Decimal(0)
    # The smallest reservation for a model request this month.
    dollars_needed: Decimal = Decimal(0)


@dataclass(frozen=True, slots=True)
class AdmissionDenial:
    reason: RunReason
    message: str
    # The denial is caused only by unfinished runs, so their outcome may lift it.
    is_temporary: bool = False
    next_eligible_at: datetime | None = None


def check_limits(limits: AdmissionLimits, usage: UsageSnapshot, as_of: datetime) -> AdmissionDenial | None:
    return _find_permanent_denial(limits, usage, as_of) or _find_temporary_denial(limits, usage)


def check_causation_loop(
    *, agent_id: int, record_id: int | None, chain: causation.CausationChain
) -> AdmissionDenial | None:
    if causation.contains_link(chain, agent_id, record_id):
        return AdmissionDenial(RunReason.LOOP, "This agent's own run on this record led to the change.")
    if causation.get_depth(chain) >= MAX_CHAIN_DEPTH:
        return AdmissionDenial(
            RunReason.LOOP,
            f"{MAX_CHAIN_DEPTH} runs in a row have each started the next, so the chain stops here.",
        )
    return None


def _find_permanent_denial(
    limits: AdmissionLimits, usage: UsageSnapshot, as_of: datetime
) -> AdmissionDenial | None:
    if limits.has_record_limit and usage.record_succeeded_at is not None:
        next_eligible_at = get_next_eligible_at(
            limits.once_per_record, usage.record_succeeded_at, limits.zone
        )
        if next_eligible_at is None:
            return AdmissionDenial(RunReason.ALREADY_RAN, "Already ran for this record, and runs once ever.")
        if as_of < next_eligible_at:
            formatted_time = (
                f"{next_eligible_at.astimezone(limits.zone):%d %b %Y at %H:%M} ({limits.zone.key})"
            )
            message = f"Already ran for this record. It can run again on {formatted_time}."
            return AdmissionDenial(RunReason.ALREADY_RAN, message, next_eligible_at=next_eligible_at)
    if limits.on_new_run == "ignore" and usage.record_in_progress:
        return AdmissionDenial(RunReason.ALREADY_RUNNING, "Another run on this record has not finished.")
    if limits.on_new_run == "replace" and usage.has_newer_run:
        return AdmissionDenial(RunReason.ALREADY_RUNNING, "A newer run on this record has not finished.")
    if limits.daily_limit is not None and usage.runs_today >= limits.daily_limit:
        return AdmissionDenial(
            RunReason.DAILY_LIMIT,
            "Daily limit reached",
            next_eligible_at=get_next_eligible_at("day", as_of, ZoneInfo("UTC")),
        )
    if limits.has_member_limit and usage.credits_spent + limits.price > (limits.allowance or 0):
        message = f"This month's allowance of {limits.allowance:,} credits does not cover another run."
        return AdmissionDenial(
            RunReason.NO_CREDITS,
            message,
            next_eligible_at=get_next_eligible_at("month", as_of, ZoneInfo("UTC")),
        )
    if limits.budget is not None and (
        usage.dollars_spent >= limits.budget or usage.dollars_spent + usage.dollars_needed > limits.budget
    ):
        message = f"This month's AI budget of ${limits.budget:,} does not cover another request."
        return AdmissionDenial(
            RunReason.BUDGET, message, next_eligible_at=get_next_eligible_at("month", as_of, ZoneInfo("UTC"))
        )
    if limits.ignores_queue_limit:
        return None
    if limits.overlap == "skip" and (usage.slots_in_progress or usage.slots_waiting):
        return AdmissionDenial(RunReason.OVERLAP, "The previous run was still going.")
    if limits.overlap == "sequential" and usage.slots_waiting >= MAX_WAITING_SLOTS:
        return AdmissionDenial(
            RunReason.OVERLAP, f"{MAX_WAITING_SLOTS} runs were already waiting for the previous one."
        )
    return None


def _find_temporary_denial(limits: AdmissionLimits, usage: UsageSnapshot) -> AdmissionDenial | None:
    if limits.has_record_limit and usage.record_in_progress and limits.on_new_run != "replace":
        return AdmissionDenial(
            RunReason.ALREADY_RAN, "Another run for this record has not finished.", is_temporary=True
        )
    if limits.daily_limit is not None and usage.runs_today + usage.runs_in_progress >= limits.daily_limit:
        return AdmissionDenial(
            RunReason.DAILY_LIMIT, "Unfinished runs hold the rest of the daily limit.", is_temporary=True
        )
    if limits.has_member_limit and usage.credits_spent + usage.credits_in_progress + limits.price > (
        limits.allowance or 0
    ):
        return AdmissionDenial(
            RunReason.NO_CREDITS,
            "Unfinished runs hold the rest of this month's allowance.",
            is_temporary=True,
        )
    if limits.overlap != "concurrent" and (usage.slots_in_progress or usage.slots_waiting):
        return AdmissionDenial(RunReason.OVERLAP, "The previous run has not finished.", is_temporary=True)
    return None
