"""The rule builder control, configured for its document node."""

from typing import Any

from agents.admin.wizard import inputs
from agents.admin.wizard.components import FormComponent
from agents.admin.wizard.context import BoundDocumentField
from agents.admin.wizard.suggestions import PlaceholderSuggestion
from agents.document.fields import FieldKind
from crm.admin.widgets import RuleBuilder, parse_conditions_json


def build_conditions_control(
    bound_field: BoundDocumentField, record_type: str | None = None
) -> FormComponent:
    """`record_type` defaults to that of the field's trigger or step."""
    section = bound_field.section
    data = bound_field.section.binding.value
    in_step = section.binding.path.startswith("steps.")
    in_context = bound_field.declared_field.metadata.kind is FieldKind.CONTEXT_RULES
    suggestions = section.suggestions if in_step or in_context else []
    if not in_step:
        # A webhook's conditions are tested before its record is looked up.
        suggestions = [
            suggestion for suggestion in suggestions if not suggestion.path.startswith(("record", "now"))
        ]
    record_type = record_type or data.get(
        "record_type" if "record_type" in section.declared_fields else "type"
    )
    builder = RuleBuilder(
        type_key=None if in_context else record_type,
        context=in_context,
        changes=data.get("event") == "updated",
        placeholders=in_step,
        suggestions=[
            _serialize_suggestion(suggestion)
            for suggestion in suggestions
            if suggestion.label or suggestion.type == "any"
        ],
        timezone=bound_field.wizard.run_as.timezone or "UTC",
    )

    def write_conditions(text: str) -> None:
        bound_field.write_value(parse_conditions_json(text))

    return inputs.build_widget_input(
        bound_field.binding,
        bound_field.label,
        builder,
        write_conditions,
        kind="widgets",
        help=bound_field.help,
    )


def _serialize_suggestion(suggestion: PlaceholderSuggestion) -> dict[str, Any]:
    kind = "any" if suggestion.type == "list" else suggestion.type
    return {
        "path": suggestion.path,
        "label": suggestion.full_label,
        "type": kind,
        "options": suggestion.options,
        "links_to": suggestion.links_to,
    }
