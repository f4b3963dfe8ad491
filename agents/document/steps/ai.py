"""The AI step and its tools."""

from operator import not_
from typing import Any, Literal, Self

from django.core.exceptions import ValidationError
from pydantic import StrictInt, field_validator, model_validator

from agents.document.fields import DocumentModel, FieldKind, document_field
from agents.document.steps.base import BaseStep
from agents.document.value_types import ValueType, infer_type_from_schema
from common.http.hosts import normalize_host
from crm.records.schema import TypeInfo

TOOL_TYPES = {
    "find_records": "Search and read records",
    "update_record": "Update records",
    "create_record": "Create records",
    "upsert_record": "Create or update records",
    "delete_record": "Delete records",
    "notify": "Send notifications",
    "call": "Call other agents",
    "action": "Call operations of an integration",
    "fetch_url": "Read web pages",
}
WRITING_TOOLS = ("update_record", "create_record", "upsert_record")
# Tools whose calls target one record.
SINGLE_RECORD_TOOLS = ("update_record", "delete_record", "call")
DEFAULT_CREATABLE_TYPES = ("task", "note")
# Labels for the record types that a tool uses when `record_type` is unset.
DEFAULT_TYPE_LABELS = {
    "find_records": "Any type",
    "update_record": "The type of the run's record",
    "delete_record": "The type of the run's record",
    "create_record": "Tasks and notes",
    "upsert_record": "Tasks and notes",
}


class AiTool(DocumentModel):
    """A step that the model may take."""

    type: Literal[
        "find_records",
        "update_record",
        "create_record",
        "upsert_record",
        "delete_record",
        "notify",
        "call",
        "action",
        "fetch_url",
    ] = document_field(FieldKind.CHOICE, "It may", choices=TOOL_TYPES)
    record_type: str | None = document_field(
        FieldKind.RECORD_TYPE, "Of this type", default=None, blank="The usual types"
    )
    fields: list[str] = document_field(
        FieldKind.FIELDS,
        "Fields it may write",
        "With none ticked, a new record may have any of its fields.",
        default=[],
    )
    agents: list[str] = document_field(FieldKind.CALLABLES, "Agents it may call", default=[])
    # The defaults of these four are not serialized, so that a stored document without them is saved unchanged.
    integration: str | None = document_field(
        FieldKind.INTEGRATION, "Integration", default=None, exclude_if=not_
    )
    operations: list[str] = document_field(
        FieldKind.OPERATIONS, "Operations it may call", default=[], max_length=100, exclude_if=not_
    )
    fingerprints: dict[str, str] = document_field(
        FieldKind.FINGERPRINTS,
        "Granted definitions",
        "By operation, its fingerprint when it was granted. Filled in when left out.",
        default={},
        exclude_if=not_,
    )
    hosts: list[str] = document_field(
        FieldKind.HOSTS,
        "Hosts it may read",
        "Separate them with commas. *.example.com covers its subdomains.",
        default=[],
        max_length=100,
        exclude_if=not_,
    )
    any_record: bool = document_field(
        FieldKind.SWITCH,
        "Also on other records",
        "Otherwise only on the run's record, or on the one of this type that it links to. "
        "An agent whose triggers give no record always lets the model choose.",
        default=False,
    )
    approval: bool = document_field(FieldKind.SWITCH, "Ask for approval each time", default=False)

    @field_validator("hosts")
    @classmethod
    def _normalize_hosts(cls, hosts: list[str]) -> list[str]:
        try:
            return list(map(normalize_host, hosts))
        except ValidationError as error:
            raise ValueError(error.messages[0]) from None

    @model_validator(mode="after")
    def _validate_grants(self) -> Self:
        if self.type == "update_record" and not self.fields:
            raise ValueError("List the fields that it may write.")
        if self.type == "call" and not self.agents:
            raise ValueError("List the agents that it may call.")
        if self.type == "action" and not (self.integration and self.operations):
            raise ValueError("Choose an integration, and list the operations that it may call.")
        if self.type == "fetch_url" and not self.hosts:
            raise ValueError("List the hosts that it may read.")
        return self

    def list_writable_fields(self, info: TypeInfo) -> list[str]:
        return (self.fields or [*info.editable_fields, "owner"]) if self.type in WRITING_TOOLS else []


class AiStep(BaseStep):
    label = "Instructions for AI"
    help = "Say in your own words what to do. A model does it, with only the tools you allow."
    icon = "auto_awesome"
    category = "Connect"
    has_external_effects = True
    is_long_running = True
    has_watches_or_approvals = True
    reads_whole_input = True

    type: Literal["ai"]
    instructions: str = document_field(
        FieldKind.LONG_TEXT,
        "Instructions",
        "The model also gets the run's record and what the trigger brought.",
        min_length=1,
        max_length=100_000,
    )
    tools: list[AiTool] = document_field(
        FieldKind.NESTED_MODELS,
        "What it may do",
        default=[{"type": "find_records"}],
        validate_default=True,
        max_length=50,
    )
    output_schema: dict[str, Any] | None = document_field(
        FieldKind.SCHEMA,
        "Answers for later steps",
        "With none, its answer is plain text.",
        default=None,
        is_advanced=True,
    )
    model: str | None = document_field(
        FieldKind.MODEL, "Model", default=None, blank="The default model", is_advanced=True
    )
    max_requests: StrictInt = document_field(
        FieldKind.NUMBER,
        "Most requests to the model",
        "These three limits count over a whole run, all rounds of a loop together.",
        default=20,
        ge=1,
        le=1000,
        is_advanced=True,
    )
    max_tokens: StrictInt = document_field(
        FieldKind.NUMBER, "Most tokens", default=100_000, ge=1, le=10_000_000, is_advanced=True
    )
    max_seconds: StrictInt = document_field(
        FieldKind.NUMBER, "Most seconds", default=300, ge=1, le=1800, is_advanced=True
    )

    @property
    def is_confidential(self) -> bool:  # type: ignore[override]
        return any(tool.type in ("call", "action") for tool in self.tools)

    def get_output_type(self, record_type: ValueType) -> ValueType:
        return infer_type_from_schema(self.output_schema) if self.output_schema else {"text": None}
