"""A dry run, or a real test run, from the review stage."""

import uuid
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from agents.admin.wizard import inputs, values
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    TemplateFragment,
    build_notice,
)
from agents.admin.wizard.context import WizardContext
from agents.admin.wizard.suggestions import list_latest_deliveries
from agents.document import AgentDocument
from agents.document.triggers import (
    AnyTrigger,
    CallableTrigger,
    DeliveryTrigger,
)
from agents.services import drafts
from crm.admin.widgets import RecordPicker
from crm.records.builtin import format_label
from runs.admin.dry_run_effects import build_effects_context
from runs.models import Run
from runs.redaction import RunRedactor
from runs.services.dry_runs import execute_draft_dry_run, get_delivery_run_input
from runs.triggers.manual import start_manual_runs
from runs.triggers.sample_inputs import build_sample_input
from webhooks.models import Delivery


def build_input_controls(
    wizard: WizardContext, document: AgentDocument
) -> tuple[AnyTrigger, list[FormComponent | None]]:
    """Return the selected trigger, and the controls that select it and its record, delivery or input."""
    state = wizard.ui_state.get_child("trial")
    trigger = document.get_trigger(state.get_child("trigger").value) or document.triggers[0]
    options = [
        Choice(candidate.id, wizard.describer.describe_trigger(candidate, wizard.run_as))
        for candidate in document.triggers
    ]
    trigger_select = inputs.build_action_select(
        "test:trigger", "As if started by", trigger.id, options, lambda id: state.set_value({"trigger": id})
    )
    return trigger, [
        trigger_select if len(options) > 1 else None,
        *_build_test_inputs(wizard, trigger, state),
    ]


def get_run_arguments(wizard: WizardContext, trigger: AnyTrigger) -> dict[str, Any]:
    """Return the `delivery`, or the `record_id` and `input`, that the controls of `build_input_controls` select."""
    state = wizard.ui_state.get_child("trial")
    if isinstance(trigger, DeliveryTrigger):
        return {"delivery": _get_test_delivery(wizard, trigger, state.get_child("delivery").value)}
    record_id = _get_test_record_id(state) if trigger.record_type_key else None
    return {"record_id": record_id, "input": _build_test_input(wizard, trigger, state, record_id)}


def build_test_run_card(wizard: WizardContext, document: AgentDocument) -> FormComponent:
    state = wizard.ui_state.get_child("trial")
    trigger, input_controls = build_input_controls(wizard, document)

    @wizard.report_errors("test")
    def handle_test_run() -> None:
        state.update_values(run=_start_test_run(wizard, trigger).pk)

    @wizard.report_errors("test")
    def handle_dry_run() -> None:
        wizard.response_state["dry_run"] = _execute_dry_run(wizard, document, trigger)

    is_enabled = wizard.draft.agent is not None and wizard.draft.agent.enabled
    help = "A dry run shows what the draft would write and send, and does none of it. "
    if is_enabled:
        help += "This agent is on, so a real test would make your edits live. Switch it off to run one."
    else:
        help += "A test really writes records and sends messages, and is billed to you. "
        help += "It saves the agent first, switched off."
    test_run = Run.objects.listed_for(wizard.member).filter(pk=state.get_child("run").value).first()
    redacted_run = test_run and RunRedactor(wizard.member).redact_run(test_run)
    buttons = [
        Button("test:dry", "Dry run", handle_dry_run, "science", style="nd-primary"),
        None
        if is_enabled
        else Button("test:run", "Save and run a test", handle_test_run, "play_arrow", style=""),
    ]
    children = [
        *input_controls,
        Container("row", buttons),
        TemplateFragment("dry_run_result", wizard.response_state["dry_run"])
        if "dry_run" in wizard.response_state
        else None,
        TemplateFragment("test_result", {"run": redacted_run})
        if redacted_run and "dry_run" not in wizard.response_state
        else None,
    ]
    return Container("card", children, "Test it", help, path="test", name="test")


def _build_test_inputs(wizard: WizardContext, trigger: AnyTrigger, state: Binding) -> list[FormComponent]:
    components: list[FormComponent] = []
    if isinstance(trigger, DeliveryTrigger):
        deliveries = [
            Choice(delivery.pk, f"Received {timezone.localtime(delivery.received_at):%-d %b at %H:%M:%S}")
            for delivery in list_latest_deliveries([trigger.webhook], wizard.member)
        ]
        no_deliveries_notice = build_notice(
            f"Nothing has arrived at the {'mailbox' if trigger.kind == 'email' else 'webhook'} yet. "
            "Send it something to test with."
        )
        components.append(
            inputs.build_select(
                state.get_child("delivery"), "With the delivery", deliveries, blank="The latest"
            )
            if deliveries
            else no_deliveries_notice
        )
    elif trigger.record_type_key:
        components.append(
            inputs.build_widget_input(
                state.get_child("record"),
                "On the record",
                RecordPicker(trigger.record_type_key),
                state.get_child("record").set_value,
            )
        )
    if isinstance(trigger, CallableTrigger):
        properties = (trigger.input_schema or {}).get("properties", {})
        components += [
            _build_argument_input(state.get_child("input").get_child(key), schema)
            for key, schema in properties.items()
        ]
    return components


def _build_argument_input(binding: Binding, schema: Any) -> FormComponent:
    label = format_label(binding.key)
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind in ("number", "integer"):
        return inputs.build_text_input(
            binding, label, write=lambda text: binding.set_value(inputs.coerce_number(text))
        )
    if kind == "boolean":
        return inputs.build_select(binding, label, values.YES_OR_NO)
    return (
        inputs.build_text_input(binding, label)
        if kind == "string"
        else values.build_json_value_control(binding, label)
    )


def _execute_dry_run(wizard: WizardContext, document: AgentDocument, trigger: AnyTrigger) -> dict[str, Any]:
    run, entries = execute_draft_dry_run(
        document=document,
        agent=wizard.draft.agent,
        trigger=trigger,
        member=wizard.member,
        now=wizard.now,
        draft=wizard.draft,
        **get_run_arguments(wizard, trigger),
    )
    return {"run": run, **build_effects_context(entries, wizard.member)}


def _start_test_run(wizard: WizardContext, trigger: AnyTrigger) -> Run:
    arguments = get_run_arguments(wizard, trigger)
    agent = drafts.save_draft(draft=wizard.draft, now=wizard.now)
    if isinstance(trigger, DeliveryTrigger):
        run_input, record_id = get_delivery_run_input(agent, trigger, arguments["delivery"])
    else:
        run_input = arguments["input"]
        record_id = arguments["record_id"]
    runs = start_manual_runs(
        agent=agent,
        member=wizard.member,
        record_ids=[record_id] if record_id else [],
        request=uuid.uuid4().hex,
        now=wizard.now,
        # With no record and no input, an agent that also has a sweep would sweep.
        input=run_input or {"trigger_kind": trigger.kind},
        source_delivery=arguments.get("delivery"),
    )
    return runs[0]


def _get_test_record_id(state: Binding) -> int:
    if not (record_id := state.get_child("record").value or "").isdecimal():
        raise ValidationError("Choose a record to test on.")
    return int(record_id[:18])


def _get_test_delivery(wizard: WizardContext, trigger: DeliveryTrigger, delivery_id: int | None) -> Delivery:
    for delivery in list_latest_deliveries([trigger.webhook], wizard.member):
        if delivery_id in (None, delivery.pk):
            return delivery
    raise ValidationError("There is no delivery to test with.")


def _build_test_input(
    wizard: WizardContext, trigger: AnyTrigger, state: Binding, record_id: int | None
) -> dict[str, Any]:
    if isinstance(trigger, CallableTrigger):
        run_input = drafts.finalize_document(state.get_child("input").value or {})
        return {key: run_input.get(key) for key in (trigger.input_schema or {}).get("properties", {})}
    return build_sample_input(
        trigger, record_id, member=wizard.member.intersect_permissions(wizard.run_as), now=wizard.now
    )
