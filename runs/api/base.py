"""Base classes of the API views."""

from functools import cached_property
from typing import Any

from rest_framework.request import Request
from rest_framework.views import APIView

from agents.models import Agent
from crm.workspace.api.permissions import get_request_member
from crm.workspace.models import Member


class AgentView(APIView):
    # For a URL with an agent's `slug`. A docstring would become a view's description in the OpenAPI schema.

    @property
    def member(self) -> Member:
        return get_request_member(self.request)

    @cached_property
    def agent(self) -> Agent:
        return Agent.objects.visible_to(self.member).get(slug=self.kwargs["slug"])


class RawResponseView(APIView):
    # The renderers only format errors, so no Accept header is refused.

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)
