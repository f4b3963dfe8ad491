from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agents.models import Agent
from common.api.serializers import StrictSerializer, get_validated_data
from runs.admission import held_runs
from runs.api.base import AgentView
from runs.api.serializers import RunSerializer
from runs.models import FloodBrake


class HeldRunsSerializer(StrictSerializer):
    state = serializers.ChoiceField(FloodBrake.State.choices)
    per_minute = serializers.IntegerField(allow_null=True)
    count = serializers.IntegerField()
    credits = serializers.IntegerField()
    sample = RunSerializer(many=True)


class ReleaseRateSerializer(StrictSerializer):
    per_minute = serializers.IntegerField(min_value=1, max_value=held_runs.MAX_PER_MINUTE)


@extend_schema(request=None, responses=HeldRunsSerializer)
class HeldRunsViewSet(AgentView, viewsets.ViewSet):
    queryset = Agent.objects.none()
    lookup_field = "slug"

    @action(["get"], detail=True, url_path="held")
    def summary(self, request: Request, slug: str) -> Response:
        """The runs that the flood brake holds."""
        summary = held_runs.summarize_held_runs(agent=self.agent, member=self.member)
        return Response(HeldRunsSerializer(summary, context={"request": request}).data)

    @action(["post"], detail=True, url_path="held/release")
    def release(self, request: Request, slug: str) -> Response:
        held_runs.release_held_runs(agent=self.agent, member=self.member, now=timezone.now())
        return self.summary(request, slug)

    @extend_schema(request=ReleaseRateSerializer)
    @action(["post"], detail=True, url_path="held/drip")
    def drip(self, request: Request, slug: str) -> Response:
        params = get_validated_data(ReleaseRateSerializer(data=request.data))
        held_runs.throttle_held_runs(agent=self.agent, member=self.member, now=timezone.now(), **params)
        return self.summary(request, slug)

    @action(["post"], detail=True, url_path="held/discard")
    def discard(self, request: Request, slug: str) -> Response:
        held_runs.discard_held_runs(agent=self.agent, member=self.member, now=timezone.now())
        return self.summary(request, slug)
