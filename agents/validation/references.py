"""Validation that the resources a document references exist and are accessible."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError

from agents.document import AgentDocument
from agents.document.field_references import iter_secret_references
from agents.document.fields import FieldKind
from agents.document.parser import Problem
from agents.document.scopes import DocumentNode
from agents.document.steps import AiStep, BaseStep, HttpStep, Recipient
from agents.document.triggers import (
    SOURCES,
    EmailTrigger,
    RecordTrigger,
    ScheduleTrigger,
    SweepConfig,
    WebhookTrigger,
)
from agents.models import Agent
from agents.permissions import list_callable_agents
from agents.placeholders import list_placeholder_paths
from agents.redaction import find_redacted_keys
from agents.schedules import validation
from crm.connectors.registry import CLIENT_CLASSES
from crm.mail.models import Mailbox
from crm.models import Record
from crm.oauth.models import Credential
from crm.workspace.cache import WorkspaceCache, get_workspace_cache
from crm.workspace.models import Channel, Member, ModelConnection, Role, Secret
from crm.workspace.models.members import validate_timezone
from crm.workspace.services.email_addresses import parse_mailboxes
from webhooks.models import Webhook
from webhooks.payload_schema import check_schema

REDACTED_VALUE = (
    "This was copied from an agent whose HTTP requests and code are hidden from you. Enter a value."
)
NO_MODEL = (
    "No model is connected, so an agent with instructions for AI cannot be switched on. "
    "An admin can connect one on the AI models page."
)


@dataclass
class ReferenceValidator:
    document: AgentDocument
    previous: AgentDocument | None
    editor: Member
    run_as: Member
    now: datetime

    @cached_property
    def workspace(self) -> WorkspaceCache:
        return get_workspace_cache()

    @cached_property
    def callable_slugs(self) -> set[str | None]:
        slugs: set[str | None] = {agent.slug for agent, _ in list_callable_agents(self.run_as)}
        return (
            slugs | {self.document.slug} if self.document.callable_trigger else slugs - {self.document.slug}
        )

    def check_node(self, node: DocumentNode) -> Iterator[Problem]:
        for path, field_kind, value in node.field_values:
            items = (
                [(f"{path}.{index}", item) for index, item in enumerate(value)]
                if isinstance(value, list)
                else [(path, value)]
            )
            for item_path, item in items:
                if item and (problem := self._check_reference(field_kind, item)):
                    yield item_path, problem
        yield from self._check_secrets(node)
        if isinstance(node.model, BaseStep):
            yield from ((f"{node.path}.{key}", REDACTED_VALUE) for key in find_redacted_keys(node.model))
        match node.model:
            case ScheduleTrigger() as trigger if not self._check_reference(
                FieldKind.ZONE, trigger.timezone or "UTC"
            ):
                errors = validation.find_schedule_errors(
                    trigger.schedule, zone=trigger.get_zone(self.run_as), now=self.now
                )
                yield from ((f"{node.path}.schedule.{key}", message) for key, message in errors)
            # A note can name the app that wrote it, and there is no list of those.
            case RecordTrigger() as trigger if trigger.record_type != "note":
                yield from _check_change_sources(node.path, trigger)
            case EmailTrigger(mailbox=name) if list_placeholder_paths(name):
                yield f"{node.path}.mailbox", "Choose a mailbox. A trigger cannot use a placeholder."
            case EmailTrigger(mailbox=name) if Mailbox.objects.filter(name=name, cursor=None).exists():
                yield f"{node.path}.mailbox", f"The mailbox “{name}” has no IMAP URL, so it cannot be read."
            case SweepConfig(ids=list()) as sweep:
                yield from self._check_pinned_records(f"{node.path}.ids", sweep)
            case AiStep(model=None) if self.document.enabled and not ModelConnection.objects.exists():
                yield f"{node.path}.model", NO_MODEL

    def _check_reference(self, field_kind: FieldKind, name: Any) -> str | None:
        match field_kind:
            case FieldKind.ZONE:
                return _get_validation_message(validate_timezone, name)
            case FieldKind.TEAM:
                return self._check_recipient(Recipient(team=name))
            case FieldKind.MEMBERS | FieldKind.ASSIGNEE:
                return self._check_recipient(Recipient(member=name))
            case FieldKind.RECIPIENTS:
                return self._check_recipient(name)
            case FieldKind.SPACES:
                space = self.workspace.space_by_key.get(name)
                return (
                    None
                    if space and self.run_as.can_access_space(space.pk)
                    else self._format_access_error("space", name)
                )
            case FieldKind.WEBHOOK:
                return self._check_webhook(name)
            case FieldKind.CALLABLE | FieldKind.CALLABLES if (
                name not in self.callable_slugs and not list_placeholder_paths(name)
            ):
                return self._format_access_error("callable agent", name)
            case FieldKind.AGENTS if name == self.document.slug:
                return "An agent does not start for its own failures."
            case FieldKind.AGENTS if not Agent.objects.filter(slug=name).exists():
                return f"There is no agent “{name}”."
            case FieldKind.CHANNEL:
                return self._check_usable(Channel, name)
            case FieldKind.CREDENTIAL:
                return self._check_usable(Credential, name)
            case FieldKind.MODEL if not ModelConnection.objects.filter(name=name).exists():
                return f"No model is connected as “{name}”. An admin can connect one on the AI models page."
            case FieldKind.MAILBOX if not list_placeholder_paths(name):
                return self._check_usable(Mailbox, name)
            case FieldKind.SCHEMA:
                return _get_validation_message(check_schema, name)
        return None

    def _check_recipient(self, recipient: Recipient) -> str | None:
        name = recipient.value
        match recipient.kind:
            case _ if list_placeholder_paths(name):
                return None
            case "member" if name not in self.workspace.by_username:
                return f"There is no member “{name}”."
            case "team" if name not in self.workspace.team_by_key:
                return f"There is no team “{name}”. An admin can add one on the Teams page."
            case "role" if name not in Role.values:
                return f"There is no role “{name}”. Choose from {', '.join(Role.values)}."
            case "email":
                return _get_validation_message(parse_mailboxes, name)
            case "channel":
                return self._check_usable(Channel, name)
        return None

    def _check_webhook(self, slug: str) -> str | None:
        # A trigger whose webhook was deleted or unshared blocks no edit; `agents.services.access` flags it.
        previous_triggers = self.previous.triggers if self.previous else []
        is_unchanged = any(
            isinstance(trigger, WebhookTrigger) and trigger.webhook == slug for trigger in previous_triggers
        )
        if (
            is_unchanged
            or Webhook.objects.exclude_internal().usable_by(self.editor).filter(slug=slug).exists()
        ):
            return None
        return f"There is no webhook “{slug}” that you may use."

    def _check_secrets(self, node: DocumentNode) -> Iterator[Problem]:
        for path, name in iter_secret_references(node):
            if not isinstance(node.model, HttpStep):
                yield path, "Secrets can be used only in HTTP steps."
            elif problem := self._check_usable(Secret, name):
                yield path, problem

    def _check_pinned_records(self, path: str, sweep: SweepConfig) -> Iterator[Problem]:
        # A record that was deleted after it was attached must not block every later edit.
        previous_sweeps = [
            getattr(trigger, "records", None) for trigger in getattr(self.previous, "triggers", [])
        ]
        new_ids = set(sweep.ids or ()).difference(
            *(
                previous_sweep.ids or ()
                for previous_sweep in previous_sweeps
                if previous_sweep and previous_sweep.type == sweep.type
            )
        )
        visible_records = Record.objects.visible_to(self.run_as).filter(type__key=sweep.type, pk__in=new_ids)
        if missing_ids := sorted(new_ids.difference(visible_records.values_list("pk", flat=True))):
            id_list = ", ".join(map(str, missing_ids[:10]))
            yield path, f"These are not records of that type that {self.run_as} can see: {id_list}."

    def _check_usable(self, model: Any, name: str) -> str | None:
        is_usable = model.objects.usable_by(self.run_as).filter(name=name).exists()
        return None if is_usable else self._format_access_error(model._meta.model_name, name)

    def _format_access_error(self, noun: str, name: str) -> str:
        return f"There is no {noun} “{name}” that {self.run_as} may use."


def _check_change_sources(path: str, trigger: RecordTrigger) -> Iterator[Problem]:
    for key, valid_names in (("source", [*SOURCES, *CLIENT_CLASSES]), ("integration", [*CLIENT_CLASSES])):
        if (name := getattr(trigger, key)) and name.casefold() not in valid_names:
            yield f"{path}.{key}", f"No change comes from “{name}”. Choose from {', '.join(valid_names)}."


def _get_validation_message(validator: Any, value: Any) -> str | None:
    try:
        validator(value)
    except ValidationError as error:
        return error.messages[0]
    return None
