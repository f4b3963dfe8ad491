"""Validation of action steps, and of an AI step's grants of operations."""

from collections.abc import Iterable, Iterator

from django.core.exceptions import ValidationError

from agents.document import AgentDocument
from agents.document.parser import Problem
from agents.document.scopes import DocumentNode
from agents.document.steps import ActionStep, AiTool
from common.errors import format_error
from crm.integrations.arguments import find_argument_problems
from crm.integrations.models import Integration, Operation
from crm.integrations.selectors import filter_usable_operations, get_callable_operation
from crm.workspace.models import Member


def check_operations(node: DocumentNode, run_as: Member) -> Iterator[Problem]:
    match node.model:
        case ActionStep() as model:
            keys_by_path = {"operation": model.operation}
        case AiTool(type="action") as model:
            keys_by_path = {f"operations.{index}": key for index, key in enumerate(model.operations)}
        case _:
            return
    name = model.integration or ""
    if not Integration.objects.usable_by(run_as).filter(name=name).exists():
        yield f"{node.path}.integration", f"There is no integration “{name}” that {run_as} may use."
        return
    for path, key in keys_by_path.items():
        try:
            operation = get_callable_operation(name, key, run_as)
        except ValidationError as error:
            yield f"{node.path}.{path}", format_error(error)
            continue
        if isinstance(model, ActionStep):
            for argument_path, message in find_argument_problems(operation.input_schema, model.arguments):
                yield f"{node.path}.arguments.{argument_path}", message


def assign_fingerprints(document: AgentDocument, previous: AgentDocument | None, run_as: Member) -> None:
    """Give each granted operation a fingerprint: that of `document`, else of `previous`, else the current one.

    Saving a document again therefore never grants an operation that has changed.
    """
    for tool in document.list_tools("action"):
        operations = filter_usable_operations(tool.integration or "", run_as).filter(key__in=tool.operations)
        fingerprints = dict(operations.values_list("key", "fingerprint"))
        for previous_tool in previous.list_tools("action") if previous else ():
            if previous_tool.integration == tool.integration:
                fingerprints |= previous_tool.fingerprints
        fingerprints |= tool.fingerprints
        tool.fingerprints = {key: fingerprints[key] for key in tool.operations if key in fingerprints}


def find_operation_problems(document: AgentDocument) -> Iterator[str]:
    """Yield a message for each operation that its server or a later import removed, or changed after it was granted."""
    yield from _find_outdated_tools(document)
    for step in document.list_steps(ActionStep):
        if not _load_fingerprints(step.integration, [step.operation]):
            yield f"“{step.integration}” no longer supports “{step.operation}”, so the steps that use it fail."
    for tool in document.list_tools("action"):
        fingerprints = _load_fingerprints(tool.integration, tool.operations)
        for key in tool.operations:
            if fingerprints.get(key) != tool.fingerprints.get(key):
                yield (
                    f"“{key}” of “{tool.integration}” has changed since it was granted, "
                    "so its AI step fails until it is granted again or removed."
                )


def _find_outdated_tools(document: AgentDocument) -> Iterator[str]:
    usages = [(tool.integration, tool.operations) for tool in document.list_tools("action")]
    usages += [(step.integration, [step.operation]) for step in document.list_steps(ActionStep)]
    for name, keys in usages:
        operations = Operation.objects.filter(integration__name=name, key__in=keys, is_outdated=True)
        for key in operations.order_by("key").values_list("key", flat=True):
            yield (
                f"The server of “{name}” has changed or removed “{key}”, so it is not called "
                "until an admin refreshes the integration."
            )


def _load_fingerprints(integration_name: str | None, keys: Iterable[str]) -> dict[str, str]:
    operations = Operation.objects.filter(
        integration__name=integration_name, key__in=keys, unsupported_reason=""
    )
    return dict(operations.values_list("key", "fingerprint"))
