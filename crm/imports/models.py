from pathlib import Path
from typing import Self

import msgspec
from django.conf import settings
from django.db import models

from common.db.fields import JsonTextField
from crm.imports.plan import ImportPlan
from crm.models import RecordType
from crm.workspace.models import Member

STOPPED_ERROR_PREFIX = "Stopped by "


class ImportStatus(models.TextChoices):
    DRAFT = "draft", "Not started"
    RUNNING = "running"
    NEEDS_ANSWER = "needs_answer", "Needs an answer"
    DONE = "done"
    FAILED = "failed"


STARTABLE_STATUSES = (ImportStatus.DRAFT, ImportStatus.NEEDS_ANSWER)


class ImportQuerySet(models.QuerySet["Import"]):
    def visible_to(self, member: Member) -> Self:
        return self if member.is_admin else self.filter(member=member)


class Import(models.Model):
    member = models.ForeignKey(Member, models.PROTECT, related_name="+")
    record_type = models.ForeignKey(RecordType, models.CASCADE, related_name="+")
    file_name = models.CharField(max_length=255)
    stored_name = models.CharField(max_length=40)
    status = models.CharField(max_length=20, choices=ImportStatus, default=ImportStatus.DRAFT, db_index=True)
    # The requested ImportOptions, and the ImportPlan derived from the file.
    options = JsonTextField(default=dict)
    plan = JsonTextField(null=True)
    questions = JsonTextField(default=list)
    error = models.TextField(blank=True)
    total = models.PositiveIntegerField(default=0)
    # The number of processed rows. It is committed with their records, so a resumed import repeats none.
    position = models.PositiveIntegerField(default=0)
    created = models.PositiveIntegerField(default=0)
    updated = models.PositiveIntegerField(default=0)
    unchanged = models.PositiveIntegerField(default=0)
    # Records that `create_linked` created. They are not counted in `created`.
    linked_created = models.PositiveIntegerField(default=0)
    error_count = models.PositiveIntegerField(default=0)
    lease = models.CharField(max_length=32, blank=True)
    leased_until = models.DateTimeField(null=True)
    # The number of claims since the last committed batch.
    attempts = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    objects = ImportQuerySet.as_manager()

    def __str__(self) -> str:
        return self.file_name

    @property
    def status_label(self) -> str:
        """The API reports a stopped import as failed."""
        return "Stopped" if self.error.startswith(STOPPED_ERROR_PREFIX) else self.get_status_display()

    @property
    def path(self) -> Path:
        return Path(settings.MEDIA_ROOT) / "imports" / self.stored_name

    def get_plan(self) -> ImportPlan:
        """Return the stored plan, or an empty one if the file has not been read yet."""
        return msgspec.convert(self.plan["plan"], ImportPlan) if self.plan else ImportPlan([])

    @property
    def left_out(self) -> list[str]:
        return self.get_plan().skipped_columns

    @property
    def notes(self) -> list[str]:
        return self.get_plan().notes

    @property
    def can_start(self) -> bool:
        return self.status in STARTABLE_STATUSES


class RowError(models.Model):
    job = models.ForeignKey(Import, models.CASCADE, related_name="errors")
    row = models.PositiveIntegerField()
    message = models.TextField()
    cells = JsonTextField(default=list)

    class Meta:
        ordering = ["row", "id"]


class LateLink(models.Model):
    """A link to a record that a later row may create. It is set after all rows are imported."""

    job = models.ForeignKey(Import, models.CASCADE, related_name="late_links")
    row = models.PositiveIntegerField()
    record_id = models.BigIntegerField()
    # {field: the cell's text}
    links = JsonTextField()
    updated_at = models.CharField(max_length=40, blank=True)
    was_unchanged = models.BooleanField()
