"""The child processes of `serve`. They are forked, so they share the memory of the loaded modules.

Fork only while this process has no other thread and no database connection.
"""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import NoReturn

from django.conf import settings

from config.celery import app as celery_app
from config.server.celery_threads import SHUTDOWN_TIMEOUT_SECONDS, CeleryThreads
from config.server.embedded_workers import build_pipe_sender

logger = logging.getLogger(__name__)

_FORK_CONTEXT = multiprocessing.get_context("fork")
# Sent by the parent only. SIGINT and SIGTERM may be sent to the whole process group.
_WORKER_STOP_SIGNAL = signal.SIGUSR1


def call_in_child_process(function: Callable[[], None]) -> None:
    """Wait for `function`, and raise its exception. Its memory, threads and connections end with the child."""
    with ProcessPoolExecutor(1, _FORK_CONTEXT, initializer=_bind_to_parent) as executor:
        executor.submit(function).result()


class WorkerProcess:
    """Runs the workers and beat on another core than the web server. If either process exits, so does the other."""

    def __init__(self) -> None:
        self._process = _FORK_CONTEXT.Process(target=self._run_celery, name="workers")
        self._ready_event = _FORK_CONTEXT.Event()
        self._task_reader: Connection
        self._is_stopping = False

    @property
    def is_started(self) -> bool:
        return self._process.pid is not None

    @property
    def is_ready(self) -> bool:
        """Whether every worker has started and, if there is a broker, has reached it."""
        return self._ready_event.is_set()

    @contextmanager
    def run_process(self) -> Iterator[None]:
        self._task_reader, task_writer = _FORK_CONTEXT.Pipe(duplex=False)
        self._process.start()
        try:
            if settings.NIGHTDESK_EMBEDDED:
                celery_app.task_sender = build_pipe_sender(task_writer)
            threading.Thread(target=self._exit_after_child, daemon=True).start()
            yield
        finally:
            self._stop_process()

    def _stop_process(self) -> None:
        self._is_stopping = True
        assert self._process.pid
        os.kill(self._process.pid, _WORKER_STOP_SIGNAL)
        self._process.join(SHUTDOWN_TIMEOUT_SECONDS + 1)
        # A frozen process would keep the installation lock.
        self._process.kill()
        self._process.join()

    def _run_celery(self) -> None:
        # The web server stops first, because its requests in progress may wait for their runs.
        parent_pid = os.getppid()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: os.kill(parent_pid, signal.SIGTERM))
        _bind_to_parent()
        celery_threads = CeleryThreads()
        if settings.NIGHTDESK_EMBEDDED:
            celery_threads.start_embedded_workers(self._task_reader)
            self._ready_event.set()
        else:
            celery_threads.start_workers(on_ready=self._ready_event.set)
        celery_threads.start_beat()
        wait_for_signal(_WORKER_STOP_SIGNAL)
        celery_threads.stop()
        exit_immediately(0)

    def _exit_after_child(self) -> None:
        """Requests in progress could only time out: on their runs, or on SERVER_WRITE_LOCK if the child held it."""
        wait([self._process.sentinel])
        if not self._is_stopping:
            logger.error("The worker process %s has exited, so the server stops.", self._process.pid)
            exit_immediately(1)


WORKER_PROCESS = WorkerProcess()


def wait_for_signal(*signal_numbers: signal.Signals) -> None:
    stop_event = threading.Event()
    for signal_number in signal_numbers:
        signal.signal(signal_number, lambda *_: stop_event.set())
    while not stop_event.wait(1):
        pass


def exit_immediately(exit_code: int) -> NoReturn:
    """A normal exit would join every pool thread, including one blocked in a slow step whose lease will expire."""
    logging.shutdown()
    os._exit(exit_code)


def _bind_to_parent() -> None:
    """An orphan would keep the installation lock, and no server could start."""

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_after_parent, daemon=True).start()
