"""Secrets and channels: write-only values that are shared with members."""

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.html import format_html

from crm.workspace.admin import filters, forms
from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.columns import build_column, render_post_buttons
from crm.workspace.admin.configuration import SharedResourceAdmin
from crm.workspace.admin.connection_checks import render_check_report
from crm.workspace.admin.model_admin import EmptyState
from crm.workspace.channels.connection_check import check_channel
from crm.workspace.models import Channel, Secret
from crm.workspace.services import credentials


@admin.register(Secret)
class SecretAdmin(SharedResourceAdmin):
    url_prefix = "secrets"
    title = "Secrets"
    object_name = "secret"
    intro = (
        "Tokens and passwords for HTTP steps. "
        "They are encrypted, masked in logs and sent only to the hosts you list."
    )
    empty_state = EmptyState(
        "No secrets yet.",
        "Add one when an HTTP step needs a token, so that the token stays out of the agent.",
        "lock",
    )
    delete_warning = "A deleted secret's value cannot be recovered."
    form = forms.SecretForm
    filterset_class = filters.SharingFilter
    save_service = staticmethod(credentials.save_secret)
    delete_service = staticmethod(credentials.delete_secret)
    list_display = [
        "name",
        "display_placeholder",
        build_column("Sent only to", "hosts", ", ".join),
        "display_sharing",
    ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Secret]:
        return super().get_queryset(request).defer("value")

    @admin.display(description="In a step")
    def display_placeholder(self, secret: Secret) -> str:
        return format_html('<code class="whitespace-nowrap">{{secrets.{}}}</code>', secret.name)


@admin.register(Channel)
class ChannelAdmin(SharedResourceAdmin):
    url_prefix = "channels"
    title = "Channels"
    object_name = "channel"
    intro = "Chat rooms that a Notify step can post to."
    empty_state = EmptyState(
        "No channels yet.", "Add one to let agents post to Slack, Teams, Discord or another chat.", "campaign"
    )
    delete_warning = "A deleted channel's address cannot be recovered."
    form = forms.ChannelForm
    filterset_class = filters.SharingFilter
    save_service = staticmethod(credentials.save_channel)
    delete_service = staticmethod(credentials.delete_channel)
    list_display = ["name", "display_sharing", "display_buttons"]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Channel]:
        return super().get_queryset(request).defer("url")

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("<int:pk>/check/", self.check_view, "check", post_only=True),
            self.build_path("<int:pk>/test/", self.test_view, "test", post_only=True),
            *super().get_urls(),
        ]

    def check_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        report = check_channel(channel=Channel.objects.get(pk=pk))
        return render_check_report(request, report, breadcrumbs=self.get_breadcrumbs())

    def test_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        credentials.send_test_message(row_id=pk, actor=request.user)
        messages.success(request, "A test message was sent.")
        return redirect(self.get_url("changelist"))

    @admin.display(description="")
    def display_buttons(self, channel: Channel) -> str:
        return render_post_buttons(
            ("Check connection", self.get_object_url(channel, "check")),
            ("Send a test", self.get_object_url(channel, "test")),
        )
