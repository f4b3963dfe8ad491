from typing import Any

from django.contrib import admin
from django.utils.html import format_html

from common.urls import build_absolute_url
from crm.signin.models import IdentityProvider
from crm.signin.services import identity_providers
from crm.workspace.admin.columns import build_column, render_code, render_with_note
from crm.workspace.admin.configuration import ConfigurationAdmin
from crm.workspace.admin.forms import ImmutableNameForm, WordListField, build_write_only_field
from crm.workspace.admin.model_admin import EmptyState
from crm.workspace.models import Role


class IdentityProviderForm(ImmutableNameForm):
    field_order = ["name", "issuer", "client_id", "client_secret", "allowed_domains", "role"]
    client_secret = build_write_only_field("Client secret", "It is encrypted, and never shown again.")
    allowed_domains = WordListField(
        help_text="Only verified addresses in these domains may sign in. One a line, such as example.com."
    )

    class Meta:
        model = IdentityProvider
        fields = ["name", "issuer", "client_id", "role"]
        help_texts = {
            "issuer": "Such as https://accounts.google.com, or https://acme.okta.com.",
            "role": "For a person whose address belongs to no member yet.",
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        role_field: Any = self.fields["role"]
        role_field.choices = [("", "None: only existing members sign in"), *Role.choices]
        if self.instance.pk:
            self.initial["allowed_domains"] = self.instance.allowed_domains
            self.fields["client_secret"].required = False
            self.fields["client_secret"].widget.attrs["placeholder"] = "Stored. Type to replace it."
            name_help = format_html("The redirect URI is <code>{}</code>.", self.instance.redirect_uri)
        else:
            name_help = format_html(
                "Shown on the sign-in page. The name Acme SSO gives the redirect URI <code>{}</code>.",
                build_absolute_url("sso_callback", "acme-sso"),
            )
        self.fields["name"].help_text = name_help


@admin.register(IdentityProvider)
class IdentityProviderAdmin(ConfigurationAdmin):
    url_prefix = "identity-providers"
    title = "Identity providers"
    object_name = "identity provider"
    intro = "Single sign-on with OpenID Connect."
    empty_state = EmptyState(
        "No identity providers yet.", "Add one so that colleagues sign in with their work account.", "badge"
    )
    delete_warning = "Members who have no password can no longer sign in with it."
    form = IdentityProviderForm
    list_display = [
        "display_name",
        build_column("Allowed domains", "allowed_domains", ", ".join),
        "display_role",
        build_column("Redirect URI", "redirect_uri", render_code),
    ]
    save_service = staticmethod(identity_providers.save_provider)
    delete_service = staticmethod(identity_providers.delete_provider)

    @admin.display(description="Provider", ordering="name")
    def display_name(self, provider: IdentityProvider) -> str:
        return render_with_note(provider, provider.issuer)

    @admin.display(description="New members")
    def display_role(self, provider: IdentityProvider) -> str:
        return provider.get_role_display() or "Not created"
