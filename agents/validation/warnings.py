"""Warnings for documents that are valid but probably not as intended."""

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError

from agents.document import AgentDocument
from agents.document import steps as s
from agents.document.field_references import iter_field_usages
from agents.document.parser import Problem
from agents.document.scopes import DocumentNode
from agents.document.steps.email import EmailStep
from agents.document.triggers import SOURCES, RecordTrigger, ScheduleTrigger, WebhookTrigger
from agents.placeholders import list_placeholder_paths
from agents.schedule_preview import EXPIRED_SCHEDULE_MESSAGE, preview_schedule
from agents.validation.editors import collect_editor_warnings
from agents.validation.references import NO_MODEL
from common.dotted_paths import split_path
from crm.connectors.registry import CLIENT_CLASSES
from crm.connectors.trigger_rules import check_record_trigger
from crm.mail.models import Mailbox
from crm.records.normalization import ValueNormalizer
from crm.records.schema import RecordSchema
from crm.workspace.model_prices import get_missing_price_error
from crm.workspace.models import Member, ModelConnection
from crm.workspace.services.model_connections import get_model_connection
from webhooks.models import MailCursor, Webhook

UNUSED_RESPONSE_WARNING = (
    "No webhook of this agent waits for a response, so nobody will get this answer. "
    "Switch on waiting in the webhook's settings."
)
MISSING_RESPONSE_WARNING = (
    "The webhook waits for a response, but a run can end without reaching a step that responds. "
    "The caller then gets only the standard answer."
)


def collect_warnings(document: AgentDocument, *, run_as: Member, now: datetime) -> list[Problem]:
    """Return all warnings for a validated document."""
    expired_schedules = [
        (f"triggers.{index}.schedule", EXPIRED_SCHEDULE_MESSAGE)
        for index, trigger in enumerate(document.triggers)
        if isinstance(trigger, ScheduleTrigger)
        and trigger.enabled
        and not preview_schedule(trigger.schedule, zone=trigger.get_zone(run_as), after=now, count=1).next
    ]
    return [
        *expired_schedules,
        *collect_editor_warnings(document, run_as),
        *collect_static_warnings(document),
    ]


def _check_reply_sources(document: AgentDocument) -> Iterator[str]:
    email_steps = document.list_steps(EmailStep)
    if not email_steps:
        yield "The agent has no Email step, so no reply can end its runs."
    names = [step.mailbox for step in email_steps if not step.reply_to]
    for mailbox in Mailbox.objects.filter(name__in=names, cursor=None).only("name"):
        yield f"The mailbox “{mailbox}” has no IMAP URL, so replies to it are not read and end no run."
    if None in names and not MailCursor.objects.exists():
        yield "No mailbox has an IMAP URL, so replies are not read and end no run."


def collect_static_warnings(document: AgentDocument) -> list[Problem]:
    """Return (path, message) warnings for a structurally valid document."""
    slugs = [
        webhook_trigger.webhook
        for webhook_trigger in document.triggers
        if isinstance(webhook_trigger, WebhookTrigger) and webhook_trigger.enabled
    ]
    awaits_response = Webhook.objects.filter(slug__in=slugs, wait_for_response=True).exists()
    analysis = document.analyze_steps()
    problems = []
    if awaits_response and _get_exit_kinds(document.steps) != {"responded"}:
        problems.append(("steps", MISSING_RESPONSE_WARNING))
    if document.exit_on_reply:
        problems += [("exit_on_reply", message) for message in _check_reply_sources(document)]
    if not any(trigger.enabled for trigger in document.triggers):
        problems.append(("triggers", "Every trigger is off, so nothing will start this agent."))
    for node in analysis.nodes:
        problems += [
            (node.path, message)
            for message in _check_node(
                node,
                analysis.schema,
                awaits_response=awaits_response,
                has_state="set_state" in analysis.step_types,
            )
        ]
        if document.budget is not None and isinstance(node.model, s.AiStep):
            problems += [(node.path, message) for message in _check_model_pricing(node.model)]
    return list(dict.fromkeys(problems))


def _check_model_pricing(step: s.AiStep) -> Iterator[str]:
    with suppress(ValidationError):
        if cause := get_missing_price_error(get_model_connection(step.model)):
            yield cause


def _check_node(
    node: DocumentNode, schema: RecordSchema, *, awaits_response: bool, has_state: bool
) -> Iterator[str]:
    match node.model:
        case RecordTrigger() as trigger if advice := check_record_trigger(
            trigger.record_type, trigger.event, trigger.source
        ):
            yield advice.message
        case RecordTrigger(source=str(source)) if source and source.casefold() not in {
            *SOURCES,
            *CLIENT_CLASSES,
        }:
            yield f"“{source}” is none of {', '.join(SOURCES)}, so it is taken as the name of an app."
        case s.RespondStep() if not awaits_response:
            yield UNUSED_RESPONSE_WARNING
        case s.AiStep() if not ModelConnection.objects.exists():
            yield NO_MODEL
        case s.EmailStep(mailbox=None) if not settings.NIGHTDESK_EMAIL_IS_SET_UP:
            yield "There is no default sender, so this step will fail. Choose a mailbox, or set EMAIL_URL."
        case s.NotifyStep() as step if not settings.NIGHTDESK_EMAIL_IS_SET_UP:
            if "email" in step.via or any(recipient.kind == "email" for recipient in step.to):
                yield "This installation cannot send email yet, so this step will fail. It needs EMAIL_URL."
        case s.UpdateRecordStep(record=None) | s.DeleteRecordStep(record=None) | s.AssignStep(record=None):
            if "record" not in node.scope:
                yield "No trigger gives this agent a record. Choose which record this step works on."
        case s.CodeStep() as step:
            yield from _check_python_syntax(step.source)
    if isinstance(node.model, s.CreateRecordStep | s.UpdateRecordStep | s.UpsertRecordStep):
        yield from _check_literal_values(node.model.values, node, schema)
    for usage in iter_field_usages(node, schema):
        if usage.in_context and (root := split_path(usage.referenced_path)[0]) not in {
            *node.scope,
            "run",
            "secrets",
            "vars",
            *(["state"] if has_state else []),
        }:
            yield f"Nothing called “{root}” is known here, so {{{usage.referenced_path}}} may have no value."


def _check_python_syntax(source: str) -> Iterator[str]:
    try:
        # Python would write to the server's log about each "\d" in a member's code.
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            ast.parse(source)
    except SyntaxError as error:
        yield f"Line {error.lineno or 1} does not look like Python: {error.msg}."
    except ValueError, RecursionError, MemoryError:
        yield "The code cannot be read as Python."


def _check_literal_values(
    values: Mapping[str, Any], node: DocumentNode, schema: RecordSchema
) -> Iterator[str]:
    """Only a warning, as an admin may yet add the option or the member."""
    if len(node.record_type.types) != 1 or node.record_type.types[0] not in schema.types:
        return
    fields = schema.types[node.record_type.types[0]].fields
    normalizer = ValueNormalizer()
    for key, value in values.items():
        if key in fields and not list_placeholder_paths(value):
            try:
                normalizer.normalize_value(fields[key], value)
            except ValidationError as error:
                yield f"This step will fail on {fields[key].label}: {error.messages[0]}"


def _get_exit_kinds(steps: Sequence[s.BaseStep]) -> set[str]:
    """Return how execution can exit `steps`: "responded", "stopped" or "failed" without a response, or "through"."""
    exit_kinds = set()
    for step in steps:
        match step:
            case _ if not step.enabled:
                continue
            case s.RespondStep():
                step_exit_kinds = {"responded"}
            case s.FailStep():
                step_exit_kinds = {"failed"}
            case s.StopStep(scope="run"):
                step_exit_kinds = {"stopped", "through"} if step.conditions else {"stopped"}
            case s.IfStep() | s.SwitchStep():
                step_exit_kinds = set().union(
                    *(_get_exit_kinds(branch) for _, branch in step.iter_branches())
                )
            case _:
                step_exit_kinds = {"through"}.union(
                    *(_get_exit_kinds(branch_steps) for _, branch_steps in step.iter_branches())
                )
        exit_kinds |= step_exit_kinds - {"through"}
        if "through" not in step_exit_kinds:
            return exit_kinds
    return exit_kinds | {"through"}
