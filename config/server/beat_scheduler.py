import time
from typing import Any

from django_celery_beat.schedulers import DatabaseScheduler

CHANGE_CHECK_INTERVAL_SECONDS = 5


class ClockStepScheduler(DatabaseScheduler):
    """Keeps its intervals when the wall clock steps back.

    Beat computes each due time from `last_run_at`, so it would send nothing until the clock had caught up.
    """

    _next_change_check_at = 0.0

    def schedule_changed(self) -> bool:
        """The base class makes a query several times per tick."""
        if time.monotonic() < self._next_change_check_at:
            return False
        self._next_change_check_at = time.monotonic() + CHANGE_CHECK_INTERVAL_SECONDS
        return super().schedule_changed()

    def tick(self, *args: Any, **kwargs: Any) -> float:
        now = self.app.now()
        # The `schedule` property may reload the entries.
        for entry in (self._schedule or {}).values():
            if entry.model.last_run_at > now:
                entry.model.last_run_at = now
                entry.last_run_at = now
                self._heap = None
        return super().tick(*args, **kwargs)
