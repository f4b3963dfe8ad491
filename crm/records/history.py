"""Historical record state, reconstructed from the change log.

A record's state at a time is the state before its first later change, so history is limited by change retention.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Max, Min, Q, QuerySet

from crm.models import Change, Event, Record
from crm.records.change_times import TimedRecordData, advance_change_times
from crm.records.proxies import RecordLoader
from crm.records.schema import load_schema
from crm.records.serialization import RecordData, format_iso_datetime, serialize_records
from crm.workspace.models import Member

# A datetime, or the instant after a change, which orders changes that have the same timestamp.
PointInTime = datetime | Change


def get_record_changes(record_id: int, member: Member) -> QuerySet[Change]:
    """Return the record's changes, newest first, except those made while it was hidden from `member`."""
    changes = Change.objects.filter(record_id=record_id).order_by("-sequence")
    if member.space_ids is None:
        return changes
    return changes.filter(Q(space_id=None) | Q(space_id__in=member.space_ids))


def get_before_and_after(change: Change) -> list[RecordData]:
    return [
        change.after | {key: field_diff["before"] for key, field_diff in change.diff.items()},
        change.after,
    ]


def serialize_visible_change(change: Change, loader: RecordLoader) -> dict[str, Any]:
    """Return the diff and resulting values of `change`, with links to hidden records as empty."""
    if loader.member is None or loader.member.space_ids is None:
        return {"changes": change.diff, "values": change.after}
    old_data, new_data = loader.remove_hidden_links(snapshots := get_before_and_after(change))
    hidden_keys = {
        "before": snapshots[0].keys() - old_data.keys(),
        "after": snapshots[1].keys() - new_data.keys(),
    }
    changes = {
        key: {side: None if key in hidden_keys[side] else value for side, value in field_diff.items()}
        for key, field_diff in change.diff.items()
    }
    return {"changes": changes, "values": new_data}


def get_previous_data(change: Change) -> RecordData | None:
    """Return the record data before `change`, or None for a creation."""
    if change.event == Event.CREATED:
        return None
    record_data, _ = get_before_and_after(change)
    if change.previous_updated_at:
        record_data["updated_at"] = format_iso_datetime(change.previous_updated_at)
    values = {key: value for key, value in record_data.items() if value is not None}
    return TimedRecordData(values, change.previous_change_times)


def get_resulting_data(change: Change) -> RecordData:
    """Return `change.after` with its change times, for the evaluation of rules."""
    change_times = change.previous_change_times
    if change.event == Event.UPDATED:
        change_times = advance_change_times(
            change_times,
            change.diff,
            now=change.created_at,
            updated_at=datetime.fromisoformat(change.after["updated_at"]),
            previous_updated_at=change.previous_updated_at,
        )
    return TimedRecordData(change.after, change_times)


def get_records_at(ids: Iterable[int], point_in_time: PointInTime) -> dict[int, RecordData]:
    """Return the data of the records that existed at `point_in_time`, without access checks."""
    ids = list(ids)
    # Current state is read first: a concurrent write then appears as a later change and is reverted.
    data_by_id: dict[int, RecordData | None] = {
        record_data["id"]: record_data for record_data in serialize_records(Record.objects.filter(pk__in=ids))
    }
    later_filter = (
        Q(pk__gt=point_in_time.pk) if isinstance(point_in_time, Change) else Q(created_at__gt=point_in_time)
    )
    first_changes = (
        Change.objects.filter(later_filter, record_id__in=ids).values("record_id").annotate(first=Min("id"))
    )
    data_by_id |= {
        change.record_id: get_previous_data(change)
        for change in Change.objects.filter(pk__in=first_changes.values("first"))
    }
    return {pk: record_data for pk, record_data in data_by_id.items() if record_data is not None}


def find_changes_with_stale_links(
    changes: Sequence[Change], indirect_ids: Mapping[int, set[int]]
) -> set[int]:
    """Return the ids of the `changes` whose linked records changed later. Load those records before calling.

    `indirect_ids` has, by change id, the ids of the records two links away.
    """
    types = load_schema().types
    links = {
        change.pk: {pk for key in type_info.link_keys if isinstance(pk := change.after.get(key), int)}
        | indirect_ids.get(change.pk, set())
        for change in changes
        if (type_info := types.get(change.record_type))
    }
    later_changes = Change.objects.filter(
        record_id__in=set().union(*links.values()), pk__gt=min(links, default=0)
    )
    latest_change_ids = dict(later_changes.values_list("record_id").annotate(Max("id")))
    return {
        change
        for change, linked_ids in links.items()
        if any(latest_change_ids.get(pk, 0) > change for pk in linked_ids)
    }


class HistoricalRecordLoader(RecordLoader):
    """Loads records and resolves links as of `point_in_time`. Omits records that are hidden now or were then."""

    def __init__(self, member: Member | None, point_in_time: PointInTime) -> None:
        super().__init__(member)
        self.point_in_time = point_in_time

    def _fetch_records(self, ids: list[int]) -> list[RecordData]:
        data_by_id = get_records_at(ids, self.point_in_time)
        if self.member is None or self.member.space_ids is None:
            return list(data_by_id.values())
        current_space_ids = dict(Record.objects.filter(pk__in=ids).values_list("id", "space_id"))
        visible_space_keys = {None, *self.get_workspace().get_space_names(self.member)}
        return [
            record_data
            for pk, record_data in data_by_id.items()
            if record_data.get("space") in visible_space_keys
            and self._can_access_space(current_space_ids.get(pk))
        ]
