from django.http import HttpResponse
from rest_framework.request import Request

from crm.workspace.models import ApiKey
from runs.api.base import RawResponseView
lazy from runs.ai.mcp_server import handle_mcp_request


class McpView(RawResponseView):
    """Only POST: there is no stream of notifications to GET, and no session to DELETE."""

    schema = None

    # `tools/list` is also a POST. The MCP server itself rejects `tools/call` for a read-only key.
    reads_only = True

    def post(self, request: Request) -> HttpResponse:
        assert isinstance(request.auth, ApiKey)
        return handle_mcp_request(request._request, request.auth)
