"""The admins of deliveries and rejections."""

import uuid
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import FileResponse, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html

from common import json_codec
from crm.files.downloads import build_download_response
from crm.files.models import StoredFile
from crm.workspace.admin.base import AdminRequest, paginate_rows, redirect_to_referrer, render_page
from crm.workspace.admin.model_admin import PRIMARY_KEY_PATTERN, EmptyState, ReadOnlyModelAdmin
from crm.workspace.templatetags.components import format_timestamp, render_badge
from runs.admin.run_actions import report_replay
from runs.admin.utils import validate_year
from runs.models import Run
from runs.permissions import hide_responses
from runs.redaction import redact_runs
from runs.services.replay import ReplayOperation, replay_delivery
from webhooks.admin.history import format_body_preview
from webhooks.admin.replays import confirm_or_replay
from webhooks.admin.utils import (
    build_list_tabs,
    build_webhook_breadcrumbs,
)
from webhooks.filters import DeliveryFilter, RejectionFilter
from webhooks.models import Delivery, Rejection, Webhook

RUNS_PER_PAGE = 25


def build_delivery_context(request: AdminRequest, delivery: Delivery) -> dict[str, Any]:
    """The template context that the pages of a delivery and of a received message share."""
    runs = Run.objects.visible_to(request.user).filter(delivery_id=delivery.pk).select_related("agent")
    run_page = paginate_rows(request, runs.defer("input", "output"), RUNS_PER_PAGE)
    redact_runs(run_page, request.user)
    return {
        "delivery": delivery,
        "status": delivery.get_effective_status(timezone.now()).label,
        "page": run_page,
        "files": StoredFile.objects.referenced_by(delivery).order_by("created_at"),
        "idempotency_key": uuid.uuid4().hex,
    }


class ReceivedRequestAdmin(ReadOnlyModelAdmin):
    """For a model with `webhook` and `received_at`."""

    change_list_template = "webhooks/list.html"
    ordering = ["-received_at", "-pk"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("<int:pk>/", self.change_view, "change"),
        ]

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"list_tabs": build_list_tabs(self.title)})

    def get_filterset(self, request: AdminRequest, queryset: QuerySet[Any]) -> Any:
        filterset: Any = super().get_filterset(request, queryset)
        # The search box finds a key.
        filterset.filters.pop("key", None)
        fields = filterset.form.fields
        choices = Webhook.objects.usable_by(request.user).order_by("name").values_list("pk", "name")
        fields["webhook"] = forms.ChoiceField(choices=[("", "Any"), *choices], required=False)
        for name in ("since", "until"):
            fields[name].widget = forms.DateTimeInput({"type": "datetime-local"})
            fields[name].validators.append(validate_year)
        return filterset

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        # With a join, the query planner could start from the webhooks and sort every row.
        webhooks = Webhook.objects.only("name", "mailbox").in_bulk({row.webhook_id for row in objects})
        for row in objects:
            row.source = webhooks.get(row.webhook_id)

    @admin.display(description="When", ordering="received_at")
    def display_received_at(self, row: Delivery | Rejection) -> str:
        return format_timestamp(row.received_at, "j M Y, H:i:s")

    @admin.display(description="Webhook")
    def display_webhook(self, row: Any) -> str:
        if row.source is None:
            return "—"
        return format_html('<a href="{}">{}</a>', row.source.get_absolute_url(), row.source.name)


@admin.register(Delivery)
class DeliveryAdmin(ReceivedRequestAdmin):
    url_prefix = "deliveries"
    title = "Deliveries"
    object_name = "delivery"
    intro = "What your webhooks accepted. To search inside bodies, open a webhook's page."
    empty_state = EmptyState("No deliveries yet.", "What a webhook accepts shows up here.", "webhook")
    filterset_class = DeliveryFilter
    list_display = ["display_received_at", "display_webhook", "display_status", "display_content"]
    # Each row's body, of up to 1 MiB, is parsed for its preview.
    list_per_page = 25
    search_fields = ["key"]
    search_help_text = "Delivery number or sender's id"
    actions = ["replay_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("<int:pk>/download/", self.download_view, "download"),
            self.build_path("<int:pk>/files/<slug:file_id>/", self.file_view, "file"),
            self.build_path("<int:pk>/replay/", self.replay_view, "replay", post_only=True),
            *super().get_urls(),
        ]

    def has_replay_permission(self, request: AdminRequest) -> bool:
        return request.user.can_build

    def get_filterset(self, request: AdminRequest, queryset: QuerySet[Any]) -> Any:
        # Indexes cover these columns, so the list's query sorts no bodies. `load_page_data` loads the others.
        return super().get_filterset(request, queryset.only("webhook", "received_at"))

    def get_search_results(
        self, request: AdminRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        if not (term := search_term.strip()):
            return queryset, False
        ids = list(Delivery.objects.select_ids_by_key(term))
        if PRIMARY_KEY_PATTERN.fullmatch(term):
            ids.append(int(term))
        return queryset.filter(pk__in=ids), False

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        super().load_page_data(request, objects)
        now = timezone.now()
        deliveries = Delivery.objects.defer("headers", "query", "response").in_bulk(
            [row.pk for row in objects]
        )
        # Retention may have deleted a row since the list's query.
        objects[:] = [row for row in objects if row.pk in deliveries]
        for row in objects:
            row.status_label = deliveries[row.pk].get_effective_status(now).label
            row.body_preview = format_body_preview(deliveries[row.pk].body)

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        delivery = self.get_visible_object(request, **lookup)
        if delivery.is_mail:
            return redirect("admin:webhooks_receivedmessage_change", delivery.pk)
        hide_responses([delivery], request.user)
        context = {
            "title": str(delivery),
            "breadcrumbs": build_webhook_breadcrumbs(delivery.webhook),
            "is_overdue": delivery.is_overdue(timezone.now()),
            "duration_seconds": None if delivery.duration is None else delivery.duration.total_seconds(),
            **build_delivery_context(request, delivery),
        }
        return render_page(request, "webhooks/delivery.html", context)

    def download_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        """Return the complete input. The detail page truncates a large body."""
        content = json_codec.dumps(self.get_visible_object(request, pk=pk).input, indent=2)
        headers = {"Content-Disposition": f'attachment; filename="delivery-{pk}.json"'}
        return HttpResponse(content, content_type="application/json", headers=headers)

    def file_view(self, request: AdminRequest, pk: int, file_id: str) -> FileResponse:
        files = StoredFile.objects.referenced_by(self.get_visible_object(request, pk=pk))
        return build_download_response(files.get(pk=file_id))

    def replay_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        delivery = self.get_visible_object(request, pk=pk)
        replay = ReplayOperation(request.user, timezone.now(), request.POST.get("idempotency_key", ""))
        report_replay(request, replay_delivery(delivery=delivery, replay=replay))
        return redirect_to_referrer(request, self.get_object_url(delivery))

    @admin.action(description="Replay", permissions=["replay"])
    def replay_selected(self, request: AdminRequest, queryset: QuerySet[Delivery]) -> HttpResponse:
        return confirm_or_replay(
            request, queryset, breadcrumbs=self.get_breadcrumbs(), return_url=request.get_full_path()
        )

    @admin.display(description="Status")
    def display_status(self, delivery: Any) -> str:
        return render_badge(delivery.status_label)

    @admin.display(description="Content")
    def display_content(self, delivery: Any) -> str:
        return format_html('<span class="nd-body-preview">{}</span>', delivery.body_preview)


@admin.register(Rejection)
class RejectionAdmin(ReceivedRequestAdmin):
    url_prefix = "rejections"
    title = "Rejections"
    object_name = "rejection"
    intro = "The latest requests that your webhooks refused, and why."
    empty_state = EmptyState("No rejected requests.", "What a webhook refuses shows up here.", "block")
    filterset_class = RejectionFilter
    list_display = ["display_received_at", "display_webhook", "display_code", "reason", "display_caller"]
    search_fields = ["reason", "excerpt", "caller"]

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        rejection = self.get_visible_object(request, **lookup)
        context = {
            "title": "Rejected request",
            "breadcrumbs": build_webhook_breadcrumbs(rejection.webhook),
            "rejection": rejection,
        }
        return render_page(request, "webhooks/rejection.html", context)

    @admin.display(description="Answered with", ordering="code")
    def display_code(self, rejection: Rejection) -> int:
        return rejection.code

    @admin.display(description="Caller's IP", ordering="caller")
    def display_caller(self, rejection: Rejection) -> str:
        return rejection.caller or "—"
