"""Template data for chat entries. A card is built from the proposal, never from the model's description of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError

from agents.descriptions import AgentDescriber
from agents.descriptions.diff import diff_documents
from agents.document.labels import label_errors
from agents.document.triggers import ScheduleTrigger
from agents.document_cache import get_current_document
from agents.models import Agent
from agents.schedule_preview import preview_schedule
from agents.services.agents import anchor_schedules
from agents.validation.conflicts import find_conflicts
from common.errors import format_error
from crm.records.proxies import RecordLoader
from crm.workspace.models import Member
from runs.ai.chat.proposals import get_proposal_agent, preview_agent
from runs.models import ChatEntry, Run
from runs.redaction import redact_runs

MAX_LISTED_RUNS = 10
PREVIEW_TIME_COUNT = 3
READ_TOOL_DESCRIPTIONS = {
    "read_agent": "Looked at the agent “{agent}”",
    "read_runs": "Looked at the latest runs of “{agent}”",
    "read_deliveries": "Looked at the latest deliveries to “{webhook}”",
    "find_records": "Searched {record_type} records",
}


def describe_entries(
    entries: Sequence[ChatEntry], member: Member, now: datetime
) -> Iterator[tuple[ChatEntry, Any]]:
    for entry in entries:
        match entry.kind:
            case ChatEntry.Kind.AGENT:
                yield entry, {} if entry.outcome else _build_agent_card(entry, member, now)
            case ChatEntry.Kind.RUN:
                yield entry, build_run_card(entry, member)
            case ChatEntry.Kind.MODEL:
                yield (
                    entry,
                    list(_describe_tool_calls(entry.detail["answer"]["calls"], entry.detail["results"])),
                )
            case _:
                yield entry, None


def build_run_card(entry: ChatEntry, member: Member) -> dict[str, Any]:
    run_ids = (entry.outcome or {}).get("runs", [])
    runs = (
        Run.objects.listed_for(member).filter(pk__in=run_ids[:MAX_LISTED_RUNS]).defer("input").order_by("pk")
    )
    return {
        "records": RecordLoader(member).load_records(entry.detail["records"]).values(),
        "runs": redact_runs(runs, member),
        "hidden": len(run_ids) - len(runs),
        "is_live": any(run.stage for run in runs),
    }


def _describe_tool_calls(calls: list[dict[str, Any]], results: list[Any]) -> Iterator[str]:
    for call, result in zip(calls, results, strict=True):
        if isinstance(result, dict) and result.keys() == {"error"}:
            yield f"The model was corrected: {result['error']}"
        elif call["name"] in READ_TOOL_DESCRIPTIONS:
            yield READ_TOOL_DESCRIPTIONS[call["name"]].format_map(call["arguments"])


def _build_agent_card(entry: ChatEntry, member: Member, now: datetime) -> dict[str, Any]:
    try:
        agent: Agent | None = get_proposal_agent(entry)
        with label_errors(entry.detail["document"]):
            preview = preview_agent(
                document=entry.detail["document"],
                new_webhook=entry.detail.get("new_webhook"),
                member=member,
                now=now,
                agent=agent,
            )
    except (ValidationError, PermissionDenied) as error:
        return {"problem": format_error(error)}
    describer = AgentDescriber(member)
    document, run_as = preview.document, preview.run_as
    if preview.webhook:
        describer.webhook_names[preview.webhook.slug] = preview.webhook.name
    # Anchor the schedules as saving would, so that the previewed times match the real ones.
    anchor_schedules(document, run_as=run_as, agent=agent, now=now)
    times = [
        preview_schedule(
            trigger.schedule, zone=trigger.get_zone(run_as), after=now, count=PREVIEW_TIME_COUNT
        ).next
        if isinstance(trigger, ScheduleTrigger) and trigger.enabled
        else []
        for trigger in document.triggers
    ]
    return {
        "agent": agent,
        "new_webhook": preview.webhook,
        "differences": diff_documents(get_current_document(agent), document, describer=describer)
        if agent
        else [],
        "settings": document.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        "when": list(zip(describer.describe_triggers(document, run_as), times, strict=True)),
        "steps": describer.build_outline(document),
        "limits": describer.describe_limits(document),
        "warnings": preview.warnings,
        "conflicts": find_conflicts(document, agent),
    }
