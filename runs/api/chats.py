from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import StrictModelSerializer, StrictSerializer, get_validated_data
from crm.workspace.api.permissions import get_request_member
from runs.ai.chat import proposals
from runs.ai.chat.service import add_member_message, advance_chat, delete_chat
from runs.models import Chat, ChatEntry


class ChatEntrySerializer(StrictModelSerializer):
    class Meta:
        model = ChatEntry
        fields = ["id", "kind", "text", "detail", "outcome", "created_at"]


class ChatSerializer(StrictModelSerializer):
    class Meta:
        model = Chat
        fields = ["id", "title", "updated_at"]


class ChatWithEntriesSerializer(ChatSerializer):
    entries = ChatEntrySerializer(many=True)

    class Meta(ChatSerializer.Meta):
        fields = [*ChatSerializer.Meta.fields, "entries"]


class ChatMessageSerializer(StrictSerializer):
    text = serializers.CharField()


class ChatConfirmSerializer(StrictSerializer):
    entry = serializers.IntegerField(min_value=1, help_text="The id of a proposal.")
    enabled = serializers.BooleanField(
        required=False, help_text="Left out, an agent's switch stays as it is."
    )


class ChatViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, viewsets.GenericViewSet
):
    """The caller's own chats."""

    queryset = Chat.objects.none()

    def get_queryset(self) -> QuerySet[Chat]:
        return (
            self.queryset
            if getattr(self, "swagger_fake_view", False)
            else get_request_member(self.request).chats.all()
        )

    def get_serializer_class(self) -> Any:
        return ChatSerializer if self.action == "list" else ChatWithEntriesSerializer

    def perform_destroy(self, instance: Chat) -> None:
        delete_chat(chat=instance)

    @extend_schema(request=ChatMessageSerializer)
    def create(self, request: Request) -> Response:
        """Start a chat, and wait for the model to finish."""
        return Response(self._send_message(None), status=201)

    @extend_schema(request=ChatMessageSerializer)
    @action(detail=True, methods=["post"])
    def messages(self, request: Request, pk: str) -> Response:
        """Add a message to the chat, and wait for the model to finish."""
        return Response(self._send_message(self.get_object()))

    @extend_schema(request=ChatConfirmSerializer)
    @action(detail=True, methods=["post"])
    def confirm(self, request: Request, pk: str) -> Response:
        """Save a proposed agent, or start a proposed run. The entry's `outcome.webhook` identifies a new webhook."""
        chat = self.get_object()
        data = get_validated_data(ChatConfirmSerializer(data=request.data))
        entry = chat.entries.get(pk=data["entry"])
        proposals.confirm_proposal(entry=entry, now=timezone.now(), enabled=data.get("enabled"))
        return Response(self.get_serializer(chat).data)

    def _send_message(self, chat: Chat | None) -> Any:
        text = get_validated_data(ChatMessageSerializer(data=self.request.data))["text"]
        member = get_request_member(self.request)
        chat = add_member_message(member=member, text=text, now=timezone.now(), chat=chat)
        while advance_chat(chat=chat, now=timezone.now()):
            pass
        return self.get_serializer(chat).data
