"""The first two stages: what type of agent it is, and its triggers."""

from functools import partial
from typing import Any, cast

from agents.admin.wizard import inputs
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    InputComponent,
    TemplateFragment,
    build_notice,
    build_remove_button,
)
from agents.admin.wizard.context import FormSection, WizardContext
from agents.admin.wizard.controls import build_control, build_section_form
from agents.admin.wizard.schedule import ScheduleTabs
from agents.admin.wizard.sweep import build_sweep_controls
from agents.admin.wizard.webhook import build_webhook_panel
from agents.document import AgentDocument
from agents.document.agent import MAX_TRIGGERS
from agents.document.ids import generate_unique_id
from agents.document.triggers import TRIGGER_KINDS
from agents.trigger_parser.triggers import parse_sentence
from crm.connectors.trigger_rules import check_record_trigger

KINDS = [Choice(kind, model.label, model.help, model.icon) for kind, model in TRIGGER_KINDS.items()]
HEADINGS = {
    "record": "When should this agent activate?",
    "schedule": "When should this agent run?",
    "webhook": "Webhook configuration",
    "email": "Which mail starts it?",
    "on_demand": "Which table does it run from?",
    "run": "Whose failures start it?",
    "callable": "What does it take, and who may call it?",
}
FILTER_REMOVED_MESSAGE = "The earlier conditions or list do not apply to this trigger. Undo brings them back."
EXAMPLES = {
    "record": "when a deal is updated and its stage becomes Won",
    "schedule": "every weekday at 7:00 Prague time",
}


def build_type_stage(wizard: WizardContext) -> list[FormComponent | None]:
    agent = FormSection(wizard, wizard.document, AgentDocument)
    triggers = wizard.document.get_child("triggers")

    def select_kind(kind: str) -> None:
        if triggers.value:
            _change_kind(triggers.get_child(0), kind)
        else:
            _add_trigger(triggers, kind)

    current_kind = triggers.value[0]["kind"] if triggers.value else None
    kind = inputs.build_action_select(
        "kind",
        "What type of agent is this?",
        current_kind,
        KINDS,
        select_kind,
        kind="cards",
        changes_layout=False,
        alias="triggers.0:kind",
        restores_values=bool(triggers.value),
    )
    kind.path = "triggers"
    other_drafts = (
        wizard.member.drafts.filter(edited=True, agent=None)
        .exclude(pk=wizard.draft.pk)
        .order_by("-updated_at")
    )
    return [
        Container("card", [kind, build_control(agent["name"]), build_control(agent["description"])]),
        None if wizard.draft.agent else TemplateFragment("other_drafts", {"drafts": other_drafts[:10]}),
    ]


def build_triggers_stage(wizard: WizardContext) -> list[FormComponent | None]:
    triggers = wizard.document.get_child("triggers")
    has_callable = any(trigger["kind"] == "callable" for trigger in triggers.value)
    add_buttons = [
        Button(
            f"triggers:add:{kind.value}",
            kind.label,
            partial(_add_trigger, triggers, kind.value),
            kind.icon,
            help=kind.help,
        )
        for kind in KINDS
        if not (has_callable and kind.value == "callable")
    ]
    title = "Add another trigger" if triggers.value else "Add a trigger"
    add_section = (
        Container("group", [Container("row", add_buttons)], title, path="triggers")
        if len(triggers.value) < MAX_TRIGGERS
        else None
    )
    return [
        *(
            _build_trigger_card(wizard, row, is_only_trigger=len(triggers.value) == 1)
            for row in triggers.list_rows()
        ),
        add_section,
    ]


def _build_trigger_card(wizard: WizardContext, binding: Binding, *, is_only_trigger: bool) -> FormComponent:
    kind = binding.value["kind"]
    trigger = FormSection(wizard, binding, TRIGGER_KINDS[kind])
    header = [
        TemplateFragment("heading", {"text": HEADINGS[kind], "icon_name": TRIGGER_KINDS[kind].icon}),
        inputs.build_action_select(
            f"{binding.name}:kind",
            "Trigger type",
            kind,
            KINDS,
            partial(_change_kind, binding),
            hide_label=True,
            style="tiny",
        ),
        inputs.build_switch(binding.get_child("enabled", True), "Trigger on"),
        TemplateFragment("help_link", {"category": "trigger", "key": kind}),
        None
        if is_only_trigger
        else build_remove_button(binding.name, "Remove trigger", binding.remove_value),
    ]
    body = [
        _build_sentence_input(trigger) if kind in EXAMPLES else None,
        *_build_trigger_controls(trigger, kind),
    ]
    return Container("card", [Container("header", header), *body], path=binding.path, name=binding.name)


def _build_trigger_controls(trigger: FormSection, kind: str) -> list[FormComponent | None]:
    if kind == "schedule":
        other_controls = build_section_form(trigger, exclude=("schedule", "timezone", "records"))
        return [*ScheduleTabs(trigger).build_components(), build_sweep_controls(trigger), *other_controls]
    if kind == "webhook":
        return [build_webhook_panel(trigger), *build_section_form(trigger, exclude=["webhook"])]
    if kind == "record":
        return _build_record_trigger_controls(trigger)
    # A callable trigger's outputs are edited in the steps stage, because they reference step outputs.
    return build_section_form(trigger, exclude=["output"])


def _build_record_trigger_controls(trigger: FormSection) -> list[FormComponent | None]:
    """An event that the connected CRM never reports is switched to one that it does, with a note."""

    def write_with_advice(write: inputs.WriteCallback, submitted: Any) -> None:
        write(submitted)
        data = trigger.binding.value
        advice = check_record_trigger(data.get("record_type", ""), data.get("event", ""), data.get("source"))
        # Advice without a replacement event remains valid, so it is shown as a warning instead.
        if advice and advice.event:
            trigger.wizard.response_state[trigger.binding.name] = advice.message
            trigger.binding.update_values(event=advice.event, fields=[])

    leading_controls = cast(
        list[InputComponent], [build_control(trigger[key]) for key in ("record_type", "event")]
    )
    for component in leading_controls:
        component.write = partial(write_with_advice, component.write)
    note = trigger.wizard.response_state.get(trigger.binding.name)
    return [
        *leading_controls,
        build_notice(note) if note else None,
        *build_section_form(trigger, exclude=("record_type", "event")),
    ]


def _build_sentence_input(trigger: FormSection) -> FormComponent:
    wizard = trigger.wizard
    binding = trigger.binding
    sentence_binding = wizard.ui_state.get_child("said").get_child(binding.value["id"])

    @wizard.report_errors(sentence_binding.path)
    def apply_sentence() -> None:
        (parsed_trigger, *additional_triggers), assumptions = parse_sentence(
            sentence_binding.value or "", member=wizard.run_as, now=wizard.now
        )
        previous_trigger = binding.value
        binding.set_value(_merge_parsed_trigger(previous_trigger, parsed_trigger))
        if _has_record_filter(previous_trigger) and not _has_record_filter(binding.value):
            assumptions = [*assumptions, FILTER_REMOVED_MESSAGE]
        wizard.response_state["assumptions"] = {sentence_binding.path: " ".join(assumptions)}
        triggers = wizard.document.get_child("triggers")
        for additional_trigger in additional_triggers:
            # Applying the sentence twice must not duplicate a trigger.
            if not any(additional_trigger.items() <= existing.items() for existing in triggers.value):
                trigger_id = generate_unique_id("record", [existing["id"] for existing in triggers.value])
                triggers.append_item(binding.value | additional_trigger | {"id": trigger_id})

    button = Button(
        f"{binding.name}:say", "Fill in", apply_sentence, "auto_fix_high", style="", undo_label="Say it"
    )
    sentence = inputs.build_text_input(
        sentence_binding,
        "Say it",
        blank=EXAMPLES[binding.value["kind"]],
        enter_action=button.name,
        addon_button=button,
    )
    note = wizard.response_state.get("assumptions", {}).get(sentence_binding.path)
    return Container("sentence", [sentence, build_notice(note) if note else None])


def _merge_parsed_trigger(current: dict[str, Any], parsed: dict[str, Any]) -> dict[str, Any]:
    """Preserve the settings that the sentence does not name, where they are valid for the parsed trigger."""
    if parsed["kind"] != current["kind"]:
        return {key: value for key, value in current.items() if key in ("id", "enabled")} | parsed
    invalid_keys = set[str]()
    if parsed.get("record_type") != current.get("record_type"):
        invalid_keys = {"fields", "conditions"}
    elif parsed.get("event") != current.get("event"):
        invalid_keys = {"fields"}
    merged = {key: value for key, value in current.items() if key not in invalid_keys} | parsed
    current_records = current.get("records") or {}
    parsed_records = parsed.get("records") or {}
    if current_records and parsed_records.get("type") == current_records.get("type"):
        replaced_keys = {"ids"} if parsed_records.get("conditions") else set()
        merged["records"] = {key: value for key, value in current_records.items() if key not in replaced_keys}
        merged["records"] |= parsed_records
    return merged


def _has_record_filter(trigger: dict[str, Any]) -> bool:
    selection = trigger.get("records") or trigger
    return bool(selection.get("conditions") or selection.get("ids"))


def _add_trigger(triggers: Binding, kind: str) -> None:
    triggers.append_item(
        _build_default_trigger(kind)
        | {"id": generate_unique_id(kind, [trigger["id"] for trigger in triggers.value])}
    )


def _change_kind(binding: Binding, kind: str) -> None:
    """Preserve the record type, except to or from a schedule, where it selects the sweep's records."""
    assert binding.parent
    old_data = binding.value
    record_type = old_data.get("record_type") or (old_data.get("lookup") or {}).get("record_type")
    new_data = _build_default_trigger(kind) | {"enabled": old_data.get("enabled", True)}
    if record_type and kind in ("record", "on_demand"):
        new_data["record_type"] = record_type
    elif record_type and kind in ("webhook", "email"):
        new_data["lookup"] = {"record_type": record_type}
    binding.set_value(
        new_data | {"id": generate_unique_id(kind, [trigger["id"] for trigger in binding.parent.value])}
    )


def _build_default_trigger(kind: str) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "record": {"event": "created"},
        "schedule": {"schedule": {"every": 1, "unit": "days", "at": "09:00"}},
    }
    return {"kind": kind, **defaults.get(kind, {})}
