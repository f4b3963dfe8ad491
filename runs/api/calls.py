from hashlib import sha256

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import JsonValueField, StrictSerializer, get_validated_data
from runs.api.base import AgentView
from runs.api.parameters import IDEMPOTENCY_KEY_PARAMETER, build_id_field
from runs.triggers import calls


class AgentCallSerializer(StrictSerializer):
    input = JsonValueField(required=False, allow_null=True)
    record = build_id_field(required=False, allow_null=True)
    wait = serializers.BooleanField(default=True)


class CallOutputSerializer(serializers.Serializer):
    run = serializers.IntegerField()
    output = JsonValueField()


class CallErrorSerializer(serializers.Serializer):
    run = serializers.IntegerField()
    error = serializers.CharField()


class CallStartedSerializer(serializers.Serializer):
    success = serializers.BooleanField()
    run = serializers.IntegerField()


class AgentCallView(AgentView):
    @extend_schema(
        request=AgentCallSerializer,
        parameters=[IDEMPOTENCY_KEY_PARAMETER],
        responses={200: CallOutputSerializer, 202: CallStartedSerializer, 422: CallErrorSerializer},
    )
    def post(self, request: Request, slug: str) -> Response:
        """Call a callable agent. Returns 202 if the run is unfinished after 60 seconds."""
        data = get_validated_data(AgentCallSerializer(data=request.data))
        idempotency_key = request.headers.get("Idempotency-Key", "")
        run = calls.start_call(
            agent=self.agent,
            caller=self.member,
            input=data.get("input"),
            record_id=data.get("record"),
            key=idempotency_key and f"api:{self.member.pk}:{sha256(idempotency_key.encode()).hexdigest()}",
            now=timezone.now(),
        )
        if data["wait"]:
            run = calls.await_call(run, calls.MAX_WAIT_SECONDS)
        if run.stage is not None or not data["wait"]:
            return Response({"success": True, "run": run.pk}, status=202)
        if error_message := calls.get_call_error(run):
            return Response({"run": run.pk, "error": error_message}, status=422)
        return Response({"run": run.pk, "output": run.output})
