from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from common.api.serializers import StrictSerializer, get_validated_data
from crm.api.serializers import RecordSerializer, build_payloads_from_data
from crm.records.write_types import WriteContext
from crm.workspace.api.permissions import get_request_member
from runs.api.parameters import build_id_field
from runs.api.undo import UndoResultSerializer, build_undo_response
from runs.lifecycle.record_merges import merge_records
from runs.undo.merges import select_merge_changes


class MergeRequestSerializer(StrictSerializer):
    keep = build_id_field(help_text="The id of the record that stays.")
    remove = build_id_field(help_text="The id of the duplicate.")


class MergeResultSerializer(serializers.Serializer):
    id = serializers.IntegerField(help_text="The merge's id, for undoing it.")
    record = RecordSerializer()


class UndoMergeSerializer(StrictSerializer):
    dry_run = serializers.BooleanField(default=False, help_text="Preview it, and change nothing.")


class MergeView(APIView):
    @extend_schema(
        operation_id="records_merge", request=MergeRequestSerializer, responses=MergeResultSerializer
    )
    def post(self, request: Request) -> Response:
        """Fill the empty fields of `keep` from `remove`, move the links to it, and delete `remove`."""
        member = get_request_member(request)
        data = get_validated_data(MergeRequestSerializer(data=request.data))
        merge, result = merge_records(
            keep_id=data["keep"],
            remove_id=data["remove"],
            write_context=WriteContext(member, "api"),
            now=timezone.now(),
        )
        return Response({"id": merge.pk, "record": build_payloads_from_data([result.record_data], member)[0]})


class UndoMergeView(APIView):
    @extend_schema(operation_id="merges_undo", request=UndoMergeSerializer, responses=UndoResultSerializer)
    def post(self, request: Request, pk: int) -> Response:
        """Undo a merge that was made in a table or through the API."""
        data = get_validated_data(UndoMergeSerializer(data=request.data))
        selection = select_merge_changes(merge_id=pk, member=get_request_member(request))
        return build_undo_response(request, selection, dry_run=data["dry_run"], background=False)
