"""The run detail page: cause, steps, changes and cost."""

import uuid
from itertools import groupby
from typing import Any

from django.db.models import Count, Max
from django.http import FileResponse, Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from agents.descriptions import AgentDescriber
from agents.document_cache import get_document
from agents.editors import can_edit_agent
from crm.admin.changes import describe_changes
from crm.files.downloads import build_download_response
from crm.models import Change
from crm.records.proxies import RecordLoader
from crm.workspace.admin.base import AdminRequest, admin_view, is_htmx, paginate_rows, render_page
from crm.workspace.models import Member
from runs.admin import dry_run_effects
from runs.admin.run_actions import get_retry_version, report_replay
from runs.admin.run_cause import get_run_cause
from runs.admin.timeline import Timeline
from runs.admin.utils import build_run_rows
from runs.admission import retries
from runs.admission.rejections import find_rejected_run_ids
from runs.ai.costs import get_run_model_usage
from runs.lifecycle import cancellation
from runs.models import Run, RunStage, UndoEntry
from runs.redaction import RunRedactor
from runs.services.files import get_readable_file, list_readable_files
from runs.services.replay import ReplayOperation, can_be_replayed, replay_run

CHANGE_PAGE_SIZE = 20
MAX_LISTED_CHILD_RUNS = 10


def show_run(request: AdminRequest, pk: int) -> HttpResponse:
    """An unfinished run's page polls this view, and sends its current progress token in `seen`."""
    member = request.user
    describer = AgentDescriber(request.user)
    redactor = RunRedactor(member)
    run = redactor.redact_run(_get_visible_run(member, pk))
    may_read_values = redactor.may_read_values(run)
    progress = _get_progress_token(run)
    if is_htmx(request) and request.GET.get("seen") == progress:
        return HttpResponse(status=204)
    loader = RecordLoader(member)
    now = timezone.now()
    child_runs = Run.objects.listed_for(member).filter(parent_id=pk).defer("input", "output").order_by("pk")
    context = {
        "title": f"{run.agent}: run {run.pk}",
        "breadcrumbs": [
            ("Runs", reverse("admin:runs_run_changelist")),
            (run.agent, reverse("admin:agents_agent_change", args=[run.agent.slug])),
        ],
        "run": run,
        "is_outcome_only": not may_read_values,
        "progress": progress,
        "is_suspended": run.stage in (RunStage.SUSPENDED, RunStage.HELD, RunStage.PAUSED),
        "cause": get_run_cause(run, get_document(run.version_id), member, describer),
        "record": loader.load_records([run.record_id]).get(run.record_id) if run.record_id else None,
        "nodes": Timeline(run, member, describer).build_root_nodes(),
        "files": list_readable_files(run=run, redactor=redactor),
        "model_usage": get_run_model_usage(run),
        "awaits_approval": run.stage and run.approvals.visible_to(member).filter_waiting(now).exists(),
        "child_run_rows": build_run_rows(child_runs[:MAX_LISTED_CHILD_RUNS], member),
        **(_build_changes_context(request, run, loader, describer) if may_read_values else {}),
        **_build_actions_context(run, member),
        **(
            dry_run_effects.build_effects_context(
                redactor.list_readable_entries(
                    run, run.timeline.filter(type__in=dry_run_effects.EFFECT_STEP_TYPES)
                ),
                member,
            )
            if run.dry_run
            else {}
        ),
    }
    return render_page(request, "runs/run/page.html", context)


def list_run_steps(request: AdminRequest, pk: int) -> HttpResponse:
    """Render a range of timeline nodes that the page collapsed."""
    bounds = [request.GET.get(name, "") for name in ("start", "stop")]
    if not all(text.isdecimal() and len(text) < 10 for text in bounds):
        raise Http404
    run = _get_visible_run(request.user, pk)
    nodes = Timeline(run, request.user, AgentDescriber(request.user)).build_node_range(
        request.GET.get("under", ""), *map(int, bounds)
    )
    return render(request, "runs/run/nodes.html", {"run": run, "nodes": nodes})


def show_run_step(request: AdminRequest, pk: int, row_id: int) -> HttpResponse:
    """Render a step's input and output when they are too large to inline in the page."""
    run = _get_visible_run(request.user, pk)
    entries = RunRedactor(request.user).list_readable_entries(run, run.journal.filter(pk=row_id))
    if not entries:
        raise Http404
    return render(request, "runs/run/step_data.html", {"entry": entries[0]})


def download_run_file(request: AdminRequest, pk: int, file_id: str) -> FileResponse:
    run = _get_visible_run(request.user, pk)
    return build_download_response(
        get_readable_file(run=run, redactor=RunRedactor(request.user), file_id=file_id)
    )


@admin_view(post_only=True)
def apply_run_action(request: AdminRequest, pk: int, action: str) -> HttpResponse:
    member = request.user
    now = timezone.now()
    run = _get_visible_run(member, pk)
    if action == "cancel":
        cancellation.cancel_run(run=run, member=member, now=now)
    elif action == "retry":
        retries.retry_run(run=run, member=member, version=get_retry_version(request), now=now)
    else:
        replay = replay_run(run=run, replay=ReplayOperation(member, now, request.POST.get("click", "")))
        report_replay(request, replay)
        pk = next(iter(replay.runs), pk)
    return redirect("admin:runs_run_change", pk)


def _get_visible_run(member: Member, pk: int) -> Run:
    runs = Run.objects.listed_for(member).select_related("agent", "version", "run_as", "billed_to")
    return runs.defer("version__document").get(pk=pk)


def _get_progress_token(run: Run) -> str:
    journal_stats = run.journal.aggregate(rows=Count("pk"), last=Max("finished_at"))
    return (
        f"{run.stage}-{journal_stats['rows']}-{journal_stats['last'] and journal_stats['last'].timestamp()}"
    )


def _build_changes_context(
    request: AdminRequest, run: Run, loader: RecordLoader, describer: AgentDescriber
) -> dict[str, Any]:
    run_changes = Change.objects.filter(run_id=run.pk, source="agent", record_type__in=describer.schema.types)
    change_page = paginate_rows(request, run_changes.order_by("pk"), CHANGE_PAGE_SIZE)
    records = loader.load_records(change.record_id for change in change_page)
    items = [
        item | {"type": describer.schema.types[key], "record": records.get(item["change"].record_id)}
        for key, changes in groupby(change_page, lambda change: change.record_type)
        for item in describe_changes(list(changes), describer.schema.types[key], loader)
    ]
    return {"changes": items, "changes_page": change_page}


def _build_actions_context(run: Run, member: Member) -> dict[str, Any]:
    may_control = cancellation.can_control_run(member, run)
    runs = Run.objects.filter(pk=run.pk)
    is_stopped = may_control and retries.filter_retryable_runs(runs).exists()
    is_rejected = is_stopped and bool(find_rejected_run_ids(runs))
    is_retryable = is_stopped and not is_rejected
    obstacle = retries.find_retry_obstacle(run) if is_retryable else None
    return {
        "may_cancel": may_control and run.stage is not None,
        "may_undo": may_control and run.stage is None and not run.dry_run,
        "undone_at": UndoEntry.objects.filter(run_id=run.pk).aggregate(last=Max("created_at"))["last"],
        "may_retry": is_retryable and not (obstacle and obstacle.superseding_run_id),
        "retry_obstacle": obstacle,
        "is_rejected": is_rejected,
        "may_replay": may_control and can_edit_agent(run.agent, member) and can_be_replayed(run),
        "click": uuid.uuid4().hex,
    }
