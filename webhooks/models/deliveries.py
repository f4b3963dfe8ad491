from datetime import datetime, timedelta
from typing import Any, Self

from django.db import models
from django.db.models import Q

from common.db.batches import build_length_field
from common.db.fields import JsonTextField
from common.db.primary_keys import FastPrimaryKeyMixin
from crm.workspace.models import Member
from webhooks.models.webhooks import Webhook

# A delivery that is working for longer than this is reported as failed. Its runs continue and may still update its
# status.
DELIVERY_TIMEOUT = timedelta(minutes=30)
# The `method` of a delivery whose `body` is a received email.
MAIL_METHOD = "IMAP"


class DeliveryStatus(models.TextChoices):
    STORED = "stored", "Stored"
    HELD = "held", "Held"
    WORKING = "working", "Working"
    # All of its unfinished runs are waiting: in a step, for a limit, or for their agent to be enabled.
    WAITING = "waiting", "Waiting"
    RAN = "ran", "Ran"
    FAILED = "failed", "Needs a look"


IN_FLIGHT_STATUSES = [DeliveryStatus.WORKING, DeliveryStatus.WAITING]
UNFINISHED_STATUSES = [*IN_FLIGHT_STATUSES, DeliveryStatus.HELD]


def _build_recent_filter(now: datetime) -> Q:
    return Q(received_at__gt=now - DELIVERY_TIMEOUT) | Q(replayed_at__gt=now - DELIVERY_TIMEOUT)


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def visible_to(self, member: Member) -> Self:
        return self if member.is_admin else self.filter(webhook__in=Webhook.objects.usable_by(member))

    def select_ids_by_key(self, key: str) -> models.QuerySet[Any, int]:
        # The index on `key` starts with `webhook`, so the condition on it prevents a table scan.
        return self.filter(webhook__in=Webhook.objects.all(), key=key).values_list("pk", flat=True)

    def filter_unfinished(self) -> Self:
        return self.filter(status__in=UNFINISHED_STATUSES)

    def filter_in_flight(self, now: datetime) -> Self:
        """The deliveries that count towards `max_in_flight`."""
        return self.filter(_build_recent_filter(now), status__in=IN_FLIGHT_STATUSES)

    def filter_held(self) -> Self:
        return self.filter(status=DeliveryStatus.HELD)

    def filter_by_effective_status(self, status: str, now: datetime) -> Self:
        """The deliveries for which `get_effective_status(now)` equals `status`."""
        working = Q(status=DeliveryStatus.WORKING)
        recent = _build_recent_filter(now)
        if status == DeliveryStatus.WORKING:
            return self.filter(working & recent)
        if status == DeliveryStatus.FAILED:
            return self.filter(Q(status=status) | (working & ~recent))
        return self.filter(status=status)


class Delivery(FastPrimaryKeyMixin, models.Model):
    """One authenticated request. It is stored as working; routing and its runs determine the final status.

    While its webhook is paused it is stored as held, with `routed` set so that the router skips it.
    """

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_index=False)
    # The sender's id for this delivery.
    key = models.CharField(max_length=200, null=True)
    method = models.CharField(max_length=10, default="POST")
    caller = models.CharField(max_length=64, blank=True)
    status = models.CharField(max_length=10, choices=DeliveryStatus, default=DeliveryStatus.WORKING)
    routed = models.BooleanField(default=False)
    received_at = models.DateTimeField(db_index=True)
    replayed_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    size = build_length_field("body")
    # The output of the first `respond` step: status, headers and body.
    response = JsonTextField(null=True)
    query = JsonTextField(default=dict)
    headers = JsonTextField(default=dict)
    body = JsonTextField(null=True)

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["webhook", "received_at"], name="deliveries_by_webhook"),
            models.Index(fields=["status", "received_at", "id", "webhook"], name="deliveries_by_status"),
            models.Index(fields=["webhook", "id"], condition=Q(routed=False), name="unrouted_deliveries"),
            models.Index(
                fields=["webhook", "status"],
                condition=Q(status__in=["working", "waiting"]),
                name="working_deliveries",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["webhook", "key"], condition=Q(key__isnull=False), name="one_delivery_per_key"
            )
        ]

    def __str__(self) -> str:
        return f"Delivery {self.pk}"

    @property
    def is_mail(self) -> bool:
        return self.method == MAIL_METHOD

    @property
    def input(self) -> dict[str, Any]:
        if self.is_mail:
            return {"message": self.body}
        return {"body": self.body, "query": self.query, "headers": self.headers, "method": self.method}

    @property
    def started_at(self) -> datetime:
        return self.replayed_at or self.received_at

    @property
    def duration(self) -> timedelta | None:
        return self.finished_at - self.started_at if self.finished_at else None

    def is_overdue(self, now: datetime) -> bool:
        return self.status == DeliveryStatus.WORKING and self.started_at <= now - DELIVERY_TIMEOUT

    def get_effective_status(self, now: datetime) -> DeliveryStatus:
        return DeliveryStatus.FAILED if self.is_overdue(now) else DeliveryStatus(self.status)
