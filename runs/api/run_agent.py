import uuid
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import get_validated_data
from runs.api.base import AgentView
from runs.api.parameters import IDEMPOTENCY_KEY_PARAMETER
from runs.api.serializers import RunIdsSerializer, RunRequestSerializer
from runs.services.dry_runs import start_delivery_dry_runs
from runs.triggers.manual import start_manual_runs


class RunAgentView(AgentView):
    @extend_schema(
        request=RunRequestSerializer,
        responses={202: RunIdsSerializer},
        parameters=[IDEMPOTENCY_KEY_PARAMETER],
    )
    def post(self, request: Request, slug: str) -> Response:
        """Run an agent now, once for each record given. The runs are billed to the caller."""
        idempotency_key = request.headers.get("Idempotency-Key") or uuid.uuid4().hex
        run_options: dict[str, Any] = {
            "agent": self.agent,
            "member": self.member,
            "request": uuid.uuid5(uuid.NAMESPACE_OID, idempotency_key).hex,
            "now": timezone.now(),
        }
        data = get_validated_data(RunRequestSerializer(data=request.data))
        if "delivery" in data:
            runs = start_delivery_dry_runs(
                delivery_id=data["delivery"], use_model=data["use_model"], **run_options
            )
        else:
            runs = start_manual_runs(
                record_ids=data.get("records", []),
                input=data.get("input"),
                dry_run=data["dry_run"],
                use_model=data["use_model"],
                **run_options,
            )
        return Response({"runs": [run.pk for run in runs]}, status=202)
