"""Plans an undo. This module is read-only."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched

from django.db.models import TextField
from django.db.models.expressions import RawSQL

from crm.connectors.models import Push
from crm.models import Change, Record
from crm.records.indexes import build_sort_key_sql
from crm.records.schema import load_schema
from crm.records.serialization import serialize_records
from crm.records.sort_keys import SORT_KEY_ENCODERS
from runs.models import UndoEntry
from runs.undo.reversals import WHOLE_RECORD_KEY, RecordReversal, compute_reversal, get_effective_writes
from runs.undo.scope import UndoSelection

RECORD_BATCH_SIZE = 500
LINK_BATCH_SIZE = 20_000


def plan_undo(selection: UndoSelection) -> tuple[list[RecordReversal], dict[int, str]]:
    """Return the reversals and, by record id, the reasons to keep records that the runs created."""
    reversals = {reversal.id: reversal for reversal in load_reversals(selection, selection.record_ids, {})}
    keep_reasons = _find_referenced_records(reversals)
    reversals |= {
        reversal.id: reversal for reversal in load_reversals(selection, list(keep_reasons), keep_reasons)
    }
    return list(reversals.values()), keep_reasons


def load_reversals(
    selection: UndoSelection, record_ids: Sequence[int], keep_reasons: Mapping[int, str]
) -> list[RecordReversal]:
    return [
        reversal
        for ids in batched(record_ids, RECORD_BATCH_SIZE)
        for reversal in _load_reversal_batch(selection, ids, keep_reasons)
    ]


def _load_reversal_batch(
    selection: UndoSelection, ids: Sequence[int], keep_reasons: Mapping[int, str]
) -> list[RecordReversal]:
    types = load_schema().types
    histories = defaultdict[int, list[Change]](list)
    records = Record.objects.defer("comparable").in_bulk(ids)
    data_by_id = dict(zip(records, serialize_records(records.values()), strict=True))
    undone_keys = set(UndoEntry.objects.filter(record_id__in=ids).values_list("change_id", "field"))
    for change in Change.objects.filter(record_id__in=ids).order_by("record_id", "sequence"):
        histories[change.record_id].append(change)
    reversals = []
    for pk, history in histories.items():
        if not (type_info := types.get(history[-1].record_type)):
            continue
        writes = get_effective_writes(history, undone_keys)
        keep_reason = keep_reasons.get(pk, "")
        reversal = compute_reversal(
            type_info=type_info,
            current_data=data_by_id.get(pk),
            writes=writes,
            selected_change_ids=selection.change_ids,
            keep_reason=keep_reason,
        )
        if reversal and not selection.member.can_access_space(history[-1].space_id):
            reversal = RecordReversal(type_info, {"id": pk, "type": type_info.key})
            reversal.skip_reasons[WHOLE_RECORD_KEY] = "It has moved to a space that you cannot see."
        reversals += [reversal] if reversal else []
    _skip_records_deleted_in_crm([reversal for reversal in reversals if reversal.deletion])
    return reversals


def _skip_records_deleted_in_crm(restores: list[RecordReversal]) -> None:
    """A record restored only locally would appear mirrored although it no longer exists in its CRM."""
    deletions = [(reversal, reversal.deletion.run_id) for reversal in restores if reversal.deletion]
    pushes = Push.objects.filter(run_id__in={run_id for _, run_id in deletions}).select_related("connection")
    crm_labels = {(push.run_id, push.kind, push.remote_id): push.connection.label for push in pushes}
    for reversal, run_id in deletions:
        remote_id = reversal.record.get("external_id", "").rpartition(":")[2]
        if crm_label := remote_id and crm_labels.get((run_id, reversal.type.key, remote_id)):
            reversal.skip_record(
                f"It was deleted in {crm_label} too. Only {crm_label} can bring it back; a sync then mirrors it."
            )


def _find_referenced_records(reversals: Mapping[int, RecordReversal]) -> dict[int, str]:
    """Return keep reasons for records that are still referenced, because deleting them would clear those links."""
    deletions = {pk: reversal for pk, reversal in reversals.items() if reversal.should_delete}
    links = [
        (source_id, target_id)
        for source_id, key, target_id in _iter_incoming_links(deletions.values())
        if source_id not in reversals or key not in reversals[source_id].values
    ]
    referenced_ids: set[int] = set()
    while (
        new_ids := {
            target_id
            for source_id, target_id in links
            if source_id not in deletions or source_id in referenced_ids
        }
        - referenced_ids
    ):
        referenced_ids |= new_ids
    return dict.fromkeys(referenced_ids, "Other records link to it now")


def _iter_incoming_links(targets: Collection[RecordReversal]) -> Iterator[tuple[int, str, int]]:
    ids_by_type: dict[str | None, dict[str, int]] = defaultdict(dict)
    for reversal in targets:
        ids_by_type[reversal.type.key][SORT_KEY_ENCODERS["link"](reversal.id)] = reversal.id
    for type_info in load_schema().types.values():
        for key in type_info.link_keys:
            ids = ids_by_type[type_info.fields[key].links_to]
            records = Record.objects.filter(type=type_info.id).annotate(
                to=RawSQL(build_sort_key_sql(key), [], TextField())
            )
            for key_batch in batched(ids, LINK_BATCH_SIZE):
                yield from (
                    (pk, key, ids[target_key])
                    for pk, target_key in records.filter(to__in=key_batch).values_list("pk", "to")
                )
