from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agents.editors import require_editor
from common.api.serializers import StrictSerializer, get_validated_data
from runs.api.base import AgentView
from runs.triggers.backfill import start_backfill


class BackfillRequestSerializer(StrictSerializer):
    since = serializers.CharField(help_text="A day or a time, in the trigger's zone unless it has an offset.")
    until = serializers.CharField(default=None, help_text="Not included. Now, if left out.")
    dry_run = serializers.BooleanField(default=False, help_text="Count, and queue nothing.")
    force = serializers.BooleanField(
        default=False, help_text="Also run slots that are older than run retention, and may have run already."
    )


class BackfillResultSerializer(serializers.Serializer):
    queued = serializers.IntegerField(help_text="Slots, of all the schedules that are switched on.")
    already_run = serializers.IntegerField(help_text="Slots that were left alone.")


class BackfillView(AgentView):
    @extend_schema(request=BackfillRequestSerializer, responses={202: BackfillResultSerializer})
    def post(self, request: Request, slug: str) -> Response:
        """Run the past slots of an agent's schedules, oldest first. The runs are billed to its member."""
        require_editor(self.member, self.agent)
        params = get_validated_data(BackfillRequestSerializer(data=request.data))
        plans = start_backfill(agent=self.agent, now=timezone.now(), **params)
        queued_count = sum(len(plan.new_slots) for plan in plans)
        already_run_count = sum(plan.existing_count for plan in plans)
        return Response({"queued": queued_count, "already_run": already_run_count}, status=202)
