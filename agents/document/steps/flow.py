"""Values, branches, loops and waiting."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import StrictInt, field_validator, model_validator

from agents.document.durations import Duration
from agents.document.fields import FieldKind, document_field
from agents.document.steps.base import BaseStep, build_int_or_placeholder_type
from agents.document.steps.messages import Recipients
from agents.document.value_types import ValueType
from agents.placeholders.syntax import KNOWN_ROOTS
from crm.rules.tree import Group

if TYPE_CHECKING:
    from agents.document.steps import Step

SECONDS_PER_DAY = 86_400

Seconds: Any = build_int_or_placeholder_type(0, 3650 * SECONDS_PER_DAY)


class SetStep(BaseStep):
    label = "Set values"
    help = "Give names to values, for later steps to use."
    icon = "label"
    category = "Logic"
    is_pure = True

    type: Literal["set"]
    values: dict[str, Any] = document_field(FieldKind.VALUES, "Values")

    def get_output_type(self, record_type: ValueType) -> ValueType:
        return dict.fromkeys(self.values)


class IfStep(BaseStep):
    label = "If"
    help = "Take one of two paths."
    icon = "call_split"
    has_output = False
    category = "Logic"
    is_pure = True

    type: Literal["if"]
    conditions: Group = document_field(FieldKind.CONTEXT_RULES, "Conditions")
    then: list[Step] = document_field(FieldKind.STEPS, "Then", default=[])
    otherwise: list[Step] = document_field(FieldKind.STEPS, "Otherwise", default=[], alias="else")


class ForEachStep(BaseStep):
    label = "For each"
    help = "Repeat steps for every item of a list."
    icon = "repeat"
    category = "Logic"
    is_long_running = True
    output_type = [None]

    type: Literal["for_each"]
    items: Any = document_field(FieldKind.VALUE, "List", "Such as the records that an earlier step found.")
    item_name: str = document_field(
        FieldKind.LINE,
        "Call each item",
        "The steps inside use this name in their placeholders.",
        default="item",
        alias="as",
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$",
        is_advanced=True,
    )
    steps: list[Step] = document_field(FieldKind.STEPS, "For each item")

    @field_validator("items")
    @classmethod
    def _validate_items(cls, items: Any) -> Any:
        if not (isinstance(items, list) or (isinstance(items, str) and "{" in items)):
            raise ValueError("Give a list, or a placeholder that stands for one.")
        return items

    @field_validator("item_name")
    @classmethod
    def _validate_item_name(cls, name: str) -> str:
        if name in KNOWN_ROOTS - {"item"}:
            raise ValueError(f"“{name}” already means something else in a placeholder.")
        return name


class StopStep(BaseStep):
    label = "Stop"
    help = "End the run here as succeeded, or leave a loop."
    icon = "stop_circle"
    has_output = False
    category = "Logic"
    is_pure = True
    can_stop_run = True

    type: Literal["stop"]
    scope: Literal["run", "loop", "round"] = document_field(
        FieldKind.CHOICE,
        "What ends",
        default="run",
        choices={"run": "The whole run", "loop": "The loop", "round": "This round of the loop"},
        exclude_if=lambda scope: scope == "run",
    )
    conditions: Group | None = document_field(
        FieldKind.CONTEXT_RULES, "Only stop if", "With no rules, it always stops.", default=None
    )


class WaitStep(BaseStep):
    label = "Wait"
    help = "Pause for a while, until a given time, or until a record meets conditions."
    icon = "hourglass_top"
    category = "Logic"
    has_watches_or_approvals = True

    type: Literal["wait"]
    seconds: Seconds = document_field(FieldKind.DURATION, "Wait for", default=None)
    duration: Duration | None = document_field(FieldKind.DURATION, "Wait for", default=None)
    until: str | StrictInt | None = document_field(
        FieldKind.TEXT, "Or until", "A date, a date and time, or a placeholder.", default=None
    )
    conditions: Group | None = document_field(
        FieldKind.CONTEXT_RULES,
        "Wait until",
        "Checked whenever a record that the rules read changes.",
        default=None,
        alias="for",
    )
    timeout: Duration | None = document_field(
        FieldKind.DURATION, "Time out after", default=None, blank="No timeout"
    )
    window: Literal["business_hours"] | None = document_field(
        FieldKind.CHOICE,
        "Continue",
        default=None,
        choices={"business_hours": "Only during business hours"},
        blank="At any time",
    )
    otherwise: list[Step] = document_field(
        FieldKind.STEPS, "On timeout", "After these steps, the run continues.", default=[], alias="else"
    )

    @model_validator(mode="after")
    def _validate_key_combination(self) -> Self:
        if sum(end is not None for end in (self.seconds, self.duration, self.until, self.conditions)) != 1:
            raise ValueError("Give exactly one of: how long to wait, until when, or for which conditions.")
        if self.timeout and not self.conditions:
            raise ValueError("Only a wait for conditions can have a timeout.")
        if self.otherwise and not self.timeout:
            raise ValueError("The steps for a timeout would never run, as the wait has no timeout.")
        return self

    def get_output_type(self, record_type: ValueType) -> ValueType:
        return {"until": None} if self.conditions is None else {"matched": None}


class ApprovalStep(BaseStep):
    label = "Ask for approval"
    help = "Pause until a member approves or rejects."
    icon = "how_to_reg"
    category = "People"
    has_watches_or_approvals = True
    can_stop_run = True
    output_type = dict.fromkeys(("approved", "by", "comment"))

    type: Literal["approval"]
    approvers: Recipients = document_field(
        FieldKind.RECIPIENTS,
        "Who may approve",
        choices={"member": "Member", "team": "Anyone in the team", "role": "Everyone with the role"},
    )
    message: str = document_field(FieldKind.LONG_TEXT, "What to ask them", default="")
    via: list[Literal["inbox", "email"]] = document_field(
        FieldKind.CHOICES,
        "Ask them by",
        "The email has a link that needs no sign-in. Whoever cannot be emailed gets an inbox message.",
        default=["inbox", "email"],
        choices={"inbox": "Their Nightdesk inbox", "email": "Email"},
        min_length=1,
    )
    channel: str | None = document_field(
        FieldKind.CHANNEL,
        "Also post to the chat channel",
        "The message links to the Approvals page.",
        default=None,
        blank="None",
    )
    timeout_seconds: StrictInt = document_field(
        FieldKind.DURATION,
        "Count it as rejected after",
        default=7 * SECONDS_PER_DAY,
        ge=1,
        le=365 * SECONDS_PER_DAY,
    )
    timeout: Duration | None = document_field(
        FieldKind.DURATION,
        "Count it as rejected after",
        "Takes precedence over timeout_seconds.",
        default=None,
    )
    otherwise: list[Step] = document_field(
        FieldKind.STEPS,
        "If rejected",
        "With no steps here, a rejection cancels the run.",
        default=[],
        alias="else",
    )

    @field_validator("timeout")
    @classmethod
    def _validate_timeout(cls, timeout: Duration | None) -> Duration | None:
        if timeout and timeout.amount == 0:
            raise ValueError("An approval's timeout must be greater than 0.")
        return timeout

    @field_validator("approvers")
    @classmethod
    def _validate_approvers(cls, approvers: Recipients) -> Recipients:
        if any(approver.kind not in ("member", "team", "role") for approver in approvers):
            raise ValueError("Only members can approve: name members, teams or roles.")
        return approvers

    @property
    def needs_slow_queue(self) -> bool:
        return bool(self.channel)
