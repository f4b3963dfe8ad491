from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import JsonValueField
from runs.api.base import AgentView
from runs.explain.targets import TARGET_KINDS, parse_explanation_target


class EvaluatedRuleSerializer(serializers.Serializer):
    field = serializers.CharField()
    op = serializers.CharField()
    value = JsonValueField(allow_null=True)
    actual = JsonValueField(allow_null=True)
    matched = serializers.BooleanField(allow_null=True, help_text="Null if it reads what you cannot see.")


class TriggerEvaluationSerializer(serializers.Serializer):
    trigger = serializers.CharField(source="trigger.id", allow_null=True)
    item = serializers.IntegerField(allow_null=True, help_text="The zero-based index in a split list.")
    reason = serializers.CharField(allow_null=True)
    message = serializers.CharField(source="description")
    rules = EvaluatedRuleSerializer(many=True)
    run = serializers.IntegerField(source="run.pk", allow_null=True)


class ExplanationSerializer(serializers.Serializer):
    would_run = serializers.BooleanField(help_text="For a change or a delivery: whether it got a run.")
    reason = serializers.CharField(source="decisive_evaluation.reason", allow_null=True)
    message = serializers.CharField(source="decisive_evaluation.description")
    rules = EvaluatedRuleSerializer(source="decisive_evaluation.rules", many=True)
    run = serializers.IntegerField(source="decisive_evaluation.run.pk", allow_null=True)
    next_chance = serializers.DateTimeField(source="eligibility.at", allow_null=True)
    next_chance_message = serializers.CharField(source="eligibility.message")
    at = serializers.DateTimeField()
    version = serializers.IntegerField(source="version.number", allow_null=True)
    checks = TriggerEvaluationSerializer(
        source="evaluations", many=True, help_text="Each trigger's result. Top-level keys hold the best."
    )


class ExplainView(AgentView):
    @extend_schema(
        responses=ExplanationSerializer, parameters=[OpenApiParameter(kind, int) for kind in TARGET_KINDS]
    )
    def get(self, request: Request, slug: str) -> Response:
        """Why the agent would or would not run on a record now, or did or did not on a change, delivery or failure."""
        agent = self.agent
        target = parse_explanation_target(request.query_params, self.member)
        return Response(ExplanationSerializer(target.explain_agent(agent, timezone.now())).data)
