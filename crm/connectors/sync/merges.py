"""Mirroring record merges. A merge fires no triggers."""

from collections.abc import Collection, Mapping, Sequence
from itertools import batched

from django.db.models import TextField
from django.db.models.expressions import RawSQL

from crm.connectors.client import CrmClient
from crm.connectors.models import Mirror
from crm.connectors.sync.mirror_writer import IncomingRecord, MirrorWriter, get_merge_keys
from crm.connectors.types import RemoteRecord
from crm.models import Record
from crm.records import write
from crm.records.indexes import build_sort_key_sql
from crm.records.schema import load_schema
from crm.records.write_types import WriteRequest

FETCH_BATCH_SIZE = 100
MAX_MERGE_CANDIDATES = 300


def find_unreported_merges(
    writer: MirrorWriter, client: CrmClient, remotes: Sequence[RemoteRecord], mirrors: Mapping[str, Mirror]
) -> dict[str, list[str]]:
    """Find the merges that `remotes` do not report. Returns the inferred merged ids by survivor id.

    Merges that a webhook reported are appended to the record's `absorbed`. A merge is inferred if a record has
    gained the address, domain or name of a deleted record.
    """
    merge_requests = writer.connection.refresh_requests.filter(kind=writer.kind).exclude(absorbed="")
    reported_pairs = set(
        merge_requests.filter(remote_id__in=[remote.id for remote in remotes]).values_list(
            "remote_id", "absorbed"
        )
    )
    survivor_ids_by_key = {
        merge_key: remote.id
        for remote in remotes
        if (mirror := mirrors.get(remote.id)) or client.has_unreported_merges
        for merge_key in get_merge_keys(remote)
        if not mirror or merge_key not in mirror.marks
    }
    candidates = Mirror.objects.filter(first_mark__in=survivor_ids_by_key).values_list(
        "connection", "kind", "first_mark", "remote_id"
    )
    inferred_pairs = {
        (survivor_ids_by_key[merge_key], remote_id)
        for connection_id, kind, merge_key, remote_id in candidates[:MAX_MERGE_CANDIDATES]
        if (connection_id, kind) == (writer.connection.pk, writer.kind) and merge_key
    }
    remotes_by_id = {remote.id: remote for remote in remotes}
    deleted_ids = _find_deleted_ids(
        client,
        writer.kind,
        writer.load_mirrors(
            {merged_id for _, merged_id in reported_pairs | inferred_pairs} - remotes_by_id.keys()
        ),
    )
    inferred_merges: dict[str, list[str]] = {}
    for survivor_id, merged_id in sorted(reported_pairs | inferred_pairs):
        if merged_id in deleted_ids:
            (
                remotes_by_id[survivor_id].absorbed
                if (survivor_id, merged_id) in reported_pairs
                else inferred_merges.setdefault(survivor_id, [])
            ).append(merged_id)
    return inferred_merges


def _find_deleted_ids(client: CrmClient, kind: str, remote_ids: Collection[str]) -> set[str]:
    deleted_ids = set()
    for chunk in batched(remote_ids, FETCH_BATCH_SIZE):
        result = client.fetch_records(kind, chunk)
        deleted_ids |= {*result.deleted, *result.unknown}
    return deleted_ids


def apply_merge(writer: MirrorWriter, incoming: IncomingRecord, merged_mirrors: list[Mirror]) -> None:
    """Merge `merged_mirrors` into `incoming`. If its remote id is new, one merged record is reused, with its history."""
    remote = incoming.remote
    incoming.suppresses_triggers |= incoming.mirror is None or any(
        mirror.remote_id in remote.absorbed for mirror in merged_mirrors
    )
    # An inferred merge explains only the values that came from the other record.
    incoming.suppressed_keys = {
        key
        for key, value in remote.values.items()
        if isinstance(value, list) or any(mirror.snapshot.get(key) == value for mirror in merged_mirrors)
    }
    if incoming.mirror is None:
        merged_mirrors.sort(key=lambda mirror: mirror.snapshot.get("name") != remote.values.get("name"))
        incoming.mirror, *merged_mirrors = merged_mirrors
        incoming.mirror.edition = ""
        identity = writer.build_external_ids([remote])[remote.id]
        write.update_record(
            record_id=incoming.mirror.record_id,
            values=identity,
            write_context=writer.build_write_context(fires_triggers=False),
            now=writer.now,
        )
    if merged_mirrors:
        _move_links(writer, [mirror.record_id for mirror in merged_mirrors], incoming.mirror.record_id)
        writer.delete_records(merged_mirrors, fires_triggers=False)


def _move_links(writer: MirrorWriter, merged_ids: list[int], survivor_id: int) -> None:
    for type_info in load_schema().types.values():
        for key in (key for key in type_info.link_keys if type_info.fields[key].links_to == writer.kind):
            target = RawSQL(build_sort_key_sql(key), [], TextField())
            linking_records = Record.objects.alias(target=target).filter(
                type=type_info.id, target__in=[str(pk) for pk in merged_ids]
            )
            if writes := [
                WriteRequest({key: survivor_id}, pk) for pk in linking_records.values_list("id", flat=True)
            ]:
                write.write_records(
                    type_key=type_info.key,
                    writes=writes,
                    write_context=writer.build_write_context(fires_triggers=False),
                    now=writer.now,
                )
