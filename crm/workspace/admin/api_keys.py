from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils import timezone
from django.utils.html import format_html

from crm.workspace.admin.base import AdminRequest, render_page
from crm.workspace.admin.columns import build_column, render_with_note
from crm.workspace.admin.filters import ApiKeyFilter
from crm.workspace.admin.forms import ApiKeyForm
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from crm.workspace.models import ApiKey
from crm.workspace.services import api_keys
from crm.workspace.templatetags.components import format_relative_time, format_timestamp, render_badge


@admin.register(ApiKey)
class ApiKeyAdmin(ServiceModelAdmin):
    url_prefix = "api-keys"
    title = "API keys"
    object_name = "API key"
    intro = "A key lets a program do what you can do. MCP clients use one too, at /mcp."
    empty_state = EmptyState("No keys yet.", "Make one, then send it as Authorization: Bearer KEY.", "key")
    viewers_can_write = True
    delete_label = "Revoke"
    delete_warning = "Whatever uses a revoked key stops working at once."
    deleted_message = "revoked"
    change_list_template = "workspace/api_keys.html"
    form = ApiKeyForm
    filterset_class = ApiKeyFilter
    list_display = [
        "display_name",
        build_column("Member", "member", ordering="member__username"),
        build_column("Made", "created_at", partial(format_timestamp, pattern="j M Y"), ordering="created_at"),
        build_column("Last used", "last_used_at", format_relative_time, ordering="last_used_at"),
        "display_buttons",
    ]
    list_display_links = None
    readonly_fields = list_display[:-1]
    search_fields = ["name", "prefix", "member__name", "member__username"]

    def get_queryset(self, request: AdminRequest) -> QuerySet[ApiKey]:
        return api_keys.get_visible_keys(request.user)

    def has_change_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: AdminRequest, obj: ApiKey, form: Any, change: bool) -> str:
        """Returns the plaintext key, which is not stored."""
        return api_keys.issue_key(member=request.user, **form.cleaned_data)

    def response_add(self, request: AdminRequest, obj: str) -> HttpResponse:
        context = {"title": "Your new API key", "breadcrumbs": self.get_breadcrumbs(), "new_key": obj}
        return render_page(request, "workspace/new_api_key.html", context)

    def delete_model(self, request: AdminRequest, obj: ApiKey) -> None:
        api_keys.revoke_key(key_id=obj.pk, actor=request.user, now=timezone.now())

    @admin.action(description="Revoke", permissions=["delete"])
    def delete_selected(self, request: AdminRequest, queryset: QuerySet[ApiKey]) -> HttpResponse | None:
        return super().delete_selected(request, queryset)

    @admin.display(description="Key", ordering="name")
    def display_name(self, key: ApiKey) -> str:
        label = render_badge("Read-only") if key.read_only else ""
        name = format_html('<span class="nd-strong">{}</span> {}', key, label)
        return render_with_note(name, f"{key.prefix}…")

    @admin.display(description="")
    def display_buttons(self, key: ApiKey) -> str:
        url = self.get_object_url(key, "delete")
        return format_html('<a class="nd-button nd-small nd-danger" href="{}">Revoke</a>', url)
