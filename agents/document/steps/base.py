from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, StrictBool, WithJsonSchema

from agents.document.fields import DocumentModel, FieldKind, Id, document_field
from agents.document.value_types import ValueType


class BaseStep(DocumentModel):
    label: ClassVar[str]
    help: ClassVar[str]
    icon: ClassVar[str]
    # The step's heading in the "Add a step" menu.
    category: ClassVar[str]
    has_output: ClassVar[bool] = True
    # Whether the step has irreversible external effects.
    has_external_effects: ClassVar[bool] = False
    is_long_running: ClassVar[bool] = False
    # The step queries nothing, has no effect and never suspends the run.
    is_pure: ClassVar[bool] = False
    # The step's effect is a short database write, which can share a transaction with other runs.
    has_short_write: ClassVar[bool] = False
    # The step's queries can take too long to hold the write lock for.
    has_long_queries: ClassVar[bool] = False
    # The step starts another run.
    starts_run: ClassVar[bool] = False
    # The record events that the step can cause.
    record_events: ClassVar[tuple[str, ...]] = ()
    # The step is one record write, and its output is that record.
    is_record_write: ClassVar[bool] = False
    # The handler passes its write to `StepContext.submit_write`.
    can_batch_write: ClassVar[bool] = False
    # The step can create record watches or approvals, which end with the run.
    has_watches_or_approvals: ClassVar[bool] = False
    # The step can end the run as succeeded before the last step.
    can_stop_run: ClassVar[bool] = False
    # The step receives the run's whole input without a placeholder.
    reads_whole_input: ClassVar[bool] = False
    # The step's input, output or error may hold credentials.
    is_confidential: ClassVar[bool] = False
    # If it depends on the step's fields or its record, override `get_output_type` instead.
    output_type: ClassVar[ValueType] = None

    type: str
    id: Id = Field(
        "", description="Later steps read this step's output as {steps.ID}. Made up when left out."
    )
    on_error: Literal["fail", "continue"] = document_field(
        FieldKind.CHOICE,
        "If this step fails",
        default="fail",
        choices={"fail": "Fail the run", "continue": "Go on with the next step"},
        is_advanced=True,
    )
    # The defaults of these two are not serialized, so that a stored document without them is saved unchanged.
    enabled: StrictBool = document_field(
        FieldKind.SWITCH,
        "Switched on",
        "Runs skip a step that is switched off, and the steps inside it.",
        default=True,
        is_advanced=True,
        exclude_if=bool,
    )
    note: str = document_field(
        FieldKind.LINE,
        "Note",
        "Shown with the step to everyone who can see the agent.",
        default="",
        max_length=2000,
        is_advanced=True,
        exclude_if=lambda note: not note,
    )

    @classmethod
    def has_effect(cls) -> bool:
        """Whether executing a completed step again would repeat an effect."""
        return cls.has_short_write or cls.has_external_effects or cls.starts_run

    @property
    def needs_slow_queue(self) -> bool:
        """Whether the step may occupy a worker for a long time."""
        return self.is_long_running

    def get_output_type(self, record_type: ValueType) -> ValueType:
        """Return the type of the step's output, given the type of its record."""
        return self.output_type

    def iter_branches(self) -> Iterator[tuple[str, list[Any]]]:
        """Yield (dotted path within the step, steps) for each nested step list."""
        for declared_field in self.get_declared_fields():
            if declared_field.metadata.kind is FieldKind.STEPS:
                yield declared_field.key, getattr(self, declared_field.name)


def build_int_or_placeholder_type(minimum: int, maximum: int) -> Any:
    """Build the annotation for an integer from `minimum` to `maximum`, or a placeholder."""

    def validate_value(value: Any) -> Any:
        if value is None or (isinstance(value, str) and "{" in value):
            return value
        if type(value) is not int or not minimum <= value <= maximum:
            raise ValueError(f"Enter a whole number from {minimum:,} to {maximum:,}, or a placeholder.")
        return value

    integer_schema = {"type": "integer", "minimum": minimum, "maximum": maximum}
    return Annotated[
        Any, AfterValidator(validate_value), WithJsonSchema({"anyOf": [integer_schema, {"type": "string"}]})
    ]
