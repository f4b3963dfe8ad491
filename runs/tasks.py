"""Celery tasks. Each queries the database for its work, so none takes arguments."""

from collections.abc import Callable
from functools import partial

from celery import shared_task
from django.contrib.sessions.backends.db import SessionStore
from django.utils import timezone

import runs.steps  # noqa: F401  Registers the step handlers.
from common.task_notifier import ROUTER_NOTIFIER
from crm.connectors.sync.runner import start_due_syncs
from runs.executor import worker
from runs.executor.leases import resume_due_runs
from runs.executor.slow_worker import SLOW_WORKER
from runs.lifecycle import heartbeats
from runs.lifecycle.notifiers import notify_workers
from runs.models import Run, RunStage, SystemComponent, WorkerQueue
from runs.services import retention
from runs.services.approver_reviews import review_due_approvals
from runs.sweeps import queue as sweeps
from runs.triggers import router
from runs.triggers.scheduler import fire_due_slots


@shared_task(name="runs.tick")
def run_tick() -> None:
    _repeat_until_idle(fire_due_slots)
    _repeat_until_idle(resume_due_runs)
    _repeat_until_idle(review_due_approvals)
    start_due_syncs(now=timezone.now())
    # These notifications recover from messages that the broker lost or a command could not send.
    if router.has_work():
        ROUTER_NOTIFIER.notify_task()
    if sweeps.has_work():
        sweeps.SWEEP_NOTIFIER.notify_task()
    if Run.objects.filter(stage=RunStage.READY).exists():
        notify_workers(WorkerQueue.values)


@shared_task(name="runs.route")
def route_pending_events() -> None:
    if router.route_next_batch(now=timezone.now()):
        _repeat_until_idle(partial(router.route_next_batch, is_notified=False))


@shared_task(name="runs.sweep")
def process_due_sweeps() -> None:
    _repeat_until_idle(sweeps.execute_due_sweeps)


@shared_task(name="runs.work_quick")
def process_quick_queue() -> None:
    worker.process_queue(WorkerQueue.QUICK)


@shared_task(name="runs.work_slow")
def process_slow_queue() -> None:
    SLOW_WORKER.process_queue()


@shared_task(name="runs.clock_pulse")
def record_clock_heartbeat() -> None:
    """Runs on the tick's only thread, so a blocked tick stops this heartbeat."""
    heartbeats.record_heartbeat(SystemComponent.CLOCK, now=timezone.now())


@shared_task(name="runs.worker_pulse")
def record_worker_heartbeat() -> None:
    heartbeats.record_heartbeat(SystemComponent.WORKERS, now=timezone.now())


@shared_task(name="runs.purge")
def purge_expired_data() -> None:
    retention.purge_expired_history(now=timezone.now())
    SessionStore.clear_expired()


def _repeat_until_idle(process_batch: Callable[..., bool]) -> None:
    while process_batch(now=timezone.now()) and not worker.shutdown_event.is_set():
        pass
