"""The controls that choose an integration and its operations, for action steps and AI tools."""

from collections.abc import Callable
from functools import partial
from typing import Any

from agents.admin.wizard import inputs
from agents.admin.wizard.arguments import build_arguments_form
from agents.admin.wizard.components import (
    Button,
    Container,
    FormComponent,
    InputComponent,
    build_name_choices,
    build_notice,
    build_remove_button,
)
from agents.admin.wizard.context import BoundDocumentField, FormSection
from agents.document.fields import FieldKind
from crm.integrations.models import Integration, Operation, OperationQuerySet
from crm.integrations.selectors import filter_usable_operations

MAX_LISTED_OPERATIONS = 12


def _filter_operations(section: FormSection) -> OperationQuerySet:
    return filter_usable_operations(section["integration"].binding.value or "", section.wizard.run_as)


def _build_integration_control(bound_field: BoundDocumentField) -> FormComponent:
    def select_integration(name: str | None) -> None:
        bound_field.write_value(name)
        bound_field.section.clear_fields(
            FieldKind.OPERATION, FieldKind.OPERATIONS, FieldKind.ARGUMENTS, FieldKind.FINGERPRINTS
        )

    integrations = Integration.objects.usable_by(bound_field.wizard.run_as).order_by("name")
    options = build_name_choices(integrations.values_list("name", flat=True))
    help = "" if options else "An admin can add one under Settings › Integrations."
    return bound_field.build_select(options, write=select_integration, changes_layout=True, help=help)


def _build_operation_search(
    bound_field: BoundDocumentField, on_select: Callable[[Operation], None], excluded_keys: list[str]
) -> list[FormComponent | None]:
    name = bound_field.binding.name
    search = bound_field.wizard.ui_state.get_child("operation_searches").get_child(name, "")
    operations = (
        _filter_operations(bound_field.section).exclude(key__in=excluded_keys).filter_by_search(search.value)
    )
    matches = list(
        operations.only("key", "summary", "unsupported_reason", "fingerprint").order_by("pk")[
            : MAX_LISTED_OPERATIONS + 1
        ]
    )
    search_button = Button(f"{name}:find", "Search", lambda: None, "search")
    search_input = InputComponent(
        "text",
        f"{name}:search",
        "Search operations",
        search.value,
        search.set_value,
        changes_layout=True,
        enter_action=search_button.name,
        addon_button=search_button,
    )
    if len(matches) > MAX_LISTED_OPERATIONS:
        search_input.help = f"The first {MAX_LISTED_OPERATIONS} are shown. Search to find the others."
    elif not matches:
        search_input.help = "No other operation matches."
    tiles = [
        Button(
            f"{name}:choose:{operation.key}:operation",
            operation.summary or operation.key,
            partial(on_select, operation),
            "extension",
            "tile",
            f"Unsupported. {operation.unsupported_reason}" if operation.unsupported_reason else operation.key,
            disabled=bool(operation.unsupported_reason),
        )
        for operation in matches[:MAX_LISTED_OPERATIONS]
    ]
    return [search_input, Container("tiles", tiles)]


def _build_operation_control(bound_field: BoundDocumentField) -> FormComponent | None:
    section = bound_field.section
    binding = bound_field.binding

    def select_operation(operation: Operation) -> None:
        binding.set_value(operation.key)
        arguments = section["arguments"].binding
        names = operation.input_schema["properties"]
        arguments.set_value({name: value for name, value in arguments.value.items() if name in names})

    if not section["integration"].binding.value:
        return None
    if not binding.value:
        return bound_field.build_group(_build_operation_search(bound_field, select_operation, []))
    operation = _filter_operations(section).filter(key=binding.value).only("summary", "description").first()
    title = f"{bound_field.label}: {(operation and operation.summary) or binding.value}"
    change_button = Button(
        f"{binding.name}:change", "Choose another operation", binding.remove_value, "search"
    )
    description = operation.description if operation else ""
    return Container("group", [Container("row", [change_button])], title, description, path=binding.path)


def _build_arguments_control(bound_field: BoundDocumentField) -> FormComponent | None:
    section = bound_field.section
    operation = _filter_operations(section).filter(key=section["operation"].binding.value or "").first()
    if operation is None or operation.unsupported_reason:
        return None
    return build_arguments_form(bound_field.wizard, bound_field.binding, operation.input_schema)


def _build_grants_control(bound_field: BoundDocumentField) -> FormComponent | None:
    section = bound_field.section
    binding = bound_field.binding
    fingerprints = section["fingerprints"].binding

    def grant_operation(operation: Operation) -> None:
        binding.set_value(list(dict.fromkeys([*binding.value, operation.key])))
        fingerprints.get_child(operation.key).set_value(operation.fingerprint)

    if not section["integration"].binding.value:
        return None
    granted = _filter_operations(section).filter(key__in=binding.value).defer("input_schema")
    operations = {operation.key: operation for operation in granted}
    rows: list[FormComponent | None] = []
    for row in binding.list_rows():
        operation = operations.get(row.value)
        children: list[Any] = []
        if operation and fingerprints.value.get(row.value, operation.fingerprint) != operation.fingerprint:
            children = [
                build_notice("This operation has changed since it was granted. Review it first.", "warn"),
                Container(
                    "row", [Button(f"{row.name}:grant", "Grant again", partial(grant_operation, operation))]
                ),
            ]
        description = (operation.description or operation.summary) if operation else ""
        remove_button = build_remove_button(row.name, f"Remove {row.value}", row.remove_value)
        rows.append(
            Container(
                "row", [Container("panel", children, row.value, description, path=row.path), remove_button]
            )
        )
    search = _build_operation_search(bound_field, grant_operation, binding.value)
    return bound_field.build_group([*rows, *search])


def _build_hosts_control(bound_field: BoundDocumentField) -> FormComponent:
    binding = bound_field.binding
    return inputs.build_text_input(
        binding,
        bound_field.label,
        value=", ".join(binding.value),
        write=lambda text: binding.set_value(text.replace(",", " ").split()),
        help=bound_field.help,
    )


CONTROL_BUILDERS: dict[FieldKind, Callable[[BoundDocumentField], FormComponent | None]] = {
    FieldKind.INTEGRATION: _build_integration_control,
    FieldKind.OPERATION: _build_operation_control,
    FieldKind.ARGUMENTS: _build_arguments_control,
    FieldKind.OPERATIONS: _build_grants_control,
    # `_build_grants_control` writes it.
    FieldKind.FINGERPRINTS: lambda bound_field: None,
    FieldKind.HOSTS: _build_hosts_control,
}
