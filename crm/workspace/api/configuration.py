"""API views of the workspace configuration: members, spaces, secrets and channels."""

from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.generics import GenericAPIView, get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.preconditions import ConditionalUpdateMixin
from crm.workspace.api import serializers
from crm.workspace.api.connection_checks import CheckReportSerializer
from crm.workspace.api.permissions import IsAdmin, IsAdminOrReadOnly, get_request_member
from crm.workspace.channels.connection_check import check_channel
from crm.workspace.models import AuditEntry, Channel, Member, Secret, Space
from crm.workspace.services import credentials, spaces
from crm.workspace.services.members import save_member

id_or_name_schema = extend_schema(
    parameters=[OpenApiParameter("id", str, "path", description="The id, or the username, key or name.")]
)


class IdOrNameLookupMixin(GenericAPIView):
    lookup_value_regex = r"[\w.@+ -]+"
    name_field = "name"

    def get_object(self) -> Any:
        identifier = self.kwargs["pk"]
        return get_object_or_404(
            self.get_queryset(), **{"pk" if identifier.isdecimal() else self.name_field: identifier}
        )


@extend_schema_view(
    retrieve=id_or_name_schema,
    update=id_or_name_schema,
    partial_update=id_or_name_schema,
    destroy=id_or_name_schema,
)
class ConfigurationViewSet(ConditionalUpdateMixin, IdOrNameLookupMixin, viewsets.ModelViewSet):
    permission_classes: Any = [IsAdminOrReadOnly]
    save_object: Callable[..., Any]
    delete_object: Callable[..., Any]

    def perform_create(self, serializer: Any) -> None:
        row_id = serializer.instance and serializer.instance.pk
        serializer.instance = self.save_object(
            values=serializer.validated_data, actor=get_request_member(self.request), row_id=row_id
        )

    perform_update = perform_create

    def perform_destroy(self, instance: Any) -> None:
        self.delete_object(row_id=instance.pk, actor=get_request_member(self.request))


class MemberViewSet(ConfigurationViewSet):
    """The workspace's members. DELETE deactivates."""

    queryset = Member.objects.select_related("manager", "successor").prefetch_related("spaces")
    serializer_class = serializers.MemberSerializer
    filterset_fields = ["username", "email", "role", "is_active"]
    name_field = "username"

    def save_object(self, *, values: dict[str, Any], actor: Member, row_id: int | None) -> Member:
        return save_member(values=values, actor=actor, member_id=row_id, now=timezone.now())

    def delete_object(self, *, row_id: int, actor: Member) -> None:
        self.save_object(values={"is_active": False}, actor=actor, row_id=row_id)


class SpaceViewSet(ConfigurationViewSet):
    """The spaces that the caller sees."""

    queryset = Space.objects.none()
    serializer_class = serializers.SpaceSerializer
    filterset_fields = ["key"]
    name_field = "key"
    save_object = staticmethod(spaces.save_space)
    delete_object = staticmethod(spaces.delete_space)

    def get_queryset(self) -> QuerySet[Space]:
        return spaces.get_visible_spaces(get_request_member(self.request))


class SharedResourceViewSet(ConfigurationViewSet):
    filterset_fields = ["name"]

    def get_queryset(self) -> QuerySet[Any]:
        queryset: Any = super().get_queryset().select_related("made_by").prefetch_related("shared_with")
        return queryset.usable_by(self.request.user)


class SecretViewSet(SharedResourceViewSet):
    """The secrets that the caller may use. A value is never sent back."""

    queryset = Secret.objects.defer("value")
    serializer_class = serializers.SecretSerializer
    save_object = staticmethod(credentials.save_secret)
    delete_object = staticmethod(credentials.delete_secret)


class ChannelViewSet(SharedResourceViewSet):
    """The chat channels that the caller may use. An address is never sent back."""

    queryset = Channel.objects.defer("url")
    serializer_class = serializers.ChannelSerializer
    save_object = staticmethod(credentials.save_channel)
    delete_object = staticmethod(credentials.delete_channel)

    @id_or_name_schema
    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def test(self, request: Request, pk: str) -> Response:
        """Post a test message."""
        credentials.send_test_message(row_id=self.get_object().pk, actor=get_request_member(request))
        return Response(status=204)

    @id_or_name_schema
    @extend_schema(request=None, responses=CheckReportSerializer)
    @action(detail=True, methods=["post"])
    def check(self, request: Request, pk: str) -> Response:
        """Verify the URL and the credentials without posting a message."""
        return Response(CheckReportSerializer(check_channel(channel=self.get_object())).data)


class AuditViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Changes to the configuration."""

    permission_classes = [IsAdmin]
    queryset = AuditEntry.objects.all()
    serializer_class = serializers.AuditEntrySerializer
    filterset_fields = ["member", "action", "subject"]
