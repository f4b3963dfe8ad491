"""Celery's workers and beat, each in a thread of this process."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from celery import beat
from celery.worker import WorkController, state
from celery.worker.consumer import Consumer
from django.db import close_old_connections

from config.celery import app, create_celery_app
from config.server.embedded_workers import EmbeddedWorkers
from runs.executor import worker as runs_worker

logger = logging.getLogger(__name__)

# Separate queues, so that neither slow steps nor an event backlog can delay the clock.
THREADS_BY_QUEUE = {
    "clock": 1,
    "route": 4,
    "sweep": 1,
    "sync": 16,
    "background": 16,
    **{lane.value: count for lane, count in runs_worker.THREAD_COUNTS.items()},
}
SHUTDOWN_TIMEOUT_SECONDS = 10


class FastReconnectConsumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's backoff grows to 30 seconds, which would leave the worker idle long after an outage."""
        conn.ensure_connection(
            lambda error, _interval: logger.warning("A worker cannot reach the broker: %s", error),
            interval_max=4,
            callback=state.maybe_shutdown,
        )
        return super().ensure_connected(conn)


class CeleryThreads:
    def __init__(self) -> None:
        self._workers: list[threading.Thread] = []
        self._ready_queues: set[str] = set()
        self._beat: beat.Service | None = None

    def start_workers(self, *, on_ready: Callable[[], None] = lambda: None) -> None:
        """`on_ready` is called when every worker has reached the broker."""

        def mark_ready(queue: str, _consumer: Consumer) -> None:
            self._ready_queues.add(queue)
            if len(self._ready_queues) == len(THREADS_BY_QUEUE):
                on_ready()

        for queue, thread_count in THREADS_BY_QUEUE.items():
            run_worker = partial(self._run_worker, queue, thread_count, partial(mark_ready, queue))
            self._workers.append(_start_supervised_thread(queue, run_worker))

    def start_embedded_workers(self, task_pipe: Connection) -> None:
        """Execute the tasks of this process, and those that arrive through `task_pipe`, without a broker."""
        workers = EmbeddedWorkers(THREADS_BY_QUEUE)
        app.task_sender = workers.submit_task

        def stop_on_shutdown() -> None:
            runs_worker.shutdown_event.wait()
            workers.stop_pools()

        self._workers.append(_start_supervised_thread("pools", stop_on_shutdown))
        _start_supervised_thread("task pipe", partial(workers.receive_tasks, task_pipe))

    def start_beat(self) -> None:
        _start_supervised_thread("beat", self._run_beat)

    def stop(self) -> None:
        """Stop consuming and wait up to SHUTDOWN_TIMEOUT_SECONDS. Unfinished runs are requeued when their leases
        expire.
        """
        runs_worker.shutdown_event.set()
        if self._beat:
            self._beat.stop()
        state.should_stop = 0  # type: ignore[assignment]
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        for thread in self._workers:
            thread.join(max(0, deadline - time.monotonic()))

    def _run_worker(self, queue: str, thread_count: int, ready_callback: Callable[[Consumer], None]) -> None:
        # The queue selection is stored on the app, so each worker needs a separate app.
        worker_app = create_celery_app()
        WorkController(
            app=worker_app,
            hostname=f"{queue}@{socket.gethostname()}",
            queues=[queue],
            pool="threads",
            consumer_cls=FastReconnectConsumer,
            concurrency=thread_count,
            use_eventloop=False,
            without_heartbeat=True,
            without_mingle=True,
            without_gossip=True,
            ready_callback=ready_callback,
        ).start()

    def _run_beat(self) -> None:
        self._beat = beat.Service(app, scheduler_cls=app.conf.beat_scheduler)
        self._beat.start()


def _start_supervised_thread(name: str, target: Callable[[], Any]) -> threading.Thread:
    def run_until_stopped() -> None:
        while not runs_worker.shutdown_event.is_set():
            try:
                target()
            except Exception as error:
                logger.warning("The Celery thread %s failed and is restarting: %r", name, error)
            close_old_connections()
            runs_worker.shutdown_event.wait(1)

    thread = threading.Thread(target=run_until_stopped, name=name, daemon=True)
    thread.start()
    return thread
