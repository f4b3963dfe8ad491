"""Every type of step. To add one, declare it, list it here and give it a handler in `runs`."""

from collections.abc import Iterator, Sequence
from typing import Annotated, get_args

from pydantic import Field

from agents.document.steps.action import ActionStep
from agents.document.steps.ai import AiStep, AiTool
from agents.document.steps.base import BaseStep
from agents.document.steps.email import EmailStep
from agents.document.steps.external import CallStep, CodeStep, HttpStep, RespondStep
from agents.document.steps.fail import FailStep
from agents.document.steps.flow import ApprovalStep, ForEachStep, IfStep, SetStep, StopStep, WaitStep
from agents.document.steps.messages import NotifyStep, Recipient
from agents.document.steps.records import (
    AssignStep,
    CreateRecordStep,
    DeleteRecordStep,
    FindRecordsStep,
    MergeRecordsStep,
    UpdateRecordStep,
    UpsertRecordStep,
)
from agents.document.steps.state import SetStateStep
from agents.document.steps.switch import SwitchCase, SwitchStep

AnyStep = (
    FindRecordsStep
    | CreateRecordStep
    | UpdateRecordStep
    | UpsertRecordStep
    | DeleteRecordStep
    | MergeRecordsStep
    | NotifyStep
    | EmailStep
    | AssignStep
    | ApprovalStep
    | IfStep
    | SwitchStep
    | ForEachStep
    | SetStep
    | SetStateStep
    | WaitStep
    | StopStep
    | FailStep
    | CodeStep
    | AiStep
    | ActionStep
    | HttpStep
    | CallStep
    | RespondStep
)
Step = Annotated[AnyStep, Field(discriminator="type")]

STEP_TYPES: dict[str, type[BaseStep]] = {
    get_args(step.model_fields["type"].annotation)[0]: step for step in get_args(AnyStep)
}

for _recursive_model in (IfStep, SwitchCase, SwitchStep, ForEachStep, ApprovalStep, WaitStep):
    _recursive_model.model_rebuild()


def walk_steps(steps: Sequence[BaseStep], path: str = "steps") -> Iterator[tuple[str, BaseStep]]:
    """Yield (dotted path, step) for every step, including nested ones, in document order."""
    for index, step in enumerate(steps):
        yield f"{path}.{index}", step
        for key, branch_steps in step.iter_branches():
            yield from walk_steps(branch_steps, f"{path}.{index}.{key}")


__all__ = [
    "STEP_TYPES",
    "ActionStep",
    "AiStep",
    "AnyStep",
    "ApprovalStep",
    "AssignStep",
    "BaseStep",
    "CallStep",
    "CodeStep",
    "CreateRecordStep",
    "DeleteRecordStep",
    "EmailStep",
    "FailStep",
    "FindRecordsStep",
    "ForEachStep",
    "HttpStep",
    "IfStep",
    "MergeRecordsStep",
    "NotifyStep",
    "Recipient",
    "RespondStep",
    "SetStateStep",
    "SetStep",
    "Step",
    "StopStep",
    "SwitchCase",
    "SwitchStep",
    "AiTool",
    "UpdateRecordStep",
    "UpsertRecordStep",
    "WaitStep",
    "walk_steps",
]
