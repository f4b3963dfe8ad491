"""The chat page. While a response is pending the page polls, and each poll makes one model request."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern, reverse
from django.utils import timezone

from agents.services.drafts import get_draft_url
from crm.workspace.admin.base import AdminRequest, add_errors_to_form, get_post_data, render_page
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from crm.workspace.models import ModelConnection
from crm.workspace.templatetags.components import format_relative_time
from runs.admin.chat_entries import build_run_card, describe_entries
from runs.ai.chat import proposals
from runs.ai.chat.budget import get_chat_budget
from runs.ai.chat.service import (
    MAX_MESSAGE_LENGTH,
    add_member_message,
    advance_chat,
    delete_chat,
    is_awaiting_response,
)
from runs.ai.costs import sum_model_usage
from runs.ai.messages import ModelResponse
from runs.models import Chat, ChatEntry
from webhooks.admin.utils import show_secret_once

MAX_LISTED_CHATS = 30
EXAMPLES = [
    "Every weekday at 8, send me the open deals that close this week.",
    "When a deal is won, create a task for its owner to plan the handover.",
    "Look at what my webhook receives, and add each sender as a lead.",
]


class ChatMessageForm(forms.Form):
    text = forms.CharField(
        label="Message",
        max_length=MAX_MESSAGE_LENGTH,
        widget=forms.Textarea(
            {"rows": 3, "autofocus": True, "placeholder": "Say what should happen, and when"}
        ),
    )


@admin.register(Chat)
class ChatAdmin(ServiceModelAdmin):
    url_prefix = "chat"
    title = "Your chats"
    object_name = "chat"
    empty_state = EmptyState("No chats yet.", "Describe an agent in Chat, and it is listed here.", "chat")
    delete_warning = "Agents that you saved from a chat stay."
    list_display = ["title", "display_time"]
    ordering = ["-updated_at"]
    search_fields = ["title"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", show_chat, "changelist", writes=True),
            self.build_path("all/", self.changelist_view, "all", writes=True),
            self.build_path("<int:pk>/", show_chat, "change", writes=True),
            self.build_path("<int:pk>/advance/", advance_chat_view, "advance", post_only=True),
            self.build_path("<int:pk>/transcript/", poll_transcript, "transcript", writes=True),
            self.build_path("<int:pk>/delete/", self.delete_view, "delete", writes=True),
            self.build_path("<int:pk>/<int:entry_id>/", confirm_proposal_view, "decide", post_only=True),
            self.build_path("<int:pk>/<int:entry_id>/runs/", show_chat_runs, "runs", writes=True),
        ]

    def get_breadcrumbs(self) -> list[tuple[str, str]]:
        return [(self.title, self.get_url("all"))]

    def has_add_permission(self, request: AdminRequest) -> bool:
        return False

    def get_queryset(self, request: AdminRequest) -> QuerySet[Chat]:
        return request.user.chats.all()

    def delete_model(self, request: AdminRequest, obj: Chat) -> None:
        delete_chat(chat=obj)

    @admin.display(description="Last message", ordering="updated_at")
    def display_time(self, chat: Chat) -> str:
        return format_relative_time(chat.updated_at)


def show_chat(request: AdminRequest, pk: int | None = None) -> HttpResponse:
    member = request.user
    form = ChatMessageForm(get_post_data(request))
    chat = None if pk is None else member.chats.get(pk=pk)
    if form.is_valid():
        with add_errors_to_form(form):
            updated_chat = add_member_message(
                member=member, text=form.cleaned_data["text"], now=timezone.now(), chat=chat
            )
            return redirect("admin:runs_chat_change", updated_chat.pk)
    purpose = (
        "Describe an agent, change one or run one." if member.can_build else "Find records or run an agent."
    )
    context = {
        "title": "Chat",
        "intro": f"{purpose} Nothing happens until you confirm it.",
        "form": form,
        "examples": EXAMPLES if member.can_build else [],
        "chats": member.chats.order_by("-updated_at")[:MAX_LISTED_CHATS],
        "has_model": ModelConnection.objects.exists(),
    }
    return render_page(
        request, "runs/chat/page.html", context | (_build_transcript_context(chat) if chat else {})
    )


def advance_chat_view(request: AdminRequest, pk: int) -> HttpResponse:
    chat = request.user.chats.get(pk=pk)
    has_advanced = advance_chat(chat=chat, now=timezone.now())
    return render(
        request, "runs/chat/log.html", _build_transcript_context(chat) | {"is_leased": not has_advanced}
    )


def poll_transcript(request: AdminRequest, pk: int) -> HttpResponse:
    """Recovers the page if an `advance` request or its response was lost. 204 while a model request is running."""
    chat = request.user.chats.get(pk=pk)
    if chat.busy_until and chat.busy_until > timezone.now():
        return HttpResponse(status=204)
    return render(request, "runs/chat/log.html", _build_transcript_context(chat))


def show_chat_runs(request: AdminRequest, pk: int, entry_id: int) -> HttpResponse:
    entry = request.user.chats.get(pk=pk).entries.get(pk=entry_id, kind=ChatEntry.Kind.RUN)
    return render(
        request, "runs/chat/run.html", {"entry": entry, "card": build_run_card(entry, request.user)}
    )


def confirm_proposal_view(request: AdminRequest, pk: int, entry_id: int) -> HttpResponse:
    entry = request.user.chats.get(pk=pk).entries.get(pk=entry_id)
    now = timezone.now()
    choice = request.POST.get("choice", "")
    if choice == "form" and entry.kind == ChatEntry.Kind.AGENT:
        stage = "triggers" if entry.detail.get("new_webhook") else "review"
        return redirect(get_draft_url(proposals.create_draft_from_proposal(entry=entry, now=now), stage))
    enabled = {"on": True, "off": False}.get(choice)
    if webhook := proposals.confirm_proposal(entry=entry, now=now, enabled=enabled):
        show_secret_once(request, webhook)
        messages.success(request, f"“{entry.text}” was saved. Give this webhook's address to the sender.")
    # Also for a repeated request: after a double click, the browser follows only the second redirect.
    if saved_webhook := (entry.outcome or {}).get("webhook"):
        return redirect("admin:webhooks_webhook_change", saved_webhook["id"])
    return redirect(f"{reverse('admin:runs_chat_change', args=[pk])}#entry-{entry.pk}")


def _build_transcript_context(chat: Chat) -> dict[str, Any]:
    entries = list(chat.entries.all())
    responses = [ModelResponse(**entry.detail["answer"]) for entry in entries if "answer" in entry.detail]
    return {
        "chat": chat,
        "entries": describe_entries(entries, chat.member, timezone.now()),
        "awaits_model": is_awaiting_response(entries),
        "model_usage": sum_model_usage(responses),
        "warning": responses[-1].warning if responses else "",
        "chat_budget": get_chat_budget(member=chat.member, now=timezone.now()),
    }
