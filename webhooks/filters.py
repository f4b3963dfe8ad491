"""The filters of the webhook, delivery, rejection and message lists, for the API and the admin."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from django_filters import rest_framework as filters

from webhooks.models import Delivery, DeliveryStatus, MessageKind
from webhooks.models.deliveries import DeliveryQuerySet
from webhooks.senders import SENDERS


class WebhookFilter(filters.FilterSet):
    slug = filters.CharFilter()
    auth = filters.ChoiceFilter(
        label="Check", choices=[(key, sender.label) for key, sender in SENDERS.items()], empty_label="Any"
    )
    listening = filters.BooleanFilter(label="Listening")


class ReceivedRequestFilter(filters.FilterSet):
    webhook = filters.NumberFilter(label="Webhook")
    since = filters.IsoDateTimeFilter("received_at", "gte", label="From")
    until = filters.IsoDateTimeFilter("received_at", "lt", label="Before")


class DeliveryFilter(ReceivedRequestFilter):
    """Add only filters that an index serves: the table has millions of rows."""

    status = filters.ChoiceFilter(
        label="Status", choices=DeliveryStatus.choices, method="filter_status", empty_label="Any"
    )
    key = filters.CharFilter(help_text="The sender's delivery id.", method="filter_key")

    def filter_status(self, deliveries: DeliveryQuerySet, _name: str, status: str) -> QuerySet[Delivery]:
        return deliveries.filter_by_effective_status(status, timezone.now())

    def filter_key(self, deliveries: DeliveryQuerySet, _name: str, key: str) -> QuerySet[Any]:
        return deliveries.filter(pk__in=Delivery.objects.select_ids_by_key(key))


class RejectionFilter(ReceivedRequestFilter):
    code = filters.NumberFilter(label="Answered with", min_value=100, max_value=599, decimal_places=0)


class ReceivedMessageFilter(filters.FilterSet):
    mailbox = filters.NumberFilter("delivery__webhook__mailbox", label="Mailbox")
    kind = filters.ChoiceFilter(label="Kind", choices=MessageKind.choices, empty_label="Any")
