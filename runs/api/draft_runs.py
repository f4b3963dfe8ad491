"""Backtest and dry-run endpoints for an agent document, saved or unsaved."""

from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from agents.editors import can_edit_agent
from agents.models import Agent
from agents.validation import validate_document
from common.api.serializers import JsonValueField, StrictSerializer, get_validated_data
from crm.workspace.api.permissions import get_request_member, mark_read_only
from crm.workspace.models import Member
from runs.api.parameters import build_id_field
from runs.api.serializers import StepSerializer
from runs.backtest.execution import RunOutcome
from runs.backtest.report import DEFAULT_DAYS, run_backtest
from runs.services.dry_runs import execute_draft_dry_run, get_visible_delivery


class DocumentRequestSerializer(StrictSerializer):
    agent = JsonValueField(
        help_text="The agent document. With a saved agent's slug, it is an edit of that one."
    )


class BacktestRequestSerializer(DocumentRequestSerializer):
    days = serializers.IntegerField(default=DEFAULT_DAYS)


class DayCountSerializer(serializers.Serializer):
    date = serializers.DateField()
    runs = serializers.IntegerField()


class WaitResultSerializer(serializers.Serializer):
    step = serializers.CharField()
    matched = serializers.IntegerField()
    timed_out = serializers.IntegerField()


class BacktestOutcomeSerializer(serializers.Serializer):
    would_run = serializers.IntegerField()
    credits = serializers.IntegerField()
    skipped = serializers.DictField(child=serializers.IntegerField())
    held = serializers.IntegerField(help_text="By the flood brake, had nobody released any.")
    per_day = DayCountSerializer(many=True)
    outcomes = serializers.DictField(
        child=serializers.IntegerField(), help_text=f"The number of runs by outcome: {', '.join(RunOutcome)}."
    )
    waits = WaitResultSerializer(many=True, help_text="One item per wait for conditions that a run finished.")


class SampleRunSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    cause = serializers.CharField()
    record = serializers.IntegerField(source="record_id", allow_null=True)
    name = serializers.CharField(source="record", allow_null=True)
    change = serializers.IntegerField(allow_null=True)
    delivery = serializers.IntegerField(allow_null=True)


class BacktestDifferenceSerializer(BacktestOutcomeSerializer):
    version = serializers.IntegerField()
    added = serializers.IntegerField(help_text="Runs that only the document would have made.")
    dropped = serializers.IntegerField(help_text="Runs that only the saved version would have made.")
    added_sample = SampleRunSerializer(many=True)
    dropped_sample = SampleRunSerializer(many=True)


class BacktestSerializer(BacktestOutcomeSerializer):
    sample = SampleRunSerializer(many=True)
    live = BacktestDifferenceSerializer(allow_null=True)


class TriggerInputSerializer(StrictSerializer):
    trigger = serializers.CharField(required=False, help_text="The trigger's id; by default the first.")
    record = build_id_field(required=False)
    delivery = build_id_field(required=False)
    input = JsonValueField(required=False, allow_null=True)


class DryRunRequestSerializer(DocumentRequestSerializer, TriggerInputSerializer):
    pass


class DryRunSerializer(serializers.Serializer):
    status = serializers.CharField()
    reason = serializers.CharField()
    message = serializers.CharField()
    output = JsonValueField(allow_null=True)
    error = serializers.CharField()
    steps = StepSerializer(many=True)


class BacktestView(APIView):
    @extend_schema(request=BacktestRequestSerializer, responses=BacktestSerializer)
    @mark_read_only
    def post(self, request: Request) -> Response:
        """Simulate a document on the changes, deliveries and slots of the last `days` days."""
        params = get_validated_data(BacktestRequestSerializer(data=request.data))
        member = get_request_member(request)
        document, agent = _resolve_edited_agent(params["agent"], member)
        report = run_backtest(
            document=document, agent=agent, days=params["days"], member=member, now=timezone.now()
        )
        return Response(BacktestSerializer(report).data)


class DryRunView(APIView):
    @extend_schema(request=DryRunRequestSerializer, responses=DryRunSerializer)
    def post(self, request: Request) -> Response:
        """Execute a document's steps on a record or a delivery. Nothing is written, sent or stored."""
        params = get_validated_data(DryRunRequestSerializer(data=request.data))
        member = get_request_member(request)
        now = timezone.now()
        document_data, agent = _resolve_edited_agent(params["agent"], member)
        document = validate_document(document_data, member=member, now=now, agent=agent)
        if not (trigger := document.get_trigger(params.get("trigger", document.triggers[0].id))):
            raise ValidationError({"trigger": "The document has no trigger with this id."})
        run, steps = execute_draft_dry_run(
            document=document,
            agent=agent,
            trigger=trigger,
            member=member,
            record_id=params.get("record"),
            delivery=get_visible_delivery(params["delivery"], member) if "delivery" in params else None,
            input=params.get("input"),
            now=now,
        )
        return Response(DryRunSerializer(vars(run) | {"steps": steps}).data)


def _resolve_edited_agent(document: Any, member: Member) -> tuple[dict[str, Any], Agent | None]:
    """Return the document and the agent that it edits. If `member` cannot edit that agent, treat it as a new agent."""
    if not isinstance(document, dict):
        raise ValidationError({"agent": "Send an agent document."})
    slug = document.get("slug")
    document = document | {"enabled": False}
    agent = Agent.objects.visible_to(member).filter(slug=slug).first() if isinstance(slug, str) else None
    return (
        (document | {"slug": None}, None)
        if agent and not can_edit_agent(agent, member)
        else (document, agent)
    )
