"""Form generation for any `DocumentModel`, with one control builder per `FieldKind`."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from agents.admin.wizard import email, inputs, integrations, recipients, records, schemas, values
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    InputComponent,
    TemplateFragment,
    build_choices,
    build_name_choices,
    build_remove_button,
)
from agents.admin.wizard.conditions import build_conditions_control
from agents.admin.wizard.context import BoundDocumentField, FormSection
from agents.admin.wizard.durations import build_duration_control
from agents.admin.wizard.waits import build_wait_mode_control, is_wait_key_applicable
from agents.document import unvalidated
from agents.document.fields import TEMPLATED_KINDS, FieldKind
from agents.document.steps import AiTool, WaitStep
from agents.document.steps.ai import DEFAULT_TYPE_LABELS, SINGLE_RECORD_TOOLS, WRITING_TOOLS
from agents.document.triggers import RecordTrigger
from agents.models import Agent
from agents.permissions import list_callable_agents
from agents.placeholders.formatters import FORMATTERS
from crm.oauth.models import Credential
from crm.workspace.models import Channel, ModelConnection
from crm.workspace.models.members import get_timezone_names

# Cleared when a trigger's event or a tool's type changes.
TYPE_DEPENDENT_KINDS = (
    FieldKind.FIELDS,
    FieldKind.CALLABLES,
    FieldKind.INTEGRATION,
    FieldKind.OPERATIONS,
    FieldKind.FINGERPRINTS,
    FieldKind.HOSTS,
)
# The keys of an `AiTool` that apply only to some types of tool.
TOOL_TYPES_BY_KEY: dict[str, Collection[str]] = {
    "record_type": list(DEFAULT_TYPE_LABELS),
    "fields": WRITING_TOOLS,
    "any_record": SINGLE_RECORD_TOOLS,
    "agents": ["call"],
    "integration": ["action"],
    "operations": ["action"],
    "hosts": ["fetch_url"],
}


def build_section_form(
    section: FormSection, *, exclude: Iterable[str] = (), extra_controls: Iterable[FormComponent] = ()
) -> list[FormComponent | None]:
    """Build the basic controls, then a collapsed section with the advanced ones and `extra_controls`."""
    bound_fields = [
        section[key]
        for key in section.declared_fields
        if key not in exclude and is_field_applicable(section, key)
    ]
    basic_controls = [
        build_control(bound_field)
        for bound_field in bound_fields
        if not bound_field.declared_field.metadata.is_advanced
    ]
    advanced_fields = [
        bound_field for bound_field in bound_fields if bound_field.declared_field.metadata.is_advanced
    ]
    advanced_controls = [*map(build_control, advanced_fields), *extra_controls]
    has_advanced_values = any(
        bound_field.binding.value != bound_field.binding.default
        for bound_field in advanced_fields
        if bound_field.declared_field.key != "slug"
    )
    advanced_section = Container(
        "collapsible",
        advanced_controls,
        "More options",
        name=f"{section.binding.name}:more",
        opened=has_advanced_values,
    )
    if section.model_class is WaitStep:
        basic_controls.insert(0, build_wait_mode_control(section))
    return [*basic_controls, advanced_section if any(advanced_controls) else None]


def build_control(bound_field: BoundDocumentField) -> FormComponent | None:
    return CONTROL_BUILDERS[bound_field.declared_field.metadata.kind](bound_field)


def build_placeholder_picker(section: FormSection) -> FormComponent:
    return TemplateFragment(
        "placeholder_picker", {"suggestions": section.suggestions, "formatters": FORMATTERS.values()}
    )


def is_field_applicable(section: FormSection, key: str) -> bool:
    """A field that is irrelevant given the other values is hidden, unless it has a value to correct."""
    data = section.binding.value or {}
    if section.model_class is AiTool:
        return (
            key not in TOOL_TYPES_BY_KEY or data.get("type") in TOOL_TYPES_BY_KEY[key] or bool(data.get(key))
        )
    if section.model_class is WaitStep:
        return is_wait_key_applicable(section, key)
    if section.model_class is RecordTrigger and key == "fields":
        return data.get("event") == "updated" or bool(data.get(key))
    return True


def _build_text_control(bound_field: BoundDocumentField, **kwargs: Any) -> InputComponent:
    kwargs.setdefault("write", bound_field.write_value)
    kwargs["placeholders"] = bound_field.declared_field.metadata.kind in TEMPLATED_KINDS
    return inputs.build_text_input(
        bound_field.binding, bound_field.label, help=bound_field.help, blank=bound_field.blank, **kwargs
    )


def _build_number_control(bound_field: BoundDocumentField) -> InputComponent:
    return _build_text_control(
        bound_field, write=lambda text: bound_field.write_value(inputs.coerce_number(text)), style="narrow"
    )


def _build_choice_control(bound_field: BoundDocumentField) -> FormComponent:
    options = build_choices(bound_field.declared_field.metadata.choices)
    kind = "radios" if options[0].help else "pills" if bound_field.declared_field.key == "event" else "select"

    def write_choice(value: Any) -> None:
        bound_field.write_value(value)
        if bound_field.declared_field.key in ("event", "type"):
            bound_field.section.clear_fields(*TYPE_DEPENDENT_KINDS)

    return bound_field.build_select(
        options,
        kind=kind,
        write=write_choice,
        changes_layout=bound_field.declared_field.key in ("event", "type"),
    )


def _build_body_path_control(bound_field: BoundDocumentField) -> FormComponent:
    body_suggestions = [
        suggestion
        for suggestion in bound_field.section.suggestions
        if suggestion.path.startswith(("body", "item.", "message."))
    ]
    matching_suggestions = [
        suggestion
        for suggestion in body_suggestions
        if (suggestion.type == "list" if bound_field.declared_field.key == "split" else suggestion.sample)
    ]
    return _build_text_control(
        bound_field,
        options=[
            Choice(suggestion.path, suggestion.sample or suggestion.label)
            for suggestion in matching_suggestions
        ],
    )


def _list_callable_choices(bound_field: BoundDocumentField) -> list[Choice]:
    return [Choice(agent.slug, agent.name) for agent, _ in list_callable_agents(bound_field.wizard.run_as)]


def _list_other_agent_choices(bound_field: BoundDocumentField) -> list[Choice]:
    wizard = bound_field.wizard
    agents = Agent.objects.visible_to(wizard.member).order_by("name")
    if wizard.draft.agent_id:
        agents = agents.exclude(pk=wizard.draft.agent_id)
    return [Choice(slug, name) for slug, name in agents.values_list("slug", "name")]


def _build_resource_control(bound_field: BoundDocumentField, *, model: Any) -> FormComponent:
    rows = model.objects.usable_by(bound_field.wizard.run_as).order_by("name")
    return bound_field.build_select(build_name_choices(rows.values_list("name", flat=True)))


def _build_callable_control(bound_field: BoundDocumentField) -> FormComponent:
    def select_agent(slug: str | None) -> None:
        bound_field.write_value(slug)
        input_binding = bound_field.section["input"].binding
        is_input_empty = isinstance(input_binding.value, dict) and not any(input_binding.value.values())
        for agent, document in list_callable_agents(bound_field.wizard.run_as):
            if is_input_empty and agent.slug == slug and document.callable_trigger:
                input_binding.set_value(
                    dict.fromkeys((document.callable_trigger.input_schema or {}).get("properties", ()), "")
                )

    options = _list_callable_choices(bound_field)
    help = "" if options else "There is no callable agent yet. Make one first, with the type Callable."
    return values.build_field_choice(bound_field, options, write=select_agent, changes_layout=True, help=help)


def _build_optional_model_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    is_set = binding.value is not None
    toggle = InputComponent(
        "switch",
        f"{binding.name}:on",
        bound_field.label,
        ["on"] * is_set,
        lambda is_checked: binding.set_value({} if is_checked else None),
        bound_field.help,
        changes_layout=True,
    )
    controls = (
        build_section_form(
            FormSection(bound_field.wizard, binding, unvalidated.get_nested_model(bound_field.declared_field))
        )
        if is_set
        else []
    )
    return Container("group", [toggle, Container("nested", controls) if is_set else None], path=binding.path)


def _build_model_list_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    model_class = unvalidated.get_nested_model(bound_field.declared_field)
    panels = []
    for row in binding.list_rows():
        panel = Container(
            "panel", build_section_form(FormSection(bound_field.wizard, row, model_class)), path=row.path
        )
        panels.append(
            Container("row", [panel, build_remove_button(row.name, "Remove permission", row.remove_value)])
        )
    add_button = Button(
        f"{binding.name}:add", "Allow something more", partial(binding.append_item, {}), "add"
    )
    return bound_field.build_group([*panels, Container("row", [add_button])])


CONTROL_BUILDERS: dict[FieldKind, Callable[[BoundDocumentField], FormComponent | None]] = {
    FieldKind.LINE: _build_text_control,
    FieldKind.TEXT: _build_text_control,
    FieldKind.LONG_TEXT: partial(_build_text_control, kind="textarea"),
    FieldKind.CODE: partial(_build_text_control, kind="textarea", style="code"),
    FieldKind.NUMBER: _build_number_control,
    FieldKind.AMOUNT: _build_number_control,
    FieldKind.DURATION: build_duration_control,
    FieldKind.SWITCH: lambda bound_field: inputs.build_switch(
        bound_field.binding, bound_field.label, help=bound_field.help
    ),
    FieldKind.CHOICE: _build_choice_control,
    FieldKind.CHOICES: lambda bound_field: bound_field.build_checkboxes(
        build_choices(bound_field.declared_field.metadata.choices)
    ),
    FieldKind.ZONE: lambda bound_field: bound_field.build_select(build_name_choices(get_timezone_names())),
    FieldKind.SCHEMA: schemas.build_schema_control,
    FieldKind.BODY_PATH: _build_body_path_control,
    FieldKind.VALUE: values.build_loop_items_control,
    FieldKind.VALUES: values.build_values_control,
    FieldKind.HEADERS: values.build_headers_control,
    FieldKind.RECORD: records.build_record_control,
    FieldKind.RECORD_VALUES: records.build_record_values_control,
    FieldKind.RECORD_TYPE: records.build_record_type_control,
    FieldKind.FIELD: records.build_field_control,
    FieldKind.FIELDS: records.build_fields_control,
    FieldKind.SORT: records.build_field_control,
    FieldKind.SPACES: lambda bound_field: bound_field.build_checkboxes(
        recipients.list_space_choices(bound_field.wizard)
    ),
    FieldKind.MEMBER: recipients.build_run_as_control,
    FieldKind.MEMBERS: recipients.build_members_control,
    FieldKind.TEAM: recipients.build_team_control,
    FieldKind.ASSIGNEE: recipients.build_assignee_control,
    FieldKind.RECIPIENTS: recipients.build_recipients_control,
    FieldKind.CALLABLE: _build_callable_control,
    FieldKind.CALLABLES: lambda bound_field: bound_field.build_checkboxes(
        _list_callable_choices(bound_field)
    ),
    FieldKind.AGENTS: lambda bound_field: bound_field.build_checkboxes(
        _list_other_agent_choices(bound_field)
    ),
    FieldKind.CHANNEL: partial(_build_resource_control, model=Channel),
    FieldKind.CREDENTIAL: partial(_build_resource_control, model=Credential),
    FieldKind.MODEL: lambda bound_field: bound_field.build_select(
        build_name_choices(ModelConnection.objects.values_list("name", flat=True))
    ),
    **email.CONTROL_BUILDERS,
    **integrations.CONTROL_BUILDERS,
    FieldKind.RECORD_RULES: build_conditions_control,
    FieldKind.CONTEXT_RULES: build_conditions_control,
    FieldKind.NESTED_MODEL: _build_optional_model_control,
    FieldKind.NESTED_MODELS: _build_model_list_control,
}
