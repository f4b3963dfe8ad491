"""The action step, and the page request that only an AI step's tool makes."""

from typing import Any, Literal

from pydantic import StrictInt

from agents.document.fields import FieldKind, document_field
from agents.document.steps.base import BaseStep


class ActionStep(BaseStep):
    label = "Action in another app"
    help = "Call an operation of Slack, Google Sheets, an OpenAPI service or an MCP server."
    icon = "extension"
    category = "Connect"
    has_external_effects = True
    is_long_running = True
    is_confidential = True
    output_type = dict.fromkeys(("status", "body"))

    type: Literal["action"]
    integration: str = document_field(FieldKind.INTEGRATION, "Integration", min_length=1)
    operation: str = document_field(FieldKind.OPERATION, "Operation", min_length=1)
    arguments: dict[str, Any] = document_field(FieldKind.ARGUMENTS, "Arguments", default={})
    timeout_seconds: StrictInt = document_field(
        FieldKind.NUMBER, "Seconds to wait for the answer", default=30, ge=1, le=300, is_advanced=True
    )


class FetchUrlStep(BaseStep):
    """It is not in `AnyStep`, so a document cannot contain it."""

    label = "Read a web page"
    icon = "language"

    type: Literal["fetch_url"]
    url: str
    hosts: list[str]
