"""Polling for a worker's result from a request thread."""

import threading
import time
from collections.abc import Callable

from django.db import connection

MIN_POLL_INTERVAL = 0.003
MAX_POLL_INTERVAL = 0.2
# Between those bounds, polling delays a result by at most this fraction of its duration.
POLL_INTERVAL_FRACTION = 0.05
CHECKS_PER_SECOND = 200
# Each waiter occupies a request thread. This limit reserves the remaining threads for other requests.
MAX_WAITERS = 96

_waiter_semaphore = threading.BoundedSemaphore(MAX_WAITERS)
_waiter_thread_ids: set[int] = set()


def poll_until[T](check: Callable[[], T | None], timeout: float) -> T | None:
    """Return the first non-None result of `check`. Return None after `timeout` seconds, or if MAX_WAITERS is reached."""
    if not _waiter_semaphore.acquire(blocking=False):
        return check()
    _waiter_thread_ids.add(threading.get_ident())
    try:
        return _poll_with_backoff(check, timeout)
    finally:
        _waiter_thread_ids.discard(threading.get_ident())
        _waiter_semaphore.release()


def _poll_with_backoff[T](check: Callable[[], T | None], timeout: float) -> T | None:
    started_at = time.monotonic()
    while (result := check()) is None and (elapsed := time.monotonic() - started_at) < timeout:
        release_connection()
        interval = min(max(MIN_POLL_INTERVAL, elapsed * POLL_INTERVAL_FRACTION), MAX_POLL_INTERVAL)
        # The rate limit keeps many waiters' queries from slowing other requests.
        time.sleep(max(interval, (len(_waiter_thread_ids) - 1) / CHECKS_PER_SECOND))
    return result


def release_connection() -> None:
    """Return the connection to the pool before a long wait, so that waiters do not exhaust the pool."""
    if not connection.in_atomic_block:
        connection.close_if_unusable_or_obsolete()
