from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern
from django.utils import timezone

from crm.connectors.admin.forms import CrmConnectionForm
from crm.connectors.connection_check import check_crm
from crm.connectors.filters import ConnectionFilter
from crm.connectors.models import Connection, ConnectionStatus
from crm.connectors.registry import CLIENT_CLASSES
from crm.connectors.services import (
    allow_creation_retry,
    check_token,
    connect_crm,
    count_mirrors,
    request_sync,
    update_connection,
)
from crm.connectors.sync.pending_writes import get_in_doubt_creations, get_record_title
from crm.connectors.value_mapper import list_unmatched_users
from crm.workspace.admin.base import (
    AdminRequest,
    add_errors_to_form,
    get_post_data,
    is_htmx,
    render_page,
)
from crm.workspace.admin.columns import build_column, render_with_note
from crm.workspace.admin.connection_checks import render_check_report
from crm.workspace.admin.edit_session import EditSession, Precondition
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from crm.workspace.templatetags.components import format_relative_time, render_badge
from webhooks.services import crm_subscriptions

_PLURAL_LABELS = {
    "organization": "Organizations",
    "person": "People",
    "deal": "Deals",
    "task": "Tasks",
    "note": "Notes",
}


@admin.register(Connection)
class ConnectionAdmin(ServiceModelAdmin):
    url_prefix = "connections"
    title = "CRM connections"
    object_name = "connection"
    intro = "Mirror a CRM's records here, so that agents react to them and write back."
    empty_state = EmptyState("No CRM is connected.", "Pick yours above. All it takes is a token.", "sync_alt")
    admin_only = True
    show_in_palette = True
    delete_label = "Disconnect"
    delete_warning = (
        "The token is forgotten and nothing is deleted in the CRM. The mirrored records stay here as "
        "ordinary records, and agents that change them no longer write back."
    )
    deleted_message = "disconnected"
    change_list_template = "connectors/list.html"
    filterset_class = ConnectionFilter
    list_display = [
        "display_name",
        "display_status",
        "display_record_count",
        build_column("Last synced", "synced_at", format_relative_time, ordering="synced_at"),
    ]
    search_fields = ["crm", "account_name"]
    ordering = ["pk"]
    actions = ["sync_selected", "disconnect_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("new/<slug:crm>/", self.connect_view, "add"),
            self.build_path("<int:pk>/", self.change_view, "change"),
            self.build_path("<int:pk>/edit/", self.edit_view, "edit"),
            self.build_path("<int:pk>/sync/", self.sync_view, "sync", post_only=True),
            self.build_path("<int:pk>/test/", self.test_token_view, "test", post_only=True),
            self.build_path("<int:pk>/check/", self.check_view, "check", post_only=True),
            self.build_path("<int:pk>/webhook/", self.create_webhook_view, "webhook", post_only=True),
            self.build_path("<int:pk>/disconnect/", self.disconnect_view, "disconnect", post_only=True),
            self.build_path(
                "<int:pk>/allow/<int:push_id>/", self.allow_retry_view, "allow_again", post_only=True
            ),
        ]

    # The list

    def get_queryset(self, request: AdminRequest) -> QuerySet[Connection]:
        connections: Any = super().get_queryset(request)
        return connections.exclude_disconnected().defer("token")

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        crm_labels = {key: client.label for key, client in CLIENT_CLASSES.items()}
        return super().changelist_view(request, {"crm_labels": crm_labels})

    def get_filterset(self, request: AdminRequest, queryset: QuerySet[Any]) -> Any:
        filterset: Any = super().get_filterset(request, queryset)
        filterset.form.fields["status"].choices = [
            choice for choice in ConnectionStatus.choices if choice[0] != ConnectionStatus.DISCONNECTED
        ]
        return filterset

    @admin.display(description="CRM", ordering="crm")
    def display_name(self, connection: Connection) -> str:
        return str(connection)

    @admin.display(description="Status", ordering="status")
    def display_status(self, connection: Connection) -> str:
        return render_with_note(render_badge(connection.status), connection.error)

    @admin.display(description="Records")
    def display_record_count(self, connection: Connection) -> str:
        return f"{connection.mirrors.count():,}"

    @admin.action(description="Sync now", permissions=["change"])
    def sync_selected(self, request: AdminRequest, queryset: QuerySet[Connection]) -> None:
        def sync_connection(connection: Connection) -> None:
            request_sync(connection=connection, now=timezone.now())

        self.apply_to_each(request, queryset, sync_connection, participle="queued for a sync")

    @admin.action(description="Disconnect", permissions=["delete"])
    def disconnect_selected(
        self, request: AdminRequest, queryset: QuerySet[Connection]
    ) -> HttpResponse | None:
        return self.delete_selected(request, queryset)

    def delete_model(self, request: AdminRequest, obj: Connection) -> None:
        crm_subscriptions.disconnect_crm(connection=obj, member=request.user)

    # One connection

    def connect_view(self, request: AdminRequest, crm: str) -> HttpResponse:
        if crm not in CLIENT_CLASSES:
            raise Http404
        form = CrmConnectionForm(CLIENT_CLASSES[crm], get_post_data(request))
        if form.is_valid():
            with add_errors_to_form(form):
                connection = connect_crm(
                    crm=crm, **form.cleaned_data, member=request.user, now=timezone.now()
                )
                return redirect(self.get_object_url(connection))
        context = {
            "title": f"Connect {CLIENT_CLASSES[crm].label}",
            "intro": "The token is tested, then stored encrypted. The first sync starts no agents.",
            "breadcrumbs": self.get_breadcrumbs(),
            "form": form,
            "submit": "Test and connect",
        }
        return render_page(request, "components/form.html", context)

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        connection = self.get_visible_object(request, **lookup)
        context = {"connection": connection, **_build_status_context(connection)}
        if is_htmx(request):
            return render(request, "connectors/status.html", context)
        context |= {
            "title": str(connection),
            "breadcrumbs": self.get_breadcrumbs(),
            "webhook": crm_subscriptions.get_connection_webhook(connection),
        }
        return render_page(request, "connectors/detail.html", context)

    def edit_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        connection = self.get_visible_object(request, pk=pk)

        def build_form(data: Any) -> CrmConnectionForm:
            current = self.get_visible_object(request, pk=pk)
            initial = {"space": current.space_id, "takes_new_records": current.takes_new_records}
            return CrmConnectionForm(CLIENT_CLASSES[current.crm], data, initial)

        def save_form(form: CrmConnectionForm, precondition: Precondition) -> Connection:
            return update_connection(
                connection=connection,
                values={name: form.cleaned_data[name] for name in form.changed_data},
                member=request.user,
                now=timezone.now(),
                precondition=precondition,
            )

        session = EditSession(get_post_data(request), row=connection, build_form=build_form)
        if session.save(save_form):
            return self._redirect_with_message(request, connection, "Saved.")
        context = {
            "title": "Token and settings",
            "breadcrumbs": self._build_object_breadcrumbs(connection),
            "form": session.form,
        }
        return render_page(request, "components/form.html", context)

    def sync_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        request_sync(connection=self.get_visible_object(request, pk=pk), now=timezone.now())
        return redirect(self.get_url("change", pk))

    def test_token_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        connection = self.get_visible_object(request, pk=pk)
        check_token(connection=connection)
        return self._redirect_with_message(request, connection, f"{connection.label} accepts the token.")

    def check_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        connection = self.get_visible_object(request, pk=pk)
        report = check_crm(connection=connection)
        return render_check_report(request, report, breadcrumbs=self._build_object_breadcrumbs(connection))

    def create_webhook_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        connection = self.get_visible_object(request, pk=pk)
        crm_subscriptions.create_connection_webhook(connection=connection, member=request.user)
        return self._redirect_with_message(request, connection, "The webhook is made.")

    def allow_retry_view(self, request: AdminRequest, pk: int, push_id: int) -> HttpResponse:
        connection = self.get_visible_object(request, pk=pk)
        allow_creation_retry(connection=connection, push_id=push_id, member=request.user, now=timezone.now())
        return self._redirect_with_message(request, connection, "A retry of the run will now send it.")

    def disconnect_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        connection = self.get_visible_object(request, pk=pk)
        self.delete_model(request, connection)
        messages.success(request, f"{connection} is disconnected. Its records are still here.")
        return redirect(self.get_url("changelist"))

    def _build_object_breadcrumbs(self, connection: Connection) -> list[tuple[str, str]]:
        return [*self.get_breadcrumbs(), (str(connection), self.get_object_url(connection))]

    def _redirect_with_message(
        self, request: AdminRequest, connection: Connection, message: str
    ) -> HttpResponse:
        messages.success(request, message)
        return redirect(self.get_object_url(connection))


def _build_status_context(connection: Connection) -> dict[str, Any]:
    catalog = connection.get_catalog()
    sync_state = connection.get_sync_state()
    counts = count_mirrors(connection)
    scan = sync_state.scan
    in_doubt_pushes = get_in_doubt_creations(connection, timezone.now()).order_by("-id")[:50]
    return {
        "in_doubt_pushes": [(push, get_record_title(push.kind, push.values)) for push in in_doubt_pushes],
        "record_counts": [(kind, _PLURAL_LABELS[kind], count) for kind, count in counts.items()],
        "is_first_sync": not sync_state.since,
        "current_kind_label": _PLURAL_LABELS[scan.kinds[0]].lower() if scan and scan.kinds else "",
        "completed_kind_count": len(counts) - len(scan.kinds) if scan else 0,
        "forbidden_kinds": catalog.forbidden,
        "unmatched_users": list_unmatched_users(catalog),
    }
