"""Turning stored events into runs, in id order within each partition. Routers serve different partitions at once."""

import logging
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.db import transaction

from common.db import bulk, versioned_cache
from common.db.batches import take_first_batch
from common.polling import release_connection
from crm.models import Change
from runs.admission.deferred import admit_delayed_runs, readmit_blocked_runs
from runs.admission.held_runs import admit_released_runs
from runs.executor.execution import DATABASE_ERRORS
from runs.lifecycle.agent_switches import continue_switches
from runs.lifecycle.resumption import wake_runs_for_changes
from runs.models import RoutingFailure, SplitCursor
from runs.sweeps.episode_queue import enqueue_changes
from runs.triggers import routing_failures
from runs.triggers.delivery_chunks import route_next_chunk
from runs.triggers.event_sources import CHANGES, DELIVERIES, EventSource, build_currency_check
from runs.triggers.failures import route_failures
from runs.triggers.partitions import (
    Partition,
    PartitionKind,
    find_pending_partitions,
    lock_partitions,
    process_exclusively,
)
from runs.triggers.shared_batches import SHARED_DELIVERIES, group_partitions
from runs.triggers.stalls import record_progress
from webhooks.models import Delivery

logger = logging.getLogger(__name__)

BATCH_SIZE = 250
# The second attempt covers a row that was deleted during the first.
MAX_ATTEMPTS = 2
# A database error or the death of the process usually has a cause other than the event.
MAX_INTERRUPTED_ATTEMPTS = 5

_UNROUTED_DELIVERIES_SQL = f"""
SELECT id, size, EXISTS (SELECT 1 FROM {SplitCursor._meta.db_table} WHERE delivery_id = delivery.id)
FROM {Delivery._meta.db_table} delivery WHERE NOT routed
"""
_UNROUTED_CHANGES_SQL = f"""
SELECT id, fires FROM {Change._meta.db_table} WHERE NOT routed AND record_type = %s ORDER BY id LIMIT %s
"""
_SOURCES_BY_KIND = {PartitionKind.DELIVERY: DELIVERIES, PartitionKind.CHANGE: CHANGES}


def has_work() -> bool:
    return bool(find_pending_partitions())


def route_next_batch(*, now: datetime, is_notified: bool = True) -> bool:
    """Route one batch of each partition that no other router is serving. Return whether more may remain."""
    partitions = find_pending_partitions()
    has_retries = Partition(PartitionKind.RETRY) in partitions
    has_more = False
    errors = []
    process_group = partial(_process_group, has_retries=has_retries, now=now)
    for group in group_partitions(partitions):
        try:
            result = process_exclusively(group, process_group, is_notified=is_notified)
        except Exception as error:
            errors.append(error)
            release_connection()
            result = None
        has_more |= bool(result)
    if errors:
        raise errors[0]
    return has_more


def _process_group(partitions: Sequence[Partition], *, has_retries: bool, now: datetime) -> bool:
    if len(partitions) > 1 and not has_retries and _try_route_shared_batch(partitions, now):
        return False
    return sum(_process_batch(partition, has_retries, now) for partition in partitions) > 0


def _try_route_shared_batch(partitions: Sequence[Partition], now: datetime) -> bool:
    """Route the deliveries of `partitions` in one transaction. Return False if any remain."""
    webhook_ids = bulk.format_id_list(int(partition.key) for partition in partitions)
    row_limit = len(partitions) * BATCH_SIZE
    unrouted_rows = bulk.fetch_rows(
        f"{_UNROUTED_DELIVERIES_SQL} AND webhook_id IN ({webhook_ids}) ORDER BY webhook_id, id LIMIT %s",
        [row_limit],
    )
    if any(has_cursor for _, _, has_cursor in unrouted_rows):
        return False
    ids = [pk for pk, _, _ in take_first_batch(unrouted_rows, lambda row: row[1])]
    try:
        remaining_ids = _route_events(partitions, ids, now)
    except Exception:
        logger.exception("Could not route the delivery ids %s; routing each webhook separately", ids)
        release_connection()
        return False
    return not remaining_ids and len(ids) == len(unrouted_rows) < row_limit


def _process_batch(partition: Partition, has_retries: bool, now: datetime) -> bool:
    match partition.kind:
        case PartitionKind.SWITCH:
            return continue_switches(now=now)
        case PartitionKind.BLOCKED:
            return readmit_blocked_runs(now=now)
        case PartitionKind.RELEASED:
            return admit_released_runs(now=now)
        case PartitionKind.FAILURE:
            return route_failures(now=now)
        case PartitionKind.DELAYED:
            return admit_delayed_runs(now=now)
        case PartitionKind.RETRY:
            routing_failures.clear_orphaned_attempts()
            return False
        case PartitionKind.DELIVERY:
            has_more = _route_deliveries(partition, has_retries, now)
        case PartitionKind.CHANGE:
            has_more = _route_changes(partition, has_retries, now)
    if has_more:
        record_progress(partition=partition, now=now)
    return has_more


def _route_deliveries(partition: Partition, has_retries: bool, now: datetime) -> bool:
    unrouted_rows = bulk.fetch_rows(
        f"{_UNROUTED_DELIVERIES_SQL} AND webhook_id = %s ORDER BY id LIMIT %s",
        [int(partition.key), BATCH_SIZE],
    )
    batch_rows = take_first_batch(unrouted_rows, lambda row: row[1])
    ids = [pk for pk, _, _ in batch_rows]
    if any(has_cursor for _, _, has_cursor in batch_rows):
        _route_in_isolation(partition, ids[0], now)
        return True
    is_complete = _route_batch(partition, ids, has_retries, now)
    return not is_complete or len(unrouted_rows) == BATCH_SIZE or len(ids) < len(unrouted_rows)


def _route_changes(partition: Partition, has_retries: bool, now: datetime) -> bool:
    unrouted_rows = bulk.fetch_rows(_UNROUTED_CHANGES_SQL, [partition.key, 5 * BATCH_SIZE])
    silent_ids = [pk for pk, fires_triggers in unrouted_rows if not fires_triggers]
    were_skipped = bool(silent_ids) and _try_skip_silent_changes(partition, silent_ids)
    ids = [pk for pk, fires_triggers in unrouted_rows if fires_triggers or not were_skipped]
    is_complete = _route_batch(partition, ids[:BATCH_SIZE], has_retries, now)
    return not is_complete or len(unrouted_rows) >= BATCH_SIZE


def _try_skip_silent_changes(partition: Partition, change_ids: list[int]) -> bool:
    """Silent changes start no runs, so they are marked routed without being loaded."""
    try:
        wake_runs_for_changes(change_ids)
        with transaction.atomic():
            lock_partitions([partition])
            bulk.update_by_ids(Change, change_ids, routed=True)
            enqueue_changes(record_type=partition.key, change_ids=change_ids)
    except Exception:
        logger.exception("Could not skip %s silent changes; routing them in batches", len(change_ids))
        release_connection()
        return False
    return True


def _route_batch(partition: Partition, event_ids: list[int], has_retries: bool, now: datetime) -> bool:
    """Route the leading `event_ids`, and return whether that was all of them."""
    if not event_ids:
        return True
    # An event that has failed before must stay out of batches, which would fail with it.
    if not (has_retries and routing_failures.has_attempts(kind=partition.kind, event_ids=event_ids)):
        try:
            remaining_ids = _route_events([partition], event_ids, now)
        except Exception:
            logger.exception(
                "Could not route the %s ids %s; routing each in isolation", partition.kind, event_ids
            )
            release_connection()
        else:
            if remaining_ids != event_ids:
                return not remaining_ids
            # The first event alone exceeds one transaction's limits.
            _route_in_isolation(partition, event_ids[0], now)
            return False
    return all(_route_in_isolation(partition, event_id, now) for event_id in event_ids)


def _route_in_isolation(partition: Partition, event_id: int, now: datetime) -> bool:
    """Route the event or its next chunk, or set it aside. Return False if chunks remain.

    A database error is raised, which delays the next attempt by a tick.
    """
    while failure := routing_failures.begin_attempt(partition=partition, event_id=event_id, now=now):
        if failure.attempt_count > MAX_INTERRUPTED_ATTEMPTS:
            routing_failures.set_event_aside(
                partition=partition, failure=failure, error=routing_failures.PROCESS_DIED_MESSAGE, now=now
            )
            break
        try:
            if partition.kind == PartitionKind.DELIVERY:
                is_complete = route_next_chunk(partition=partition, delivery_id=event_id, now=now)
            else:
                is_complete = not _route_events([partition], [event_id], now)
        except Exception as error:
            logger.exception(
                "Attempt %s to route %s %s failed", failure.attempt_count, partition.kind, event_id
            )
            release_connection()
            _handle_failed_attempt(partition, failure, error, now)
        else:
            routing_failures.clear_attempts(kind=partition.kind, event_id=event_id)
            return is_complete
    return True


def _handle_failed_attempt(
    partition: Partition, failure: RoutingFailure, error: Exception, now: datetime
) -> None:
    is_database_error = isinstance(error, DATABASE_ERRORS)
    message = routing_failures.format_error(error)
    if failure.attempt_count >= (MAX_INTERRUPTED_ATTEMPTS if is_database_error else MAX_ATTEMPTS):
        routing_failures.set_event_aside(partition=partition, failure=failure, error=message, now=now)
        return
    routing_failures.record_error(failure=failure, error=message)
    if is_database_error:
        raise error


def _route_events(partitions: Sequence[Partition], event_ids: list[int], now: datetime) -> list[int]:
    """Route the leading events that fit in one transaction. Return the ids of those that remain."""
    source = SHARED_DELIVERIES if len(partitions) > 1 else _SOURCES_BY_KIND[partitions[0].kind]
    while events := bulk.select_instances(
        source.model, f"id IN ({bulk.format_id_list(event_ids)}) AND NOT routed ORDER BY id"
    ):
        with versioned_cache.snapshot_revisions():
            event_count = source.count_admissible(events)
            if event_count == 0 or _try_admit_events(partitions, source, events[:event_count], now):
                return [event.pk for event in events[event_count:]]
    return []


def _try_admit_events(
    partitions: Sequence[Partition], source: EventSource, events: Sequence[Any], now: datetime
) -> bool:
    """Returns False, with nothing routed, if the evaluation is out of date at the time of the commit."""
    is_current = build_currency_check()
    evaluation = source.evaluate(events)
    with transaction.atomic():
        lock_partitions(partitions)
        if not (claimed_events := _mark_routed(source, events)):
            return True
        source.admit(claimed_events, evaluation, now)
        if not is_current():
            transaction.set_rollback(True)
            return False
    return True


def _mark_routed(source: EventSource, events: Sequence[Any]) -> list[Any]:
    """Returns the events that no other router has routed since they were read."""
    table = source.model._meta.db_table
    event_ids = bulk.format_id_list(event.pk for event in events)
    sql = f"UPDATE {table} SET routed = TRUE WHERE id IN ({event_ids}) AND NOT routed RETURNING id"
    marked_ids = {pk for (pk,) in bulk.fetch_rows(sql)}
    return [event for event in events if event.pk in marked_ids]
