from django.contrib import admin
from django.template.defaultfilters import linebreaksbr
from django.utils.html import format_html

from crm.workspace.admin.columns import build_column
from crm.workspace.admin.filters import AuditEntryFilter
from crm.workspace.admin.model_admin import EmptyState, ReadOnlyModelAdmin
from crm.workspace.models import AuditEntry
from crm.workspace.templatetags.components import format_timestamp


@admin.register(AuditEntry)
class AuditEntryAdmin(ReadOnlyModelAdmin):
    url_prefix = "audit"
    title = "Audit trail"
    object_name = "audit entry"
    intro = "Who changed the configuration, and when. A record's own changes are on its page."
    empty_state = EmptyState(
        "Nothing has been changed yet.",
        "Add a member or an agent, and it will be listed here.",
        "receipt_long",
    )
    admin_only = True
    filterset_class = AuditEntryFilter
    list_display = [
        build_column("When", "created_at", format_timestamp, ordering="pk"),
        "display_member",
        "display_action",
        "display_detail",
    ]
    list_display_links = None
    readonly_fields = list_display
    search_fields = ["member", "action", "subject", "detail"]

    def get_object_title(self, obj: AuditEntry) -> str:
        return f"{obj.action} {obj.subject}"

    @admin.display(description="Who", ordering="member")
    def display_member(self, entry: AuditEntry) -> str:
        return entry.member or "Nightdesk"

    @admin.display(description="What", ordering="action")
    def display_action(self, entry: AuditEntry) -> str:
        return format_html('{} <span class="nd-strong">{}</span>', entry.action, entry.subject)

    @admin.display(description="Details")
    def display_detail(self, entry: AuditEntry) -> str:
        return format_html('<span class="nd-help">{}</span>', linebreaksbr(entry.detail))
