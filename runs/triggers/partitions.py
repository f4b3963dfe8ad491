"""Routing partitions: one per webhook, one per record type, and one per kind of deferred work.

A claim only prevents duplicate evaluation. Order and exactly-once routing rest on the admitting transaction.
"""

import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from django.db import Error, connection
from django.utils import timezone

from common.db import bulk
from common.db.advisory_locks import acquire_advisory_locks
from crm.models import Change
from runs.admission.deferred import DUE_WAKEUPS_SQL, format_utc_day
from runs.models import (
    FloodBrake,
    PartitionState,
    PendingFailure,
    PendingSwitch,
    RoutingFailure,
    Run,
    RunStage,
)
from webhooks.models import Delivery

# A webhook with more unrouted deliveries than this has a backlog.
BACKLOG_THRESHOLD = 50


class PartitionKind(StrEnum):
    """In the order in which a router serves them."""

    SWITCH = "switch"
    BLOCKED = "blocked"
    RELEASED = "released"
    DELIVERY = "delivery"
    CHANGE = "change"
    FAILURE = "failure"
    DELAYED = "delayed"
    RETRY = "retry"


class Partition(NamedTuple):
    kind: PartitionKind
    # The webhook id or the record type's key. Empty for deferred work.
    key: str = ""

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.key}"


type BatchProcessor = Callable[[Sequence[Partition]], bool]


def _build_distinct_keys_sql(name: str, table: str, column: str) -> str:
    """A loose index scan: one index lookup per distinct `column`, whatever the number of unrouted rows."""
    select_sql = f"SELECT {column} FROM {table} WHERE NOT routed"
    order_sql = f"ORDER BY {column}, id LIMIT 1"
    return f"""{name}(value) AS (
        SELECT ({select_sql} {order_sql})
        UNION ALL
        SELECT ({select_sql} AND {column} > value {order_sql}) FROM {name} WHERE value IS NOT NULL)"""


_PENDING_PARTITIONS_SQL = f"""
WITH RECURSIVE {_build_distinct_keys_sql("webhook_ids", Delivery._meta.db_table, "webhook_id")},
               {_build_distinct_keys_sql("type_keys", Change._meta.db_table, "record_type")}
SELECT 'switch', '', FALSE WHERE EXISTS (SELECT 1 FROM {PendingSwitch._meta.db_table})
UNION ALL SELECT 'blocked', '', FALSE
WHERE EXISTS (SELECT 1 FROM {DUE_WAKEUPS_SQL})
UNION ALL SELECT 'released', '', FALSE WHERE EXISTS (
    SELECT 1 FROM {FloodBrake._meta.db_table}
    WHERE state IN ('{FloodBrake.State.RATE_LIMITED}', '{FloodBrake.State.RELEASING}'))
UNION ALL SELECT 'delivery', CAST(value AS TEXT), (
    SELECT id FROM {Delivery._meta.db_table} WHERE NOT routed AND webhook_id = value
    ORDER BY id LIMIT 1 OFFSET {BACKLOG_THRESHOLD}) IS NOT NULL
FROM webhook_ids WHERE value IS NOT NULL
UNION ALL SELECT 'change', CAST(value AS TEXT), FALSE FROM type_keys WHERE value IS NOT NULL
UNION ALL SELECT 'failure', '', FALSE WHERE EXISTS (SELECT 1 FROM {PendingFailure._meta.db_table})
UNION ALL SELECT 'delayed', '', FALSE
WHERE EXISTS (SELECT 1 FROM {Run._meta.db_table} WHERE stage = '{RunStage.DELAYED}')
UNION ALL SELECT 'retry', '', FALSE
WHERE EXISTS (SELECT 1 FROM {RoutingFailure._meta.db_table} WHERE set_aside_at IS NULL)
"""

# A lease that ends later than a new one would was granted before the clock stepped back.
_IS_LEASED_SQL = "(state.leased_until BETWEEN clock_timestamp() AND clock_timestamp() + INTERVAL '5 seconds')"
# Losing a lease in a database crash is harmless, so its commit does not wait for the disk.
_ASYNC_COMMIT_SQL = "set_config('synchronous_commit', 'off', TRUE)"
_ACQUIRE_LEASE_SQL = f"""
INSERT INTO {PartitionState._meta.db_table} AS state (name, lease, leased_until, is_requested)
SELECT name, %s, clock_timestamp() + INTERVAL '5 seconds', FALSE FROM unnest(%s::text[]) AS name ORDER BY name
ON CONFLICT (name) DO UPDATE SET (lease, leased_until, is_requested) = (
    SELECT CASE WHEN is_leased THEN state.lease ELSE excluded.lease END,
           CASE WHEN is_leased THEN state.leased_until ELSE excluded.leased_until END,
           is_leased AND (state.is_requested OR %s)
    FROM (SELECT {_IS_LEASED_SQL} IS TRUE AS is_leased) AS lease_status)
RETURNING name, lease, {_ASYNC_COMMIT_SQL}
"""
_RELEASE_LEASE_SQL = f"""
UPDATE {PartitionState._meta.db_table} SET leased_until = NULL WHERE name IN (
    SELECT name FROM {PartitionState._meta.db_table} WHERE lease = %s AND name = ANY(%s) ORDER BY name FOR UPDATE)
RETURNING is_requested, {_ASYNC_COMMIT_SQL}
"""

_claims_lock = threading.Lock()
# This process's claims, and whether another thread has requested each since.
_is_requested_by_partition: dict[Partition, bool] = {}


def find_pending_partitions() -> dict[Partition, bool]:
    """Map each partition that has work to whether it is a webhook with a backlog."""
    rows = bulk.fetch_rows(_PENDING_PARTITIONS_SQL, [format_utc_day(timezone.now())])
    rows.sort(key=lambda row: list(PartitionKind).index(row[0]))
    return {Partition(PartitionKind(kind), key): bool(has_backlog) for kind, key, has_backlog in rows}


def lock_partitions(partitions: Iterable[Partition]) -> None:
    """Serialize the transactions that route the events of `partitions`. Acquired before any agent's lock."""
    acquire_advisory_locks(f"router:{partition.name}" for partition in partitions)


def process_exclusively(
    partitions: Sequence[Partition], process_batch: BatchProcessor, *, is_notified: bool = True
) -> bool | None:
    """Pass the `partitions` that no other router has claimed to `process_batch`, and return whether more may remain.

    Return None if all are claimed. If `is_notified`, their routers are told that more may remain, so the notification is
    not lost. If repeated passes did that too, two routers would keep each other busy with tiny batches.
    """
    with _claims_lock:
        free_partitions = [
            partition for partition in partitions if partition not in _is_requested_by_partition
        ]
        for partition in partitions:
            if partition in free_partitions:
                _is_requested_by_partition[partition] = False
            elif is_notified:
                _is_requested_by_partition[partition] = True
    if not free_partitions:
        return None
    try:
        is_clustered = connection.vendor == "postgresql"
        has_more = (
            _process_under_lease(free_partitions, process_batch, is_notified)
            if is_clustered
            else process_batch(free_partitions)
        )
    finally:
        with _claims_lock:
            request_flags = [_is_requested_by_partition.pop(partition) for partition in free_partitions]
    return any(request_flags) or has_more


def _process_under_lease(
    partitions: Sequence[Partition], process_batch: BatchProcessor, is_notified: bool
) -> bool | None:
    lease = uuid.uuid4().hex
    parameters = [lease, [partition.name for partition in partitions]]
    lease_rows = bulk.fetch_rows(_ACQUIRE_LEASE_SQL, [*parameters, is_notified])
    leased_names = {name for name, holder, _ in lease_rows if holder == lease}
    if not leased_names:
        return None
    release_leases = partial(bulk.fetch_rows, _RELEASE_LEASE_SQL, parameters)
    try:
        has_more = process_batch([partition for partition in partitions if partition.name in leased_names])
    except BaseException:
        with suppress(Error):
            release_leases()
        raise
    return any(is_requested for is_requested, _ in release_leases()) or has_more
