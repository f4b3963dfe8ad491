"""The admin of webhooks."""

import shlex
from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.contrib.humanize.templatetags.humanize import intcomma
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html

from agents.editors import list_editable_agents
from agents.models import Agent
from agents.services.webhook_triggers import group_agents_by_webhook, link_agents
from common import json_codec
from crm.workspace.admin.base import AdminRequest, is_htmx, render_page
from crm.workspace.admin.edit_session import EditSession
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from crm.workspace.templatetags.components import format_relative_time, render_badge
from webhooks.admin.forms import RenameForm, WebhookForm
from webhooks.admin.history import HistoryFilter, build_history_page
from webhooks.admin.payload_schema import handle_schema_form
from webhooks.admin.replays import confirm_or_replay
from webhooks.admin.utils import (
    SHOW_SECRET_SESSION_KEY,
    build_list_tabs,
    build_webhook_breadcrumbs,
    show_secret_once,
)
from webhooks.filters import WebhookFilter
from webhooks.health import WebhookHealth, annotate_health
from webhooks.models import Delivery, DeliveryStatus, Webhook
from webhooks.services import webhooks

POLLED_STATUS_LABELS = (DeliveryStatus.WORKING.label, DeliveryStatus.WAITING.label)


@admin.register(Webhook)
class WebhookAdmin(ServiceModelAdmin):
    url_prefix = "webhooks"
    title = "Webhooks"
    object_name = "webhook"
    intro = "Addresses that other apps send to. What arrives is stored first, then starts agents."
    empty_state = EmptyState(
        "No webhooks yet.",
        "Those that you make, or that are shared with you, show up here. "
        "Give one's address to your shop, form or CRM, and see what arrives.",
        "webhook",
    )
    show_in_palette = True
    change_list_template = "webhooks/list.html"
    form = WebhookForm
    fieldsets = [
        (None, {"fields": ["name", "description", "auth", "secret"]}),
        (
            "Responses, repeats and limits",
            {
                "fields": [
                    "wait_for_response",
                    "delivery_id_path",
                    "allowed_origins",
                    ("rate_limit", "max_in_flight"),
                ]
            },
        ),
        ("Who may use it", {"fields": ["shared_with_all", "shared_with"]}),
    ]
    filterset_class = WebhookFilter
    list_display = [
        "name",
        "display_health",
        "display_sender",
        "display_agents",
        "display_calls",
        "display_last_call",
    ]
    search_fields = ["name", "slug", "description"]
    ordering = ["name", "pk"]
    actions = ["pause_selected", "resume_selected", "delete_selected"]

    def get_urls(self) -> list[URLPattern]:
        post_views = [
            ("rename", self.rename_view, "rename"),
            ("stop", self.pause_view, "stop"),
            ("resume", self.resume_view, "resume"),
            ("secret", self.save_secret_view, "paste_secret"),
            ("regenerate-secret", self.regenerate_secret_view, "regenerate_secret"),
            ("replace-address", self.replace_address_view, "replace_address"),
            ("agents", self.link_agents_view, "agents"),
            ("only-store", self.unlink_agents_view, "only_store"),
            ("replay", self.replay_view, "replay"),
        ]
        return [
            self.build_path("<int:pk>/edit/", self.edit_view, "edit", builds=True),
            self.build_path("<int:pk>/shape/", self.schema_view, "shape", builds=True),
            *(
                self.build_path(f"<int:pk>/{segment}/", view, name, builds=True, post_only=True)
                for segment, view, name in post_views
            ),
            *super().get_urls(),
        ]

    def has_write_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return obj.is_editable_by(request.user) if obj else request.user.can_build

    # The list

    def get_queryset(self, request: AdminRequest) -> QuerySet[Webhook]:
        usable_webhooks = (
            Webhook.objects.exclude_internal().usable_by(request.user).defer("token", "secret", "schema")
        )
        return annotate_health(usable_webhooks, timezone.now())

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"list_tabs": build_list_tabs(self.title)})

    def get_filterset(self, request: AdminRequest, queryset: QuerySet[Any]) -> Any:
        filterset: Any = super().get_filterset(request, queryset)
        # The search box finds a slug.
        del filterset.filters["slug"]
        filterset.form.fields["listening"].widget.choices = [("", "Any"), ("true", "Yes"), ("false", "No")]
        return filterset

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        agents_by_webhook = group_agents_by_webhook(objects)
        for webhook in objects:
            webhook.linked_agents = agents_by_webhook[webhook.pk]

    @admin.display(description="Status", ordering="health")
    def display_health(self, webhook: Any) -> str:
        return render_badge(WebhookHealth(webhook.health).label)

    @admin.display(description="Check", ordering="auth")
    def display_sender(self, webhook: Webhook) -> str:
        return webhook.sender.label

    @admin.display(description="Starts")
    def display_agents(self, webhook: Any) -> str:
        return ", ".join(map(str, webhook.linked_agents)) or format_html(
            '<span class="nd-muted">{}</span>', "Only stores what arrives"
        )

    @admin.display(description="Calls", ordering="calls")
    def display_calls(self, webhook: Webhook) -> str:
        return intcomma(webhook.calls)

    @admin.display(description="Last call", ordering="last_call_at")
    def display_last_call(self, webhook: Webhook) -> str:
        return format_relative_time(webhook.last_call_at)

    @admin.action(description="Pause", permissions=["change"])
    def pause_selected(self, request: AdminRequest, queryset: QuerySet[Webhook]) -> HttpResponse | None:
        if not self.is_confirmed(request):
            text = "Deliveries are still accepted and stored, but start no agent until you resume."
            return self.render_confirmation(request, queryset, label="Pause", text=text)
        self._set_listening(request, queryset, listening=False)
        return None

    @admin.action(description="Resume listening", permissions=["change"])
    def resume_selected(self, request: AdminRequest, queryset: QuerySet[Webhook]) -> HttpResponse | None:
        if not self.is_confirmed(request):
            held_count = Delivery.objects.filter(webhook__in=list(queryset)).filter_held().count()
            text = (
                f"Held deliveries ({held_count:,}) are routed to the agents, oldest first. "
                "To skip them, resume from the webhook's page."
            )
            return self.render_confirmation(request, queryset, label="Resume", text=text)
        self._set_listening(request, queryset, listening=True)
        return None

    def _set_listening(self, request: AdminRequest, queryset: QuerySet[Webhook], *, listening: bool) -> None:
        def update_webhook(webhook: Webhook) -> None:
            webhooks.update_webhook(webhook=webhook, values={"listening": listening}, member=request.user)

        self.apply_to_each(request, queryset, update_webhook, participle="resumed" if listening else "paused")

    # Saving and deleting

    def edit_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        webhooks.require_edit_permission(self.get_visible_object(request, pk=pk), request.user)
        return super().change_view(request, pk=pk)

    def save_model(self, request: AdminRequest, obj: Webhook, form: Any, change: bool) -> Webhook:
        if change:
            webhook = webhooks.update_webhook(
                webhook=obj, values=form.get_changed_values(), member=request.user
            )
        else:
            webhook = webhooks.create_webhook(values=form.cleaned_data, member=request.user)
        if (not change or "auth" in form.changed_data) and not form.cleaned_data["secret"]:
            show_secret_once(request, webhook)
        return webhook

    def response_add(self, request: AdminRequest, obj: Webhook) -> HttpResponse:
        return redirect(self.get_object_url(obj))

    def response_change(self, request: AdminRequest, obj: Webhook) -> HttpResponse:
        return self._redirect_with_message(request, obj, "Saved.")

    def delete_model(self, request: AdminRequest, obj: Webhook) -> None:
        webhooks.delete_webhook(webhook=obj, member=request.user)

    def _render_delete_confirmation(self, request: AdminRequest, objects: Iterable[Any]) -> HttpResponse:
        selected_webhooks = list(objects)
        unfinished_count = Delivery.objects.filter(webhook__in=selected_webhooks).filter_unfinished().count()
        text = (
            "A deleted webhook's address stops working, and its deliveries are removed "
            f"({unfinished_count:,} unfinished). Agents that use it are flagged until they have another webhook."
        )
        return self.render_confirmation(request, selected_webhooks, label="Delete", text=text, danger=True)

    # The detail page

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        member = request.user
        webhook: Any = self.get_queryset(request).defer(None).get(**lookup)
        filters = HistoryFilter(request.GET)
        history = build_history_page(request, webhook, filters, timezone.now())
        is_latest_page = history.number == 1 and not filters.has_changed()
        context = {
            "webhook": webhook,
            "status": WebhookHealth(webhook.health).label,
            "can_edit": webhook.is_editable_by(member),
            "agents": group_agents_by_webhook([webhook])[webhook.pk],
            "filters": filters,
            "page": history,
            # A text filter reads every body, so a filtered page polls only while a row can still change.
            "is_polling": is_latest_page or any(row.status in POLLED_STATUS_LABELS for row in history),
        }
        # A poll must consume neither the messages nor the secret that the next page displays.
        if is_htmx(request):
            return render(request, "webhooks/poll.html", context)
        shows_secret = request.session.pop(SHOW_SECRET_SESSION_KEY, None) == [webhook.pk, webhook.revision]
        editable_agents = list_editable_agents(member)
        context |= {
            "title": webhook.name,
            "intro": webhook.description,
            "breadcrumbs": self.get_breadcrumbs(),
            "secret": webhook.secret if shows_secret else "",
            "curl_command": _build_curl_command(webhook, webhook.url),
            "masked_curl_command": _build_curl_command(webhook, webhook.masked_url),
            "editable_agents": editable_agents,
            "rename_form": _open_rename_session(webhook, None).form,
            "held_count": webhook.deliveries.filter_held().count(),
        }
        return render_page(request, "webhooks/detail.html", context)

    def schema_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        return handle_schema_form(request, self.get_visible_object(request, pk=pk))

    def rename_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        webhook = self.get_visible_object(request, pk=pk)
        webhooks.require_edit_permission(webhook, request.user)
        session = _open_rename_session(webhook, request.POST)

        def save_form(form: RenameForm) -> Webhook:
            return webhooks.update_webhook(webhook=webhook, values=form.cleaned_data, member=request.user)

        if session.save_atomically(save_form):
            return self._redirect_with_message(request, webhook, "Renamed. The address is the same.")
        context = {"title": "Rename", "breadcrumbs": build_webhook_breadcrumbs(webhook), "form": session.form}
        return render_page(request, "components/form.html", context)

    def pause_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        message = "Paused. Deliveries are held until you resume."
        return self._update_and_redirect(request, pk, message, listening=False)

    def resume_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        if "skip_held" in request.POST:
            webhooks.skip_held_deliveries(
                webhook=self.get_visible_object(request, pk=pk), member=request.user
            )
        return self._update_and_redirect(request, pk, "Listening again, at the same address.", listening=True)

    def save_secret_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        secret = json_codec.sanitize_value(request.POST.get("secret", "")).strip()
        if not secret:
            raise ValidationError("Paste the secret first.")
        return self._update_and_redirect(request, pk, "The secret is saved.", secret=secret)

    def regenerate_secret_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        webhook = self.get_visible_object(request, pk=pk)
        show_secret_once(request, webhooks.regenerate_secret(webhook=webhook, member=request.user))
        return redirect(self.get_object_url(webhook))

    def replace_address_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        webhook = self.get_visible_object(request, pk=pk)
        webhooks.replace_address(webhook=webhook, member=request.user)
        message = "The old address no longer works. Give the new one to the sender."
        return self._redirect_with_message(request, webhook, message)

    def link_agents_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        """Apply only the changed checkboxes, so that an agent that was linked concurrently stays linked."""
        webhook = self.get_visible_object(request, pk=pk)
        checked_slugs = set(json_codec.sanitize_value(request.POST.getlist("agent")))
        previous_slugs = set(json_codec.sanitize_value(request.POST.getlist("previous_agent")))
        link_agents(
            webhook=webhook,
            start=Agent.objects.filter(slug__in=checked_slugs - previous_slugs),
            stop=Agent.objects.filter(slug__in=previous_slugs - checked_slugs),
            member=request.user,
            now=timezone.now(),
        )
        return self._redirect_with_message(request, webhook, "Saved.")

    def unlink_agents_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        webhook = self.get_visible_object(request, pk=pk)
        agents = group_agents_by_webhook([webhook])[pk]
        link_agents(webhook=webhook, start=[], stop=agents, member=request.user, now=timezone.now())
        message = "It now only stores what arrives. Tick its agents again, then replay, to catch up."
        return self._redirect_with_message(request, webhook, message)

    def replay_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        """Replay the deliveries that match the history's filters, which are in the query string."""
        webhook = self.get_visible_object(request, pk=pk)
        deliveries = HistoryFilter(request.GET).filter_deliveries(webhook, timezone.now())
        return_url = f"{self.get_object_url(webhook)}?{request.GET.urlencode()}"
        return confirm_or_replay(
            request, deliveries, breadcrumbs=build_webhook_breadcrumbs(webhook), return_url=return_url
        )

    def _update_and_redirect(
        self, request: AdminRequest, pk: int, message: str, **values: object
    ) -> HttpResponse:
        webhook = self.get_visible_object(request, pk=pk)
        webhooks.update_webhook(webhook=webhook, values=values, member=request.user)
        return self._redirect_with_message(request, webhook, message)

    def _redirect_with_message(self, request: AdminRequest, webhook: Webhook, message: str) -> HttpResponse:
        messages.success(request, message)
        return redirect(self.get_object_url(webhook))


def _open_rename_session(webhook: Webhook, submitted_data: Any) -> EditSession[RenameForm]:
    def build_form(data: Any) -> RenameForm:
        return RenameForm(data, initial=dict(Webhook.objects.values("name").get(pk=webhook.pk)))

    return EditSession(submitted_data, row=webhook, build_form=build_form)


def _build_curl_command(webhook: Webhook, url: str) -> str:
    """Return a sample request, or an empty string if a shell command cannot sign for `webhook.auth`."""
    digest = """$(printf %s "$BODY" | openssl dgst -sha256 -hmac "$SECRET" | sed 's/.* //')"""
    signature_option = {"hmac": f' -H "X-Webhook-Signature: sha256={digest}"', "none": ""}.get(webhook.auth)
    if signature_option is None:
        return ""
    curl_command = (
        f"""curl {shlex.quote(url)} -H 'Content-Type: application/json'{signature_option} -d "$BODY\""""
    )
    return f"""BODY='{{"id": "ORD-1", "email": "ada@example.com", "total": 120}}'; {curl_command}"""
