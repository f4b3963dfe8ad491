"""Controls that choose members and other recipients."""

from functools import partial

from agents.admin.wizard import inputs, values
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    build_choices,
    build_name_choices,
    build_remove_button,
)
from agents.admin.wizard.context import BoundDocumentField, FormSection, WizardContext
from agents.admin.wizard.records import list_member_choices
from agents.document.steps import BaseStep
from crm.workspace.models import Channel, Role


def build_run_as_control(bound_field: BoundDocumentField) -> FormComponent:
    wizard = bound_field.wizard
    options = [
        choice
        for choice in wizard.list_member_choices()
        if wizard.member.is_admin or choice.value == wizard.member.username
    ]
    binding = bound_field.section.binding.get_child("run_as", wizard.member.username)
    return inputs.build_select(
        binding, bound_field.label, options, write=bound_field.write_value, help=bound_field.help
    )


def list_space_choices(wizard: WizardContext) -> list[Choice]:
    return [
        Choice(space.key, space.name)
        for space in wizard.workspace.spaces.values()
        if wizard.run_as.can_access_space(space.pk)
    ]


def build_members_control(bound_field: BoundDocumentField) -> FormComponent:
    """A step's member pool is ordered and may contain placeholders; a trigger's callers are checkboxes."""
    section = bound_field.section
    binding = bound_field.binding
    if not issubclass(section.model_class, BaseStep):
        return inputs.build_checkboxes(
            binding, bound_field.label, bound_field.wizard.list_member_choices(), help=bound_field.help
        )
    rows = values.build_choice_rows(
        bound_field.wizard, binding, bound_field.label, list_member_choices(section)
    )
    return bound_field.build_group(rows)


def build_team_control(bound_field: BoundDocumentField) -> FormComponent | None:
    choices = _list_team_choices(bound_field.wizard)
    return values.build_field_choice(bound_field, choices) if choices or bound_field.binding.value else None


def build_assignee_control(bound_field: BoundDocumentField) -> FormComponent:
    return values.build_field_choice(bound_field, list_member_choices(bound_field.section))


def _list_team_choices(wizard: WizardContext) -> list[Choice]:
    return [Choice(team.key, team.name) for team in sorted(wizard.workspace.team_by_key.values(), key=str)]


def build_recipients_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    kinds = build_choices(bound_field.declared_field.metadata.choices)
    rows = [_build_recipient_row(bound_field.section, row, kinds) for row in binding.list_rows()]
    add_button = Button(
        f"{binding.name}:add", "Add someone", partial(binding.append_item, {"member": None}), "add"
    )
    return bound_field.build_group([*rows, Container("row", [add_button])])


def _build_recipient_row(section: FormSection, row: Binding, kinds: list[Choice]) -> FormComponent:
    if isinstance(row.value, str):
        row.set_value({"member": row.value})
    kind = next(iter(row.value))
    kind_select = inputs.build_action_select(
        f"{row.name}:kind",
        "Kind of recipient",
        kind,
        kinds,
        lambda new_kind: row.set_value({new_kind: None}),
        hide_label=True,
        style="short",
    )
    label = next((choice.label for choice in kinds if choice.value == kind), kind)
    recipient_input = values.build_choice_or_placeholder(
        section.wizard, row.get_child(kind), label, _list_recipient_choices(section, kind), hide_label=True
    )
    return Container(
        "row",
        [kind_select, recipient_input, build_remove_button(row.name, "Remove recipient", row.remove_value)],
        path=row.path,
        name=row.name,
    )


def _list_recipient_choices(section: FormSection, kind: str) -> list[Choice]:
    if kind == "channel":
        channels = Channel.objects.usable_by(section.wizard.run_as).order_by("name")
        return build_name_choices(channels.values_list("name", flat=True))
    if kind == "team":
        return _list_team_choices(section.wizard)
    if kind == "role":
        return [Choice(*role) for role in Role.choices]
    return list_member_choices(section) if kind == "member" else []
