"""Uploading, starting, stopping and purging imports."""

import shutil
import uuid
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.files import File
from django.db import transaction
from django.db.models import Q

from common import json_codec
from common.task_notifier import TaskNotifier
from crm.imports.encodings import EncodingError
from crm.imports.mapping import open_import_sheet
from crm.imports.models import STARTABLE_STATUSES, STOPPED_ERROR_PREFIX, Import, ImportStatus
from crm.imports.options import NO_SPACE, ImportOptions
from crm.imports.plan import build_import_plan
from crm.imports.spaces import resolve_space
from crm.records.schema import TypeInfo, load_schema
from crm.workspace.models import Member
from crm.workspace.services import audit

MAX_FILE_SIZE_MB = 200
UNSTARTED_IMPORT_RETENTION = timedelta(days=7)

IMPORT_NOTIFIER = TaskNotifier("imports.work")


def get_type_info(job: Import) -> TypeInfo:
    return load_schema().by_id[job.record_type_id]


def upload_import(
    *, type_key: str, file: File, member: Member, now: datetime, options: ImportOptions | None = None
) -> Import:
    """Store the file as an import that has not started, if it can be read with these options."""
    type_info = load_schema().get_type(type_key)
    options = options or ImportOptions()
    if file.size > MAX_FILE_SIZE_MB * 2**20:
        raise ValidationError({"file": f"A file may be at most {MAX_FILE_SIZE_MB} MB. Split it."})
    job = Import(member=member, record_type_id=type_info.id, stored_name=uuid.uuid4().hex, created_at=now)
    job.file_name = json_codec.sanitize_value(file.name or "file")[-255:]
    job.path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with job.path.open("wb") as stored_file:
            shutil.copyfileobj(file, stored_file)
        _validate_import(job, options, member)
        with transaction.atomic():
            job.save()
    except BaseException:
        job.path.unlink(missing_ok=True)
        raise
    return job


def start_import(*, job: Import, options: ImportOptions, member: Member) -> Import:
    """Queue `job` for a worker, which writes as `member`."""
    if job.can_start:
        _validate_import(job, options, member)
        # Stored explicitly, so that a later change of the member's spaces cannot make the rows public.
        space = resolve_space(options.space, member)
        options = replace(options, space=space.key if space else NO_SPACE)
    with transaction.atomic():
        _store_options(
            job, options, status=ImportStatus.RUNNING, member=member, leased_until=None, attempts=0
        )
        audit.record_audit_entry(member, "Started import", job, f"Into {job.record_type}")
        IMPORT_NOTIFIER.notify_task()
    job.refresh_from_db()
    return job


@transaction.atomic
def set_encoding(*, job: Import, encoding: str) -> None:
    """Store `encoding` on an import that has not started, and clear the questions raised under the previous encoding."""
    options = replace(ImportOptions(**job.options), encoding=encoding)
    _store_options(job, options, status=ImportStatus.DRAFT)


def _store_options(job: Import, options: ImportOptions, **values: Any) -> None:
    """Store `options` and `values` and clear the questions, unless a concurrent request has started `job`."""
    startable_imports = Import.objects.filter(pk=job.pk, status__in=STARTABLE_STATUSES)
    if not startable_imports.update(options=asdict(options), questions=[], **values):
        raise ValidationError("This import has already started.")


def stop_import(*, job: Import, member: Member, now: datetime) -> None:
    """Stop `job`. Rows that are already imported are kept."""
    finish_import(job, Q(finished_at=None), now, error=f"{STOPPED_ERROR_PREFIX}{member}.")
    job.refresh_from_db()


@transaction.atomic
def finish_import(job: Import, condition: Q, now: datetime, error: str = "") -> None:
    final_fields: dict[str, Any] = {
        "status": ImportStatus.FAILED if error else ImportStatus.DONE,
        "error": error,
        "lease": "",
    }
    if Import.objects.filter(condition, pk=job.pk).update(**final_fields, finished_at=now, questions=[]):
        job.late_links.all().delete()
        transaction.on_commit(lambda: job.path.unlink(missing_ok=True))


def purge_old_imports(*, now: datetime) -> None:
    abandoned = Q(status__in=STARTABLE_STATUSES, created_at__lt=now - UNSTARTED_IMPORT_RETENTION)
    expired = Q(finished_at__lt=now - timedelta(days=settings.NIGHTDESK_KEEP_RUNS_DAYS))
    for job in Import.objects.filter(abandoned | expired):
        while ids := list(job.errors.values_list("pk", flat=True).order_by()[:2000]):
            with transaction.atomic():
                job.errors.filter(pk__in=ids).delete()
        job.path.unlink(missing_ok=True)
        with transaction.atomic():
            job.delete()


def _validate_import(job: Import, options: ImportOptions, member: Member) -> None:
    if not member.can_write:
        raise PermissionDenied("A viewer cannot import records.")
    if options.needs_admin and not member.is_admin:
        raise PermissionDenied("Only an admin can add fields, options or members.")
    resolve_space(options.space, member)
    type_info = get_type_info(job)
    # The worker asks for the encoding.
    with suppress(EncodingError):
        build_import_plan(open_import_sheet(job.path, type_info, options), [], type_info, options)
