"""Serializers and request parsing shared by the delivery and run replay endpoints."""

from collections.abc import Callable, Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.pagination import NON_FILTER_PARAMETERS
from common.api.serializers import StrictSerializer, get_validated_data
from crm.jobs.api.serializers import BackgroundSerializer, JobSerializer
from crm.jobs.api.views import start_requested_job
from crm.jobs.handlers import JobHandler
from crm.jobs.services import create_selection
from crm.workspace.api.permissions import get_request_member
from runs.api.parameters import IDEMPOTENCY_KEY_PARAMETER, build_id_field
from runs.services.replay import ReplayOperation


class BulkSelectionSerializer(BackgroundSerializer):
    ids = serializers.ListField(child=build_id_field(), max_length=10_000, required=False)


class BulkReplaySerializer(BulkSelectionSerializer):
    include_succeeded = serializers.BooleanField(default=False)
    dry_run = serializers.BooleanField(default=False, help_text="Count, and start nothing.")


class ReplayResultSerializer(StrictSerializer):
    runs = serializers.ListField(child=serializers.IntegerField())
    queued = serializers.IntegerField(source="queued_count")
    skipped = serializers.IntegerField()
    left_out = serializers.IntegerField(help_text="Already succeeded, or still running.")
    message = serializers.CharField()


document_single_replay = extend_schema(
    request=None, responses={202: ReplayResultSerializer}, parameters=[IDEMPOTENCY_KEY_PARAMETER]
)


# The response is a job if the request has `background`.
_BULK_REPLAY_RESPONSE = PolymorphicProxySerializer(
    "BulkReplayResponse", [ReplayResultSerializer, JobSerializer], resource_type_field_name=None, many=False
)


def document_bulk_replay(operation_id: str) -> Any:
    responses = {202: _BULK_REPLAY_RESPONSE}
    return extend_schema(
        operation_id, [IDEMPOTENCY_KEY_PARAMETER], BulkReplaySerializer, responses, filters=True
    )


def parse_replay_request(request: Request, **options: Any) -> ReplayOperation:
    return ReplayOperation(
        get_request_member(request), timezone.now(), request.headers.get("Idempotency-Key", ""), **options
    )


def start_bulk_job(
    request: Request, handler_class: type[JobHandler], scope: str, ids: Iterable[int], **options: Any
) -> Response:
    selection = create_selection(member=get_request_member(request), scope=scope, ids=ids)
    return start_requested_job(request, handler_class, selection, options)


def parse_bulk_selection(
    view: GenericAPIView[Any], serializer_class: type[BulkSelectionSerializer]
) -> tuple[Any, dict[str, Any]]:
    """Return the queryset selected by the list's filters and the body's `ids`, and the body's other fields."""
    request = view.request
    options = get_validated_data(serializer_class(data=view.request.data))
    ids = options.pop("ids", None)
    # The list endpoint ignores these parameters. Ignoring them here would select every row.
    if invalid_params := [
        name for name, value in request.query_params.items() if name in NON_FILTER_PARAMETERS or not value
    ]:
        raise ValidationError(dict.fromkeys(invalid_params, "Give only filters, each with a value."))
    if ids is None and not request.query_params:
        raise ValidationError({"ids": "Give ids, or the list's filters in the query string."})
    queryset = view.filter_queryset(view.get_queryset()).prefetch_related(None)
    return queryset if ids is None else queryset.filter(pk__in=ids), options


def build_replay_response(replay: ReplayOperation) -> Response:
    return Response(ReplayResultSerializer(replay).data, status=202)


def replay_bulk_selection(
    view: GenericAPIView[Any],
    handler_class: type[JobHandler],
    scope: str,
    replay_queryset: Callable[[Any, ReplayOperation], ReplayOperation],
) -> Response:
    """Call `replay_queryset` on the selection or, if the request has `background`, start a job."""
    queryset, options = parse_bulk_selection(view, BulkReplaySerializer)
    if options.pop("background"):
        ids = list(queryset.order_by("pk").values_list("pk", flat=True))
        return start_bulk_job(
            view.request, handler_class, scope, ids, include_succeeded=options["include_succeeded"]
        )
    return build_replay_response(replay_queryset(queryset, parse_replay_request(view.request, **options)))
