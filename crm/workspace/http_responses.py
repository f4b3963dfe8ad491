"""Reads the responses of chat services and OAuth2 providers."""

from typing import Any

from common.http.transport import HttpResponse


def parse_json_object(response: HttpResponse) -> dict[str, Any]:
    """Return the response body, or an empty dictionary if it is not a JSON object."""
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
