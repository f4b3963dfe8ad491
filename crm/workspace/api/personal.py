"""The caller's own profile, keys and inbox."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema
from rest_framework import generics, mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from crm.workspace.api import serializers
from crm.workspace.api.permissions import HasApiKey, get_request_member
from crm.workspace.models import ApiKey, Member, Notification
from crm.workspace.services import api_keys, notifications
from crm.workspace.services.members import save_profile


class ProfileView(generics.RetrieveUpdateAPIView):
    """The member whose key this is. Only `timezone`, `away_until` and `email_notifications` can be changed here."""

    permission_classes = [HasApiKey]
    serializer_class = serializers.ProfileSerializer

    def get_object(self) -> Member:
        return get_request_member(self.request)

    def perform_update(self, serializer: Any) -> None:
        serializer.instance = save_profile(member=self.get_object(), values=serializer.validated_data)


class ApiKeyViewSet(mixins.CreateModelMixin, mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet):
    """The caller's keys; for an admin, everyone's. DELETE revokes."""

    permission_classes = [HasApiKey]
    queryset = ApiKey.objects.none()

    def get_serializer_class(self) -> Any:
        return serializers.NewApiKeySerializer if self.action == "create" else serializers.ApiKeySerializer

    def get_queryset(self) -> QuerySet[ApiKey]:
        return api_keys.get_visible_keys(get_request_member(self.request))

    def perform_create(self, serializer: Any) -> None:
        raw_key = api_keys.issue_key(member=get_request_member(self.request), **serializer.validated_data)
        serializer.instance = api_keys.find_key(raw_key)
        serializer.instance.key = raw_key

    def perform_destroy(self, instance: ApiKey) -> None:
        api_keys.revoke_key(key_id=instance.pk, actor=get_request_member(self.request), now=timezone.now())


class NotificationFilter(filters.FilterSet):
    run = filters.NumberFilter("run_id")
    unread = filters.BooleanFilter("read_at", "isnull")

    class Meta:
        model = Notification
        fields = ["subject"]


class NotificationViewSet(viewsets.ReadOnlyModelViewSet):
    """The caller's inbox."""

    permission_classes = [HasApiKey]
    queryset = Notification.objects.none()
    serializer_class = serializers.NotificationSerializer
    filterset_class = NotificationFilter

    def get_queryset(self) -> QuerySet[Notification]:
        return get_request_member(self.request).notifications.all()

    @extend_schema(request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    def read(self, request: Request, pk: str) -> Response:
        """Mark one message as read."""
        notifications.mark_notifications_read(
            notifications=self.get_queryset().filter(pk=self.get_object().pk), now=timezone.now()
        )
        return Response(status=204)

    @extend_schema(request=None, responses={204: None})
    @action(detail=False, methods=["post"], url_path="read-all")
    def read_all(self, request: Request) -> Response:
        """Mark every message as read."""
        notifications.mark_notifications_read(notifications=self.get_queryset(), now=timezone.now())
        return Response(status=204)
