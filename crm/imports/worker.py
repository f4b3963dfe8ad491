"""Running an import in transactions of a few hundred rows, under a lease that another worker can claim once it
expires.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from common.db import bulk
from common.db.leases import LeaseLost, claim_oldest_job, renew_lease
from crm.imports.encodings import EncodingError, build_encoding_question
from crm.imports.file_reader import SheetRow
from crm.imports.linked import MissingLink, can_create_linked, create_linked_records
from crm.imports.mapping import open_import_sheet
from crm.imports.matching import RowMatcher
from crm.imports.models import Import, ImportStatus, LateLink, RowError
from crm.imports.options import ImportOptions
from crm.imports.plan import ImportColumn, build_import_plan
from crm.imports.row_converter import (
    ConvertedRow,
    LinkCache,
    convert_rows,
    format_link_error,
    format_write_error,
)
from crm.imports.schema_changes import apply_schema_changes
from crm.imports.services import finish_import, get_type_info
from crm.imports.spaces import resolve_space
from crm.imports.worksheets import ImportSheet
from crm.records.lookup import ensure_field_index
from crm.records.proxies import RecordLoader
from crm.records.references import find_links
from crm.records.schema import TypeInfo
from crm.records.write import WriteContext, WriteRequest, WriteResult, write_records
from crm.records.write_types import WriteResultOrError
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member

LEASE_DURATION = timedelta(seconds=20)
MAX_ATTEMPTS = 5
MAX_BATCH_CELLS = 4000
MAX_BATCH_ROWS = 400

_RUNNING_IMPORTS = Import.objects.filter(status=ImportStatus.RUNNING)


def claim_import(job_id: int | None = None) -> Import | None:
    return claim_oldest_job(_RUNNING_IMPORTS, LEASE_DURATION, job_id=job_id)


def run_import(
    job: Import, on_progress: Callable[[int, int], Any] = lambda processed_count, total: None
) -> None:
    """After an unexpected error the lease expires, and the import resumes from its last commit."""
    error = ""
    try:
        if job.attempts > MAX_ATTEMPTS:
            raise ValidationError("It kept breaking off at the same place. The server's log says why.")
        Importer(job, on_progress).import_file()
    except LeaseLost:
        return
    except FileNotFoundError:
        error = "The uploaded file is gone. Web and worker processes must share the data folder."
    except (ValidationError, PermissionDenied) as exception:
        error = " ".join(getattr(exception, "messages", [str(exception)]))
    finish_import(job, Q(lease=job.lease, status=ImportStatus.RUNNING), timezone.now(), error)


class Importer:
    def __init__(self, job: Import, on_progress: Callable[[int, int], Any]) -> None:
        self.job = job
        self.on_progress = on_progress
        self.options = ImportOptions(**job.options)
        self.link_cache: LinkCache = {}
        self.leased_job_queryset = _RUNNING_IMPORTS.filter(pk=job.pk, lease=job.lease)

    def import_file(self) -> None:
        job = self.job
        if job.plan:
            self.plan = job.get_plan()
            sheet = ImportSheet(job.path, *job.plan["sheet"])
        else:
            try:
                sheet = open_import_sheet(job.path, get_type_info(job), self.options)
                self._prepare_import(sheet)
            except EncodingError:
                question = build_encoding_question(job.path, self.options.encoding)
                with self._open_leased_transaction():
                    self.leased_job_queryset.update(status=ImportStatus.NEEDS_ANSWER, questions=[question])
                return
        if self.plan.questions:
            return
        ensure_field_index(get_type_info(job).key, self.plan.match_on)
        batch_size = min(
            MAX_BATCH_ROWS, MAX_BATCH_CELLS // sum(bool(column.key) for column in self.plan.columns)
        )
        processed_count = job.position
        for batch in sheet.iterate_batches(batch_size, skip=processed_count):
            self._write_rows(batch)
            self.on_progress(processed_count := processed_count + len(batch), self.plan.total)
        while late_links := list(job.late_links.order_by("pk")[:MAX_BATCH_ROWS]):
            self._write_late_links(late_links)

    def _prepare_import(self, sheet: ImportSheet) -> None:
        """Read the whole file first, so that nothing is written if the plan has questions."""
        type_info = get_type_info(self.job)
        self.plan = plan = build_import_plan(
            sheet, self._iterate_batches_renewing_lease(sheet), type_info, self.options
        )
        if not any(column.key for column in plan.columns):
            names = ", ".join(column.name for column in plan.columns[:50])
            raise ValidationError(f"No column goes to a field of {type_info.name}. The columns are: {names}.")
        with self._open_leased_transaction():
            if plan.questions:
                self.leased_job_queryset.update(
                    status=ImportStatus.NEEDS_ANSWER, questions=plan.questions, total=plan.total
                )
                return
            apply_schema_changes(plan, type_info, self.options, self._get_member(), timezone.now())
            plan_data = {
                "plan": asdict(plan),
                "sheet": [
                    sheet.delimiter,
                    sheet.header_row,
                    sheet.header,
                    sheet.sheet_index,
                    sheet.encoding,
                    sheet.skips_footer,
                ],
            }
            self.leased_job_queryset.update(plan=plan_data, total=plan.total)

    def _iterate_batches_renewing_lease(self, sheet: ImportSheet) -> Iterator[list[SheetRow]]:
        for batch in sheet.iterate_batches(5000):
            renew_lease(_RUNNING_IMPORTS, self.job, LEASE_DURATION)
            yield batch

    def _write_rows(self, batch: list[SheetRow]) -> None:
        type_info = get_type_info(self.job)
        write_context = self._build_write_context()
        member = self._get_member()
        entries = convert_rows(batch, self.plan, type_info, member, self.link_cache, self.options)
        with self._open_leased_transaction():
            RowMatcher(self.plan, type_info, member, self.options).match_fallback_keys(entries)
            written_entries, linked_count = self._write_entries(entries, type_info, write_context)
            bulk.bulk_insert(
                [
                    self._build_late_link(entry, result)
                    for entry, result in written_entries
                    if entry.deferred_links
                ]
            )
            errors = [(entry.row, entry.problem) for entry in entries if entry.problem]
            effects = Counter(result.effect for _, result in written_entries)
            self._record_progress(errors, position=len(batch), linked_created=linked_count, **effects)

    def _write_entries(
        self, entries: list[ConvertedRow], type_info: TypeInfo, write_context: WriteContext
    ) -> tuple[list[tuple[ConvertedRow, WriteResult]], int]:
        """Write the entries that have no problem. Return them, and the number of linked records created."""
        while True:
            valid_entries = [entry for entry in entries if not entry.problem]
            with transaction.atomic(savepoint=any(entry.missing_links for entry in valid_entries)):
                linked_count = sum(
                    self._create_missing_links(valid_entries, column, type_info)
                    for column in self.plan.columns
                )
                writable_entries = [entry for entry in valid_entries if not entry.problem]
                writes = [entry.to_write_request(self.options.clear_empty) for entry in writable_entries]
                results = write_records(
                    type_key=type_info.key, writes=writes, write_context=write_context, now=timezone.now()
                )
                written_entries = []
                for entry, result in zip(writable_entries, results, strict=True):
                    if isinstance(result, WriteResult):
                        written_entries.append((entry, result))
                    else:
                        entry.problem = format_write_error(result, self.plan)
                if not any(entry.problem and entry.missing_links for entry in valid_entries):
                    return written_entries, linked_count
                # A rejected row must not leave orphaned linked records, so the batch is repeated without it.
                transaction.set_rollback(True)

    def _create_missing_links(
        self, entries: list[ConvertedRow], column: ImportColumn, type_info: TypeInfo
    ) -> int:
        entries = [entry for entry in entries if column.key in entry.missing_links]
        links = [MissingLink(entry.missing_links[column.key], entry.get_space()) for entry in entries]
        results = self._create_linked_records(links, column, type_info)
        for entry, result in zip(entries, results, strict=True):
            if isinstance(result, WriteResult):
                entry.values[column.key] = result.record.pk
            else:
                entry.problem = f"{column.name}: {format_write_error(result, self.plan)}"
        return sum(isinstance(result, WriteResult) and result.created for result in results)

    def _create_linked_records(
        self, links: list[MissingLink], column: ImportColumn, type_info: TypeInfo
    ) -> list[WriteResultOrError]:
        if not links:
            return []
        return create_linked_records(
            links=links,
            column=column,
            type_info=type_info,
            write_context=self._build_write_context(),
            now=timezone.now(),
        )

    def _create_late_targets(self, batch: list[LateLink], type_info: TypeInfo, member: Member) -> None:
        """Create the targets of late links that no row has created."""
        proxies = RecordLoader(member).load_records(late_link.record_id for late_link in batch)
        for column in self.plan.columns:
            links = [
                MissingLink(late_link.links[column.key], proxies[late_link.record_id]["space"] or "")
                for late_link in batch
                if column.key in late_link.links and late_link.record_id in proxies
            ]
            if not links:
                continue
            ids_by_text = find_links(type_info.get_field(column.key), (link.text for link in links), member)
            links = [link for link in links if not ids_by_text[link.text] and can_create_linked(link.text)]
            with self._open_leased_transaction():
                results = self._create_linked_records(links, column, type_info)
                created_count = sum(isinstance(result, WriteResult) and result.created for result in results)
                self._record_progress([], linked_created=created_count)

    def _build_late_link(self, entry: ConvertedRow, result: WriteResult) -> LateLink:
        return LateLink(
            job=self.job,
            row=entry.row.number,
            record_id=result.record.pk,
            links=entry.deferred_links,
            was_unchanged=not result.change,
            updated_at=entry.values.get("updated_at", ""),
        )

    def _write_late_links(self, batch: list[LateLink]) -> None:
        type_info = get_type_info(self.job)
        member = self._get_member()
        if self.options.create_linked:
            self._create_late_targets(batch, type_info, member)
        writes = [
            WriteRequest({"updated_at": late_link.updated_at}, late_link.record_id) for late_link in batch
        ]
        errors = []
        for key in {key for late_link in batch for key in late_link.links}:
            ids_by_text = find_links(
                type_info.get_field(key),
                (late_link.links[key] for late_link in batch if key in late_link.links),
                member,
            )
            for late_link, write in zip(batch, writes, strict=True):
                if (text := late_link.links.get(key)) and len(ids_by_text[text]) == 1:
                    write.values = {**write.values, key: ids_by_text[text][0]}
                elif text:
                    message = format_link_error(type_info.get_field(key), text, ids_by_text[text])
                    errors.append(
                        (
                            SheetRow(late_link.row, []),
                            f"Imported without {type_info.get_field(key).label}. {message}",
                        )
                    )
        with self._open_leased_transaction():
            results = write_records(
                type_key=type_info.key,
                writes=writes,
                write_context=self._build_write_context(),
                now=timezone.now(),
            )
            updated_count = 0
            for late_link, result in zip(batch, results, strict=True):
                if isinstance(result, WriteResult):
                    updated_count += bool(late_link.was_unchanged and result.change)
                else:
                    errors.append((SheetRow(late_link.row, []), format_write_error(result, self.plan)))
            LateLink.objects.filter(pk__in=[late_link.pk for late_link in batch]).delete()
            self._record_progress(errors, updated=updated_count, unchanged=-updated_count)

    def _record_progress(self, errors: list[tuple[SheetRow, str]], **counts: int) -> None:
        bulk.bulk_insert(
            [RowError(job=self.job, row=row.number, message=text, cells=row.cells) for row, text in errors]
        )
        counts["error_count"] = len(errors)
        self.leased_job_queryset.update(
            attempts=0, **{name: F(name) + count for name, count in counts.items()}
        )

    def _get_member(self) -> Member:
        """Loaded for each batch, so that revoked access takes effect immediately."""
        return get_workspace_cache().members[self.job.member_id]

    def _build_write_context(self) -> WriteContext:
        member = self._get_member()
        space = resolve_space(self.options.space, member)
        space_id = space.pk if space else None
        return WriteContext(
            member, "import", fires_triggers=self.options.fire_triggers, default_space_id=space_id
        )

    @contextmanager
    def _open_leased_transaction(self) -> Iterator[None]:
        """Open a transaction and renew the lease, or raise LeaseLost. A superseded worker would write rows twice."""
        with transaction.atomic():
            renew_lease(_RUNNING_IMPORTS, self.job, LEASE_DURATION)
            yield
