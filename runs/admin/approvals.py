from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import truncatechars
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils import timezone
from django_filters import CharFilter

from agents.models import Agent
from crm.records.proxies import RecordLoader
from crm.workspace.admin.base import AdminRequest, redirect_to_referrer
from crm.workspace.admin.model_admin import ServiceModelAdmin
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from crm.workspace.templatetags.components import format_relative_time
from runs.admin.widgets import use_link_filter, use_select
from runs.filters import ApprovalFilter
from runs.models import Approval, ApprovalDecision
from runs.services.approvals import MAX_COMMENT_LENGTH, decide_approval


class ApprovalTabFilter(ApprovalFilter):
    # Filters nothing: it makes the filter bar submit the current tab's parameter.
    past = CharFilter(widget=forms.HiddenInput, method=lambda queryset, _name, _value: queryset)


class CommentForm(forms.Form):
    comment = forms.CharField(
        label="Comment (optional)",
        required=False,
        max_length=MAX_COMMENT_LENGTH,
        widget=forms.Textarea({"rows": 2}),
    )


@admin.register(Approval)
class ApprovalAdmin(ServiceModelAdmin):
    url_prefix = "approvals"
    title = "Approvals"
    object_name = "request"
    intro = "Agents pause here until someone says whether they may go on."
    viewers_can_write = True
    change_list_template = "runs/approvals/change_list.html"
    list_display = ["display_request", "display_time", "display_answer"]
    list_display_links = None
    list_per_page = 25
    search_fields = ["message", "comment", "run__agent__name"]
    actions = ["approve_selected", "reject_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("<int:pk>/answer/", self.answer_view, "answer", post_only=True),
        ]

    def has_add_permission(self, request: AdminRequest) -> bool:
        return False

    def has_change_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return not _is_past_tab(request)

    def get_queryset(self, request: AdminRequest) -> QuerySet[Approval]:
        approvals = super().get_queryset(request).select_related("run__agent", "decided_by")
        return approvals.prefetch_related("approvers").defer("run__input", "run__output")

    def get_ordering(self, request: AdminRequest) -> list[str]:
        return ["-pk" if _is_past_tab(request) else "pk"]

    def get_filterset(self, request: AdminRequest, queryset: Any) -> ApprovalFilter:
        is_past = _is_past_tab(request)
        # A request that was answered after it was selected stays selected, so that the result reports it.
        if request.method != "POST":
            queryset = ApprovalFilter({"waiting": not is_past}, queryset).qs
        filterset = ApprovalTabFilter(request.GET, queryset)
        form = filterset.form
        agents = Agent.objects.visible_to(request.user).order_by("name")
        use_select(form, "agent", agents.values_list("slug", "name"))
        use_link_filter(form, "run", "Only requests of one run")
        del form.fields["waiting"]
        if is_past:
            use_select(form, "decision", ApprovalDecision.choices)
            form.initial["past"] = request.GET["past"]
        else:
            del form.fields["decision"], form.fields["past"]
        return filterset

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        is_past = _is_past_tab(request)
        url = self.get_url("changelist")
        tabs = [("Waiting", url, not is_past), ("Past", f"{url}?past=1", is_past)]
        return super().changelist_view(request, {"approval_tabs": tabs, "is_past": is_past})

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        record_ids = [approval.run.record_id for approval in objects if approval.run.record_id]
        records = RecordLoader(request.user).load_records(record_ids)
        workspace = get_workspace_cache()
        for approval in objects:
            approval.replaced_approvers = approval.list_replaced_approvers(workspace)
            approval.record_proxy = records.get(approval.run.record_id)
            approval.is_waiting = not _is_past_tab(request)

    def get_object_title(self, obj: Approval) -> str:
        return f"“{obj.run.agent}: {truncatechars(obj.message, 200) or obj.run}”"

    @admin.display(description="Request")
    def display_request(self, approval: Approval) -> str:
        return render_to_string("runs/approvals/request.html", {"approval": approval})

    @admin.display(description="Asked", ordering="pk")
    def display_time(self, approval: Approval) -> str:
        return format_relative_time(approval.created_at)

    @admin.display(description="Answer")
    def display_answer(self, approval: Approval) -> str:
        context = {"approval": approval, "max_comment_length": MAX_COMMENT_LENGTH}
        return render_to_string("runs/approvals/answer.html", context)

    def answer_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        decision = parse_decision(request)
        approval = self.get_visible_object(request, pk=pk)
        record_decision(request, request.user, decision, approval)
        messages.success(request, f"You {decision} the request from “{approval.run.agent}”.")
        return redirect_to_referrer(request, self.get_url("changelist"))

    @admin.action(description="Approve", permissions=["change"])
    def approve_selected(self, request: AdminRequest, queryset: QuerySet[Approval]) -> HttpResponse | None:
        return self._decide_selected(request, queryset, ApprovalDecision.APPROVED, "Approve")

    @admin.action(description="Reject", permissions=["change"])
    def reject_selected(self, request: AdminRequest, queryset: QuerySet[Approval]) -> HttpResponse | None:
        return self._decide_selected(request, queryset, ApprovalDecision.REJECTED, "Reject")

    def _decide_selected(
        self, request: AdminRequest, queryset: QuerySet[Approval], decision: ApprovalDecision, label: str
    ) -> HttpResponse | None:
        if not self.is_confirmed(request):
            return self.render_confirmation(
                request,
                queryset,
                label=label,
                text="An answer is final.",
                form=CommentForm(),
                danger=decision == ApprovalDecision.REJECTED,
            )
        self.apply_to_each(
            request, queryset, partial(record_decision, request, request.user, decision), participle=decision
        )
        return None


def _is_past_tab(request: AdminRequest) -> bool:
    return "past" in request.GET


def parse_decision(request: HttpRequest) -> ApprovalDecision:
    decision = request.POST.get("decision")
    if decision not in (ApprovalDecision.APPROVED, ApprovalDecision.REJECTED):
        raise ValidationError("Choose Approve or Reject.")
    return ApprovalDecision(decision)


def record_decision(
    request: HttpRequest, member: Member, decision: ApprovalDecision, approval: Approval
) -> None:
    approval = decide_approval(
        approval=approval,
        decision=decision,
        member=member,
        comment=request.POST.get("comment", "").strip(),
        now=timezone.now(),
    )
    if approval.decided_by != member:
        raise ValidationError(f"{approval.decided_by} has already {decision} this.")
