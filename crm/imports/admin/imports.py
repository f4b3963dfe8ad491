from typing import Any

from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import URLPattern
from django.utils import timezone

from crm.imports.admin.encoding import EncodingForm
from crm.imports.admin.forms import ImportSetupForm, ImportUploadForm
from crm.imports.encodings import DEFAULT_ENCODING, EncodingError
from crm.imports.error_report import build_error_report
from crm.imports.filters import ImportFilter
from crm.imports.models import Import, ImportStatus
from crm.imports.services import set_encoding, start_import, stop_import, upload_import
from crm.workspace.admin.base import (
    AdminRequest,
    add_errors_to_form,
    get_post_data,
    is_htmx,
    paginate_rows,
    render_page,
)
from crm.workspace.admin.columns import build_column
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin
from crm.workspace.templatetags.components import format_relative_time, render_badge


@admin.register(Import)
class ImportAdmin(ServiceModelAdmin):
    url_prefix = "imports"
    title = "Import"
    object_name = "import"
    intro = "Add or update records from a spreadsheet. A table's export can be corrected and imported back."
    empty_state = EmptyState(
        "No imports yet.", "A member who may change records can upload a file here.", "upload_file"
    )
    change_list_template = "imports/list.html"
    filterset_class = ImportFilter
    list_display = [
        build_column("File", "file_name", ordering="file_name"),
        build_column("Into", "record_type", ordering="record_type__name"),
        build_column("Status", "status_label", render_badge, ordering="status"),
        build_column("Created", "created", "{:,}".format, ordering="created"),
        build_column("Updated", "updated", "{:,}".format, ordering="updated"),
        build_column("Errors", "error_count", "{:,}".format, ordering="error_count"),
        build_column("By", "member", ordering="member__username"),
        build_column("When", "created_at", format_relative_time, ordering="created_at"),
    ]
    search_fields = ["file_name"]
    ordering = ["-pk"]
    actions = ["stop_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("<int:pk>/", self.change_view, "change"),
            self.build_path("<int:pk>/stop/", self.stop_view, "stop", post_only=True),
            self.build_path("<int:pk>/errors/", self.error_report_view, "errors"),
        ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[Import]:
        return super().get_queryset(request).select_related("record_type", "member")

    def changelist_view(self, request: AdminRequest, extra_context: Any = None) -> HttpResponse:
        """The list has the upload form above it. A POST that names no action is an upload."""
        data = None if "action" in request.POST else get_post_data(request)
        form = ImportUploadForm(data, request.FILES or None, initial={"type": request.GET.get("type")})
        if form.is_valid():
            with add_errors_to_form(form):
                job = upload_import(
                    type_key=form.cleaned_data["type"],
                    file=form.cleaned_data["file"],
                    member=request.user,
                    now=timezone.now(),
                )
                return redirect(self.get_object_url(job))
        return super().changelist_view(request, {"upload_form": form})

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        job = self.get_visible_object(request, **lookup)
        context = {"title": job.file_name, "breadcrumbs": self.get_breadcrumbs(), "job": job}
        if job.can_start and request.user.can_write and (request.method == "POST" or not is_htmx(request)):
            return _handle_setup_form(request, job, context)
        if request.method == "POST":
            return redirect(self.get_object_url(job))
        if not is_htmx(request):
            context["page"] = paginate_rows(request, job.errors.all())
            return render_page(request, "imports/detail.html", context)
        if job.status == ImportStatus.RUNNING:
            return render(request, "imports/progress.html", context)
        return HttpResponse(headers={"HX-Refresh": "true"})

    def stop_view(self, request: AdminRequest, pk: int) -> HttpResponse:
        stop_import(job=self.get_visible_object(request, pk=pk), member=request.user, now=timezone.now())
        return redirect(self.get_url("change", pk))

    def error_report_view(self, request: AdminRequest, pk: int) -> HttpResponseBase:
        return build_error_report(self.get_visible_object(request, pk=pk))

    @admin.action(description="Stop", permissions=["change"])
    def stop_selected(self, request: AdminRequest, queryset: QuerySet[Import]) -> HttpResponse | None:
        def stop_unfinished_import(job: Import) -> None:
            if job.finished_at:
                raise ValidationError("It has already finished.")
            stop_import(job=job, member=request.user, now=timezone.now())

        if not self.is_confirmed(request):
            text = "Rows that are already in stay in."
            return self.render_confirmation(request, queryset, label="Stop", text=text, danger=True)
        self.apply_to_each(request, queryset, stop_unfinished_import, participle="stopped")
        return None


def _handle_setup_form(request: AdminRequest, job: Import, context: dict[str, object]) -> HttpResponse:
    needs_encoding = any(question["option"] == "encoding" for question in job.questions)
    if needs_encoding or "encoding" in request.GET:
        return _handle_encoding_form(request, job, context, has_failed=needs_encoding)
    try:
        form = ImportSetupForm(job, request.user, get_post_data(request))
    except EncodingError:
        return _handle_encoding_form(request, job, context, has_failed=True)
    context["form"] = form
    if is_htmx(request):
        # Only the preview is requested, so an unanswered question is not an error yet.
        form.errors.clear()
        return render(request, "imports/options.html", context)
    if not form.plan_error and form.is_valid():
        with add_errors_to_form(form):
            start_import(job=job, options=form.get_options(), member=request.user)
            return redirect("admin:imports_import_change", job.pk)
    return render_page(request, "imports/setup.html", context)


def _handle_encoding_form(
    request: AdminRequest, job: Import, context: dict[str, object], *, has_failed: bool
) -> HttpResponse:
    failed_encoding = job.options.get("encoding", DEFAULT_ENCODING) if has_failed else ""
    form = EncodingForm(job, get_post_data(request), failed_encoding)
    if form.is_valid():
        set_encoding(job=job, encoding=form.cleaned_data["encoding"])
        return redirect("admin:imports_import_change", job.pk)
    context |= {"form": form, "submit": "Continue", "failed_encoding": failed_encoding}
    return render_page(request, "imports/encoding.html", context)
