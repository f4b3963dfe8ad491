"""The agent document: the schema shared by the wizard, the API, YAML bundles and versions."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, StrictInt, StringConstraints, Tag, ValidationInfo, model_validator

from agents.document.analysis import DocumentAnalysis
from agents.document.exit_rule import ExitConditions
from agents.document.fields import DocumentModel, FieldKind, document_field
from agents.document.ids import fill_ids
from agents.document.steps import AiStep, AiTool, BaseStep, Step, walk_steps
from agents.document.triggers import AnyTrigger, CallableTrigger, Trigger

MAX_STEPS = 200
MAX_TRIGGERS = 20

ONCE_PER_RECORD = {
    "episode": "Standard: a sweep takes it once while it matches, other triggers every time",
    "off": "Every time",
    "ever": "Once ever",
    "day": "Once per calendar day",
    "week": "Once per calendar week",
    "month": "Once per calendar month",
    "year": "Once per calendar year",
}

ON_NEW_RUN = {
    "alongside": "Run both",
    "replace": "Cancel the unfinished run, and start the new one",
    "ignore": "Keep the unfinished run, and skip the new one",
}


class CooldownInterval(DocumentModel):
    every: StrictInt = Field(ge=1, le=999)
    unit: Literal["days", "weeks", "months", "years"]


def _get_once_per_record_tag(value: Any) -> str:
    return "interval" if isinstance(value, dict | CooldownInterval) else "word"


OncePerRecord = Annotated[
    Annotated[Literal["episode", "off", "ever", "day", "week", "month", "year"], Tag("word")]
    | Annotated[CooldownInterval, Tag("interval")],
    Discriminator(_get_once_per_record_tag),
]


class AgentDocument(DocumentModel):
    """An agent: when it runs, what it does, and its limits."""

    schema_version: Literal[1] = 1
    slug: str | None = document_field(
        FieldKind.LINE,
        "Short name",
        "Names the agent in addresses, in the API and to other agents.",
        default=None,
        pattern=r"^[A-Za-z0-9_-]+$",
        max_length=100,
        blank="Made from the name",
        is_advanced=True,
    )
    name: Annotated[str, StringConstraints(strip_whitespace=True)] = document_field(
        FieldKind.LINE, "Name", min_length=1, max_length=200
    )
    description: str = document_field(FieldKind.LINE, "Description", default="", max_length=2000)
    enabled: bool = False
    run_as: str | None = document_field(
        FieldKind.MEMBER, "Runs as", "The agent sees and changes only what this member can.", default=None
    )
    editors: list[str] = document_field(
        FieldKind.MEMBERS,
        "Who else may edit it",
        "They need all the access that the agent has. Anyone listed may switch it off.",
        default=[],
        max_length=1000,
    )
    once_per_record: OncePerRecord = document_field(
        FieldKind.ONCE_PER_RECORD,
        "Run once per record",
        "Only successful runs count.",
        default="episode",
        choices=ONCE_PER_RECORD,
    )
    on_new_run: Literal["alongside", "replace", "ignore"] = document_field(
        FieldKind.CHOICE, "If a record already has an unfinished run", default="alongside", choices=ON_NEW_RUN
    )
    exit_when: ExitConditions = document_field(
        FieldKind.RECORD_RULES,
        "End a waiting run when",
        "As soon as its record meets these conditions, the run ends as succeeded.",
        default=None,
    )
    exit_on_reply: bool = document_field(
        FieldKind.SWITCH,
        "End a run when someone replies",
        "A person's answer to one of its emails ends the run. The mailbox that gets the answer needs an IMAP URL.",
        default=False,
    )
    daily_limit: StrictInt | None = document_field(
        FieldKind.NUMBER,
        "Daily run limit",
        "Successful runs per day, counted in UTC. Past it the agent stays on and skips runs.",
        default=None,
        ge=1,
        le=10_000,
        blank="No limit",
    )
    allow_manual: bool = document_field(
        FieldKind.SWITCH,
        "Allow running from Tables view",
        "Members can then also run it on records that they select.",
        default=False,
    )
    credits: StrictInt = document_field(
        FieldKind.NUMBER, "Credits per successful run", default=1, ge=0, le=1_000_000
    )
    budget: Decimal | None = document_field(
        FieldKind.NUMBER,
        "Monthly AI budget, in US dollars",
        default=None,
        ge=0,
        le=10**9,
        blank="No budget",
    )
    concurrency: StrictInt = document_field(
        FieldKind.NUMBER, "Most runs at once", default=10, ge=1, le=1000, is_advanced=True
    )
    flood_limit: StrictInt | None = document_field(
        FieldKind.NUMBER,
        "Flood brake",
        "Past this many runs in a minute, an agent that sends anything holds the rest for you to review.",
        default=1000,
        ge=1,
        le=10**9,
        blank="No brake",
        is_advanced=True,
    )
    triggers: list[Trigger] = Field(min_length=1, max_length=MAX_TRIGGERS)
    steps: list[Step] = Field(max_length=MAX_STEPS)

    @model_validator(mode="after")
    def _assign_ids(self, info: ValidationInfo) -> Self:
        steps = [step for _, step in self.walk_steps()]
        previous: AgentDocument | None = (info.context or {}).get("previous")
        fill_ids(self.triggers, previous.triggers if previous else ())
        fill_ids(steps, [step for _, step in previous.walk_steps()] if previous else ())
        return self

    def walk_steps(self) -> Iterator[tuple[str, BaseStep]]:
        return walk_steps(self.steps)

    def list_steps[T: BaseStep](self, step_class: type[T]) -> list[T]:
        """Return the steps of `step_class`, including nested ones, in document order."""
        return [step for _, step in self.walk_steps() if isinstance(step, step_class)]

    def list_tools(self, tool_type: str) -> list[AiTool]:
        return [tool for step in self.list_steps(AiStep) for tool in step.tools if tool.type == tool_type]

    def get_trigger(self, id: str) -> AnyTrigger | None:
        return next((trigger for trigger in self.triggers if trigger.id == id), None)

    @property
    def callable_trigger(self) -> CallableTrigger | None:
        """The callable trigger, enabled or not. A document has at most one."""
        return next((trigger for trigger in self.triggers if isinstance(trigger, CallableTrigger)), None)

    @property
    def record_type_key(self) -> str | None:
        """The first record type that a trigger names."""
        return next(filter(None, (trigger.record_type_key for trigger in self.triggers)), None)

    def analyze_steps(self) -> DocumentAnalysis:
        return DocumentAnalysis(self.triggers, self.steps, self.exit_when)
