"""The list of jobs, and a job's progress and result."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import URLPattern

from crm.jobs.admin.results import get_summary_level
from crm.jobs.filters import JobFilter
from crm.jobs.handlers import create_handler
from crm.jobs.models import Job
from crm.jobs.services import stop_job
from crm.workspace.admin.base import AdminRequest, is_htmx, render_page
from crm.workspace.admin.columns import build_column
from crm.workspace.admin.model_admin import EmptyState, ReadOnlyModelAdmin
from crm.workspace.templatetags.components import format_relative_time, render_badge


@admin.register(Job)
class JobAdmin(ReadOnlyModelAdmin):
    url_prefix = "jobs"
    title = "Jobs"
    object_name = "job"
    intro = "Actions on many records, runs or deliveries, and what came of them."
    empty_state = EmptyState("No jobs yet.", "A bulk edit, replay or undo shows up here.", "checklist")
    filterset_class = JobFilter
    list_display = [
        build_column("Job", "title"),
        "display_status",
        "display_result",
        build_column("Started by", "member"),
        build_column("When", "created_at", format_relative_time, ordering="pk"),
    ]
    ordering = ["-pk"]
    search_fields = ["title"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("<int:pk>/", self.change_view, "change"),
            self.build_path("<int:pk>/stop/", self.stop_view, "stop", post_only=True),
        ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return super().get_queryset(request).select_related("member")

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        job = self.get_visible_object(request, **lookup)
        handler = create_handler(job)
        context = {
            "title": job.title,
            "breadcrumbs": self.get_breadcrumbs(),
            "job": job,
            "handler": handler,
            "summary_level": get_summary_level(handler),
        }
        if is_htmx(request):
            response = render(request, "jobs/progress.html", context)
            # Morphing keeps the focus on Stop. Replacing the element ends its polling.
            response["HX-Reswap"] = "outerHTML" if job.finished_at else "outerMorph"
            return response
        return render_page(request, "jobs/job.html", context)

    def stop_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        return redirect(self.get_object_url(stop_job(job=self.get_visible_object(request, pk=pk))))

    @admin.display(description="Status")
    def display_status(self, job: Job) -> str:
        return render_badge(job.get_status_display())

    @admin.display(description="Result")
    def display_result(self, job: Job) -> str:
        return (
            create_handler(job).format_summary() if job.finished_at else f"{job.position:,} of {job.total:,}"
        )
