"""The admin of received messages."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import URLPattern
from django.utils import timezone

from crm.mail.models import Mailbox
from crm.workspace.admin.base import AdminRequest, render_page
from crm.workspace.admin.columns import render_with_note
from crm.workspace.admin.model_admin import EmptyState, ReadOnlyModelAdmin
from crm.workspace.templatetags.components import format_timestamp, render_badge
from webhooks.admin.deliveries import build_delivery_context
from webhooks.filters import ReceivedMessageFilter
from webhooks.models import MailCursor, ReceivedMessage


@admin.register(ReceivedMessage)
class ReceivedMessageAdmin(ReadOnlyModelAdmin):
    url_prefix = "messages"
    title = "Received mail"
    object_name = "message"
    intro = "What arrived in the mailboxes that you may use."
    empty_state = EmptyState("No mail yet.", "New mail shows up here once a mailbox has an IMAP URL.", "mail")
    change_list_template = "webhooks/message_list.html"
    filterset_class = ReceivedMessageFilter
    list_display = ["display_subject", "sender", "display_mailbox", "display_received_at", "display_status"]
    search_fields = ["sender", "subject"]
    ordering = ["-pk"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("<int:pk>/", self.change_view, "change"),
        ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        messages = super().get_queryset(request).select_related("delivery__webhook")
        return messages.defer("delivery__body", "delivery__webhook__token", "delivery__webhook__secret")

    def get_filterset(self, request: AdminRequest, queryset: QuerySet[Any]) -> Any:
        filterset: Any = super().get_filterset(request, queryset)
        choices = Mailbox.objects.usable_by(request.user).order_by("name").values_list("pk", "name")
        filterset.form.fields["mailbox"] = forms.ChoiceField(choices=[("", "Any"), *choices], required=False)
        return filterset

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        failing_cursors = (
            MailCursor.objects.visible_to(request.user).filter_failing().select_related("mailbox")
        )
        return super().changelist_view(request, {"failing_cursors": failing_cursors})

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        message = self.get_visible_object(request, **lookup)
        context = {
            "title": str(message),
            "breadcrumbs": self.get_breadcrumbs(),
            "received_message": message,
            "content": message.delivery.body,
            **build_delivery_context(request, message.delivery),
        }
        return render_page(request, "webhooks/message.html", context)

    @admin.display(description="Subject")
    def display_subject(self, message: ReceivedMessage) -> str:
        return str(message)

    @admin.display(description="Mailbox")
    def display_mailbox(self, message: ReceivedMessage) -> str:
        return message.delivery.webhook.name

    @admin.display(description="When")
    def display_received_at(self, message: ReceivedMessage) -> str:
        return format_timestamp(message.delivery.received_at, "j M Y, H:i")

    @admin.display(description="Status")
    def display_status(self, message: ReceivedMessage) -> str:
        status = message.delivery.get_effective_status(timezone.now())
        return render_with_note(render_badge(status.label), message.skip_reason)
