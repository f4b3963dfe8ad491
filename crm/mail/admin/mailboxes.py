from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html

from crm.mail import mailboxes
from crm.mail.connection_check import check_mailbox, send_test_message
from crm.mail.models import Mailbox
from crm.oauth.models import Credential
from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.columns import render_post_buttons, render_with_note
from crm.workspace.admin.configuration import OwnedResourceAdmin
from crm.workspace.admin.connection_checks import render_check_report
from crm.workspace.admin.forms import SharedResourceForm, build_write_only_field
from crm.workspace.admin.model_admin import EmptyState
from crm.workspace.models import Member


class MailboxForm(SharedResourceForm):
    write_only = "smtp_url"
    field_order = ["name", "address", "sender_name", "smtp_url", "imap_url", "remove_imap_url"]
    smtp_url = build_write_only_field(
        "SMTP URL",
        "For sending, such as smtps://ada@example.com:PASSWORD@smtp.example.com. It is encrypted, and never shown again.",
    )
    imap_url = build_write_only_field(
        "IMAP URL",
        "For reading replies and incoming mail, such as imaps://ada@example.com:PASSWORD@imap.example.com.",
        required=False,
    )
    remove_imap_url = forms.BooleanField(label="Remove the stored IMAP URL", required=False)

    class Meta(SharedResourceForm.Meta):
        model = Mailbox
        fields = [
            *("name", "address", "sender_name", "credential", "owner", "max_per_minute", "max_per_day"),
            *("shared_with_all", "shared_with"),
        ]
        help_texts = {
            "name": "What an Email step calls it, such as sales.",
            "sender_name": "Shown beside the address, such as Ada King.",
            "credential": "Google and Microsoft accounts log in with OAuth2. The URLs then need no password.",
            "owner": "An Email step can send from the mailbox of a record's owner.",
            "max_per_day": "Keep both below your provider's limits. Runs over a limit wait for their turn.",
            "shared_with": "They can send from it and read its mail. Admins, its owner and whoever made it always may.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        owner_field: Any = self.fields["owner"]
        owner_field.empty_label = "No owner"
        owner_field.queryset = owner_field.queryset.order_by("name", "username")
        if self.instance.imap_url:
            self.fields["imap_url"].widget.attrs["placeholder"] = "Stored. Type to replace it."
        else:
            del self.fields["remove_imap_url"]

    def get_values(self) -> dict[str, Any]:
        values = dict(self.cleaned_data)
        if not (values.pop("remove_imap_url", False) or values["imap_url"]):
            del values["imap_url"]
        return values


def _render_credential_help(request: AdminRequest) -> str:
    gmail_url, outlook_url = (
        reverse("admin:oauth_credential_add", query={"preset": preset, "next": request.get_full_path()})
        for preset in ("gmail", "outlook")
    )
    return format_html(
        'For <a href="{}">Gmail</a> or <a href="{}">Microsoft 365</a>, first connect the account. The URLs then need '
        "no password: smtps://smtp.gmail.com and imaps://imap.gmail.com, or smtp+tls://smtp.office365.com and "
        "imaps://outlook.office365.com.",
        gmail_url,
        outlook_url,
    )


@admin.register(Mailbox)
class MailboxAdmin(OwnedResourceAdmin):
    url_prefix = "mailboxes"
    title = "Mailboxes"
    object_name = "mailbox"
    intro = "Email accounts that agents send from and read."
    empty_state = EmptyState("No mailboxes yet.", "Add one to let agents send from your own address.", "mail")
    delete_warning = "A deleted mailbox's URLs cannot be recovered. Its mail stays on the mail server."
    form = MailboxForm
    prefillable_fields = ["owner"]
    delete_service = staticmethod(mailboxes.delete_mailbox)
    search_fields = ["name", "address"]
    list_display = ["name", "display_address", "owner", "display_sharing", "display_buttons"]
    summary_fields = ["display_address", "display_sharing"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("<int:pk>/check/", self.check_view, "check", post_only=True),
            self.build_path("<int:pk>/test/", self.test_view, "test", post_only=True),
            *super().get_urls(),
        ]

    def get_form(self, request: AdminRequest, obj: Any = None, **options: Any) -> Any:
        form_class = super().get_form(request, obj, **options)
        current_credential = Credential.objects.filter(pk=obj and obj.credential_id)
        credential_field = form_class.base_fields["credential"]
        credentials = Credential.objects.usable_by(request.user) | current_credential
        credential_field.queryset = credentials.only("name").order_by("name")
        credential_field.empty_label = "None: use the password in the URL"
        if obj is None:
            credential_field.help_text = _render_credential_help(request)
        return form_class

    def check_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        report = check_mailbox(mailbox=self.get_visible_object(request, pk=pk), actor=request.user)
        return render_check_report(request, report, breadcrumbs=self.get_breadcrumbs())

    def test_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        address = send_test_message(mailbox=self.get_visible_object(request, pk=pk), actor=request.user)
        messages.success(request, f"A test email was sent to {address}.")
        return redirect(self.get_url("changelist"))

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return super().get_queryset(request).select_related("owner")

    def save_model(self, request: AdminRequest, obj: Any, form: Any, change: bool) -> Mailbox:
        return mailboxes.save_mailbox(values=form.get_values(), actor=request.user, row_id=obj.pk)

    def get_listed_members(self, resource: Mailbox) -> Iterable[Member]:
        return dict.fromkeys(filter(None, [resource.owner, *resource.shared_with.all()]))

    def format_count(self, count: int) -> str:
        return f"{count} mailbox{'' if count == 1 else 'es'}"

    @admin.display(description="Address", ordering="address")
    def display_address(self, mailbox: Mailbox) -> str:
        return render_with_note(mailbox.address, "Sends and reads" if mailbox.imap_url else "Sends only")

    @admin.display(description="")
    def display_buttons(self, mailbox: Any) -> str:
        buttons = [("Check connection", self.get_object_url(mailbox, "check"))] if mailbox.is_editable else []
        return render_post_buttons(*buttons, ("Send a test", self.get_object_url(mailbox, "test")))
