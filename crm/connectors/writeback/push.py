"""Writing to a mirrored record: record the intent, send the request, and commit the response through the write path."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from hashlib import sha256
from typing import Any

from django.db import transaction
from django.utils import timezone

from common import json_codec
from crm.connectors.errors import (
    CrmError,
    CrmRequestRejected,
    CrmUnavailable,
    DuplicateRecordError,
    IgnoredValuesError,
)
from crm.connectors.links import build_exclusions, select_links
from crm.connectors.models import Connection, Mirror, Push, PushState
from crm.connectors.sync.ingestion import RecordIngester
from crm.connectors.sync.mirror_writer import get_changed_keys
from crm.connectors.sync.refresh_requests import request_refresh
from crm.connectors.types import RemoteRecord, RemoteRecordReference, drop_empty_values
from crm.connectors.writeback.intents import (
    CreationRequest,
    discard_intent,
    record_intent,
    record_send_failure,
    set_push_state,
)
from crm.connectors.writeback.upserts import UpsertLookup
from crm.connectors.writeback.verification import describe_ignored_value, find_ignored_keys
from crm.records import write
from crm.records.write_types import OnMultiple, RemoteWrite, WriteContext, WriteOutcome, WriteResult

WriteService = Callable[..., WriteOutcome]

REREAD_DELAY_SECONDS = 1


def write_through(
    service: WriteService,
    *,
    write_context: WriteContext,
    now: datetime,
    request_id: str = "",
    **arguments: Any,
) -> WriteResult:
    """Call the write-path function `service` for one record, writing to the CRM if required. Never call this in a
    transaction.

    A creation in the CRM is not repeated if the member's identical one is unfinished, or had this `request_id`.
    """
    outcome = service(**arguments, write_context=replace(write_context, crm="push"), now=now)
    if isinstance(outcome, WriteResult):
        return outcome
    if outcome.record_id or outcome.match:
        commit = push_write(outcome, write_context=write_context, key=uuid.uuid4().hex)
    else:
        member_id = write_context.member.pk if write_context.member else None
        key = _hash_parts(
            member_id, outcome.connection_id, outcome.kind, sorted((outcome.values or {}).items())
        )
        request = CreationRequest(completed_key=_hash_parts(key, request_id or uuid.uuid4().hex))
        commit = RemoteWriter(outcome, write_context, key, request).create_record()
    with transaction.atomic():
        return commit()


def push_write(
    remote_write: RemoteWrite,
    *,
    write_context: WriteContext,
    key: str,
    on_multiple: OnMultiple = "fail",
) -> Callable[[], WriteResult]:
    """Send `remote_write`. Returns a callback that commits the response: call it immediately, in a transaction.

    If the CRM ignored a value, the response is committed here and IgnoredValuesError is raised.
    """
    remote_writer = RemoteWriter(remote_write, write_context, key)
    if remote_write.values is None:
        return remote_writer.delete_record()
    return (
        remote_writer.update_record() if remote_write.record_id else remote_writer.create_record(on_multiple)
    )


def _hash_parts(*parts: Any) -> str:
    return sha256(json_codec.dumps(parts).encode()).hexdigest()


class RemoteWriter:
    def __init__(
        self,
        remote_write: RemoteWrite,
        write_context: WriteContext,
        key: str,
        request: CreationRequest | None = None,
    ) -> None:
        self.request = request
        self.caller_write_context = write_context
        self.update_values = remote_write.update_values or {}
        self.connection = Connection.objects.exclude_disconnected().get(pk=remote_write.connection_id)
        self.kind = remote_write.kind
        self.values = dict(remote_write.values or {})
        if self.kind == "note" and not remote_write.record_id:
            self.values.setdefault("body", self.values.get("name"))
        self.write_context = replace(
            write_context,
            crm="confirmed",
            default_space_id=write_context.default_space_id or self.connection.space_id,
        )
        self.match_on = remote_write.match[0] if remote_write.match else None
        self.client = self.connection.create_client()
        self.ingester = RecordIngester(self.connection, self.client, self.connection.get_sync_state())
        mirror = Mirror.objects.get(record_id=remote_write.record_id) if remote_write.record_id else Mirror()
        self.record_id = mirror.record_id
        self.mapper = self.ingester.create_writer(self.kind).mapper
        self.sent_values = self.mapper.to_remote(self.values, mirror.snapshot)
        self.push = record_intent(
            self.connection,
            request,
            key=key,
            kind=self.kind,
            remote_id=mirror.remote_id,
            values=self.sent_values,
            match=":".join(remote_write.match or ()),
            run_id=write_context.run_id,
        )

    def create_record(self, on_multiple: OnMultiple = "fail") -> Callable[[], WriteResult]:
        if self.push.state == PushState.DONE:
            return self._get_created_record
        if self.push.remote_id:
            return self._resume_creation()
        lookup = None
        if self.match_on:
            lookup = UpsertLookup(
                ingester=self.ingester,
                push=self.push,
                key=self.match_on,
                member=self.write_context.member,
                on_multiple=on_multiple,
            )
            try:
                record_id = lookup.find_by_value(self.values[self.match_on])
            except Exception as error:
                # The lookup only reads, so nothing has been created.
                discard_intent(self.push, error)
                raise
            if record_id:
                return self._update_existing_record(record_id)
        try:
            with record_send_failure(self.push):
                response = self.client.create_record(self.kind, self.sent_values)
        except DuplicateRecordError as duplicate:
            if (
                lookup
                and duplicate.key == lookup.key
                and (record_id := lookup.find_by_remote_id(duplicate.remote_id))
            ):
                return self._update_existing_record(record_id)
            raise
        self.push.remote_id = response.id
        set_push_state(self.push, PushState.SENDING)
        return self._verify_write(self.sent_values, None, response.values)

    def update_record(self) -> Callable[[], WriteResult]:
        with record_send_failure(self.push):
            current = self._ingest_remote_changes()
            response = self.client.update_record(self.kind, current, self.sent_values)
        return self._verify_write(self.sent_values, current.values, response.values)

    def delete_record(self) -> Callable[[], WriteResult]:
        with record_send_failure(self.push):
            try:
                self.client.delete_record(self.kind, self.push.remote_id)
            except CrmRequestRejected as error:
                if error.status not in (404, 410):
                    raise
        return self._commit_deletion

    def _get_created_record(self) -> WriteResult:
        mirror = self.connection.mirrors.get(kind=self.kind, remote_id=self.push.remote_id)
        result = write.update_record(
            record_id=mirror.record_id, values={}, write_context=self.write_context, now=timezone.now()
        )
        result.created = True
        return result

    def _resume_creation(self) -> Callable[[], WriteResult]:
        """An earlier attempt created the record. Only empty fields are sent again: others may have been edited."""
        current = self._read_record(self.sent_values, {})
        if current is None:
            return partial(
                self._commit_write, RemoteRecord(self.push.remote_id, drop_empty_values(self.sent_values))
            )
        missing_values = {
            key: value for key, value in self.sent_values.items() if value and not current.values.get(key)
        }
        if not missing_values:
            return partial(self._commit_write, current)
        try:
            response = self.client.update_record(self.kind, current, missing_values)
        except CrmError:
            # The push must outlive the error, because it holds the id that prevents a second creation.
            set_push_state(self.push, PushState.IN_DOUBT)
            raise
        return self._verify_write(missing_values, current.values, response.values)

    def _update_existing_record(self, record_id: int) -> Callable[[], WriteResult]:
        """The upsert matched an existing record. The match key is not written, as its value may be a secondary one."""
        discard_intent(self.push)
        values = {key: value for key, value in self.update_values.items() if key != self.match_on}
        arguments: dict[str, Any] = {
            "record_id": record_id,
            "values": values,
            "write_context": self.caller_write_context,
            "now": timezone.now(),
        }
        # Only determines whether a mirrored field changes. A local write belongs in the caller's transaction.
        with transaction.atomic():
            outcome = write.try_update_record(**arguments)
            transaction.set_rollback(True)
        if isinstance(outcome, WriteResult):
            return partial(write.update_record, **arguments)
        key = _hash_parts(self.push.key, "update")
        return push_write(outcome, write_context=self.caller_write_context, key=key)

    def _ingest_remote_changes(self) -> RemoteRecord:
        """Mirror external changes since the last poll, so that they are not attributed to this write."""
        crm = self.connection.label
        remote_id = self.push.remote_id
        if self.kind not in self.client.mirrored_kinds:
            raise CrmRequestRejected(f"A {self.kind} that was sent to {crm} can only be changed there.")
        write_filter = self.ingester.create_write_filter(self.push)
        fetch_result = self.client.fetch_records(self.kind, [remote_id])
        if not (current := next((remote for remote in fetch_result.found if remote.id == remote_id), None)):
            with transaction.atomic():
                request_refresh(
                    self.connection.pk, [RemoteRecordReference(self.kind, remote_id)], due_at=timezone.now()
                )
            if fetch_result.found:
                raise CrmUnavailable(f"This {self.kind} has just been merged in {crm}.")
            raise CrmRequestRejected(f"This {self.kind} is no longer in {crm}, or the token may not see it.")
        # Loaded now, as another write to this record may have finished since the intent was recorded.
        mirror = Mirror.objects.filter(record_id=self.record_id).first()
        snapshot = mirror.snapshot if mirror else {}
        select_links(current, snapshot)
        # A field that already has the requested value may be from an earlier attempt at this write.
        snapshot_values = {
            key: snapshot.get(key)
            for key, value in self.sent_values.items()
            if self.mapper.is_equivalent(key, value, current.values.get(key))
        }
        external_state = RemoteRecord(
            remote_id,
            drop_empty_values(current.values | snapshot_values),
            absorbed=current.absorbed,
            marks=current.marks,
        )
        self.ingester.ingest_records(self.kind, [external_state], write_filter, follows_links=False)
        return current

    def _verify_write(
        self, sent_values: dict[str, Any], before: dict[str, Any] | None, response_values: dict[str, Any]
    ) -> Callable[[], WriteResult]:
        """`before` is None for a creation. The write has happened, so a failed read must not fail it."""
        expected = (before or {}) | sent_values
        remote = self._read_record(expected, sent_values)
        if remote and find_ignored_keys(self.mapper, sent_values, before, remote.values):
            # A read immediately after a write may be stale.
            time.sleep(REREAD_DELAY_SECONDS)
            remote = self._read_record(expected, sent_values) or remote
        remote = remote or RemoteRecord(self.push.remote_id, drop_empty_values(expected | response_values))
        if ignored_keys := find_ignored_keys(self.mapper, sent_values, before, remote.values):
            raise self._commit_partial_write(remote, ignored_keys)
        return partial(self._commit_write, remote)

    def _read_record(self, expected: dict[str, Any], sent_values: dict[str, Any]) -> RemoteRecord | None:
        """The record as the CRM now has it, or None if it cannot be read."""
        if self.kind not in self.client.mirrored_kinds:
            return None
        with suppress(CrmError):
            for remote in self.client.fetch_records(self.kind, [self.push.remote_id]).found:
                select_links(remote, expected | build_exclusions(remote, sent_values))
                # HubSpot keeps links apart from records, and may not show a new one yet.
                remote.values = (
                    drop_empty_values({key: sent_values.get(key) for key in remote.link_candidates})
                    | remote.values
                )
                return remote
        return None

    def _commit_partial_write(self, remote: RemoteRecord, ignored_keys: list[str]) -> IgnoredValuesError:
        # The push keeps its key, so that an identical request resumes this creation.
        self.request = None
        with transaction.atomic():
            result = self._commit_write(remote)
        stored = result.record_data
        descriptions = ", ".join(
            describe_ignored_value(self.mapper.fields[key].label, self.values[key], stored.get(key))
            for key in ignored_keys
        )
        action = "updated" if self.record_id else "created"
        return IgnoredValuesError(
            f"{self.connection.label} {action} the {self.kind}, but did not store {descriptions}.",
            record_id=result.record.pk,
        )

    def _commit_write(self, remote: RemoteRecord) -> WriteResult:
        self.connection.acquire_lock()
        writer = self.ingester.create_writer(self.kind)
        mapper = writer.mapper
        mirror = writer.load_mirrors([remote.id]).get(remote.id)
        mapper.load_targets([remote])
        if mirror:
            keys = {*get_changed_keys(mapper.fields, mirror, remote), *self.sent_values}
            values = self.values | mapper.to_local(remote, keys)
            values.pop("external_id", None)
            writer.add_missing_options([values])
            result = write.update_record(
                record_id=mirror.record_id, values=values, write_context=self.write_context, now=writer.now
            )
        else:
            values = (
                writer.build_initial_values(remote)
                | writer.build_external_ids([remote])[remote.id]
                | self.values
            )
            values |= mapper.to_local(remote, self.sent_values)
            writer.add_missing_options([values])
            result = write.create_record(
                type_key=self.kind, values=values, write_context=self.write_context, now=writer.now
            )
        writer.save_mirrors([(mirror or writer.build_mirror(result), remote)])
        set_push_state(self.push, PushState.DONE)
        if self.request:
            Push.objects.filter(pk=self.push.pk).update(key=self.request.completed_key)
        result.created = self.record_id is None
        return result

    def _commit_deletion(self) -> WriteResult:
        self.connection.acquire_lock()
        Mirror.objects.filter(record_id=self.record_id).delete()
        set_push_state(self.push, PushState.DONE)
        return write.delete_record(
            record_id=self.record_id, write_context=self.write_context, now=timezone.now()
        )
