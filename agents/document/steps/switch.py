"""The switch step and its cases."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from agents.document.fields import DocumentModel, FieldKind, document_field
from agents.document.steps.base import BaseStep
from crm.rules.tree import Group

if TYPE_CHECKING:
    from agents.document.steps import Step

MAX_CASES = 100


class SwitchCase(DocumentModel):
    conditions: Group = document_field(FieldKind.CONTEXT_RULES, "Conditions")
    steps: list[Step] = document_field(FieldKind.STEPS, "Then", default=[])


class SwitchStep(BaseStep):
    label = "Switch"
    help = "Take the first of several paths whose conditions are met."
    icon = "alt_route"
    has_output = False
    category = "Logic"
    is_pure = True
    output_type = dict.fromkeys(("matched", "case"))

    type: Literal["switch"]
    cases: list[SwitchCase] = document_field(
        FieldKind.NESTED_MODELS, "Cases", min_length=1, max_length=MAX_CASES
    )
    otherwise: list[Step] = document_field(FieldKind.STEPS, "Otherwise", default=[], alias="else")

    def get_branch(self, case_number: int | None) -> list[Step]:
        """`case_number` counts from 1, and is None if no case matched."""
        return self.cases[case_number - 1].steps if case_number else self.otherwise

    def iter_branches(self) -> Iterator[tuple[str, list[Any]]]:
        for index, case in enumerate(self.cases):
            yield f"cases.{index}.steps", case.steps
        yield from super().iter_branches()
