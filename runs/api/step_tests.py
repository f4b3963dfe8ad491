"""Testing one step of a saved agent, and listing its steps' samples."""

import uuid

from django.core.exceptions import ValidationError
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agents.document_cache import get_current_document, get_document_data
from agents.validation import validate_document
from common.api.serializers import JsonValueField, get_validated_data
from runs.api.base import AgentView
from runs.api.draft_runs import TriggerInputSerializer
from runs.executor.samples import SampleLoader
from runs.services.dry_runs import get_visible_delivery
from runs.services.step_tests import StepTestRequest, execute_step_test


class StepTestRequestSerializer(TriggerInputSerializer):
    step = serializers.CharField(max_length=64, help_text="The step's id.")

    confirm = serializers.BooleanField(default=False, help_text="Required for a step that writes or sends.")
    request_id = serializers.CharField(
        required=False, max_length=64, help_text="A repeated request with this id returns the first result."
    )


class StepTestSerializer(serializers.Serializer):
    step = serializers.CharField(source="step_id")
    output = JsonValueField(allow_null=True)
    error = serializers.CharField()
    finished_at = serializers.DateTimeField(allow_null=True, help_text="Null while the step executes.")


class StepSampleSerializer(serializers.Serializer):
    step = serializers.CharField(source="step_id")
    output = JsonValueField(allow_null=True)
    run = serializers.IntegerField(source="run_id", allow_null=True, help_text="Null for a step test.")
    created_at = serializers.DateTimeField()


class StepSampleListSerializer(serializers.Serializer):
    samples = StepSampleSerializer(many=True)


class StepTestView(AgentView):
    @extend_schema(request=StepTestRequestSerializer, responses=StepTestSerializer)
    def post(self, request: Request, slug: str) -> Response:
        """Execute one step once. Its output becomes the step's sample."""
        now = timezone.now()
        document = validate_document(
            get_document_data(self.agent), member=self.member, now=now, agent=self.agent
        )
        params = get_validated_data(StepTestRequestSerializer(data=request.data))
        if not (trigger := document.get_trigger(params.get("trigger", document.triggers[0].id))):
            raise ValidationError({"trigger": "The agent has no trigger with this id."})
        test_request = StepTestRequest(
            document=document,
            step_id=params["step"],
            trigger=trigger,
            member=self.member,
            agent=self.agent,
            request_id=params.get("request_id") or uuid.uuid4().hex,
            is_confirmed=params["confirm"],
            record_id=params.get("record"),
            delivery=get_visible_delivery(params["delivery"], self.member) if "delivery" in params else None,
            input=params.get("input"),
        )
        return Response(StepTestSerializer(execute_step_test(request=test_request, now=now)).data)


class StepSampleView(AgentView):
    @extend_schema(responses=StepSampleListSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """The newest output of each step that you may read, from a step test or a real run."""
        steps = (step for _, step in get_current_document(self.agent).walk_steps())
        samples = SampleLoader(self.member, self.agent).load_samples(steps)
        return Response(StepSampleListSerializer({"samples": samples.values()}).data)
