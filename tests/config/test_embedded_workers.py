import inspect
import threading
from queue import SimpleQueue

import pytest

from config.celery import app
from config.server.celery_threads import THREADS_BY_QUEUE
from config.server.embedded_workers import EmbeddedWorkers

TIMEOUT_SECONDS = 30


@pytest.fixture
def workers():
    embedded_workers = EmbeddedWorkers(THREADS_BY_QUEUE)
    yield embedded_workers
    embedded_workers.stop_pools()


@pytest.fixture
def started_tasks():
    return SimpleQueue()


@pytest.fixture
def tick_release_event(workers, started_tasks, monkeypatch):
    """Start a tick that occupies the clock's only thread until the returned event is set."""
    release_event = threading.Event()

    def block_tick():
        started_tasks.put("tick")
        release_event.wait(TIMEOUT_SECONDS)

    monkeypatch.setitem(app.tasks, "runs.tick", block_tick)
    monkeypatch.setitem(app.tasks, "runs.clock_pulse", lambda: started_tasks.put("pulse"))
    monkeypatch.setitem(app.tasks, "runs.route", lambda: started_tasks.put("route"))
    workers.submit_task("runs.tick")
    assert started_tasks.get(timeout=TIMEOUT_SECONDS) == "tick"
    yield release_event
    release_event.set()


def test_task_submitted_during_its_execution_runs_once_more(workers, started_tasks, tick_release_event):
    for task_name in ("runs.tick", "runs.tick", "runs.tick", "runs.clock_pulse"):
        workers.submit_task(task_name)

    tick_release_event.set()

    assert [started_tasks.get(timeout=TIMEOUT_SECONDS) for _ in range(2)] == ["tick", "pulse"]


def test_blocked_queue_does_not_delay_other_queues(workers, started_tasks, tick_release_event):
    workers.submit_task("runs.clock_pulse")
    workers.submit_task("runs.route")

    assert started_tasks.get(timeout=TIMEOUT_SECONDS) == "route"
    assert started_tasks.empty()


def test_stop_waits_for_running_task_and_discards_queued_tasks(workers, started_tasks, tick_release_event):
    workers.submit_task("runs.clock_pulse")
    threading.Timer(0.5, tick_release_event.set).start()

    workers.stop_pools()
    workers.submit_task("runs.route")

    assert tick_release_event.is_set()
    assert started_tasks.empty()


def test_failed_task_is_logged_and_can_be_submitted_again(workers, started_tasks, monkeypatch, caplog):
    def fail_tick():
        started_tasks.put("tick")
        raise RuntimeError("tick error")

    monkeypatch.setitem(app.tasks, "runs.tick", fail_tick)

    for _ in range(2):
        workers.submit_task("runs.tick")
        assert started_tasks.get(timeout=TIMEOUT_SECONDS) == "tick"
    workers.stop_pools()

    assert caplog.messages == ["The task runs.tick failed."] * 2


def test_no_task_takes_arguments():
    app.loader.import_default_modules()
    tasks = [task for name, task in app.tasks.items() if not name.startswith("celery.")]

    assert {len(inspect.signature(task.run).parameters) for task in tasks} == {0}
