"""Ingesting CRM records into the mirror. Shared by listings, webhooks and the fetch before a write."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import batched

from django.db import transaction
from django.utils import timezone

from crm.connectors.client import CrmClient
from crm.connectors.links import select_links
from crm.connectors.models import Connection, Mirror, Push, PushState
from crm.connectors.sync import merges
from crm.connectors.sync.catalog import refresh_catalog
from crm.connectors.sync.merges import FETCH_BATCH_SIZE
from crm.connectors.sync.mirror_writer import IncomingRecord, MirrorWriter, get_changed_keys
from crm.connectors.sync.pending_writes import (
    PendingWriteFilter,
    get_in_doubt_creations,
    is_conflicting_push,
    matches_creation,
)
from crm.connectors.sync.refresh_requests import request_refresh
from crm.connectors.types import RemoteRecord, RemoteRecordReference, SyncState

ROWS_PER_TRANSACTION = 250
POST_PUSH_REFRESH_DELAY = timedelta(seconds=2)


class RecordIngester:
    def __init__(
        self,
        connection: Connection,
        client: CrmClient,
        sync_state: SyncState,
        check_lease: Callable[[], None] = lambda: None,
    ) -> None:
        """`check_lease` is called in every transaction, and raises if the lease is lost."""
        self.connection = connection
        self.client = client
        self.sync_state = sync_state
        self.check_lease = check_lease
        self.is_catalog_fresh = False

    def create_write_filter(self, excluded_push: Push | None = None) -> PendingWriteFilter:
        return PendingWriteFilter(self.connection, timezone.now(), excluded_push=excluded_push)

    def create_writer(self, kind: str) -> MirrorWriter:
        return MirrorWriter(
            self.connection, self.client.catalog, kind, scan_number=self.sync_state.scans, now=timezone.now()
        )

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        with transaction.atomic():
            self.connection.acquire_lock()
            self.check_lease()
            yield

    def refresh_catalog(self) -> None:
        refresh_catalog(self.connection, self.client, next_scan=self.sync_state.scans + 1)
        self.is_catalog_fresh = True

    def refresh_records(
        self, kind: str, ids: Sequence[str], *, follows_links: bool = True, trusts_404: bool = True
    ) -> set[str]:
        """Fetch the records `ids` and mirror their updates and deletions. Returns the ids whose state is undetermined."""
        unresolved_ids = set(ids)
        for chunk in batched(ids, FETCH_BATCH_SIZE):
            write_filter = self.create_write_filter()
            result = self.client.fetch_records(kind, chunk)
            self.ingest_records(kind, result.found, write_filter, follows_links=follows_links)
            if deleted_ids := result.deleted + (result.unknown if trusts_404 else []):
                self._delete_records(kind, deleted_ids, write_filter)
            unresolved_ids -= {
                remote_id for remote in result.found for remote_id in (remote.id, *remote.absorbed)
            }
            unresolved_ids -= {*result.deleted, *result.unknown}
        return unresolved_ids

    def ingest_records(
        self,
        kind: str,
        remotes: Sequence[RemoteRecord],
        write_filter: PendingWriteFilter,
        *,
        follows_links: bool = True,
    ) -> None:
        remotes = list({remote.id: remote for remote in remotes}.values())
        inferred_merges = {}
        if remotes and kind in self.sync_state.since:
            writer = self.create_writer(kind)
            mirrors = writer.load_mirrors([remote.id for remote in remotes])
            _select_all_links(remotes, mirrors)
            self._load_dependencies(writer, remotes, mirrors, follows_links)
            inferred_merges = merges.find_unreported_merges(writer, self.client, remotes, mirrors)
        for chunk in batched(remotes, ROWS_PER_TRANSACTION):
            with self.open_transaction():
                self._save_records(self.create_writer(kind), chunk, write_filter, inferred_merges)

    def _load_dependencies(
        self,
        writer: MirrorWriter,
        remotes: Sequence[RemoteRecord],
        mirrors: Mapping[str, Mirror],
        follows_links: bool,
    ) -> None:
        """Mirror new options and link targets first, so that a triggered agent sees a complete change."""
        mapper = writer.mapper
        targets = defaultdict(set)
        mapper.load_targets(remotes)
        for remote in remotes:
            mirror = mirrors.get(remote.id)
            changed_keys = get_changed_keys(mapper.fields, mirror, remote)
            if not (
                self.is_catalog_fresh
                or all(mapper.is_in_catalog(key, remote.values.get(key)) for key in changed_keys)
            ):
                self.refresh_catalog()
            for kind, remote_id in mapper.get_unmirrored_targets(remote) if changed_keys else ():
                targets[kind].add(remote_id)
            for key in mapper.links.keys() & changed_keys:
                if mirror and key in mirror.snapshot and key in remote.values:
                    # A changed link may result from a merge, which fetching both targets reveals.
                    targets[mapper.links[key]] |= {mirror.snapshot[key], remote.values[key]}
        for kind, ids in targets.items():
            if follows_links and kind in self.client.catalog.fields:
                self.refresh_records(kind, sorted(ids), follows_links=False, trusts_404=False)

    def _save_records(
        self,
        writer: MirrorWriter,
        remotes: Sequence[RemoteRecord],
        write_filter: PendingWriteFilter,
        inferred_merges: dict[str, list[str]],
    ) -> None:
        merged_ids = {
            remote.id: [*remote.absorbed, *inferred_merges.get(remote.id, ())] for remote in remotes
        }
        mirrors = writer.load_mirrors(
            [*merged_ids, *(merged_id for ids in merged_ids.values() for merged_id in ids)]
        )
        _select_all_links(remotes, mirrors)
        pushes = write_filter.get_overlapping_pushes(writer.kind)
        incoming_records = []
        deferred_references = []
        in_doubt_pushes = list(get_in_doubt_creations(self.connection, writer.now).filter(kind=writer.kind))
        for remote in remotes:
            incoming = IncomingRecord(
                remote, mirrors.get(remote.id), suppresses_triggers=writer.kind not in self.sync_state.since
            )
            if any(
                is_conflicting_push(push, remote, writer.mapper, is_new=not incoming.mirror)
                for push in pushes
            ):
                deferred_references.append(RemoteRecordReference(writer.kind, remote.id))
                continue
            if merged_mirrors := [
                mirrors.pop(merged_id)
                for merged_id in merged_ids[remote.id]
                if merged_id in mirrors and merged_id not in merged_ids
            ]:
                merges.apply_merge(writer, incoming, merged_mirrors)
            if not incoming.mirror and (
                matching_push := next(
                    (push for push in in_doubt_pushes if matches_creation(push, remote)), None
                )
            ):
                in_doubt_pushes.remove(matching_push)
                matching_push.remote_id = remote.id
                matching_push.state = PushState.DONE
                incoming.suppresses_triggers = True
                matching_push.save()
            incoming_records.append(incoming)
        writer.save_records(incoming_records)
        request_refresh(self.connection.pk, deferred_references, due_at=writer.now + POST_PUSH_REFRESH_DELAY)

    def _delete_records(self, kind: str, ids: list[str], write_filter: PendingWriteFilter) -> None:
        with self.open_transaction():
            writer = self.create_writer(kind)
            # A record that a webhook reported as merged is kept until the surviving record can be fetched.
            merged_ids = set(
                self.connection.refresh_requests.filter(kind=kind, absorbed__in=ids).values_list(
                    "absorbed", flat=True
                )
            )
            pending_ids = {
                push.remote_id
                for push in write_filter.get_overlapping_pushes(kind)
                if push.state != PushState.IN_DOUBT
            }
            mirrors = writer.load_mirrors(set(ids) - merged_ids)
            fires_triggers = kind in self.sync_state.since and kind != "note"
            writer.delete_records(
                [mirror for remote_id, mirror in mirrors.items() if remote_id not in pending_ids],
                fires_triggers=fires_triggers,
            )
            request_refresh(
                self.connection.pk,
                (RemoteRecordReference(kind, remote_id) for remote_id in pending_ids & mirrors.keys()),
                due_at=writer.now + POST_PUSH_REFRESH_DELAY,
            )


def _select_all_links(remotes: Sequence[RemoteRecord], mirrors: Mapping[str, Mirror]) -> None:
    for remote in remotes:
        if remote.link_candidates and (mirror := mirrors.get(remote.id)):
            select_links(remote, mirror.snapshot)
