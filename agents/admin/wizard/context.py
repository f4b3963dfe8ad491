"""The per-request state shared by the wizard's controls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError

from agents.admin.wizard import inputs, suggestions
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import Choice, Container, FormComponent, InputComponent
from agents.descriptions import AgentDescriber
from agents.document import unvalidated
from agents.document.fields import DeclaredField, DocumentModel, FieldKind
from agents.document.scopes import DocumentNode, iter_document_nodes
from agents.document.steps import STEP_TYPES
from agents.document.triggers import TRIGGER_KINDS
from agents.models import Draft
from crm.records.schema import FieldInfo
from crm.workspace.models import Member
from runs.executor.samples import SampleLoader


class WizardContext:
    """A snapshot of a draft. It caches derived data, so create a new one after the draft changes."""

    def __init__(self, draft: Draft, now: datetime, response_state: dict[str, Any]) -> None:
        self.draft = draft
        self.member = draft.member
        self.now = now
        self.document = Binding.from_data(draft.document)
        self.ui_state = Binding.from_data(draft.notes, "form")
        # Values for this response only, which must not be stored, such as a secret or an error.
        self.response_state = response_state
        self.describer = AgentDescriber(draft.member)
        self.schema = self.describer.schema
        self.workspace = self.describer.workspace

    @cached_property
    def is_listed_editor(self) -> bool:
        """Whether the member may edit the agent only because they are in its `editors`."""
        return self.draft.agent is not None and not self.draft.agent.is_managed_by(self.member)

    @cached_property
    def run_as(self) -> Member:
        """The member whose permissions limit the choices. Only an admin may select another member."""
        if self.draft.agent and self.is_listed_editor:
            # The choices must not reveal the resources of the agent's member.
            restricted_member = self.member.intersect_permissions(self.draft.agent.run_as)
            restricted_member.role = self.member.role
            restricted_member.timezone = self.draft.agent.run_as.timezone
            return restricted_member
        username = self.draft.document.get("run_as") if self.member.is_admin else None
        return self.workspace.by_username.get(username or "", self.member)

    @cached_property
    def nodes(self) -> dict[str, DocumentNode]:
        document = self.draft.document
        triggers = [
            unvalidated.construct_unvalidated(TRIGGER_KINDS[data["kind"]], data)
            for data in document["triggers"]
        ]
        steps = [
            unvalidated.construct_unvalidated(STEP_TYPES[data["type"]], data) for data in document["steps"]
        ]
        sample_types = suggestions.infer_delivery_types(triggers, self.member)
        output_types = suggestions.infer_output_types(steps, self.sample_loader)
        nodes = iter_document_nodes(triggers, steps, self.schema, sample_types, output_types=output_types)
        return {node.path: node for node in nodes}

    @cached_property
    def sample_loader(self) -> SampleLoader:
        return SampleLoader(self.member, self.draft.agent, self.draft)

    @contextmanager
    def report_errors(self, path: str) -> Iterator[None]:
        """Catch a ValidationError, and show its messages at the component that has `path`."""
        try:
            yield
        except ValidationError as error:
            self.response_state["errors"] = {path: error.messages}

    def list_member_choices(self) -> list[Choice]:
        active_members = [member for member in self.workspace.members.values() if member.is_active]
        return [Choice(member.username, str(member)) for member in sorted(active_members, key=str)]

    def list_record_type_choices(self) -> list[Choice]:
        return [Choice(key, info.name) for key, info in self.schema.types.items()]


@dataclass
class FormSection:
    """A trigger, step or nested model bound to the draft's data."""

    wizard: WizardContext
    binding: Binding
    model_class: type[DocumentModel]

    @cached_property
    def declared_fields(self) -> dict[str, DeclaredField]:
        return {
            declared_field.key: declared_field for declared_field in self.model_class.get_declared_fields()
        }

    def __getitem__(self, key: str) -> BoundDocumentField:
        return BoundDocumentField(
            self,
            self.declared_fields[key],
            self.binding.get_child(key, unvalidated.get_field_default(self.declared_fields[key])),
        )

    @property
    def node(self) -> DocumentNode:
        return self.wizard.nodes[self.binding.path]

    @cached_property
    def suggestions(self) -> list[suggestions.PlaceholderSuggestion]:
        return suggestions.list_suggestions(
            self.node, self.wizard.nodes, self.wizard.schema, self.wizard.run_as
        )

    @cached_property
    def fields(self) -> dict[str, FieldInfo]:
        """The fields of the record type that the section refers to."""
        types = self.wizard.schema.types
        type_infos = [types[key] for key in self.node.record_type.types or types if key in types]
        own_fields = {key: info for type_info in type_infos for key, info in type_info.own_fields.items()}
        return own_fields | {
            key: info
            for type_info in type_infos[:1]
            for key, info in type_info.fields.items()
            if key not in own_fields
        }

    def clear_fields(self, *kinds: FieldKind) -> None:
        for declared_field in self.declared_fields.values():
            if declared_field.metadata.kind in kinds:
                self.binding.get_child(declared_field.key).remove_value()


@dataclass
class BoundDocumentField:
    """One field of a section."""

    section: FormSection
    declared_field: DeclaredField
    binding: Binding

    @property
    def wizard(self) -> WizardContext:
        return self.section.wizard

    @property
    def label(self) -> str:
        return self.declared_field.info.title or ""

    @property
    def help(self) -> str:
        return self.declared_field.info.description or ""

    @property
    def blank(self) -> str:
        return self.declared_field.metadata.blank

    def write_value(self, value: Any) -> None:
        """An empty `value` stores None if the field has a `blank` label, and otherwise restores the default."""
        if value not in ("", None):
            self.binding.set_value(value)
        elif self.blank:
            self.binding.set_value(None)
        else:
            self.binding.remove_value()

    def build_select(self, options: Sequence[Choice], **kwargs: Any) -> InputComponent:
        defaults: dict[str, Any] = {"write": self.write_value, "help": self.help, "blank": self.blank}
        return inputs.build_select(self.binding, self.label, options, **defaults | kwargs)

    def build_checkboxes(self, options: Sequence[Choice]) -> InputComponent | None:
        """Return None if there is no option to select and no value to clear."""
        if not (options or self.binding.value):
            return None
        return inputs.build_checkboxes(self.binding, self.label, options, help=self.help)

    def build_group(self, children: Sequence[FormComponent | None]) -> Container:
        return Container("group", children, self.label, self.help, path=self.binding.path)
