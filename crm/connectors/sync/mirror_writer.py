"""Writing remote records to the mirror, without network calls. Requires a transaction that holds the connection's
lock.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.core.exceptions import ValidationError

from common.db import bulk
from common.errors import format_error, get_messages_by_path
from crm.connectors.dates import DATE_LENGTH
from crm.connectors.models import Connection, Mirror
from crm.connectors.registry import CLIENT_CLASSES
from crm.connectors.sync.catalog import add_options
from crm.connectors.sync.refresh_requests import request_refresh
from crm.connectors.types import CrmCatalog, FieldMapping, RemoteRecord, RemoteRecordReference
from crm.connectors.value_mapper import ValueMapper
from crm.records import write
from crm.records.lookup import find_ids_by_field
from crm.records.schema import load_schema
from crm.records.sort_keys import casefold_text
from crm.records.write_types import WriteContext, WriteRequest, WriteResult

_MIRROR_UPDATE_FIELDS = ["remote_id", "snapshot", "edition", "marks", "first_mark", "seen"]


@dataclass(slots=True)
class IncomingRecord:
    remote: RemoteRecord
    mirror: Mirror | None
    # Suppress triggers for the whole record, or only for `suppressed_keys`.
    suppresses_triggers: bool
    suppressed_keys: Collection[str] = field(default_factory=tuple)


def get_changed_keys(keys: Iterable[str], mirror: Mirror | None, remote: RemoteRecord) -> list[str]:
    snapshot = mirror.snapshot if mirror else {}
    return [key for key in keys if snapshot.get(key) != remote.values.get(key)]


def _is_truncated_timestamp(mapping: FieldMapping, mirror: Mirror, remote: RemoteRecord) -> bool:
    """Snapshots that predate time zone support hold only the UTC date of a timestamp."""
    value = remote.values.get(mapping.key)
    return (
        mapping.type == "date"
        and isinstance(value, str)
        and value[:DATE_LENGTH] == mirror.snapshot.get(mapping.key)
    )


def get_merge_keys(remote: RemoteRecord) -> list[str]:
    return [casefold_text(merge_key)[:200] for merge_key in remote.marks]


class MirrorWriter:
    def __init__(
        self, connection: Connection, catalog: CrmCatalog, kind: str, *, scan_number: int, now: datetime
    ) -> None:
        self.connection = connection
        self.kind = kind
        self.scan_number = scan_number
        self.now = now
        self.mapper = ValueMapper(connection, catalog, kind)
        # Records with an invalid value omitted. Each listing retries them, and so repeats the warning.
        self.incomplete_record_ids: set[int] = set()

    def load_mirrors(self, remote_ids: Collection[str]) -> dict[str, Mirror]:
        mirrors = Mirror.objects.filter(connection=self.connection, kind=self.kind, remote_id__in=remote_ids)
        return {mirror.remote_id: mirror for mirror in mirrors}

    def build_write_context(self, *, fires_triggers: bool, integration: str = "") -> WriteContext:
        crm = integration[:100] or self.connection.crm
        space_id = self.connection.space_id
        return WriteContext(
            None,
            "sync",
            fires_triggers=fires_triggers,
            integration=crm,
            default_space_id=space_id,
            crm="confirmed",
        )

    def save_records(self, incoming_records: Sequence[IncomingRecord]) -> None:
        incoming_records = [incoming for incoming in incoming_records if not self._is_current(incoming)]
        self.mapper.load_targets([incoming.remote for incoming in incoming_records])
        new_records = [incoming for incoming in incoming_records if incoming.mirror is None]
        external_ids = self.build_external_ids([incoming.remote for incoming in new_records])
        write_groups: dict[tuple[bool, str], list[tuple[IncomingRecord, WriteRequest]]] = defaultdict(list)
        for incoming in incoming_records:
            if incoming.mirror is None:
                values = self.build_initial_values(incoming.remote) | external_ids[incoming.remote.id]
                values |= {"created_at": incoming.remote.created_at, "updated_at": incoming.remote.updated_at}
                write_groups[not incoming.suppresses_triggers, incoming.remote.made_by].append(
                    (incoming, WriteRequest(values))
                )
                continue
            for fires_triggers, keys in self._partition_keys_by_firing(incoming, incoming.mirror).items():
                if keys:
                    values = self.mapper.to_local(incoming.remote, keys)
                    write_groups[fires_triggers, ""].append(
                        (incoming, WriteRequest(values, incoming.mirror.record_id))
                    )
        # Writes without triggers go first, so that a triggered run sees an up-to-date record.
        for (fires_triggers, integration), pairs in sorted(write_groups.items()):
            results = self._write_records(
                [write_request for _, write_request in pairs],
                self.build_write_context(fires_triggers=fires_triggers, integration=integration),
            )
            for (incoming, _), result in zip(pairs, results, strict=True):
                incoming.mirror = incoming.mirror or self.build_mirror(result)
        self.save_mirrors(
            [(incoming.mirror, incoming.remote) for incoming in incoming_records if incoming.mirror]
        )

    def build_initial_values(self, remote: RemoteRecord) -> dict[str, Any]:
        values = self.mapper.to_local(remote, remote.values.keys() & self.mapper.fields.keys())
        if self.kind == "note":
            values.setdefault("name", values.get("body", "").partition("\n")[0][:80])
        return values

    def build_external_ids(self, remotes: Sequence[RemoteRecord]) -> dict[str, dict[str, str]]:
        """The external id is the remote id, prefixed if an import or another CRM already uses it."""
        ids = [remote.id for remote in remotes]
        existing_ids = (
            find_ids_by_field(type_key=self.kind, field_key="external_id", values=ids, member=None)
            if ids
            else {}
        )
        prefix = f"{self.connection.crm}-{self.connection.pk}:"
        return {
            remote_id: {"external_id": prefix + remote_id if existing_ids[remote_id] else remote_id}
            for remote_id in ids
        }

    def build_mirror(self, result: WriteResult) -> Mirror:
        return bulk.build_instance(
            Mirror,
            connection_id=self.connection.pk,
            kind=self.kind,
            record_id=result.record.pk,
            seen=self.scan_number,
        )

    def save_mirrors(self, pairs: Sequence[tuple[Mirror, RemoteRecord]]) -> None:
        pending_references = []
        for mirror, remote in pairs:
            # Refresh once more after the link targets are listed. A link whose target is still missing stays empty.
            has_unmirrored_targets = remote.values != mirror.snapshot and bool(
                self.mapper.get_unmirrored_targets(remote)
            )
            pending_references += [RemoteRecordReference(self.kind, remote.id)] * has_unmirrored_targets
            unmapped_values = {
                key: value for key, value in mirror.snapshot.items() if key not in self.mapper.fields
            }
            mirror.remote_id = remote.id
            mirror.snapshot = unmapped_values | remote.values
            mirror.edition = (
                ""
                if has_unmirrored_targets or mirror.record_id in self.incomplete_record_ids
                else self.mapper.mapping_version
            )
            mirror.marks = get_merge_keys(remote)
            mirror.first_mark = next(iter(mirror.marks), None)
        bulk.bulk_update([mirror for mirror, _ in pairs if mirror.pk], _MIRROR_UPDATE_FIELDS)
        bulk.bulk_insert([mirror for mirror, _ in pairs if not mirror.pk])
        request_refresh(self.connection.pk, pending_references, due_at=self.now)

    def delete_records(self, mirrors: Collection[Mirror], *, fires_triggers: bool) -> None:
        record_ids = [mirror.record_id for mirror in mirrors]
        write.delete_records(
            record_ids=record_ids,
            write_context=self.build_write_context(fires_triggers=fires_triggers),
            now=self.now,
        )
        Mirror.objects.filter(record_id__in=record_ids).delete()

    def add_missing_options(self, all_values: Sequence[Any]) -> None:
        type_info = load_schema().get_type(self.kind)
        for key, mapping in self.mapper.fields.items():
            if mapping.type.endswith("select"):
                selections = (values[key] for values in all_values if values.get(key))
                labels = (
                    label
                    for selection in selections
                    for label in (selection if isinstance(selection, list) else [selection])
                )
                add_options(type_info, key, labels)

    def _is_current(self, incoming: IncomingRecord) -> bool:
        mirror = incoming.mirror
        remote = incoming.remote
        if mirror is None or mirror.edition != self.mapper.mapping_version:
            return False
        return mirror.snapshot == remote.values and mirror.marks == get_merge_keys(remote)

    def _partition_keys_by_firing(self, incoming: IncomingRecord, mirror: Mirror) -> dict[bool, list[str]]:
        """The keys to write, by whether they fire triggers. A renamed option or a new member updates a record without
        firing.
        """
        fields = self.mapper.fields
        changed_keys = get_changed_keys(fields, mirror, incoming.remote)
        is_mapping_current = mirror.edition == self.mapper.mapping_version
        stale_keys = changed_keys if is_mapping_current else list(fields)
        if (
            incoming.suppresses_triggers
            or self.kind in CLIENT_CLASSES[self.connection.crm].silent_update_kinds
        ):
            return {False: stale_keys}
        triggering_keys = [
            key
            for key in changed_keys
            if key not in incoming.suppressed_keys
            and mirror.seen >= fields[key].news_from
            and (is_mapping_current or not _is_truncated_timestamp(fields[key], mirror, incoming.remote))
        ]
        return {False: [key for key in stale_keys if key not in triggering_keys], True: triggering_keys}

    def _write_records(self, writes: list[WriteRequest], write_context: WriteContext) -> list[WriteResult]:
        """An invalid value clears its field, and the rest of the record is mirrored."""
        if not writes:
            return []
        self.add_missing_options([item.values for item in writes])
        results = write.write_records(
            type_key=self.kind, writes=writes, write_context=write_context, now=self.now
        )
        errors_by_index = {
            index: item for index, item in enumerate(results) if not isinstance(item, WriteResult)
        }
        for index, error in errors_by_index.items():
            values = writes[index].values
            field_errors = get_messages_by_path(error) if isinstance(error, ValidationError) else {}
            if not field_errors.keys() & values.keys():
                raise error
            # Otherwise the field would keep a value that the CRM no longer has.
            cleared_values = {
                key: None for key in field_errors if key in self.mapper.fields and values.get(key) is not None
            }
            writes[index].values = {
                key: value for key, value in values.items() if key not in field_errors
            } | cleared_values
        if errors_by_index:
            self.connection.update_fields(
                warning=f"A value of a {self.kind} was left out. {format_error(error)}"
            )
        retry_results = self._write_records([writes[index] for index in errors_by_index], write_context)
        self.incomplete_record_ids |= {result.record.pk for result in retry_results}
        return [item if isinstance(item, WriteResult) else retry_results.pop(0) for item in results]
