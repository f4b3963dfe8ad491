"""Group commit: callers that arrive while one transaction is being written share the next one."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.db import InterfaceError, OperationalError

from common.db.batches import take_first_batch
from common.polling import release_connection

# The longest wait for the queue to reach its previous length. In a burst, senders send again as soon as they are answered.
MAX_FILL_SECONDS = 0.003


class _PendingItem[Item, Result]:
    result: Result
    # Set by AsyncGroupCommit only.
    committed: asyncio.Event

    def __init__(self, item: Item, size: int) -> None:
        self.item = item
        self.size = size
        self.done = False
        self.error: Exception | None = RuntimeError(
            "The group commit was aborted before this item was written."
        )
        self.wakeup_lock = threading.Lock()
        self.wakeup_lock.acquire()


class GroupCommit[Item, Result]:
    """The caller at the head of the queue writes the items of all queued callers, so a single caller never waits.

    `write` runs inside `with transaction()` and returns one result per item.
    """

    def __init__(
        self, write: Callable[[Sequence[Item]], Sequence[Result]], transaction: Callable[[], Any]
    ) -> None:
        self._write = write
        self._transaction = transaction
        self._mutex = threading.Lock()
        self._queue: deque[_PendingItem[Item, Result]] = deque()

    def submit_write(self, item: Item, size: int) -> Result:
        """Return once `item` is committed, or raise the error that prevented the commit."""
        entry: _PendingItem[Item, Result] = _PendingItem(item, size)
        with self._mutex:
            self._queue.append(entry)
            is_first = len(self._queue) == 1
        if not is_first:
            # Queued callers that hold connections could exhaust the pool and block the leader.
            release_connection()
            entry.wakeup_lock.acquire()
        if not entry.done:
            self._run_as_leader()
        if entry.error:
            raise entry.error
        return entry.result

    def _run_as_leader(self) -> None:
        group: list[_PendingItem[Item, Result]] = []
        try:
            self._commit_group(group)
        finally:
            with self._mutex:
                for entry in group:
                    self._queue.popleft()
                    entry.done = True
                    entry.wakeup_lock.release()
                if self._queue:
                    self._queue[0].wakeup_lock.release()

    def _commit_group(self, group: list[_PendingItem[Item, Result]]) -> None:
        try:
            with self._transaction():
                # On SQLite, BEGIN waits for other writers. Items submitted during that wait join this group.
                self._fill_group(group)
                results = self._write([entry.item for entry in group])
        except Exception as error:
            self._fill_group(group)
            # If the database is unavailable, retrying each item individually would only multiply the timeout.
            is_final_error = len(group) == 1 or isinstance(error, (OperationalError, InterfaceError))
            for entry in group:
                if is_final_error:
                    entry.error = error
                else:
                    self._commit_group([entry])
        else:
            for entry, result in zip(group, results, strict=True):
                entry.result = result
                entry.error = None

    def _fill_group(self, group: list[_PendingItem[Item, Result]]) -> None:
        """If `group` is empty, fill it with the first batch of the queue."""
        if not group:
            with self._mutex:
                group += take_first_batch(self._queue, lambda entry: entry.size)


class AsyncGroupCommit[Item, Result](GroupCommit[Item, Result]):
    """Group commit for the coroutines of one event loop. A dedicated thread writes every group."""

    def __init__(
        self, write: Callable[[Sequence[Item]], Sequence[Result]], transaction: Callable[[], Any]
    ) -> None:
        super().__init__(write, transaction)
        self._expected_queue_length = 0
        self._filled_event = threading.Event()
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="group-commit")

    async def submit_write_async(self, item: Item, size: int) -> Result:
        """Return once the item is committed, or raise the error that prevented the commit."""
        entry: _PendingItem[Item, Result] = _PendingItem(item, size)
        entry.committed = asyncio.Event()
        with self._mutex:
            self._queue.append(entry)
            if len(self._queue) == self._expected_queue_length:
                self._filled_event.set()
            if len(self._queue) == 1:
                self._writer.submit(self._write_next_group, asyncio.get_running_loop())
        await entry.committed.wait()
        if entry.error:
            raise entry.error
        return entry.result

    def _write_next_group(self, loop: asyncio.AbstractEventLoop) -> None:
        if len(self._queue) < self._expected_queue_length:
            self._filled_event.wait(MAX_FILL_SECONDS)
        group: list[_PendingItem[Item, Result]] = []
        try:
            self._commit_group(group)
        finally:
            with self._mutex:
                self._expected_queue_length = len(self._queue)
                self._filled_event.clear()
                for _ in group:
                    self._queue.popleft()
                if has_next_group := bool(self._queue):
                    self._writer.submit(self._write_next_group, loop)
            # One callback per group: each wake-up of the event loop is a system call.
            loop.call_soon_threadsafe(_notify_committed, group)
            # A failure may have left the connection broken.
            if not has_next_group or any(entry.error for entry in group):
                release_connection()


def _notify_committed(group: Sequence[_PendingItem[Any, Any]]) -> None:
    for entry in group:
        entry.committed.set()
