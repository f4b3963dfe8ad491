"""The workers of an installation without a broker: a thread pool per queue.

A message is only a task's name. Serializing and consuming a Celery message takes about as long as a short task.
"""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

from config.celery import app

logger = logging.getLogger(__name__)


class EmbeddedWorkers:
    def __init__(self, threads_by_queue: Mapping[str, int]) -> None:
        self._pools = {
            queue: ThreadPoolExecutor(thread_count, thread_name_prefix=queue)
            for queue, thread_count in threads_by_queue.items()
        }
        self._lock = threading.Lock()
        self._queued_task_names: set[str] = set()
        self._is_stopping = False

    def submit_task(self, task_name: str) -> None:
        """Queue the task. All submissions before it starts share one execution, which finds the work of each."""
        route = app.conf.task_routes.get(task_name, {"queue": app.conf.task_default_queue})
        with self._lock:
            # A duplicate is submitted too, because a pool may start a missing thread only on a later submission.
            if not self._is_stopping:
                self._pools[route["queue"]].submit(self._execute_task, task_name)
                self._queued_task_names.add(task_name)

    def receive_tasks(self, pipe: Connection) -> None:
        """Submit each task name that arrives from `build_pipe_sender`. This never returns."""
        while True:
            self.submit_task(pipe.recv_bytes().decode())

    def stop_pools(self) -> None:
        """Discard the queued tasks, and wait for those in progress."""
        with self._lock:
            self._is_stopping = True
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        for pool in self._pools.values():
            pool.shutdown()

    def _execute_task(self, task_name: str) -> None:
        with self._lock:
            if task_name not in self._queued_task_names:
                return
            self._queued_task_names.remove(task_name)
        try:
            app.tasks[task_name]()
        except BaseException:
            logger.exception("The task %s failed.", task_name)


def build_pipe_sender(pipe: Connection) -> Callable[[str], None]:
    """Return a function with which any thread sends a task name to `EmbeddedWorkers.receive_tasks`."""
    lock = threading.Lock()

    def send_task_name(task_name: str) -> None:
        with lock:
            pipe.send_bytes(task_name.encode())

    return send_task_name
