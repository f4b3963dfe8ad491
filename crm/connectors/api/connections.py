from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.preconditions import ETagMixin
from common.api.serializers import StrictModelSerializer, StrictSerializer, get_validated_data
from crm.connectors.connection_check import check_crm
from crm.connectors.filters import ConnectionFilter
from crm.connectors.models import Connection, Push
from crm.connectors.services import (
    allow_creation_retry,
    check_token,
    connect_crm,
    count_mirrors,
    request_sync,
    update_connection,
)
from crm.connectors.sync.pending_writes import get_in_doubt_creations, get_record_title
from crm.workspace.api.connection_checks import CheckReportSerializer
from crm.workspace.api.permissions import IsAdmin, get_request_member, mark_read_only
from crm.workspace.models import Space
from webhooks.services import crm_subscriptions


class DoubtSerializer(StrictModelSerializer):
    title = serializers.SerializerMethodField()
    run = serializers.IntegerField(source="run_id", allow_null=True)

    class Meta:
        model = Push
        fields = ["id", "kind", "title", "run", "started_at"]

    def get_title(self, push: Push) -> str:
        return get_record_title(push.kind, push.values)


class AllowAgainSerializer(StrictSerializer):
    id = serializers.IntegerField(
        min_value=1, max_value=2**63 - 1, help_text="From the connection's `in_doubt`."
    )


class ConnectionSerializer(StrictModelSerializer):
    token = serializers.CharField(write_only=True, max_length=1000)
    base_url = serializers.CharField(required=False, allow_blank=True, allow_null=True, max_length=500)
    space = serializers.SlugRelatedField("key", queryset=Space.objects.all(), required=False, allow_null=True)
    webhook = serializers.IntegerField(source="webhook_id", read_only=True, allow_null=True)
    counts = serializers.SerializerMethodField()
    forbidden = serializers.SerializerMethodField(help_text="What the token may not read.")
    in_doubt = serializers.SerializerMethodField(help_text="Creations whose outcome is unknown.")

    class Meta:
        model = Connection
        read_only_fields = ["account_name", "status", "error", "warning", "synced_at", "next_sync_at"]
        fields = [
            *("id", "crm", "token", "base_url", "space", "takes_new_records"),
            *read_only_fields,
            *("counts", "forbidden", "in_doubt", "webhook"),
        ]
        validators: list[Any] = []

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        attrs["base_url"] = attrs.get("base_url") or ""
        for name in ("crm", "base_url") if self.instance else ():
            if (attrs.pop(name, None) or getattr(self.instance, name)) != getattr(self.instance, name):
                raise serializers.ValidationError(
                    {name: "This cannot change. Add another connection instead."}
                )
        return attrs

    def get_counts(self, connection: Connection) -> dict[str, int]:
        return count_mirrors(connection)

    def get_forbidden(self, connection: Connection) -> list[str]:
        return connection.get_catalog().forbidden

    @extend_schema_field(DoubtSerializer(many=True))
    def get_in_doubt(self, connection: Connection) -> Any:
        return DoubtSerializer(get_in_doubt_creations(connection, timezone.now()), many=True).data


class ConnectionViewSet(ETagMixin, viewsets.ModelViewSet):
    """Connected CRMs. POST tests the token and starts the first sync; DELETE keeps the records."""

    permission_classes = [IsAdmin]
    queryset = Connection.objects.exclude_disconnected().select_related("space").order_by("-id")
    serializer_class = ConnectionSerializer
    filterset_class = ConnectionFilter
    http_method_names = ["get", "post", "patch", "delete", "head", "options"]

    def perform_create(self, serializer: Any) -> None:
        member = get_request_member(self.request)
        serializer.instance = connect_crm(**serializer.validated_data, member=member, now=timezone.now())

    def perform_update(self, serializer: Any) -> None:
        values = serializer.validated_data
        member = get_request_member(self.request)
        update_connection(
            connection=serializer.instance,
            values=values,
            member=member,
            now=timezone.now(),
            precondition=self.check_if_match,
        )

    def perform_destroy(self, instance: Connection) -> None:
        crm_subscriptions.disconnect_crm(connection=instance, member=get_request_member(self.request))

    @extend_schema(request=None, responses={202: ConnectionSerializer})
    @action(detail=True, methods=["post"])
    def sync(self, request: Request, pk: str) -> Response:
        """Start a full sync. The status is `syncing` until it finishes."""
        connection = self.get_object()
        request_sync(connection=connection, now=timezone.now())
        return Response(self.get_serializer(connection).data, status=202)

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    @mark_read_only
    def test(self, request: Request, pk: str) -> Response:
        """Verify that the CRM accepts the token."""
        check_token(connection=self.get_object())
        return Response(status=204)

    @extend_schema(request=None, responses=CheckReportSerializer)
    @action(detail=True, methods=["post"])
    @mark_read_only
    def check(self, request: Request, pk: str) -> Response:
        """Read from the CRM as a sync does, and report what works and what is missing."""
        return Response(CheckReportSerializer(check_crm(connection=self.get_object())).data)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def webhook(self, request: Request, pk: str) -> Response:
        """Create a webhook for the CRM's events and, except with HubSpot, register it there."""
        crm_subscriptions.create_connection_webhook(
            connection=(connection := self.get_object()), member=get_request_member(request)
        )
        return Response(self.get_serializer(connection).data)

    @extend_schema(request=AllowAgainSerializer, responses={204: None})
    @action(detail=True, methods=["post"], url_path="allow-again")
    def allow_again(self, request: Request, pk: str) -> Response:
        """Confirm that the `in_doubt` creation `id` is not in the CRM, so that a retry of its run sends it."""
        data = get_validated_data(AllowAgainSerializer(data=request.data))
        push_id = data["id"]
        member = get_request_member(request)
        allow_creation_retry(connection=self.get_object(), push_id=push_id, member=member, now=timezone.now())
        return Response(status=204)
