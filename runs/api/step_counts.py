from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import AgentView
from runs.services.step_counts import MAX_WAITING_RUNS, StepStatistics


class StepCountsSerializer(serializers.Serializer):
    id = serializers.CharField()
    passed = serializers.IntegerField()
    failed = serializers.IntegerField()
    exited = serializers.IntegerField()
    waiting = serializers.IntegerField()


class StepStatisticsSerializer(serializers.Serializer):
    run_count = serializers.IntegerField(
        help_text="How many of the latest runs `passed`, `failed` and `exited` cover."
    )
    waiting_capped = serializers.BooleanField(
        source="is_waiting_count_capped",
        help_text=f"`waiting` covers only the latest {MAX_WAITING_RUNS:,} waiting runs.",
    )
    steps = StepCountsSerializer(source="list_step_counts", many=True)


class StepCountsView(AgentView):
    @extend_schema(responses=StepStatisticsSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """How many runs passed, failed, exited and now wait at each step. `runs/?agent=&step=&outcome=` lists them."""
        return Response(StepStatisticsSerializer(StepStatistics(self.agent, self.member)).data)
