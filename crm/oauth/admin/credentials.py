from collections.abc import Iterable
from dataclasses import asdict
from typing import Any
from urllib.parse import urlencode, urlsplit

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.html import format_html

from common.errors import format_error
from crm.oauth import connecting, services
from crm.oauth.models import ENCRYPTED_FIELDS, Credential, CredentialStatus, Grant
from crm.oauth.presets import PRESETS
from crm.workspace.admin.base import AdminRequest, render_page
from crm.workspace.admin.columns import render_post_buttons, render_with_note
from crm.workspace.admin.configuration import OwnedResourceAdmin
from crm.workspace.admin.forms import SharedResourceForm, WordListField, build_write_only_field
from crm.workspace.admin.model_admin import EmptyState
from crm.workspace.admin.return_url import get_return_url
from crm.workspace.models import Member

RETURN_URL_SESSION_KEY = "credential_return_url"


class CredentialForm(SharedResourceForm):
    write_only = "client_secret"
    field_order = [
        *("name", "grant", "client_id", "client_secret", "scopes", "hosts"),
        *("authorization_url", "token_url", "client_authentication", "refresh_token"),
    ]
    client_secret = build_write_only_field(
        "Client secret", "It is encrypted, and never shown again.", required=False, max_length=2000
    )
    refresh_token = build_write_only_field(
        "Refresh token", "Only if you already have one. Connect obtains it otherwise.", required=False
    )
    scopes = WordListField(required=False, help_text="One a line. Reconnect after changing them.")
    hosts = WordListField(
        widget=forms.Textarea({"rows": 2, "placeholder": "api.example.com"}),
        help_text="The access token is sent nowhere else. One host a line; *.example.com covers its subdomains. "
        "A new host disconnects an account that another member connected.",
    )

    class Meta(SharedResourceForm.Meta):
        model = Credential
        fields = [
            *("name", "grant", "client_id", "scopes", "hosts", "authorization_url", "token_url"),
            *("client_authentication", "shared_with_all", "shared_with"),
        ]
        help_texts = SharedResourceForm.Meta.help_texts | {
            "name": "What a step or a mailbox calls it, such as google.",
            "authorization_url": "Not needed for the client credentials grant.",
            "token_url": "Changing it, the client ID or the grant disconnects the account.",
        }


@admin.register(Credential)
class CredentialAdmin(OwnedResourceAdmin):
    url_prefix = "credentials"
    title = "Credentials"
    object_name = "credential"
    intro = (
        "OAuth2 connections for steps and mailboxes. Their tokens are encrypted and refreshed automatically."
    )
    empty_state = EmptyState(
        "No credentials yet.", "Add one to call Google, Microsoft, Slack or any OAuth2 API.", "passkey"
    )
    delete_warning = "Its tokens are deleted here. To end the grant too, remove the app at the provider."
    form = CredentialForm
    prefillable_fields = ["name"]
    change_form_template = "oauth/credential_form.html"
    save_service = staticmethod(services.save_credential)
    delete_service = staticmethod(services.delete_credential)
    list_display = ["name", "display_status", "display_hosts", "display_sharing", "display_buttons"]
    summary_fields = ["display_hosts", "display_sharing"]
    # For the form's template.
    presets = PRESETS
    redirect_uri = property(lambda _self: connecting.get_redirect_uri())

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("callback/", self.callback_view, "callback", builds=True),
            self.build_path("<int:pk>/connect/", self.connect_view, "connect", post_only=True),
            *super().get_urls(),
        ]

    def connect_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        credential = self.get_visible_object(request, pk=pk)
        if credential.grant == Grant.CLIENT_CREDENTIALS:
            connecting.connect_client(credential=credential, actor=request.user)
            messages.success(request, f"{credential} is connected.")
            return redirect(get_return_url(request) or self.get_url("changelist"))
        request.session[RETURN_URL_SESSION_KEY] = get_return_url(request)
        url = connecting.start_authorization(
            credential=credential, actor=request.user, session=request.session
        )
        context = {
            "title": f"Connect {credential}",
            "breadcrumbs": self.get_breadcrumbs(),
            "authorization_url": url,
            "provider_host": urlsplit(url).hostname,
        }
        response = render_page(request, "oauth/redirect.html", context)
        # The policy `form-action 'self'` forbids answering a form with a redirect to another site.
        response["Refresh"] = f"0; url={url}"
        return response

    def callback_view(self, request: AdminRequest) -> HttpResponse:
        try:
            credential = connecting.complete_authorization(
                query=request.GET, actor=request.user, session=request.session
            )
        except ValidationError as error:
            messages.error(request, format_error(error))
        else:
            messages.success(request, f"{credential} is connected.")
            if credential.refresh_at and not credential.refresh_token:
                messages.warning(
                    request,
                    "The provider issued no refresh token, so the connection ends when the access token expires. "
                    "Add its scope for offline access, and reconnect.",
                )
        return redirect(request.session.pop(RETURN_URL_SESSION_KEY, "") or self.get_url("changelist"))

    def get_changeform_initial_data(self, request: AdminRequest) -> dict[str, Any]:
        preset = PRESETS.get(request.GET.get("preset", ""))
        return (asdict(preset) if preset else {}) | super().get_changeform_initial_data(request)

    def response_add(self, request: AdminRequest, obj: Any) -> HttpResponse:
        messages.success(request, f"{obj} was saved. Now press Connect.")
        query = f"?{urlencode({'next': url})}" if (url := get_return_url(request)) else ""
        return redirect(self.get_object_url(obj) + query)

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        queryset = super().get_queryset(request).defer(*ENCRYPTED_FIELDS)
        return queryset.select_related("made_by", "connected_by")

    def get_listed_members(self, resource: Credential) -> Iterable[Member]:
        members = dict.fromkeys([resource.made_by, *resource.shared_with.all()])
        return [member for member in members if member and not member.is_admin]

    @admin.display(description="Status", ordering="status")
    def display_status(self, credential: Credential) -> str:
        tones: dict[str, str] = {
            CredentialStatus.CONNECTED: "nd-strong",
            CredentialStatus.REVOKED: "nd-error",
        }
        label = format_html(
            '<span class="{}">{}</span>', tones.get(credential.status, ""), credential.get_status_display()
        )
        is_connected = credential.status == CredentialStatus.CONNECTED and credential.connected_by is not None
        return render_with_note(label, f"by {credential.connected_by}" if is_connected else "")

    @admin.display(description="Sent only to")
    def display_hosts(self, credential: Credential) -> str:
        return ", ".join(credential.hosts)

    @admin.display(description="")
    def display_buttons(self, credential: Any) -> str:
        label = "Connect" if credential.status == CredentialStatus.NOT_CONNECTED else "Reconnect"
        button = (label, self.get_object_url(credential, "connect"))
        return render_post_buttons(button) if credential.is_editable else ""
