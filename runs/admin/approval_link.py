"""The confirmation page behind the link in an approval email. The signature replaces the session."""

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from common.errors import format_error
from runs.admin.approvals import parse_decision, record_decision
from runs.lifecycle.approval_links import resolve_approval_link
from runs.models import Approval
from runs.services.approvals import MAX_COMMENT_LENGTH, describe_closed_approval


# The view ignores cookies, so a forged request would need the signature.
@csrf_exempt
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def approval_link_view(
    request: HttpRequest, approval_id: int, approver_id: int, signature: str
) -> HttpResponse:
    try:
        approval, approver = resolve_approval_link(
            approval_id=approval_id, approver_id=approver_id, signature=signature
        )
    except ObjectDoesNotExist:
        return _render_notice(
            request, "This link is not valid", "Sign in to see what is waiting for you.", 404
        )
    error_message = ""
    if request.method == "POST":
        try:
            decision = parse_decision(request)
            record_decision(request, approver, decision, approval)
            text = f"You {decision} the request from “{approval.run.agent}”."
            return _render_notice(request, decision.label, text, 200)
        except ValidationError as error:
            error_message = format_error(error)
            approval.refresh_from_db()
    now = timezone.now()
    if not Approval.objects.filter_waiting(now).filter(pk=approval.pk).exists():
        return _render_notice(request, "This request is closed", describe_closed_approval(approval, now), 410)
    context = {
        "title": f"{approval.run.agent} asks for your approval",
        "approval": approval,
        "approver": approver,
        "comment": request.POST.get("comment", ""),
        "error_message": error_message,
        "max_comment_length": MAX_COMMENT_LENGTH,
    }
    with timezone.override(approver.zone):
        return render(request, "runs/approvals/link.html", context, status=400 if error_message else 200)


def _render_notice(request: HttpRequest, title: str, text: str, status: int) -> HttpResponse:
    return render(request, "components/standalone.html", {"title": title, "text": text}, status=status)
