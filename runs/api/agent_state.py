from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.serializers import JsonValueField
from runs.api.base import AgentView
from runs.services.agent_state import get_state_report, reset_state


class StateReportSerializer(serializers.Serializer):
    values = JsonValueField(help_text="An object with the value of each key.")
    hidden_keys = serializers.ListField(
        child=serializers.CharField(), help_text="Keys that were set by runs whose values you may not read."
    )


class AgentStateView(AgentView):
    @extend_schema(responses=StateReportSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """The values that the agent's `set_state` steps have stored. For its editors."""
        return Response(StateReportSerializer(get_state_report(agent=self.agent, member=self.member)).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, slug: str) -> Response:
        """Delete every key of the agent's state."""
        reset_state(agent=self.agent, member=self.member)
        return Response(status=status.HTTP_204_NO_CONTENT)
