"""SQLite backend with FIFO write locking: a lock per process, one per server, and `flock` between processes.

SQLite polls its own lock with increasing backoff, so a busy writer can starve the others for seconds.
"""

import fcntl
import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from django.db import OperationalError
from django.db.backends.sqlite3 import base


class FifoLock:
    """A lock that is granted in request order."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiters: deque[threading.Lock] = deque()

    def acquire(self, timeout: float) -> None:
        waiter = threading.Lock()
        waiter.acquire()
        with self._mutex:
            self._waiters.append(waiter)
            if len(self._waiters) == 1:
                return
        if not waiter.acquire(timeout=timeout):
            with self._mutex:
                if self._waiters[0] is not waiter:
                    self._waiters.remove(waiter)
                    raise OperationalError("database is locked")

    def release(self) -> None:
        with self._mutex:
            self._waiters.popleft()
            if self._waiters:
                self._waiters[0].release()


WRITE_LOCK = FifoLock()
# Shared with forked processes. Unlike SQLite's lock, it wakes its waiter as soon as it is released.
SERVER_WRITE_LOCK = multiprocessing.get_context("fork").Lock()


@contextmanager
def acquire_process_lock(database_path: str, timeout: float) -> Iterator[None]:
    """Held while waiting for SQLite's write lock, so that its current holder cannot reacquire it first."""
    descriptor = _open_lock_file(database_path)
    deadline = time.monotonic() + timeout
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise OperationalError("database is locked") from None
            time.sleep(0.001)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@cache
def _open_lock_file(database_path: str) -> int:
    return os.open(f"{database_path}-door", os.O_RDONLY | os.O_CREAT, 0o644)


class FastPlaceholderCursor(base.SQLiteCursorWrapper):
    def convert_query(self, query: str, *, param_names: Any = None) -> str:
        # Django's pattern is slow on a statement with thousands of parameters.
        if param_names is None and "%%" not in query:
            return query.replace("%s", "?")
        return super().convert_query(query, param_names=param_names)


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._held_locks = ExitStack()

    def create_cursor(self, name: str | None = None) -> FastPlaceholderCursor:
        return self.connection.cursor(factory=FastPlaceholderCursor)

    def _start_transaction_under_autocommit(self) -> None:
        name = self.settings_dict["NAME"]
        timeout = self.settings_dict["OPTIONS"]["timeout"]
        WRITE_LOCK.acquire(timeout)
        self._held_locks.callback(WRITE_LOCK.release)
        try:
            with nullcontext() if self.is_in_memory_db() else acquire_process_lock(name, timeout):
                if not SERVER_WRITE_LOCK.acquire(timeout=timeout):
                    raise OperationalError("database is locked")
                self._held_locks.callback(SERVER_WRITE_LOCK.release)
                super()._start_transaction_under_autocommit()  # type: ignore[misc]
        except BaseException:
            self._held_locks.close()
            raise

    def _commit(self) -> None:
        super()._commit()  # type: ignore[misc]
        self._held_locks.close()

    def _rollback(self) -> None:
        try:
            super()._rollback()  # type: ignore[misc]
        finally:
            self._held_locks.close()

    def _close(self) -> None:
        try:
            super()._close()  # type: ignore[misc]
        finally:
            self._held_locks.close()
