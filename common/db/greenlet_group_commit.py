"""Group commit for the greenlets of the event loop."""

from collections.abc import Callable, Sequence
from typing import Any

import gevent
from gevent.event import Event

from common.db.group_commit import GroupCommit, _PendingItem
from common.event_loop import is_on_event_loop, start_time_slice

# During a burst a commit is delayed, so that more items share it. A single run is not delayed.
DELAY_PER_ITEM_SECONDS = 0.002


class GreenletGroupCommit[Item, Result](GroupCommit[Item, Result]):
    """The items of all greenlets that are runnable at once share a transaction. Other threads form their own groups."""

    def __init__(
        self,
        write: Callable[[Sequence[Item]], Sequence[Result]],
        transaction: Callable[[], Any],
        *,
        max_delay_seconds: float,
    ) -> None:
        super().__init__(write, transaction)
        self._thread_group_commit = GroupCommit(write, transaction)
        self._committed_event = Event()
        self._max_delay_seconds = max_delay_seconds
        self._delay_seconds = 0.0

    def submit_write(self, item: Item, size: int) -> Result:
        if not is_on_event_loop():
            return self._thread_group_commit.submit_write(item, size)
        entry: _PendingItem[Item, Result] = _PendingItem(item, size)
        if not self._queue:
            self._committed_event = Event()
            # Even without a delay, the greenlets that are already runnable submit their items first.
            gevent.spawn_later(self._delay_seconds, self._commit_queue)
        self._queue.append(entry)
        self._committed_event.wait()
        start_time_slice()
        if entry.error:
            raise entry.error
        return entry.result

    def _commit_queue(self) -> None:
        self._delay_seconds = min(DELAY_PER_ITEM_SECONDS * (len(self._queue) - 1), self._max_delay_seconds)
        try:
            while self._queue:
                group: list[_PendingItem[Item, Result]] = []
                self._commit_group(group)
                for _ in group:
                    self._queue.popleft()
        finally:
            self._queue.clear()
            self._committed_event.set()
