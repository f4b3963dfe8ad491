"""Leases on rows that have the columns `lease` (the holder's token) and `leased_until`."""

import uuid
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Model, QuerySet
from django.utils import timezone


class LeaseLost(Exception):
    """The lease was revoked, or it expired and another worker claimed the row."""


@transaction.atomic
def claim_lease[Row: Model](
    queryset: QuerySet[Row], pk: int, duration: timedelta, **values: Any
) -> Row | None:
    """Lease the row `pk` of `queryset` and set `values` on it. Return None if it is missing or has an active lease."""
    now = timezone.now()
    row_queryset = queryset.filter(pk=pk)
    claimed_count = row_queryset.exclude(leased_until__gt=now).update(
        lease=uuid.uuid4().hex, leased_until=now + duration, **values
    )
    return row_queryset.get() if claimed_count else None


def claim_oldest_job[Row: Model](
    jobs: QuerySet[Row], duration: timedelta, *, job_id: int | None
) -> Row | None:
    """Lease the job `job_id`, or else the oldest of `jobs` without an active lease, and increment its `attempts`."""
    candidates = jobs.filter(pk=job_id) if job_id else jobs
    for pk in candidates.exclude(leased_until__gt=timezone.now()).order_by("pk").values_list("pk", flat=True):
        if job := claim_lease(jobs, pk, duration, attempts=F("attempts") + 1):
            return job
    return None


def renew_lease(queryset: QuerySet[Any], row: Any, duration: timedelta) -> None:
    """Extend the lease on `row`, or raise LeaseLost if its token changed or it has left `queryset`.

    Inside a transaction, the update locks the row, so the lease stays valid until the commit.
    """
    leased_until = timezone.now() + duration
    with transaction.atomic(savepoint=False):
        renewed_count = queryset.filter(pk=row.pk, lease=row.lease).update(leased_until=leased_until)
    if not renewed_count:
        raise LeaseLost
    row.leased_until = leased_until
