"""The worker of the slow queue: one greenlet per run, so that a run that waits for a server holds no thread."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import gevent
from django.db import DatabaseError, InterfaceError
from django.utils import timezone
from gevent.event import Event

from agents.compiled import get_compiled_agent
from common.event_loop import make_threadsafe, sleep_cooperatively, start_time_slice, use_event_loop
from common.polling import release_connection
from runs.executor.batch import execute_batch
from runs.executor.claims import RunClaim, claim_runs
from runs.executor.journal import RunJournal, load_journals
from runs.executor.threads import THREAD_SEMAPHORE, run_in_thread
from runs.executor.worker import execute_claim, shutdown_event
from runs.models import WorkerQueue
from runs.models.inputs import resolve_inputs

logger = logging.getLogger(__name__)

# A run takes one slot, and one more per SLOT_BYTES of input, so that the slots also bound the inputs in memory.
SLOT_COUNT = 4096
SLOT_BYTES = 64 * 1024
CLAIM_SIZE = 100
POLL_INTERVAL_SECONDS = 1


class SlowWorker:
    """Shares its slots among agents by the rule of `FairSemaphore`. A run without a slot stays queued."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Set while a thread runs the event loop.
        self._wake_loop: Callable[[], object] | None = None
        self._is_notified = False
        self._slots_by_agent = Counter[int]()

    def process_queue(self) -> None:
        """Execute runs until none is left, or wake the thread that already does."""
        with self._lock:
            if self._wake_loop:
                self._is_notified = True
                self._wake_loop()
                return
            wake_event = Event()
            self._wake_loop = make_threadsafe(wake_event.set)
        with use_event_loop():
            self._run_loop(wake_event)

    def _run_loop(self, wake_event: Event) -> None:
        while True:
            wake_event.clear()
            self._is_notified = False
            started_at = time.monotonic()
            try:
                self._start_runs(wake_event)
            except Exception as error:
                logger.warning("Could not claim slow runs: %r", error)
            # An error must not end the loop, because its greenlets could not finish.
            with suppress(DatabaseError, InterfaceError):
                release_connection()
            with self._lock:
                if not (self._slots_by_agent or self._is_notified):
                    self._wake_loop = None
                    return
            # Claiming gets at most half of the loop's time. gevent polls its sockets and timers only after every 50
            # callbacks, so continuous notifications would otherwise starve the runs in progress.
            sleep_cooperatively(min(time.monotonic() - started_at, POLL_INTERVAL_SECONDS))
            wake_event.wait(POLL_INTERVAL_SECONDS)

    def _start_runs(self, wake_event: Event) -> None:
        free_count = SLOT_COUNT - self._slots_by_agent.total()
        if free_count <= 0 or shutdown_event.is_set():
            return
        claims = claim_runs(
            WorkerQueue.SLOW,
            now=timezone.now(),
            claim_count=min(CLAIM_SIZE, (free_count + 1) // 2),
            slots_by_agent=self._slots_by_agent,
            max_per_agent=free_count,
        )
        claims = [claim for claim in claims if claim.runs]
        runs = [claim.runs[0] for claim in claims]
        resolve_inputs(runs)
        journals = load_journals(runs)
        for claim in claims:
            run = claim.runs[0]
            slots = Counter({run.agent_id: 1 + run.size // SLOT_BYTES})
            self._slots_by_agent += slots
            gevent.spawn_raw(self._execute_run, claim, {run.pk: journals[run.pk]}, slots, wake_event)

    def _execute_run(
        self, claim: RunClaim, journals: Mapping[int, RunJournal], slots: Counter[int], wake_event: Event
    ) -> None:
        start_time_slice()
        try:
            execute_claim(claim, partial(_execute_slow_run, claim, journals))
        except Exception as error:
            logger.warning("Could not requeue run %s before its lease expires: %r", claim.runs[0].pk, error)
        finally:
            self._slots_by_agent -= slots
            wake_event.set()


def _execute_slow_run(claim: RunClaim, journals: Mapping[int, RunJournal]) -> None:
    run = claim.runs[0]
    execute = partial(execute_batch, claim.runs, journals=journals)
    if get_compiled_agent(run.version_id).analysis.has_external_effects and not run.dry_run:
        execute()
        return
    # The run waits only for the database, the sandbox or a model, each of which blocks its thread.
    with THREAD_SEMAPHORE.hold_slot(run.agent_id):
        run_in_thread(execute)


SLOW_WORKER = SlowWorker()
