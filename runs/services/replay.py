"""Replays deliveries and runs through admission, on the agents' current versions.

A replay's key is `replay:REQUEST:TARGET`. The target is the delivery (`12`, or `12:3` for one of its items) or
else the original run (`run-7`), so the keys identify all attempts at one target.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import batched
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import QuerySet

from agents.compiled import get_compiled_agent
from agents.editors import can_edit_agent
from agents.locks import lock_agents
from agents.models import Agent
from common import json_codec
from common.db.batches import take_first_batch
from common.text import format_count
from crm.files.services import share_files
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from crm.workspace.permissions import require_builder
from runs.admission.service import RunRequest, admit_runs, deduplicate_requests
from runs.lifecycle.attempts import ReplayTarget, get_handled_targets, get_target_name
from runs.lifecycle.completion import update_delivery_statuses
from runs.models import Cause, Run, RunReason, RunStatus
from runs.models.runs import parse_replay_target
from runs.redaction import RunRedactor
from runs.triggers.deliveries import MAX_CHUNK_REQUESTS, build_run_requests, resolve_records
from runs.triggers.registry import load_trigger_registry
from webhooks.models import Delivery, DeliveryStatus

BATCH_SIZE = 100


@dataclass
class ReplayOperation:
    """The options and results of one replay. Repeating the same `request` returns the same runs."""

    # None for a management command.
    member: Member | None
    now: datetime
    request: str = ""
    include_succeeded: bool = False
    dry_run: bool = False
    on_progress: Callable[[int], Any] = lambda _count: None
    # Called before each transaction.
    renew_lease: Callable[[], Any] = lambda: None

    runs: list[int] = field(default_factory=list)
    queued_count: int = 0
    skipped: int = 0
    left_out: int = 0
    # Deliveries that matched no agent, and runs that cannot be replayed.
    unmatched_count: int = 0
    unreplayable_count: int = 0
    # Requests for a target that this replay already has a request for.
    duplicate_count: int = 0
    _seen_targets: set[ReplayTarget] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.member:
            require_builder(self.member)
        name = f"{self.member and self.member.pk}-{self.request or uuid.uuid4()}"
        self.prefix = f"replay:{uuid.uuid5(uuid.NAMESPACE_OID, name).hex}"
        self._redactor = RunRedactor(self.member) if self.member else None

    def can_start_agent(self, agent: Agent) -> bool:
        return self.member is None or can_edit_agent(agent, self.member)

    def can_read_run(self, run: Run) -> bool:
        return self._redactor is None or self._redactor.may_read_values(run)

    @property
    def message(self) -> str:
        counts_by_label = {
            "skipped, each with its reason": self.skipped,
            "left out as already succeeded or still running": self.left_out,
            "matched no agent that is on and yours to edit": self.unmatched_count,
            "could not be replayed": self.unreplayable_count,
        }
        queued_summary = f"{format_count(self.queued_count, 'runs')} {'would be ' * self.dry_run}queued"
        other_summaries = [f"{count:,} {label}" for label, count in counts_by_label.items() if count]
        return "; ".join([queued_summary, *other_summaries]) + "."


def replay_deliveries(
    *, deliveries: QuerySet[Delivery], replay: ReplayOperation, agent: Agent | None = None
) -> ReplayOperation:
    """Replay `deliveries`, oldest first, for the active triggers of the agents that the member can edit."""
    for batch in _iter_batches(deliveries, replay):
        active_triggers = load_trigger_registry().by_webhook
        # The router will create the runs of an unrouted delivery, and of a held one when its webhook resumes.
        routed_deliveries = [
            delivery for delivery in batch if delivery.routed and delivery.status != DeliveryStatus.HELD
        ]
        run_requests = [
            run_request
            for webhook_id in {delivery.webhook_id for delivery in routed_deliveries}
            for active_trigger in active_triggers.get(webhook_id, ())
            if replay.can_start_agent(active_trigger.agent) and agent in (None, active_trigger.agent)
            for run_request in build_run_requests(
                active_trigger,
                [delivery for delivery in routed_deliveries if delivery.webhook_id == webhook_id],
                key_prefix=replay.prefix,
            )
        ]
        replay.unmatched_count += len(batch) - len({run_request.delivery_id for run_request in run_requests})
        _admit_replays(run_requests, replay)
    return replay


def replay_delivery(*, delivery: Delivery, replay: ReplayOperation) -> ReplayOperation:
    """Replay a single `delivery`, including for agents whose run succeeded."""
    replay.include_succeeded = True
    return replay_deliveries(deliveries=Delivery.objects.filter(pk=delivery.pk), replay=replay)


def replay_run(*, run: Run, replay: ReplayOperation) -> ReplayOperation:
    if not replay.can_start_agent(run.agent):
        raise PermissionDenied("Only the agent's editors can replay its runs.")
    if not replay.can_read_run(run):
        raise PermissionDenied("You cannot replay a run whose input is hidden from you.")
    if run.payload_erased_at:
        raise ValidationError("This run cannot be replayed: its input was erased with its delivery.")
    if not can_be_replayed(run):
        raise ValidationError(
            "This run cannot be replayed: it is unfinished, a dry run, or had no usable input."
        )
    replay.include_succeeded = True
    return replay_runs(runs=Run.objects.filter(pk=run.pk), replay=replay)


def replay_runs(*, runs: QuerySet[Run], replay: ReplayOperation) -> ReplayOperation:
    """Create a new run with each run's input and record, even if its agent is disabled."""
    for batch in _iter_batches(runs.select_related("agent"), replay):
        replayable_runs = [
            run
            for run in batch
            if can_be_replayed(run) and replay.can_start_agent(run.agent) and replay.can_read_run(run)
        ]
        replay.unreplayable_count += len(batch) - len(replayable_runs)
        run_requests = [_build_replay_request(run, replay.prefix) for run in replayable_runs]
        _admit_replays(run_requests, replay, original_runs=replayable_runs)
    return replay


def can_be_replayed(run: Run) -> bool:
    """Runs that record missed slots or a failed delivery split have no usable input."""
    # A deleted delivery's payload is gone before its runs are marked as erased.
    is_erased = run.payload_erased_at is not None or (run.cause == Cause.DELIVERY and run.input is None)
    has_input = not is_erased and run.reason not in (RunReason.MISSED, RunReason.UNUSABLE)
    return run.stage is None and not run.dry_run and has_input


def _build_replay_key(run: Run, prefix: str) -> str:
    return f"{prefix}:{get_target_name(run.pk, run.key)}"


def _build_replay_request(run: Run, prefix: str) -> RunRequest:
    run_request = RunRequest(
        run.agent,
        Cause.REPLAY,
        _build_replay_key(run, prefix),
        run.input,
        run.trigger,
        record_id=run.record_id,
        delivery_id=run.delivery_id,
        limited_by=run.limited_by,
    )
    run_request.inherit_input_source(run)
    lookup = getattr(get_compiled_agent(run.agent.version_id).triggers.get(run.trigger), "lookup", None)
    if lookup and run.record_id is None:
        resolve_records(lookup, [run_request], get_workspace_cache().members[run.agent.run_as_id])
    return run_request


def _iter_batches(queryset: QuerySet[Any], replay: ReplayOperation) -> Iterator[list[Any]]:
    # The ids are read first, so that a replay never includes the runs that it creates.
    for remaining in batched(list(queryset.order_by("pk").values_list("pk", "size")), BATCH_SIZE):
        while ids := [pk for pk, _ in take_first_batch(remaining, lambda row: row[1])]:
            yield list(queryset.filter(pk__in=ids).order_by("pk"))
            replay.on_progress(len(ids))
            remaining = remaining[len(ids) :]


def _admit_replays(
    run_requests: Sequence[RunRequest], replay: ReplayOperation, original_runs: Sequence[Run] = ()
) -> None:
    """Admit `run_requests` in transactions that have the router's limits on count and size."""
    remaining_requests = deduplicate_requests(run_requests)
    replay.duplicate_count += len(run_requests) - len(remaining_requests)
    while chunk := take_first_batch(
        remaining_requests[:MAX_CHUNK_REQUESTS], lambda run_request: len(json_codec.dumps(run_request.input))
    ):
        del remaining_requests[: len(chunk)]
        replay.renew_lease()
        _admit_chunk(chunk, replay, original_runs)


@transaction.atomic
def _admit_chunk(
    run_requests: Sequence[RunRequest], replay: ReplayOperation, original_runs: Sequence[Run]
) -> None:
    # The lock keeps two concurrent replays from both finding a target unhandled.
    agent_ids = {run_request.agent.pk for run_request in run_requests}
    lock_agents(agent_ids)
    requests_by_target = {
        ReplayTarget(
            run_request.agent.pk, parse_replay_target(run_request.key), run_request.delivery_id
        ): run_request
        for run_request in run_requests
    }
    other_runs = Run.objects.filter(agent__in=agent_ids).exclude(key__startswith=replay.prefix)
    handled_targets = (
        set()
        if replay.include_succeeded
        else get_handled_targets(list(requests_by_target), queryset=other_runs)
    )
    replay.duplicate_count += len(run_requests) - len(requests_by_target.keys() - replay._seen_targets)
    pending_requests = []
    for target, run_request in requests_by_target.items():
        if target not in replay._seen_targets:
            replay._seen_targets.add(target)
            replay.left_out += target in handled_targets
            if target not in handled_targets:
                run_request.billed_to_id = replay.member.pk if replay.member else None
                pending_requests.append(run_request)
    runs = admit_runs(pending_requests, now=replay.now)
    skipped_count = sum(run.status == RunStatus.SKIPPED for run in runs)
    replay.skipped += skipped_count
    replay.queued_count += len(runs) - skipped_count
    if replay.dry_run:
        transaction.set_rollback(True)
        return
    runs_by_key = {(run.agent_id, run.key): run for run in runs}
    for original_run in original_runs:
        if new_run := runs_by_key.get(
            (original_run.agent_id, _build_replay_key(original_run, replay.prefix))
        ):
            share_files(value=original_run.input, source=original_run, target=new_run)
    delivery_ids = {run.delivery_id for run in runs if run.delivery_id}
    update_delivery_statuses(delivery_ids, now=replay.now)
    Delivery.objects.filter(pk__in=delivery_ids).update(replayed_at=replay.now)
    replay.runs += [run.pk for run in runs]
