from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from common.api.serializers import JsonValueField, get_validated_data
from crm.jobs.api.serializers import BackgroundSerializer, JobSerializer
from crm.jobs.api.views import start_requested_job
from crm.records.proxies import RecordLoader
from crm.workspace.api.permissions import get_request_member
from runs.api.base import AgentView
from runs.jobs.undo import UndoHandler, get_undo_scope, store_undo_selection
from runs.models import Run
from runs.undo import scope as scopes
from runs.undo.service import execute_undo

MAX_LISTED_RECORDS = 1000


class UndoRequestSerializer(BackgroundSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Preview it, and change nothing.")


class UndoPeriodSerializer(UndoRequestSerializer):
    since = serializers.DateTimeField()
    until = serializers.DateTimeField(default=timezone.now, help_text="Not included. Now, if left out.")


class UndoneRecordSerializer(serializers.Serializer):
    record = serializers.IntegerField()
    type = serializers.CharField()
    action = serializers.CharField(help_text="revert, delete or restore.")
    values = JsonValueField(help_text="The values that fields go back to.")


class UndoSkipSerializer(serializers.Serializer):
    record = serializers.IntegerField()
    field = serializers.CharField(allow_null=True, help_text="Null for the record as a whole.")
    reason = serializers.CharField()


class UndoResultSerializer(serializers.Serializer):
    message = serializers.CharField()
    reverted = serializers.IntegerField(help_text="Records whose fields get their earlier values.")
    deleted = serializers.IntegerField(help_text="Records that the runs had created.")
    restored = serializers.IntegerField(help_text="Records that the runs had deleted.")
    left_count = serializers.IntegerField()
    records = UndoneRecordSerializer(many=True, help_text=f"The first {MAX_LISTED_RECORDS:,}.")
    left = UndoSkipSerializer(many=True, help_text=f"The first {MAX_LISTED_RECORDS:,}.")


UNDO_RESPONSES = {200: UndoResultSerializer, 202: JobSerializer}


class UndoRunView(APIView):
    @extend_schema(operation_id="runs_undo", request=UndoRequestSerializer, responses=UNDO_RESPONSES)
    def post(self, request: Request, pk: int) -> Response:
        """Undo the record writes of a run, and of the runs it called."""
        member = get_request_member(request)
        params = get_validated_data(UndoRequestSerializer(data=request.data))
        return build_undo_response(
            request,
            scopes.select_run_changes(run=Run.objects.visible_to(member).get(pk=pk), member=member),
            **params,
        )


class UndoPeriodView(AgentView):
    @extend_schema(operation_id="agents_undo", request=UndoPeriodSerializer, responses=UNDO_RESPONSES)
    def post(self, request: Request, slug: str) -> Response:
        """Undo the record writes that an agent made in a period."""
        params = get_validated_data(UndoPeriodSerializer(data=request.data))
        selection = scopes.select_period_changes(
            agent=self.agent, member=self.member, since=params["since"], until=params["until"]
        )
        return build_undo_response(
            request, selection, dry_run=params["dry_run"], background=params["background"]
        )


def build_undo_response(
    request: Request, selection: scopes.UndoSelection, *, dry_run: bool, background: bool
) -> Response:
    report = execute_undo(selection=selection, dry_run=dry_run or background, now=timezone.now())
    if background:
        stored_selection = store_undo_selection(
            selection=selection, preview=report, scope=get_undo_scope(request.path)
        )
        return start_requested_job(request, UndoHandler, stored_selection)
    reversals = report.effective_reversals[:MAX_LISTED_RECORDS]
    readable_data = RecordLoader(selection.member).remove_hidden_links(
        reversal.record | reversal.values for reversal in reversals
    )
    records = [
        {"record": reversal.id, "type": reversal.type.key, "action": reversal.action}
        | {"values": {key: record_data.get(key) for key in reversal.values}}
        for reversal, record_data in zip(reversals, readable_data, strict=True)
    ]
    skipped = [
        {"record": reversal.id, "field": key or None, "reason": reason}
        for reversal, key, reason in report.skipped_fields[:MAX_LISTED_RECORDS]
    ]
    action_by_field = {"reverted": "revert", "deleted": "delete", "restored": "restore"}
    return Response(
        {"message": report.format_summary(done=not dry_run)}
        | {name: report.action_counts[action] for name, action in action_by_field.items()}
        | {"left_count": len(report.skipped_fields), "records": records, "left": skipped}
    )
