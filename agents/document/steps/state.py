import re
from typing import Any, Literal

from pydantic import field_validator

from agents.document.fields import FieldKind, document_field
from agents.document.steps.base import BaseStep
from agents.document.value_types import ValueType

_KEY_PATTERN = re.compile(r"[\w-]{1,64}")


class SetStateStep(BaseStep):
    label = "Set state"
    help = "Keep values for this agent's later runs, such as the time of the last sync."
    icon = "save"
    category = "Logic"
    has_short_write = True
    # A value may come from an HTTP response or a delivery of any earlier run.
    is_confidential = True

    type: Literal["set_state"]
    values: dict[str, Any] = document_field(
        FieldKind.VALUES, "Values", "Later steps and runs read them as {state.KEY}. Other keys are unchanged."
    )

    @field_validator("values")
    @classmethod
    def _validate_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        for key in values:
            if not _KEY_PATTERN.fullmatch(key):
                raise ValueError(f"The key “{key[:80]}” must be 1 to 64 letters, digits, _ or -.")
        return values

    def get_output_type(self, record_type: ValueType) -> ValueType:
        return dict.fromkeys(self.values)
