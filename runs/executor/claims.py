"""Assigns queued runs to idle workers, least recently served agent first and within each agent's concurrency limit."""

import sys
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from agents.compiled import get_compiled_agent
from agents.locks import lock_agents
from agents.models import Agent
from common.db import bulk
from common.db.batches import take_first_batch
from runs.executor.claim_candidates import (
    ClaimCandidate,
    fetch_batch_candidates,
    fetch_candidates,
    group_agents,
)
from runs.executor.leases import LEASE_DURATION
from runs.lifecycle.notifiers import notify_workers
from runs.models import Run, RunStage, WorkerQueue
from runs.models.runs import get_stage_values

# After this many worker crashes a run is claimed alone, so that it cannot interrupt other runs.
ISOLATION_CRASH_COUNT = 2

_READY_AGENTS_SQL = """
SELECT id, version_id FROM agents_agent a
WHERE EXISTS (SELECT 1 FROM runs_run WHERE stage = 'ready' AND agent_id = a.id AND lane = %s)
AND NOT EXISTS (SELECT 1 FROM runs_pendingswitch WHERE agent_id = a.id) ORDER BY id
"""
_LEASE_COUNTS_SQL = (
    "SELECT agent_id, COUNT(DISTINCT lease) FROM runs_run WHERE stage = 'running' GROUP BY agent_id"
)

_last_served_times: dict[WorkerQueue, dict[int, float]] = {queue: {} for queue in WorkerQueue}


@dataclass(frozen=True)
class RunClaim:
    """The work under one lease: a batch of quick runs, or one slow run."""

    lease: str
    runs: list[Run]


class _LeaseResult(NamedTuple):
    # The runs that could have been leased.
    candidates: list[ClaimCandidate]
    runs_by_lease: dict[str, list[ClaimCandidate]]


def claim_runs(
    queue: WorkerQueue,
    *,
    now: datetime,
    claim_count: int = 1,
    slots_by_agent: Mapping[int, int] = {},
    max_per_agent: int = sys.maxsize,
) -> list[RunClaim]:
    """Return at most `claim_count` claims. An agent's `slots_by_agent` and claims total at most `max_per_agent`."""
    ready_agents = [
        row
        for row in bulk.fetch_rows(_READY_AGENTS_SQL, [queue.value])
        if slots_by_agent.get(row[0], 0) < max_per_agent
    ]
    served_times = _last_served_times[queue]
    ready_agents.sort(key=lambda agent: served_times.get(agent[0], 0))
    for chunk, batch_size in group_agents(queue, ready_agents):
        limits = {agent: get_compiled_agent(version).document.concurrency for agent, version in chunk}
        if queue == WorkerQueue.SLOW:
            # Waiting for the lock of an agent that has no capacity would block the event loop for nothing.
            limits = {pk: limits[pk] for pk in _fetch_capacities(limits, slots_by_agent, max_per_agent)}
            if not limits:
                continue
        with transaction.atomic():
            lock_agents(limits)
            capacity_by_agent = _fetch_capacities(limits, slots_by_agent, max_per_agent)
            candidates, runs_by_lease = (
                _lease_quick_batch(list(capacity_by_agent), batch_size, now)
                if queue == WorkerQueue.QUICK
                else _lease_slow_runs(capacity_by_agent, claim_count, now)
            )
        claimed_runs = [run for leased_runs in runs_by_lease.values() for run in leased_runs]
        # Agents with no run that can start go last too, or their group would be tried first by every claim.
        blocked_ids = limits.keys() - {run.agent_id for run in candidates}
        served_times |= dict.fromkeys(blocked_ids | {run.agent_id for run in claimed_runs}, time.monotonic())
        if runs_by_lease:
            if len(candidates) > len(claimed_runs) or len(ready_agents) > len(chunk):
                notify_workers([queue])
            runs = load_runs([run.id for run in claimed_runs])
            return [RunClaim(lease, [run for run in runs if run.lease == lease]) for lease in runs_by_lease]
    return []


def load_runs(ids: list[int]) -> list[Run]:
    runs = bulk.select_instances(Run, f"id IN ({bulk.format_id_list(ids)}) ORDER BY id")
    agents = {
        agent.pk: agent
        for agent in bulk.select_instances(
            Agent, f"id IN ({bulk.format_id_list({loaded_run.agent_id for loaded_run in runs})})"
        )
    }
    runs = [run for run in runs if run.agent_id in agents]
    for run in runs:
        Run.agent.field.set_cached_value(run, agents[run.agent_id])
    return runs


def _fetch_capacities(
    limits: Mapping[int, int], slots_by_agent: Mapping[int, int], max_per_agent: int
) -> dict[int, int]:
    """By agent id, the number of further claims that it may get, if that is positive."""
    lease_counts = Counter(dict(bulk.fetch_rows(_LEASE_COUNTS_SQL)))
    return {
        pk: capacity
        for pk, limit in limits.items()
        if (capacity := min(limit - lease_counts[pk], max_per_agent - slots_by_agent.get(pk, 0))) > 0
    }


def _lease_quick_batch(agent_ids: list[int], batch_size: int, now: datetime) -> _LeaseResult:
    candidates = fetch_batch_candidates(agent_ids, batch_size)
    if not (batch := take_first_batch(candidates[:batch_size], lambda run: run.size)):
        return _LeaseResult(candidates, {})
    batch = [run for run in batch if run.crashes >= ISOLATION_CRASH_COUNT][:1] or batch
    lease = uuid.uuid4().hex
    bulk.update_by_ids(Run, (run.id for run in batch), **_get_running_values(lease, now))
    return _LeaseResult(candidates, {lease: batch})


def _lease_slow_runs(capacity_by_agent: Mapping[int, int], claim_count: int, now: datetime) -> _LeaseResult:
    # One extra row shows whether another worker must be notified.
    row_limits = {pk: min(capacity, claim_count + 1) for pk, capacity in capacity_by_agent.items()}
    candidates = fetch_candidates(WorkerQueue.SLOW, row_limits)
    runs_by_lease = {uuid.uuid4().hex: [run] for run in _select_round_robin(candidates, claim_count)}
    # A slow run may make an external call before it saves a journal entry. `now` predates the wait for locks.
    started_at = timezone.now()
    starting_runs: list[Run] = []
    resumed_runs: list[Run] = []
    for lease, [candidate] in runs_by_lease.items():
        values = _get_running_values(lease, now)
        run = bulk.build_instance(Run, id=candidate.id, started_at=started_at, **values)
        (resumed_runs if candidate.has_started else starting_runs).append(run)
    field_names = list(_get_running_values("", now))
    bulk.bulk_update(starting_runs, [*field_names, "started_at"])
    bulk.bulk_update(resumed_runs, field_names)
    return _LeaseResult(candidates, runs_by_lease)


def _select_round_robin(candidates: list[ClaimCandidate], claim_count: int) -> list[ClaimCandidate]:
    """Every agent's first run, then every agent's second."""
    counts_by_agent: Counter[int] = Counter()

    def get_next_rank(run: ClaimCandidate) -> int:
        counts_by_agent[run.agent_id] += 1
        return counts_by_agent[run.agent_id]

    return sorted(candidates, key=get_next_rank)[:claim_count]


def _get_running_values(lease: str, now: datetime) -> dict[str, object]:
    return get_stage_values(RunStage.RUNNING) | {
        "lease": lease,
        "due_at": now + LEASE_DURATION,
        "woken": False,
    }
