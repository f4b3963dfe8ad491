"""The in-memory state of one execution of a run."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from agents.compiled import CompiledAgent
from common.text import format_timestamp
from crm.models import Change
from crm.records.proxies import RecordLoader
from crm.workspace.models import Member
from runs.executor.current_records import LiveRecordProxy, RunRecordCache
from runs.executor.loop_positions import LoopPosition, ResumePoint
from runs.executor.run_proxy import RunProxy
from runs.executor.samples import DryRunSamples
from runs.executor.strategies import CommitStrategy
from runs.executor.watches import list_missed_changes
from runs.models import Approval, ApprovalDecision

MAX_EXECUTION_TIME = timedelta(minutes=30)


class RunState:
    def __init__(
        self,
        *,
        strategy: CommitStrategy,
        compiled_agent: CompiledAgent,
        member: Member,
        loader: RecordLoader,
        record: Any,
    ) -> None:
        self.strategy = strategy
        self.run = strategy.run
        self.journal = strategy.journal
        self.compiled_agent = compiled_agent
        self.member = member
        self.records = RunRecordCache(self.run, loader)
        self.zone = member.zone
        run_input = self.run.input
        self.variables: dict[str, Any] = {
            "run": RunProxy(self.run.pk),
            **(run_input if isinstance(run_input, dict) else {}),
            "input": run_input,
            "record": record,
            "steps": {},
        }
        # What placeholders read as `state`, unless a loop item has that name.
        self.agent_state: dict[str, Any] = {}
        # The output of the last step that was executed.
        self.output: Any = None
        # An external effect's entry is saved before the next step, or with the run's result.
        self.needs_checkpoint = False
        # The items of the loops that enclose the current step, outermost first.
        self.loop_items: list[Any] = []
        # For each of those loops, a function that returns its current position.
        self.position_getters: list[Callable[[], LoopPosition]] = []
        # Set only in a dry run.
        self.samples: DryRunSamples | None = None
        self.resume_point: ResumePoint | None = None
        self.timeout = MAX_EXECUTION_TIME
        self._start_time = time.monotonic()

    @property
    def loader(self) -> RecordLoader:
        return self.records.loader

    @property
    def elapsed_time(self) -> timedelta:
        return timedelta(seconds=self.run.worked_ms / 1000 + time.monotonic() - self._start_time)

    @property
    def may_use_model(self) -> bool:
        return self.run.use_model or not self.strategy.is_dry_run

    @property
    def has_removed_loop_item(self) -> bool:
        return any(
            isinstance(item, LiveRecordProxy) and item.values_or_none is None for item in self.loop_items
        )

    @cached_property
    def granted_approvals(self) -> dict[str, Approval]:
        """By journal path. They are loaded together, as a loop may have one per iteration."""
        approvals = Approval.objects.filter(run=self.run, decision=ApprovalDecision.APPROVED)
        return {approval.path: approval for approval in approvals}

    def list_missed_changes(self, record_id: int) -> list[Change]:
        return list_missed_changes(self.run, record_id, self.member)

    def get_loop_positions(self) -> list[LoopPosition]:
        return [get_position() for get_position in self.position_getters]

    def exclude_from_elapsed_time(self, seconds: float) -> None:
        self._start_time += seconds

    def set_now(self, timestamp: datetime) -> None:
        self.variables["now"] = format_timestamp(timestamp)

    def create_loader(self) -> RecordLoader:
        return self.strategy.create_loader(self.member)

    def refresh_after_write(self, record_data: dict[str, Any]) -> None:
        """Make `record_data` visible to later steps, including through the run's record and its links."""
        self.records.loader = self.create_loader()
        self.records.store_values(record_data)
        record = self.variables["record"]
        if record is not None:
            self.variables["record"] = self.loader.create_proxy(
                record_data if record_data["id"] == record.identity else record.to_json()
            )
