"""Finding an upsert's record in the CRM, which may have it before the next poll mirrors it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError

from crm.connectors.errors import CrmRequestRejected, CrmUnavailable
from crm.connectors.models import Push
from crm.connectors.sync.ingestion import RecordIngester
from crm.connectors.sync.pending_writes import PendingWriteFilter
from crm.connectors.text import get_hostname
from crm.connectors.types import FieldMapping, RemoteRecord
from crm.models import Record
from crm.records.lookup import find_ids_by_field
from crm.records.sort_keys import casefold_text
from crm.records.write_types import OnMultiple
from crm.workspace.models import Member


class UpsertLookup:
    """Its methods return the id of the matching record that `member` can see, and mirror that record."""

    def __init__(
        self,
        *,
        ingester: RecordIngester,
        push: Push,
        key: str,
        member: Member | None,
        on_multiple: OnMultiple,
    ) -> None:
        self.on_multiple = on_multiple
        self.ingester = ingester
        self.client = ingester.client
        self.push = push
        self.kind = push.kind
        self.key = key
        self.member = member
        self.field = self.client.catalog.get_fields_by_key(push.kind).get(key)

    def find_by_value(self, value: Any) -> int | None:
        """`value` is the local value of the match key."""
        if self.field and self.field.is_hostname:
            value = get_hostname(value)
        # A concurrent upsert may have created the record while this one waited.
        record_ids = find_ids_by_field(
            type_key=self.kind, field_key=self.key, values=[value], member=self.member
        )[value]
        if not record_ids and self.field and self.kind in self.client.mirrored_kinds:
            write_filter = self.ingester.create_write_filter(self.push)
            record_ids = self._mirror_records(self._search_crm(self.field), write_filter)
        if len(record_ids) > 1 and self.on_multiple != "fail":
            ids = (
                Record.objects.filter(pk__in=record_ids)
                .order_by("created_at", "pk")
                .values_list("pk", flat=True)
            )
            return ids.first() if self.on_multiple == "oldest" else ids.last()
        if len(record_ids) > 1:
            message = f"{len(record_ids)} records have the value “{value}”. It must match one at most."
            raise ValidationError({self.key: message})
        return next(iter(record_ids), None)

    def find_by_remote_id(self, remote_id: str) -> int | None:
        write_filter = self.ingester.create_write_filter(self.push)
        remotes = self.client.fetch_records(self.kind, [remote_id]).found
        return next(iter(self._mirror_records(remotes, write_filter)), None)

    def _search_crm(self, field: FieldMapping) -> list[RemoteRecord]:
        value = self.push.values[self.key]
        synced_at = self.ingester.sync_state.since.get(self.kind)
        # Not every field can be filtered on. The mirror is then the only source.
        with suppress(CrmRequestRejected):
            candidates = self.client.find_candidates(self.kind, field, value, synced_at)
            return [remote for remote in candidates if _has_value(field, remote, value)]
        return []

    def _mirror_records(self, remotes: Sequence[RemoteRecord], write_filter: PendingWriteFilter) -> list[int]:
        if not remotes:
            return []
        self.ingester.ingest_records(self.kind, remotes, write_filter)
        remote_ids = {remote.id for remote in remotes}
        mirrors = self.ingester.create_writer(self.kind).load_mirrors(remote_ids)
        if len(mirrors) < len(remote_ids):
            raise CrmUnavailable(
                f"Another write to the matching {self.kind} has not finished.", retry_after=5
            )
        records = Record.objects.visible_to(self.member) if self.member else Record.objects.all()
        record_ids = [mirror.record_id for mirror in mirrors.values()]
        return list(records.filter(pk__in=record_ids).values_list("id", flat=True))


def _has_value(field: FieldMapping, remote: RemoteRecord, value: Any) -> bool:
    # Merge keys include secondary addresses and domains, which a CRM also treats as duplicates.
    secondary_values = remote.marks if field.key in ("email", "domain") else []
    stored_values = [remote.values.get(field.key), *secondary_values]
    return _normalize_key(field, value) in [_normalize_key(field, stored) for stored in stored_values]


def _normalize_key(field: FieldMapping, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return casefold_text(get_hostname(value) if field.is_hostname else value.strip())
