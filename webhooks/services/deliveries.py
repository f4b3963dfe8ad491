"""Storage of a `respond` step's response for the waiting request, and deletion of deliveries."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from common.db.batches import DELETE_BATCH_SIZE, delete_in_batches
from webhooks.models import Delivery, ReceivedEvent, Rejection
from webhooks.models.deliveries import UNFINISHED_STATUSES
from webhooks.signals import deliveries_deleting


@transaction.atomic
def store_response(*, delivery_id: int, status: int, headers: Mapping[str, Any], body: Any) -> bool:
    """Store the response unless the delivery has one, and return whether it was stored. `body` is text or a JSON
    value.
    """
    response = {"status": status, "headers": dict(headers), "body": body}
    return bool(Delivery.objects.filter(pk=delivery_id, response__isnull=True).update(response=response))


def delete_deliveries(*, deliveries: QuerySet[Delivery]) -> int:
    """Delete `deliveries` in short transactions, and return their count. Runs that need a payload get a copy."""
    deleted_count = 0
    while delivery_ids := list(deliveries.values_list("pk", flat=True)[:DELETE_BATCH_SIZE]):
        # Receivers lock agents, which should precede deliveries. The second signal only covers runs created meanwhile.
        deliveries_deleting.send(Delivery, delivery_ids=delivery_ids)
        with transaction.atomic():
            batch = deliveries.filter(pk__in=delivery_ids).only("pk")
            locked_ids = list(batch.select_for_update().order_by("pk").values_list("pk", flat=True))
            deliveries_deleting.send(Delivery, delivery_ids=locked_ids)
            deleted_count += batch.filter(pk__in=locked_ids).delete()[1].get(Delivery._meta.label, 0)
    return deleted_count


def purge_deliveries(*, now: datetime) -> int:
    """Delete expired deliveries and rejections, and return their count. Unfinished deliveries are kept."""
    cutoff = now - timedelta(days=settings.NIGHTDESK_KEEP_DELIVERIES_DAYS)
    finished_deliveries = Delivery.objects.filter(received_at__lt=cutoff).exclude(
        status__in=UNFINISHED_STATUSES
    )
    delete_in_batches(ReceivedEvent.objects.filter(received_at__lt=cutoff))
    return delete_deliveries(deliveries=finished_deliveries) + delete_in_batches(
        Rejection.objects.filter(received_at__lt=cutoff)
    )
