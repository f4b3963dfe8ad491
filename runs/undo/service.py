"""Executes an undo in short transactions. An interrupted undo resumes when it is requested again."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import batched, groupby
from typing import Any
from uuid import uuid4

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import transaction

from common.errors import format_error, get_messages_by_path
from crm.connectors.writeback.push import push_write
from crm.connectors.writeback.refresh import refresh_mirrored_records
from crm.models import Record
from crm.records import write
from crm.records.rollup_lock import acquire_rollup_lock
from crm.records.schema import load_schema
from crm.records.write_types import RemoteWrite, WriteContext, WriteOutcome, WriteRequest
from crm.workspace.services import audit
from runs.lifecycle.record_merges import revert_merged_memory
from runs.models import UndoEntry
from runs.undo.planner import load_reversals, plan_undo
from runs.undo.report import UndoReport
from runs.undo.reversals import WHOLE_RECORD_KEY, RecordReversal
from runs.undo.scope import UndoSelection

AUDIT_ACTION = "Undid record changes"
BATCH_SIZE = 100
WRITE_ERRORS = (ValidationError, ObjectDoesNotExist)


def execute_undo(*, selection: UndoSelection, dry_run: bool, now: datetime) -> UndoReport:
    """Undo the changes in `selection`. With `dry_run`, report what would be undone and write nothing."""
    if dry_run:
        reversals, _ = plan_undo(selection)
        return UndoReport(reversals)
    report = UndoReport(undo_changes(selection, now))
    if report.has_changes:
        with transaction.atomic():
            audit.record_audit_entry(
                selection.member, AUDIT_ACTION, selection.subject, report.format_summary(done=True)
            )
    return report


def undo_changes(
    selection: UndoSelection, now: datetime, *, before_crm_request: Callable[[], None] = lambda: None
) -> list[RecordReversal]:
    """Return the applied and skipped reversals. With mirrored records it sends CRM requests, so it must not be
    called inside a transaction.
    """
    planned_reversals, keep_reasons = plan_undo(selection)
    executor = _UndoExecutor(selection, keep_reasons, now, before_crm_request)
    replacements, restores, deletions = _group_by_phase(planned_reversals)
    executor.revert_records([reversal.id for reversal in replacements])
    for reversal in restores:
        executor.restore_record(reversal)
    executor.revert_records(
        [reversal.id for reversal in planned_reversals if reversal.values and not reversal.should_delete]
    )
    executor.revert_records([reversal.id for reversal in deletions])
    return [
        executor.processed_reversals.get(reversal.id, reversal)
        for reversal in planned_reversals
        if reversal.id in executor.processed_reversals or reversal.action == "leave"
    ]


def sort_for_execution(reversals: list[RecordReversal]) -> list[RecordReversal]:
    """Return an order in which consecutive batches can be undone separately."""
    replacements, restores, deletions = _group_by_phase(reversals)
    phased_ids = {reversal.id for reversal in [*replacements, *restores, *deletions]}
    others = [reversal for reversal in reversals if reversal.id not in phased_ids]
    return [*replacements, *restores, *others, *deletions]


def _group_by_phase(
    reversals: list[RecordReversal],
) -> tuple[list[RecordReversal], list[RecordReversal], list[RecordReversal]]:
    """Return the replacements, the restores and the other deletions.

    Replacements are reverted first, to free their external ids for the restores. Other deletions run last, after
    links to them are reverted.
    """
    restores = [reversal for reversal in reversals if reversal.deletion]
    restored_external_ids = {
        (reversal.type.key, key) for reversal in restores if (key := reversal.record.get("external_id"))
    }
    replacements: list[RecordReversal] = []
    deletions: list[RecordReversal] = []
    for reversal in reversals:
        is_replacement = (reversal.type.key, reversal.record.get("external_id")) in restored_external_ids
        if reversal.should_delete:
            (replacements if is_replacement else deletions).append(reversal)
        elif is_replacement and not reversal.deletion and "external_id" in reversal.values:
            replacements.append(reversal)
    return replacements, _sort_by_link_dependency(restores), _sort_by_link_dependency(deletions)[::-1]


def _lock_records(record_ids: Sequence[int]) -> None:
    """Locking in id order prevents deadlocks."""
    acquire_rollup_lock(load_schema().rollups)
    list(Record.objects.filter(pk__in=record_ids).order_by("pk").select_for_update(no_key=True).values("pk"))


class _UndoExecutor:
    def __init__(
        self,
        selection: UndoSelection,
        keep_reasons: dict[int, str],
        now: datetime,
        before_crm_request: Callable[[], None],
    ) -> None:
        self.before_crm_request = before_crm_request
        self.selection = selection
        self.keep_reasons = keep_reasons
        self.now = now
        self.write_context = WriteContext(selection.member, "undo", fires_triggers=False)
        self.processed_reversals: dict[int, RecordReversal] = {}

    def restore_record(self, reversal: RecordReversal) -> None:
        self.processed_reversals[reversal.id] = reversal
        try:
            with transaction.atomic():
                if reversal.deletion:
                    write.restore_record(
                        deletion=reversal.deletion, write_context=self.write_context, now=self.now
                    )
                    revert_merged_memory(reversal.deletion)
                self._create_undo_entries(
                    [
                        replace(
                            reversal,
                            reverted_changes={WHOLE_RECORD_KEY: reversal.reverted_changes[WHOLE_RECORD_KEY]},
                        )
                    ]
                )
        except WRITE_ERRORS as error:
            reversal.skip_record(_format_write_error(error))

    def revert_records(self, record_ids: Sequence[int]) -> None:
        for ids in batched(record_ids, BATCH_SIZE):
            # Refresh first, so that CRM edits since the last poll also count as later edits.
            refresh_errors = refresh_mirrored_records(ids)
            with transaction.atomic():
                _lock_records(ids)
                current_reversals = [
                    reversal
                    for reversal in load_reversals(self.selection, ids, self.keep_reasons)
                    if not reversal.deletion
                ]
                self._revert_local_records(
                    [reversal for reversal in current_reversals if reversal.id not in refresh_errors]
                )
            for reversal in current_reversals:
                if refresh_error := refresh_errors.get(reversal.id):
                    reversal.skip_record(refresh_error)
                elif reversal.id in refresh_errors:
                    self._revert_record(reversal, partial(self._write_mirrored_reversal, reversal))
                restored_deletion = (
                    self.processed_reversals[reversal.id].deletion
                    if reversal.id in self.processed_reversals
                    else None
                )
                self.processed_reversals[reversal.id] = replace(reversal, deletion=restored_deletion)

    def _revert_local_records(self, reversals: list[RecordReversal]) -> None:
        deletions = [reversal for reversal in reversals if reversal.should_delete]
        write.delete_records(
            record_ids=[reversal.id for reversal in deletions], write_context=self.write_context, now=self.now
        )
        edits = sorted(
            (reversal for reversal in reversals if reversal.values), key=lambda reversal: reversal.type.key
        )
        for type_key, group in groupby(edits, lambda reversal: reversal.type.key):
            writes = [(reversal, WriteRequest(reversal.values, reversal.id)) for reversal in group]
            results = write.write_records(
                type_key=type_key,
                writes=[write_request for _, write_request in writes],
                write_context=self.write_context,
                now=self.now,
            )
            for (reversal, _), result in zip(writes, results, strict=True):
                if isinstance(result, Exception):
                    self._revert_record(reversal, partial(self._write_local_reversal, reversal))
        self._create_undo_entries(reversals)

    def _revert_record(self, reversal: RecordReversal, operation: Callable[[], object]) -> None:
        """A previous value that is now invalid, such as a removed option, must not block the other fields."""
        while reversal.action != "leave":
            try:
                operation()
                return
            except WRITE_ERRORS as error:
                field_errors = get_messages_by_path(error) if isinstance(error, ValidationError) else {}
                for key in (rejected_keys := field_errors.keys() & reversal.values.keys()):
                    reversal.skip_fields([key], " ".join(field_errors[key]))
                if not rejected_keys:
                    reversal.skip_record(_format_write_error(error))

    def _try_write_reversal(self, reversal: RecordReversal) -> WriteOutcome:
        if reversal.should_delete:
            return write.try_delete_record(
                record_id=reversal.id, write_context=self.write_context, now=self.now
            )
        return write.try_update_record(
            record_id=reversal.id, values=reversal.values, write_context=self.write_context, now=self.now
        )

    def _write_local_reversal(self, reversal: RecordReversal) -> None:
        write.update_record(
            record_id=reversal.id, values=reversal.values, write_context=self.write_context, now=self.now
        )

    def _write_mirrored_reversal(self, reversal: RecordReversal) -> None:
        with transaction.atomic():
            outcome = self._try_write_reversal(reversal)
            if not isinstance(outcome, RemoteWrite):
                self._create_undo_entries([reversal])
                return
        self.before_crm_request()
        commit = push_write(outcome, write_context=self.write_context, key=uuid4().hex)
        with transaction.atomic():
            commit()
            self._create_undo_entries([reversal])

    def _create_undo_entries(self, reversals: Iterable[RecordReversal]) -> None:
        entries = (
            UndoEntry(
                change_id=change.pk,
                field=key,
                record_id=reversal.id,
                run_id=change.run_id or 0,
                created_at=self.now,
            )
            for reversal in reversals
            for key, changes in reversal.reverted_changes.items()
            for change in changes
        )
        UndoEntry.objects.bulk_create(entries, ignore_conflicts=True)


def _sort_by_link_dependency(reversals: list[RecordReversal]) -> list[RecordReversal]:
    """Sort link targets first, depth-first: a record restored before its link target would lose the link."""
    unvisited: dict[Any, RecordReversal] = {reversal.id: reversal for reversal in reversals}
    sorted_reversals: list[RecordReversal] = []
    for root in reversals:
        stack = [unvisited.pop(root.id)] if root.id in unvisited else []
        while stack:
            linked_ids = (stack[-1].record.get(key) for key in stack[-1].type.link_keys)
            if target_id := next((pk for pk in linked_ids if pk in unvisited), None):
                stack.append(unvisited.pop(target_id))
            else:
                sorted_reversals.append(stack.pop())
    return sorted_reversals


def _format_write_error(error: Exception) -> str:
    return " ".join(error.messages) if isinstance(error, ValidationError) else format_error(error)
