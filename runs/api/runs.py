from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import StrictSerializer, get_validated_data
from crm.jobs.api.serializers import JobSerializer
from crm.workspace.api.permissions import get_request_member
from runs.admission import retries
from runs.api.replays import (
    BulkSelectionSerializer,
    build_replay_response,
    document_bulk_replay,
    document_single_replay,
    parse_bulk_selection,
    parse_replay_request,
    replay_bulk_selection,
    start_bulk_job,
)
from runs.api.serializers import RunSerializer, RunWithStepsSerializer
from runs.filters import RunFilter
from runs.jobs.replays import ReplayRunsHandler
from runs.jobs.runs import RUN_SCOPE, CancelRunsHandler, RetryRunsHandler
from runs.lifecycle import cancellation
from runs.models import Run
from runs.models.runs import RunQuerySet
from runs.services.replay import replay_run, replay_runs


class RunCountSerializer(serializers.Serializer):
    count = serializers.IntegerField(help_text="How many runs it applied to.")


class RetrySerializer(StrictSerializer):
    version = serializers.ChoiceField(retries.RetryVersion.choices, default=retries.RetryVersion.CURRENT)


class BulkRetrySerializer(BulkSelectionSerializer, RetrySerializer):
    pass


def _document_bulk_action(
    operation_id: str, request: type[BulkSelectionSerializer] = BulkSelectionSerializer
) -> Any:
    return extend_schema(
        operation_id, request=request, responses={200: RunCountSerializer, 202: JobSerializer}, filters=True
    )


class RunViewSet(viewsets.ReadOnlyModelViewSet):
    queryset = Run.objects.none()
    filterset_class = RunFilter
    lookup_value_regex = r"\d{1,18}"

    def get_queryset(self) -> RunQuerySet:
        return (
            Run.objects.listed_for(get_request_member(self.request))
            .prefetch_related("agent", "billed_to")
            .order_by("-pk")
        )

    def get_paginated_response(self, data: Any) -> Response:
        response = super().get_paginated_response(data)
        if cutoff := getattr(self.request, "search_cutoff", None):
            response["Search-Cutoff"] = cutoff.isoformat()
        return response

    def get_serializer_class(self) -> Any:
        return RunSerializer if self.action == "list" else RunWithStepsSerializer

    @extend_schema(request=None)
    @action(["post"], detail=True)
    def cancel(self, request: Request, pk: str) -> Response:
        """Stop a run that has not finished."""
        cancellation.cancel_run(run=self.get_object(), member=get_request_member(request), now=timezone.now())
        return self.retrieve(request)

    @extend_schema(request=RetrySerializer)
    @action(["post"], detail=True)
    def retry(self, request: Request, pk: str) -> Response:
        """Resume a failed or cancelled run at the step where it stopped."""
        run = self.get_object()
        version = get_validated_data(RetrySerializer(data=request.data))["version"]
        retries.retry_run(run=run, member=get_request_member(request), version=version, now=timezone.now())
        return self.retrieve(request)

    @document_single_replay
    @action(["post"], detail=True)
    def replay(self, request: Request, pk: str) -> Response:
        """Start a new run with this one's input and record, on the agent's current version."""
        return build_replay_response(replay_run(run=self.get_object(), replay=parse_replay_request(request)))

    @document_bulk_replay("runs_replay_set")
    @action(["post"], detail=False, url_path="replay", url_name="replay-set")
    def replay_set(self, request: Request) -> Response:
        """Replay the runs selected by `ids` and the filters, excluding those that already succeeded."""
        return replay_bulk_selection(
            self, ReplayRunsHandler, RUN_SCOPE, lambda runs, replay: replay_runs(runs=runs, replay=replay)
        )

    @_document_bulk_action("runs_cancel_set")
    @action(["post"], detail=False, url_path="cancel", url_name="cancel-set")
    def cancel_set(self, request: Request) -> Response:
        """Cancel the unfinished runs selected by `ids` and the filters, if you have permission to cancel them."""
        member = get_request_member(request)
        runs, options = parse_bulk_selection(self, BulkSelectionSerializer)
        if options["background"]:
            return start_bulk_job(
                request, CancelRunsHandler, RUN_SCOPE, CancelRunsHandler.select_eligible_ids(runs)
            )
        runs = cancellation.filter_controllable_runs(member, runs.filter_unfinished())
        count = cancellation.cancel_runs_as_member(member, runs=runs, now=timezone.now())
        return Response({"count": count})

    @_document_bulk_action("runs_retry_set", BulkRetrySerializer)
    @action(["post"], detail=False, url_path="retry", url_name="retry-set")
    def retry_set(self, request: Request) -> Response:
        """Retry the failed and cancelled runs selected by `ids` and the filters, unless a replay superseded them."""
        member = get_request_member(request)
        runs, options = parse_bulk_selection(self, BulkRetrySerializer)
        if options["background"]:
            run_ids = RetryRunsHandler.select_eligible_ids(runs)
            return start_bulk_job(request, RetryRunsHandler, RUN_SCOPE, run_ids, version=options["version"])
        runs = cancellation.filter_controllable_runs(member, runs)
        count = retries.retry_pending_runs(
            runs=runs, member=member, version=options["version"], now=timezone.now()
        )
        return Response({"count": count})
