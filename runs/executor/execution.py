"""Executes a run's steps from the start, or from its loop checkpoint. Completed steps return their journaled outputs."""

import logging
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.db import InterfaceError, InternalError, OperationalError
from django.utils import timezone

from agents.placeholders import compile_value
from common import json_codec
from common.errors import format_error
from common.event_loop import yield_after_time_slice
from common.text import format_duration
from crm.records.proxies import serialize_proxies
from runs.executor.errors import (
    CancelRun,
    EndIteration,
    ExitRun,
    FailRun,
    JournaledStepError,
    PauseRun,
    RestartExecution,
    SkipRun,
    StopRun,
    SuspendRun,
    TerminateRun,
    TransientError,
)
from runs.executor.loop_positions import LoopPosition, ResumePoint
from runs.executor.preconditions import check_preconditions
from runs.executor.registry import STEP_HANDLERS
from runs.executor.samples import DryRunSamples, StepSample, has_remote_output
from runs.executor.shared_values import bind_shared_values
from runs.executor.state import RunState
from runs.executor.step_context import StepContext
from runs.lifecycle.completion import withdraw_approvals
from runs.models import Approval, ApprovalDecision, EntryStatus, RunStatus

logger = logging.getLogger(__name__)

BACKOFF_SECONDS = (1, 3, 9, 27)
MAX_RETRY_AFTER_SECONDS = 24 * 3600
MAX_ERROR_LENGTH = 4000

# These are not step failures. Only the journal shows whether the step's transaction committed.
DATABASE_ERRORS = (OperationalError, InterfaceError, InternalError)


class RunExecution:
    """Interprets a run's steps. Transactions belong to `state.strategy`."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.run = state.run
        self.strategy = state.strategy
        # The step whose write is queued, followed by the steps that enclose it.
        self._pending_contexts: list[StepContext] = []

    def execute_run(self) -> None:
        """Execute the steps and set the run's final status, unless the strategy has queued a write.

        Interrupts that do not finish the run propagate.
        """
        try:
            check_preconditions(self.state)
            bind_shared_values(self.state)
            self._execute_document()
            if self.strategy.queued_write is None:
                self._mark_succeeded(self._render_output())
        except (TerminateRun, ValidationError) as error:
            self._mark_terminated(error)
        except SuspendRun as suspension:
            if suspension.loop_positions and not self._has_unused_approval():
                self.state.journal.set_checkpoint(self.run, suspension.loop_positions)
            raise
        if (samples := self.state.samples) and samples.missing_step_ids and not self.run.message:
            self.run.message = samples.describe_missing_outputs(self.state.journal.entries.values())

    def _execute_document(self) -> None:
        state = self.state
        document = state.compiled_agent.document
        checkpoint = state.journal.stored_checkpoint
        positions = [LoopPosition(**values) for values in checkpoint.positions] if checkpoint else []
        while True:
            state.resume_point = ResumePoint(document, positions) if positions else None
            try:
                with suppress(StopRun):
                    for step in document.steps:
                        self.execute_step(StepContext(state, self.execute_step, step, step.id))
                if state.resume_point is None:
                    return
                positions = []
            except RestartExecution as restart:
                positions = restart.positions
            # An approval is compared with the saved effects when it is replayed.
            self.strategy.save_checkpoint()
            state.variables["steps"] = {}
            state.output = None

    def _has_unused_approval(self) -> bool:
        """Whether a granted approval must be rendered again on resumption, which a checkpoint would skip."""
        if not self.state.compiled_agent.has_watches_or_approvals:
            return False
        approvals = Approval.objects.filter(run=self.run, decision=ApprovalDecision.APPROVED)
        path = approvals.values_list("path", flat=True).last()
        entry = self.state.journal.get_entry(path) if path else None
        return entry is not None and entry.pk >= self.state.journal.last_effect_id

    def finish_queued_write(self, error: Exception | None) -> None:
        """Set the run's final status after its queued write was applied, or rejected with `error`."""
        contexts = self._pending_contexts
        # Both are reference cycles, which would keep the run's input in memory until a garbage collection.
        self._pending_contexts = []
        self.strategy.queued_write = None
        if error is None:
            self._mark_succeeded(contexts[0].get_stored_output())
            return
        for context in contexts:
            try:
                self._mark_succeeded(self._handle_step_error(context, error))
                return
            except JournaledStepError as failure:
                error = failure
        self._mark_terminated(error)

    def execute_step(self, context: StepContext) -> Any:
        """Execute one step and return its output. A container step sets `state.output` itself."""
        if not context.step.enabled:
            return self.state.output
        resume_point = self.state.resume_point
        if resume_point is None or context.is_literal:
            return self._execute_or_replay_step(context)
        if resume_point.has_left_loop:
            raise RestartExecution(self.state.get_loop_positions())
        if resume_point.can_skip(context.step, context.path):
            return None
        try:
            return self._execute_or_replay_step(context)
        finally:
            resume_point.has_left_loop |= resume_point.encloses_loop(context.path)

    def _execute_or_replay_step(self, context: StepContext) -> Any:
        state = self.state
        handler = STEP_HANDLERS[context.step.type]
        if state.needs_checkpoint:
            context.save_checkpoint()
        yield_after_time_slice()
        if self.strategy.must_pause:
            raise PauseRun
        if state.elapsed_time > state.timeout:
            raise FailRun(f"The run worked for more than {format_duration(state.timeout.seconds)}.")
        state.set_now(context.now)
        entry = context.entry
        if entry and (entry.status == EntryStatus.CONTINUED or (entry.is_done and not handler.is_container)):
            output = entry.output
        else:
            if state.loop_items and not context.is_done and state.has_removed_loop_item:
                self._abort_waits(context)
                raise EndIteration
            output = self._call_handler(context)
        if self.strategy.queued_write:
            self._pending_contexts.append(context)
            return None
        if context.is_literal:
            return output
        if not handler.is_container or _has_continued_after_error(context):
            state.output = output
            if handler.deserialize_output and not _has_continued_after_error(context):
                output = handler.deserialize_output(context.step, output, state.records)
            context.publish_output(output)
        return state.output

    def _call_handler(self, context: StepContext) -> Any:
        try:
            output = STEP_HANDLERS[context.step.type].execute(context.step, context)
            if self.state.samples and (sample := self._find_sample(context, self.state.samples)):
                context.input = (context.input or {}) | {"used_sample": True}
                return context.record_output(sample.output)
            return output if context.is_done or self.strategy.queued_write else context.record_output(output)
        except DATABASE_ERRORS:
            raise
        except Exception as error:
            return self._handle_step_error(context, error)

    def _find_sample(self, context: StepContext, samples: DryRunSamples) -> StepSample | None:
        """Return the sample that replaces the output of a step whose external call the dry run skipped."""
        has_model_output = context.step.type == "ai" and self.state.may_use_model
        if context.is_literal or has_model_output or not has_remote_output(context.step):
            return None
        return samples.get_sample(context.step.id)

    def _abort_waits(self, context: StepContext) -> None:
        """Fail the waiting journal entries at or below `context.path`, and withdraw their approvals."""
        journal = self.state.journal
        entries = [
            entry
            for path in journal.stored_waiting_paths
            if f"{path}/".startswith(f"{context.path}/")
            and (entry := journal.get_entry(path))
            and entry.status == EntryStatus.WAITING
        ]
        for entry in entries:
            entry.status = EntryStatus.FAILED
            entry.error = f"The loop's record was deleted, or {self.state.member} can no longer see it."
            entry.finished_at = context.now
            journal.set_entry(entry)
        if paths := [entry.path for entry in entries]:
            with context.open_transaction():
                approvals = Approval.objects.filter(run=self.run, path__in=paths, decision="")
                withdraw_approvals(approvals, now=context.now)

    def _handle_step_error(self, context: StepContext, error: Exception) -> Any:
        if not isinstance(error, (ValidationError, PermissionDenied, ObjectDoesNotExist)):
            logger.exception("Run %s: step %s crashed", self.run.pk, context.path)
            error = ValidationError(
                f"Nightdesk met an unexpected {type(error).__name__}; the server's log has more."
            )
        error_message = json_codec.sanitize_value(format_error(error))[:MAX_ERROR_LENGTH]
        if (
            isinstance(error, TransientError)
            and context.can_suspend
            and context.attempt <= len(BACKOFF_SECONDS)
        ):
            delay_seconds = max(
                BACKOFF_SECONDS[context.attempt - 1], min(error.retry_after or 0, MAX_RETRY_AFTER_SECONDS)
            )
            context.record_status(EntryStatus.RETRYING, error=error_message)
            raise SuspendRun(timezone.now() + timedelta(seconds=delay_seconds), retrying=True)
        if context.step.on_error == "continue":
            output = {"error": error_message, **context.error_output}
            context.record_status(EntryStatus.CONTINUED, output=output, error=error_message)
            return output
        if isinstance(error, JournaledStepError):
            # The container's entry, such as the branch that an `if` chose, is kept so that a retry takes the same
            # path.
            raise error
        context.record_status(EntryStatus.FAILED, error=error_message)
        raise JournaledStepError(f"Step “{context.path}”: {error_message}")

    def _render_output(self) -> Any:
        compiled_agent = self.state.compiled_agent
        declared_output = compiled_agent.get_declared_output(self.run.trigger)
        if not declared_output:
            return self.state.output
        template = compiled_agent.get_or_compile(
            ("output", self.run.trigger), lambda: compile_value(declared_output)
        )
        return serialize_proxies(template.render(self.state.variables, zone=self.state.zone))

    def _mark_succeeded(self, output: Any) -> None:
        self.run.output = output
        self.run.mark_finished(RunStatus.SUCCEEDED, timezone.now())

    def _mark_terminated(self, error: TerminateRun | Exception) -> None:
        self.run.reason = getattr(error, "reason", "")
        if isinstance(error, ExitRun):
            self.run.message = str(error)
            status = RunStatus.SUCCEEDED
        elif isinstance(error, (SkipRun, CancelRun)):
            self.run.message = str(error)
            status = RunStatus.SKIPPED if isinstance(error, SkipRun) else RunStatus.CANCELLED
        else:
            self.run.error = str(error) if isinstance(error, TerminateRun) else format_error(error)
            status = RunStatus.FAILED
        self.run.mark_finished(status, timezone.now())


def _has_continued_after_error(context: StepContext) -> bool:
    return context.entry is not None and context.entry.status == EntryStatus.CONTINUED
