from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import StrictModelSerializer
from crm.files.models import FileReference
from crm.workspace.api.permissions import get_request_member
from runs.api.files import FileLinkSerializer
from runs.api.replays import (
    build_replay_response,
    document_bulk_replay,
    document_single_replay,
    parse_replay_request,
    replay_bulk_selection,
)
from runs.jobs.replays import DELIVERY_SCOPE, ReplayDeliveriesHandler
from runs.models import Run
from runs.permissions import hide_responses
from runs.services.replay import replay_deliveries, replay_delivery
from webhooks.filters import DeliveryFilter
from webhooks.models import Delivery, DeliveryStatus


class DeliverySerializer(StrictModelSerializer):
    status = serializers.SerializerMethodField()
    runs = serializers.ListField(source="run_ids", child=serializers.IntegerField())
    files = serializers.SerializerMethodField()

    class Meta:
        model = Delivery
        fields = [
            *("id", "webhook", "status", "key", "method", "caller", "body", "query", "headers", "response"),
            *("runs", "files", "received_at", "replayed_at", "finished_at"),
        ]

    @extend_schema_field(serializers.ChoiceField(DeliveryStatus.choices))
    def get_status(self, delivery: Delivery) -> str:
        return delivery.get_effective_status(timezone.now()).value

    @extend_schema_field(FileLinkSerializer(many=True))
    def get_files(self, delivery: Any) -> Any:
        context = {"route_name": "api-delivery-file", "owner_id": delivery.pk}
        return FileLinkSerializer(delivery.stored_files, many=True, context=context).data


class DeliveryViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = Delivery.objects.none()
    serializer_class = DeliverySerializer
    filterset_class = DeliveryFilter
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> QuerySet[Any]:
        return Delivery.objects.visible_to(get_request_member(self.request)).order_by("-received_at", "-pk")

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        if args:
            deliveries = args[0] if kwargs.get("many") else [args[0]]
            self._attach_run_ids(deliveries)
            self._attach_files(deliveries)
            hide_responses(deliveries, get_request_member(self.request))
        return super().get_serializer(*args, **kwargs)

    @document_single_replay
    @action(["post"], detail=True)
    def replay(self, request: Request, pk: str) -> Response:
        """Offer the delivery again to the webhook's agents that are on and that the caller may edit."""
        return build_replay_response(
            replay_delivery(delivery=self.get_object(), replay=parse_replay_request(request))
        )

    @document_bulk_replay("deliveries_replay_set")
    @action(["post"], detail=False, url_path="replay", url_name="replay-set")
    def replay_set(self, request: Request) -> Response:
        """Replay the deliveries that `ids` and the filters pick, leaving out what already succeeded."""
        return replay_bulk_selection(
            self,
            ReplayDeliveriesHandler,
            DELIVERY_SCOPE,
            lambda deliveries, replay: replay_deliveries(deliveries=deliveries, replay=replay),
        )

    def _attach_files(self, deliveries: list[Any]) -> None:
        deliveries_by_id = {delivery.pk: delivery for delivery in deliveries}
        for delivery in deliveries:
            delivery.stored_files = []
        references = FileReference.objects.owned_by(Delivery, deliveries_by_id)
        for reference in references.select_related("file").order_by("pk"):
            deliveries_by_id[reference.owner_id].stored_files.append(reference.file)

    def _attach_run_ids(self, deliveries: list[Any]) -> None:
        run_ids: dict[int | None, list[int]] = {delivery.pk: [] for delivery in deliveries}
        runs = Run.objects.visible_to(get_request_member(self.request)).filter(
            delivery_id__in=run_ids, dry_run=False
        )
        for delivery_id, pk in sorted(runs.values_list("delivery_id", "pk")):
            run_ids[delivery_id].append(pk)
        for delivery in deliveries:
            delivery.run_ids = run_ids[delivery.pk]
