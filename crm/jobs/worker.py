"""Runs a job in batches, under a lease that another worker can claim once it expires."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from datetime import timedelta
from functools import partial

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.db import transaction
from django.utils import timezone

from common.db.leases import LeaseLost, claim_oldest_job, renew_lease
from common.errors import format_error
from crm.jobs.handlers import JobHandler, create_handler
from crm.jobs.models import Job, JobStatus
from crm.workspace.models import Member

LEASE_DURATION = timedelta(seconds=20)
# For a batch that waits for an external service between renewals.
EXTERNAL_LEASE_DURATION = timedelta(minutes=3)
MAX_ATTEMPTS = 5


def claim_job(job_id: int | None = None) -> Job | None:
    return claim_oldest_job(Job.objects.filter_unfinished(), LEASE_DURATION, job_id=job_id)


def run_job(job: Job) -> None:
    """After an unexpected error the lease expires, and the job resumes from its last commit."""
    with suppress(LeaseLost):
        try:
            _process_batches(job)
        except (ValidationError, PermissionDenied, ObjectDoesNotExist) as error:
            finish_job(job, format_error(error))
        else:
            finish_job(job)


def _process_batches(job: Job) -> None:
    if job.attempts > MAX_ATTEMPTS:
        raise ValidationError(f"One batch was interrupted {MAX_ATTEMPTS} times. The server's log says why.")
    handler = create_handler(job)
    handler.renew_lease = partial(renew_lease, Job.objects.filter_unfinished(), job, EXTERNAL_LEASE_DURATION)
    while job.remaining_count and Job.objects.filter(pk=job.pk, status=JobStatus.RUNNING).exists():
        candidate_ids = job.selection.ids[job.position : job.position + handler.batch_size]
        _process_batch(job, handler, handler.select_batch(candidate_ids))


def _process_batch(job: Job, handler: JobHandler, ids: Sequence[int]) -> None:
    is_atomic = handler.is_atomic(ids)
    with transaction.atomic() if is_atomic else nullcontext():
        renew_lease(
            Job.objects.filter_unfinished(), job, LEASE_DURATION if is_atomic else EXTERNAL_LEASE_DURATION
        )
        member = Member.objects.get(pk=job.member_id)
        if not member.can_write:
            raise PermissionDenied(f"{member} may no longer make changes.")
        handler.process_batch(ids, member)
        with transaction.atomic(savepoint=False):
            renew_lease(Job.objects.filter_unfinished(), job, LEASE_DURATION)
            job.position += len(ids)
            job.outcomes = [asdict(entry) for entry in handler.report.entries]
            job.attempts = 0
            job.save(update_fields=["position", "outcomes", "attempts"])


@transaction.atomic
def finish_job(job: Job, error: str = "") -> None:
    renew_lease(Job.objects.filter_unfinished(), job, LEASE_DURATION)
    # Discards the outcomes of a batch that was rolled back.
    job.refresh_from_db(fields=["position", "outcomes"])
    job.status = JobStatus.FAILED if error else JobStatus.STOPPED if job.remaining_count else JobStatus.DONE
    job.error = error
    job.finished_at = timezone.now()
    job.save(update_fields=["status", "error", "finished_at"])
    create_handler(job).handle_finish()
