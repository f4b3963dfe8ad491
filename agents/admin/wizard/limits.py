"""The fourth stage: whom the agent runs as, and its limits."""

from agents.admin.wizard import inputs
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    build_choices,
    build_name_choices,
)
from agents.admin.wizard.conditions import build_conditions_control
from agents.admin.wizard.context import BoundDocumentField, FormSection, WizardContext
from agents.admin.wizard.controls import build_control, build_section_form
from agents.document import AgentDocument
from agents.document.scopes import build_initial_scope
from agents.document.triggers import BaseTrigger
from agents.document.unvalidated import walk_step_data

CUSTOM = "custom"
UNITS = build_name_choices(("days", "weeks", "months", "years"))


def build_limits_stage(wizard: WizardContext) -> list[FormComponent | None]:
    agent = FormSection(wizard, wizard.document, AgentDocument)
    document = wizard.draft.document
    applicability = {
        "allow_manual": any(
            trigger["kind"] in ("record", "webhook", "email") for trigger in document["triggers"]
        ),
        "exit_on_reply": any(step["type"] == "email" for _, step in walk_step_data(document["steps"])),
        "budget": any(step["type"] == "ai" for _, step in walk_step_data(document["steps"])),
    }
    excluded_keys = [
        key for key, is_applicable in applicability.items() if not is_applicable and not document.get(key)
    ]
    other_controls = build_section_form(
        agent,
        exclude=["name", "description", "run_as", "editors", "once_per_record", "exit_when", *excluded_keys],
    )
    leading_controls = [
        *(
            ()
            if wizard.is_listed_editor
            else [build_control(agent["run_as"]), _build_editors_control(agent["editors"])]
        ),
        _build_once_per_record_control(agent["once_per_record"]),
    ]
    return [
        Container("card", [*leading_controls, *other_controls], "Access and limits"),
        _build_exit_rule_card(agent["exit_when"]),
    ]


def _build_editors_control(bound_field: BoundDocumentField) -> FormComponent | None:
    wizard = bound_field.wizard
    choices = [
        choice
        for choice in wizard.list_member_choices()
        if choice.value != wizard.run_as.username and not wizard.workspace.by_username[choice.value].is_admin
    ]
    return bound_field.build_checkboxes(choices)


def _build_exit_rule_card(bound_field: BoundDocumentField) -> FormComponent | None:
    wizard = bound_field.wizard
    triggers = [node.model for node in wizard.nodes.values() if isinstance(node.model, BaseTrigger)]
    record_type = next(filter(None, (trigger.record_type_key for trigger in triggers)), None)
    components: list[FormComponent | None] = []
    # A trigger that takes any record names no type, so the member chooses whose fields the rule builder offers.
    if not record_type and "record" in build_initial_scope(triggers, None):
        type_binding = wizard.ui_state.get_child("exit_record_type")
        choices = wizard.list_record_type_choices()
        components.append(inputs.build_select(type_binding, "Record type", choices, changes_layout=True))
        record_type = type_binding.value if type_binding.value in wizard.schema.types else None
    if record_type:
        components.append(build_conditions_control(bound_field, record_type))
    elif bound_field.binding.value:
        remove_button = Button(
            "exit_when:remove", "Remove the exit rule", bound_field.binding.remove_value, "delete"
        )
        components.append(Container("row", [remove_button], path="exit_when"))
    return Container("card", components, "Exit rule") if components else None


def _build_once_per_record_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    is_custom = isinstance(bound_field.binding.value, dict)

    def select_policy(policy: str) -> None:
        binding.set_value({"every": 7, "unit": "days"} if policy == CUSTOM else policy)

    options = [*build_choices(bound_field.declared_field.metadata.choices), Choice(CUSTOM, "Custom interval")]
    policy = inputs.build_action_select(
        f"{binding.name}:policy",
        bound_field.label,
        CUSTOM if is_custom else binding.value,
        options,
        select_policy,
        help=bound_field.help,
    )
    interval_binding = binding.get_child("every")
    interval = [
        inputs.build_text_input(
            interval_binding,
            "Once every",
            write=lambda text: interval_binding.set_value(inputs.coerce_number(text)),
            style="short",
        ),
        inputs.build_select(binding.get_child("unit"), "Unit", UNITS, style="tiny"),
    ]
    return Container("group", [policy, Container("row", interval) if is_custom else None], path=binding.path)
