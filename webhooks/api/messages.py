from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers, viewsets

from common.api.serializers import JsonValueField, StrictModelSerializer
from crm.workspace.api.permissions import get_request_member
from webhooks.filters import ReceivedMessageFilter
from webhooks.models import DeliveryStatus, ReceivedMessage


class ReceivedMessageSerializer(StrictModelSerializer):
    id = serializers.IntegerField(source="pk", help_text="Also the id of its delivery.")
    mailbox = serializers.IntegerField(source="delivery.webhook.mailbox_id")
    status = serializers.SerializerMethodField()
    message = JsonValueField(source="delivery.body", help_text="The `message` input of its runs.")
    received_at = serializers.DateTimeField(source="delivery.received_at")

    class Meta:
        model = ReceivedMessage
        fields = ["id", "mailbox", "kind", "status", "skip_reason", "message", "received_at"]

    @extend_schema_field(serializers.ChoiceField(DeliveryStatus.choices))
    def get_status(self, message: ReceivedMessage) -> str:
        return message.delivery.get_effective_status(timezone.now()).value


class ReceivedMessageViewSet(viewsets.ReadOnlyModelViewSet):
    """The mail of the mailboxes that the caller may use. `deliveries/ID/` has a message's runs, files and replay."""

    queryset = ReceivedMessage.objects.none()
    serializer_class = ReceivedMessageSerializer
    filterset_class = ReceivedMessageFilter
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> QuerySet[Any]:
        messages = ReceivedMessage.objects.visible_to(get_request_member(self.request))
        return messages.select_related("delivery__webhook").order_by("-pk")
