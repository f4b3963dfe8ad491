"""Finds the runs that may start: on one record, an agent's runs start in order and never execute at once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

from agents.compiled import get_compiled_agent
from common.db import bulk
from runs.models import WorkerQueue

# A batch executes sequentially, so it counts once towards an agent's concurrency limit.
QUICK_BATCH_SIZE = 100
# Pure runs and batched writes cost so little that a batch's own statements would dominate.
BATCHED_WRITE_BATCH_SIZE = 250
LONG_QUERY_BATCH_SIZE = 10
AGENT_BATCH_SIZE = 200
# How many runs beyond its limit a scan in id order may pass over.
MAX_SKIPPED_RUNS = 200

# A run that refers to its delivery's payload has size 0.
_COLUMNS = """id, agent_id, crashes, started_at IS NOT NULL AS has_started, CASE WHEN size > 0 THEN size
    ELSE COALESCE((SELECT d.size FROM webhooks_delivery d WHERE d.id = r.delivery_id), 0) END AS size"""
# `r` is ready, so `>=` finds a run of its record. With `=`, PostgreSQL may scan the table instead of the index.
_CAN_START_SQL = """(record_id IS NULL OR (
    r.id = (SELECT o.id FROM runs_run o WHERE o.stage = 'ready' AND o.agent_id = r.agent_id
            AND o.record_id >= r.record_id ORDER BY o.record_id, o.id LIMIT 1)
    AND NOT EXISTS (SELECT 1 FROM runs_run o WHERE o.record_id = r.record_id AND o.agent_id = r.agent_id
                    AND o.stage IN ('backoff', 'running') AND (o.stage = 'running' OR o.id < r.id))))"""
_OLDEST_RUNS_SQL = f"""
SELECT * FROM (
  SELECT {_COLUMNS}, {_CAN_START_SQL} AS can_start FROM runs_run r
  WHERE stage = 'ready' AND agent_id = %s AND lane = %s ORDER BY id LIMIT %s
) AS oldest_runs
"""
# A loose index scan of `ready_runs_by_record`: one lookup per record, however many runs it has.
_FIRST_RUN_PER_RECORD_SQL = f"""
WITH RECURSIVE first_runs(run_id) AS (
  SELECT (SELECT id FROM runs_run WHERE stage = 'ready' AND agent_id = %s AND record_id > 0
          ORDER BY record_id, id LIMIT 1)
  UNION ALL
  SELECT (SELECT id FROM runs_run WHERE stage = 'ready' AND agent_id = r.agent_id AND record_id > r.record_id
          ORDER BY record_id, id LIMIT 1)
  FROM first_runs JOIN runs_run r ON r.id = run_id)
SELECT run_id FROM first_runs
WHERE (SELECT lane = %s AND {_CAN_START_SQL} FROM runs_run r WHERE r.id = run_id) LIMIT %s
"""
_RUNS_WITHOUT_RECORD_SQL = """
SELECT id FROM runs_run WHERE stage = 'ready' AND agent_id = %s AND record_id IS NULL AND lane = %s
ORDER BY record_id, id LIMIT %s
"""


class ClaimCandidate(NamedTuple):
    id: int
    agent_id: int
    crashes: int
    has_started: bool
    size: int


def group_agents(
    queue: WorkerQueue, ready_agents: Sequence[tuple[int, int]]
) -> Iterator[tuple[Sequence[tuple[int, int]], int]]:
    """Yield the (agent id, version id) pairs that are claimed together and the size of their quick batch.

    The groups are in the order of their first agents.
    """
    for chunk in batched(ready_agents, AGENT_BATCH_SIZE):
        groups = defaultdict[tuple[Hashable, int], list[tuple[int, int]]](list)
        for agent_id, version_id in chunk:
            batch_kind = _get_batch_kind(version_id) if queue == WorkerQueue.QUICK else (None, 1)
            groups[batch_kind].append((agent_id, version_id))
        for (_, batch_size), group in groups.items():
            yield group, batch_size


def _get_batch_kind(version_id: int) -> tuple[Hashable, int]:
    """Return the key of the agents that may share a batch with this one, and the size of that batch.

    A batch takes as long as its slowest runs, so agents share one only if their runs commit in the same way.
    """
    agent = get_compiled_agent(version_id)
    if agent.has_long_queries:
        return version_id, LONG_QUERY_BATCH_SIZE
    has_output = any(map(agent.get_declared_output, agent.triggers))
    if agent.has_only_final_write and not (agent.document.record_type_key or has_output):
        return "batched writes", BATCHED_WRITE_BATCH_SIZE
    return "shared transaction" if agent.can_share_transaction else "individual commits", QUICK_BATCH_SIZE


def fetch_batch_candidates(agent_ids: Sequence[int], batch_size: int) -> list[ClaimCandidate]:
    """The agents get equal shares of a quick batch, and those with more runs divide what the others leave."""
    share = max(1, batch_size // max(1, len(agent_ids)))
    candidates = fetch_candidates(WorkerQueue.QUICK, dict.fromkeys(agent_ids, share))
    busy_ids = [pk for pk, count in Counter(run.agent_id for run in candidates).items() if count == share]
    if not busy_ids or (extra_count := (batch_size - len(candidates)) // len(busy_ids)) <= 0:
        return candidates
    extra_runs = fetch_candidates(WorkerQueue.QUICK, dict.fromkeys(busy_ids, share + extra_count))
    # The extra runs are last, so that the batch's size limit drops them first.
    return list(dict.fromkeys(candidates + extra_runs))


def fetch_candidates(queue: WorkerQueue, limits_by_agent: Mapping[int, int]) -> list[ClaimCandidate]:
    """Return up to each agent's limit of runs, grouped by agent."""
    rows_by_agent = _fetch_oldest_runs(queue, limits_by_agent)
    candidates = []
    for agent_id, limit in limits_by_agent.items():
        rows = rows_by_agent[agent_id]
        startable_runs = [run for run, can_start in rows if can_start]
        has_later_runs = len(startable_runs) < len(rows) == limit
        candidates += _fetch_later_candidates(queue, agent_id, limit) if has_later_runs else startable_runs
    return candidates


def _fetch_oldest_runs(
    queue: WorkerQueue, limits_by_agent: Mapping[int, int]
) -> dict[int, list[tuple[ClaimCandidate, bool]]]:
    """By agent id, its oldest ready runs and whether each may start."""
    rows_by_agent: dict[int, list[tuple[ClaimCandidate, bool]]] = defaultdict(list)
    if limits_by_agent:
        sql = " UNION ALL ".join([_OLDEST_RUNS_SQL] * len(limits_by_agent))
        parameters = [value for pk, limit in limits_by_agent.items() for value in (pk, queue.value, limit)]
        for *columns, can_start in bulk.fetch_rows(sql, parameters):
            run = ClaimCandidate(*columns)
            rows_by_agent[run.agent_id].append((run, can_start))
    return rows_by_agent


def _fetch_later_candidates(queue: WorkerQueue, agent_id: int, limit: int) -> list[ClaimCandidate]:
    """Scan further in id order. Behind a longer backlog on a few records, find the other runs by record instead."""
    scan_limit = limit + MAX_SKIPPED_RUNS
    rows = _fetch_oldest_runs(queue, {agent_id: scan_limit})[agent_id]
    candidates = {run for run, can_start in rows if can_start}
    if len(candidates) < limit and len(rows) == scan_limit:
        ids_sql = bulk.format_id_list(
            run_id
            for sql in (_FIRST_RUN_PER_RECORD_SQL, _RUNS_WITHOUT_RECORD_SQL)
            for (run_id,) in bulk.fetch_rows(sql, [agent_id, queue.value, limit])
        )
        later_rows = bulk.fetch_rows(f"SELECT {_COLUMNS} FROM runs_run r WHERE id IN ({ids_sql})")
        candidates.update(ClaimCandidate(*row) for row in later_rows)
    return sorted(candidates)[:limit]
