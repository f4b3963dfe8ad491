"""An agent's Records section: Up next, Already run, and the log of its sweeps."""

from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from agents.models import Agent
from runs.api.base import AgentView
from runs.sweeps.forecast import forecast_sweeps, get_visible_record_states, list_processed_records
from runs.sweeps.reports import build_sweep_reports, get_visible_sweeps


class NamedRecordSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    name = serializers.CharField()

    def to_representation(self, record: Any) -> dict[str, Any]:
        return {"id": record.identity, "name": str(record)}


class UpNextSerializer(serializers.Serializer):
    trigger = serializers.CharField(source="definition.trigger.id")
    at = serializers.DateTimeField(allow_null=True)
    records = NamedRecordSerializer(many=True)
    retries = serializers.ListField(
        child=serializers.IntegerField(), help_text="Go on from their failed step."
    )
    left = serializers.IntegerField(allow_null=True, help_text="Due, but left for the sweep after it.")
    message = serializers.CharField()


class AlreadyRunSerializer(serializers.Serializer):
    record = NamedRecordSerializer()
    run = serializers.IntegerField(source="run_state.last_run_id")
    tried_at = serializers.DateTimeField(source="run_state.tried_at")
    failures_in_a_row = serializers.IntegerField(source="run_state.failures_in_a_row")
    next_chance = serializers.CharField(source="eligibility.message")
    next_chance_at = serializers.DateTimeField(source="eligibility.at", allow_null=True)


class SweepFailureSerializer(serializers.Serializer):
    record = NamedRecordSerializer(allow_null=True)
    run = serializers.IntegerField(source="run_id")
    error = serializers.CharField()


class SweepReportSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="sweep.pk")
    trigger = serializers.CharField(source="sweep.trigger")
    fired_at = serializers.DateTimeField(source="sweep.slot_at")
    status = serializers.CharField(source="sweep.status")
    message = serializers.CharField(source="sweep.message")
    taken = serializers.IntegerField()
    left = serializers.IntegerField(source="sweep.left")
    outcomes = serializers.DictField(child=serializers.IntegerField())
    failures = SweepFailureSerializer(many=True)


class AgentRecordsView(AgentView, GenericAPIView):
    queryset = Agent.objects.none()
    filter_backends = ()

    def build_page_response(self, rows: Any) -> Response:
        return self.get_paginated_response(self.get_serializer(rows, many=True).data)


class QueuedRecordListView(AgentRecordsView):
    serializer_class = UpNextSerializer

    @extend_schema(responses=UpNextSerializer(many=True))
    def get(self, request: Request, slug: str) -> Response:
        """For each sweep trigger, the records that its next sweep would select."""
        forecasts: Any = forecast_sweeps(agent=self.agent, viewer=self.member, now=timezone.now())
        return self.build_page_response(self.paginate_queryset(forecasts))


class ProcessedRecordListView(AgentRecordsView):
    serializer_class = AlreadyRunSerializer

    @extend_schema(responses=AlreadyRunSerializer(many=True))
    def get(self, request: Request, slug: str) -> Response:
        """The records that the agent has run on, each with the time when it is next eligible."""
        run_states: Any = self.paginate_queryset(get_visible_record_states(self.agent, self.member))
        return self.build_page_response(
            list_processed_records(
                agent=self.agent, viewer=self.member, states=run_states, now=timezone.now()
            )
        )


class SweepLogView(AgentRecordsView):
    serializer_class = SweepReportSerializer

    @extend_schema(responses=SweepReportSerializer(many=True))
    def get(self, request: Request, slug: str) -> Response:
        """The agent's sweeps, with the records that failed."""
        sweeps: Any = self.paginate_queryset(get_visible_sweeps(self.agent, self.member))
        return self.build_page_response(build_sweep_reports(sweeps, viewer=self.member))
