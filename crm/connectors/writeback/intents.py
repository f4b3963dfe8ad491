"""Recording a write's intent before it is sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from common.polling import poll_until
from crm.connectors.errors import CrmError, CrmOutcomeUnknown, CrmUnavailable, InvalidTokenError
from crm.connectors.models import Connection, Push, PushState
from crm.connectors.sync import health
from crm.connectors.sync.pending_writes import PUSH_TIMEOUT, get_unfinished_pushes

CONFLICT_TIMEOUT_SECONDS = 20
# For this long, an identical request continues with a creation that was never reported as successful.
RESUME_PERIOD = timedelta(days=1)


@dataclass
class CreationRequest:
    """A creation from a page or the API. Its push is keyed by its values until it succeeds."""

    # The push's key after success. Only a request with the same values and request id has the same one.
    completed_key: str
    # The identical push in progress, whose result this request waits for.
    awaited_push_id: int = 0


def build_in_doubt_error(connection: Connection, kind: str) -> CrmError:
    return CrmError(
        f"It is not known whether {connection.label} created this {kind}, so it needs a review "
        "and is not sent again. If the next sync finds it, a retry goes on with it. "
        f"If it is not in {connection.label}, an admin can say so on the connection's page."
    )


def record_intent(connection: Connection, request: CreationRequest | None, **intent: Any) -> Push:
    """Writes to one record, and upserts of one key, are serialized, so that their responses are saved in order."""
    if push := poll_until(
        lambda: _try_record_intent(connection, Push(connection=connection, **intent), request),
        CONFLICT_TIMEOUT_SECONDS,
    ):
        if push.state == PushState.IN_DOUBT:
            raise build_in_doubt_error(connection, push.kind)
        return push
    raise CrmUnavailable(
        f"Another write to this record in {connection.label} has not finished.", retry_after=30
    )


@transaction.atomic
def _try_record_intent(connection: Connection, push: Push, request: CreationRequest | None) -> Push | None:
    connection.acquire_lock()
    push.started_at = timezone.now()
    if request and (completed_push := _find_completed_creation(push, request)):
        return completed_push
    previous_push = Push.objects.filter(key=push.key).first()
    if request and previous_push and _is_in_progress(previous_push, push):
        request.awaited_push_id = previous_push.pk
        return None
    if previous_push and not previous_push.remote_id:
        set_push_state(previous_push, PushState.IN_DOUBT)
        return previous_push
    if push.remote_id or push.match:
        conflict_filter = {"remote_id": push.remote_id} if push.remote_id else {"match": push.match}
        for other_push in (
            get_unfinished_pushes(connection).filter(kind=push.kind, **conflict_filter).exclude(key=push.key)
        ):
            if _is_in_progress(other_push, push):
                return None
            if not other_push.remote_id:
                set_push_state(other_push, PushState.IN_DOUBT)
                return other_push
    if previous_push:
        push.remote_id = push.remote_id or previous_push.remote_id
        # The push gets a new id, so that a concurrent sync detects the write.
        previous_push.delete()
    push.save()
    return push


def _is_in_progress(other_push: Push, push: Push) -> bool:
    return other_push.state == PushState.SENDING and other_push.started_at > push.started_at - PUSH_TIMEOUT


def _find_completed_creation(push: Push, request: CreationRequest) -> Push | None:
    """Also deletes the finished pushes with these keys that no longer identify the requested record."""
    related = Q(key__in=[push.key, request.completed_key]) | Q(pk=request.awaited_push_id)
    for previous_push in Push.objects.filter(related, state=PushState.DONE):
        is_mirrored = push.connection.mirrors.filter(
            kind=previous_push.kind, remote_id=previous_push.remote_id
        ).exists()
        is_resumable = previous_push.key == push.key
        if not is_mirrored or (is_resumable and previous_push.started_at < push.started_at - RESUME_PERIOD):
            previous_push.delete()
        elif not is_resumable:
            return previous_push
    return None


def set_push_state(push: Push, state: PushState) -> None:
    push.state = state
    with transaction.atomic(savepoint=False):
        Push.objects.filter(pk=push.pk).update(state=state, remote_id=push.remote_id)


@contextmanager
def record_send_failure(push: Push) -> Iterator[None]:
    """On an error, mark `push` as in doubt if its outcome is unknown, and otherwise discard it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CrmOutcomeUnknown) or not isinstance(error, CrmError):
            set_push_state(push, PushState.IN_DOUBT)
            if not push.remote_id:
                raise build_in_doubt_error(push.connection, push.kind) from error
            raise
        discard_intent(push, error)
        raise


@transaction.atomic
def discard_intent(push: Push, error: Exception | None = None) -> None:
    push.connection.acquire_lock()
    Push.objects.filter(pk=push.pk).delete()
    if (
        isinstance(error, InvalidTokenError)
        and Connection.objects.exclude_disconnected().filter(pk=push.connection_id).exists()
    ):
        health.record_failure(push.connection, error, timezone.now())
