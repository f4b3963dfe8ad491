"""The chat's tools. They read with the member's permissions or create a proposal; none commits a write."""

from datetime import datetime
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError

from agents.document_cache import get_document_data
from agents.models import Agent
from agents.redaction import export_document
from common.errors import format_error
from crm.records.normalization import MAX_ID
from crm.records.proxies import RecordLoader
from crm.services.search import search_records
from crm.workspace.models import Member
from runs.ai.chat.proposals import preview_agent
from runs.ai.messages import ToolSpec, build_object_schema
from runs.ai.tool_calls import remove_null_arguments
from runs.ai.tool_definitions import (
    DEFAULT_SEARCH_LIMIT,
    FIND_RECORDS_TOOL,
    MAX_SEARCH_LIMIT,
    OBJECT_SCHEMA,
    STRING_SCHEMA,
)
from runs.models import ChatEntry, Run
from runs.redaction import redact_runs
from runs.triggers.manual import estimate_manual_runs, require_input_permission
from webhooks.models import Webhook
from webhooks.senders import SENDERS

MAX_DELIVERY_SAMPLES = 3
MAX_LISTED_RUNS = 10
PROPOSAL_PENDING_MESSAGE = "The member now sees this proposal, and has not confirmed it yet."

_SLUG_SCHEMA = STRING_SCHEMA | {"description": "An agent's slug."}
_RECORD_IDS_SCHEMA = {
    "type": "array",
    "items": {"type": "integer", "minimum": 1, "maximum": MAX_ID},
    "maxItems": MAX_SEARCH_LIMIT,
}
_SEARCH_PROPERTIES = {
    key: FIND_RECORDS_TOOL.parameters["properties"][key]
    for key in ("record_type", "conditions", "sort", "limit")
}
_NEW_WEBHOOK_SCHEMA = build_object_schema(
    "name",
    name=STRING_SCHEMA | {"minLength": 1, "maxLength": Webhook._meta.get_field("name").max_length},
    auth={
        "type": "string",
        "enum": list(SENDERS),
        "description": "The sending app. Otherwise hmac (the default), or none if the sender cannot sign.",
    },
    wait_for_response={"type": "boolean", "description": "Required for a respond step."},
)

CHAT_TOOL_SPECS = [
    ToolSpec("read_agent", "An agent's whole document.", build_object_schema("agent", agent=_SLUG_SCHEMA)),
    ToolSpec(
        "read_runs",
        "An agent's latest runs and their results.",
        build_object_schema("agent", agent=_SLUG_SCHEMA),
    ),
    ToolSpec(
        "read_deliveries",
        "What a webhook last received, by its slug.",
        build_object_schema("webhook", webhook=STRING_SCHEMA),
    ),
    ToolSpec(
        "find_records",
        "Search records.",
        build_object_schema("record_type", text=STRING_SCHEMA, **_SEARCH_PROPERTIES),
    ),
    ToolSpec(
        "draft_agent",
        "Propose a new agent or, with `agent`, a whole new document for that one.",
        build_object_schema(
            "document", document=OBJECT_SCHEMA, agent=_SLUG_SCHEMA, new_webhook=_NEW_WEBHOOK_SCHEMA
        ),
    ),
    ToolSpec(
        "run_agent",
        "Propose running a saved agent now: once, or once for each of the records.",
        build_object_schema("agent", agent=_SLUG_SCHEMA, records=_RECORD_IDS_SCHEMA, input=OBJECT_SCHEMA),
    ),
]


def list_chat_tools(member: Member) -> list[ToolSpec]:
    return [spec for spec in CHAT_TOOL_SPECS if member.can_build or spec.name != "draft_agent"]


def get_visible_agent(slug: str, member: Member) -> Agent:
    if (
        agent := Agent.objects.visible_to(member)
        .select_related("version", "run_as")
        .filter(slug=slug)
        .first()
    ):
        return agent
    raise ValidationError(f"There is no agent “{slug}”.")


class ChatToolExecutor:
    def __init__(self, member: Member, now: datetime) -> None:
        self.member = member
        self.now = now
        # Unsaved; they are stored with the response that created them.
        self.proposals: list[ChatEntry] = []

    def execute_call(self, call: dict[str, Any]) -> Any:
        specs = list_chat_tools(self.member)
        if (spec := next((spec for spec in specs if spec.name == call["name"]), None)) is None:
            return {"error": f"There is no tool “{call['name'][:100]}”."}
        try:
            spec.validate_arguments(arguments := remove_null_arguments(call["arguments"]))
            return getattr(self, spec.name)(**arguments)
        except (ValidationError, PermissionDenied, ObjectDoesNotExist) as error:
            return {"error": format_error(error)}

    def read_agent(self, agent: str) -> Any:
        return export_document(get_visible_agent(agent, self.member), self.member)

    def read_runs(self, agent: str) -> Any:
        runs = Run.objects.listed_for(self.member).filter(agent=get_visible_agent(agent, self.member))
        field_names = ("id", "status", "message", "error", "output", "record_id", "dry_run", "created_at")
        latest_runs = redact_runs(runs.defer("input").order_by("-pk")[:MAX_LISTED_RUNS], self.member)
        return [{name: getattr(run, name) for name in (*field_names, "values_hidden")} for run in latest_runs]

    def read_deliveries(self, webhook: str) -> Any:
        deliveries = Webhook.objects.exclude_internal().usable_by(self.member).get(slug=webhook).deliveries
        return list(
            deliveries.order_by("-received_at").values("body", "query", "headers")[:MAX_DELIVERY_SAMPLES]
        )

    def find_records(
        self,
        record_type: str,
        conditions: Any = None,
        limit: int = DEFAULT_SEARCH_LIMIT,
        **search_options: Any,
    ) -> Any:
        member = self.member
        matches = search_records(
            type_key=record_type,
            conditions=conditions,
            member=member,
            now=self.now,
            zone=member.zone,
            **search_options,
        )
        proxies = RecordLoader(member).create_proxies(matches[: int(limit)])
        return {"count": matches.count(), "records": [proxy.to_json() for proxy in proxies]}

    def draft_agent(
        self, document: dict[str, Any], agent: str = "", new_webhook: dict[str, Any] | None = None
    ) -> Any:
        existing_agent = get_visible_agent(agent, self.member) if agent else None
        preview = preview_agent(
            document=document | {"enabled": False},
            new_webhook=new_webhook,
            member=self.member,
            now=self.now,
            agent=existing_agent,
        )
        self._add_proposal(
            ChatEntry.Kind.AGENT,
            preview.document.name,
            existing_agent,
            document=preview.to_proposed_document(),
            new_webhook=new_webhook,
        )
        return {
            "slug": preview.document.slug,
            "status": PROPOSAL_PENDING_MESSAGE,
            "warnings": preview.warnings,
        }

    def run_agent(self, agent: str, records: Any = (), input: Any = None) -> Any:
        target_agent = get_visible_agent(agent, self.member)
        record_ids = list(dict.fromkeys(map(int, records)))
        require_input_permission(agent=target_agent, member=self.member, input=input)
        # A sweep selects its records when it starts, so no estimate is available yet.
        is_sweep = not record_ids and any(
            trigger.get("records") for trigger in get_document_data(target_agent)["triggers"]
        )
        credits = (
            None
            if is_sweep
            else estimate_manual_runs(
                agent=target_agent, member=self.member, record_ids=record_ids, now=self.now
            ).credits
        )
        self._add_proposal(
            ChatEntry.Kind.RUN,
            target_agent.name,
            target_agent,
            records=record_ids,
            input=input,
            credits=credits,
        )
        return {"status": PROPOSAL_PENDING_MESSAGE}

    def _add_proposal(self, kind: str, name: str, agent: Agent | None, **detail: Any) -> None:
        detail |= {"agent": agent and agent.pk, "version": agent and agent.version_id}
        self.proposals.append(ChatEntry(kind=kind, text=name, detail=detail, created_at=self.now))
