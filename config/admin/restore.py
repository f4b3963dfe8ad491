from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from common.text import format_count
from config.operations.restored_agents import resume_agents
from crm.workspace.admin.base import AdminRequest, admin_view


@admin_view(admin=True, post_only=True)
def resume_restored_agents(request: AdminRequest) -> HttpResponse:
    result = resume_agents(member=request.user, now=timezone.now())
    if result.resumed:
        messages.success(request, f"Resumed {format_count(len(result.resumed), 'agents')}.")
    elif not result.errors:
        messages.info(request, "No agent is paused by a restore.")
    for slug, error in result.errors.items():
        messages.error(request, f"“{slug}” stays paused. {error}")
    return redirect("admin:index")
