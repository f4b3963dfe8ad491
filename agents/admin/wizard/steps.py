"""The third stage: instructions, or the step editor. One step is open at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import groupby
from typing import Any

import pydantic

from agents.admin.wizard import inputs
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    SUBTLE_BUTTON_STYLE,
    Button,
    Choice,
    Container,
    FormComponent,
    TemplateFragment,
)
from agents.admin.wizard.context import FormSection, WizardContext
from agents.admin.wizard.controls import (
    build_control,
    build_placeholder_picker,
    build_section_form,
    is_field_applicable,
)
from agents.admin.wizard.step_test import build_step_test_panel
from agents.admin.wizard.suggestions import get_title
from agents.document import step_references, unvalidated
from agents.document.agent import MAX_STEPS
from agents.document.steps import STEP_TYPES, SwitchCase
from agents.document.steps.switch import MAX_CASES
from agents.document.triggers import CallableTrigger
from agents.placeholders.descriptions import describe_placeholders
from crm.rules.tree import Group

STEP_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")
INITIAL_STEP_DATA: dict[str, dict[str, Any]] = {
    "notify": {"to": [{"member": None}]},
    "approval": {"approvers": [{"member": None}]},
    "set": {"values": {unvalidated.DUPLICATE_KEY_MARKER: ""}},
    "set_state": {"values": {unvalidated.DUPLICATE_KEY_MARKER: ""}},
    "assign": {"members": [""]},
    "http": {"method": "POST"},
    "for_each": {"steps": []},
    "switch": {"cases": [{}]},
    "create_record": {"values": {}},
}


def build_steps_stage(wizard: WizardContext) -> list[FormComponent | None]:
    steps = wizard.document.get_child("steps")
    if steps.value or wizard.ui_state.get_child("adding").value == steps.path:
        return [
            Container("card", _build_step_list(wizard, steps), "What should this agent do?"),
            *_build_output_cards(wizard),
        ]
    mode_buttons = [
        Button(
            "steps:instructions",
            "Write instructions",
            partial(_add_step, wizard, steps, "ai"),
            "auto_awesome",
            "tile",
            STEP_TYPES["ai"].help,
        ),
        Button(
            "steps:add",
            "Build it from steps",
            partial(wizard.ui_state.update_values, adding=steps.path),
            "account_tree",
            "tile",
            "Update records, notify people, call other services. It needs no model.",
        ),
    ]
    return [
        Container("card", [Container("tiles", mode_buttons)], "What should this agent do?"),
        *_build_output_cards(wizard),
    ]


def expand_step_at_path(wizard: WizardContext, path: str) -> None:
    """Expand the innermost step that contains the document path `path`."""
    for step_path, step in unvalidated.walk_step_data(wizard.draft.document["steps"]):
        if f"{path}.".startswith(f"{step_path}."):
            wizard.ui_state.update_values(open=step["id"])


def _build_output_cards(wizard: WizardContext) -> Iterator[FormComponent]:
    for row in wizard.document.get_child("triggers").list_rows():
        if row.value["kind"] == "callable":
            trigger = FormSection(wizard, row, CallableTrigger)
            yield Container(
                "card",
                [Container("scope", [build_control(trigger["output"]), build_placeholder_picker(trigger)])],
            )


def _build_step_list(wizard: WizardContext, steps: Binding) -> list[FormComponent | None]:
    components: list[FormComponent | None] = [_build_step_card(wizard, row) for row in steps.list_rows()]
    if wizard.ui_state.get_child("adding").value == steps.path:
        return [*components, _build_step_menu(wizard, steps)]
    add_button = Button(
        f"{steps.name}:add",
        "Add a step",
        partial(wizard.ui_state.update_values, adding=steps.path, open=None),
        "add",
        disabled=len(list(unvalidated.walk_step_data(wizard.draft.document["steps"]))) >= MAX_STEPS,
    )
    return [*components, Container("row", [add_button])]


def _build_step_menu(wizard: WizardContext, steps: Binding) -> FormComponent:
    category_groups: list[FormComponent] = []
    for category, step_classes in groupby(STEP_TYPES.items(), key=lambda pair: pair[1].category):
        buttons = [
            Button(
                f"{steps.name}:add:{key}",
                step_class.label,
                partial(_add_step, wizard, steps, key),
                step_class.icon,
                "tile",
                step_class.help,
            )
            for key, step_class in step_classes
        ]
        category_groups.append(Container("group", [Container("tiles", buttons)], category))
    cancel_button = Button(
        f"{steps.name}:cancel", "Cancel", partial(wizard.ui_state.update_values, adding=None)
    )
    return Container("menu", [*category_groups, Container("row", [cancel_button])])


def _build_step_card(wizard: WizardContext, binding: Binding) -> FormComponent:
    step = FormSection(wizard, binding, STEP_TYPES[binding.value["type"]])
    is_only_step = len(wizard.draft.document["steps"]) == 1 and binding.path == "steps.0"
    is_open = (
        wizard.ui_state.get_child("open", binding.value["id"] if is_only_step else None).value
        == binding.value["id"]
    )
    branches = unvalidated.get_branch_fields(binding.value)
    branch_containers = [
        Container(
            "branch",
            _build_step_list(wizard, step[branch_field.key].binding),
            branch_field.info.title or "",
            branch_field.info.description or "",
            path=step[branch_field.key].binding.path,
        )
        for branch_field in branches
        if is_field_applicable(step, branch_field.key)
    ]
    body = None
    if is_open:
        form = build_section_form(
            step,
            exclude=["cases", *(branch_field.key for branch_field in branches)],
            extra_controls=_build_rename_and_move_controls(step),
        )
        body = Container("scope", [*form, build_step_test_panel(step), build_placeholder_picker(step)])
    return Container(
        "step",
        [
            _build_step_header(step, is_open=is_open),
            body,
            *_build_cases(step, is_open=is_open),
            *branch_containers,
        ],
        path=binding.path,
        name=binding.name,
    )


def _build_cases(step: FormSection, *, is_open: bool) -> Iterator[FormComponent]:
    """Build a branch for each case of a switch. Their conditions are editable while the step is open."""
    if "cases" not in step.declared_fields:
        return
    wizard = step.wizard
    cases = step["cases"].binding
    for row in cases.list_rows():
        case = FormSection(wizard, row, SwitchCase)
        controls = _build_case_controls(case) if is_open else []
        summary = "" if is_open else _describe_case_conditions(case)
        steps = _build_step_list(wizard, case["steps"].binding)
        yield Container("branch", [*controls, *steps], f"Case {row.key + 1}", summary, path=row.path)

    def add_case() -> None:
        cases.append_item({})
        wizard.ui_state.update_values(open=step.binding.value["id"], adding=None)

    add_button = Button(
        f"{cases.name}:add", "Add a case", add_case, "add", disabled=len(cases.value) >= MAX_CASES
    )
    yield Container("branch", [Container("row", [add_button])], path=cases.path)


def _build_case_controls(case: FormSection) -> list[FormComponent | None]:
    binding = case.binding
    remove = _build_toolbar_button(
        binding,
        "remove",
        "Remove case",
        "delete",
        binding.remove_value,
        confirm="Remove this case, and the steps inside it?",
    )
    return [
        Container("toolbar", [*_build_reorder_buttons(binding), remove]),
        Container("scope", [build_control(case["conditions"]), build_placeholder_picker(case)]),
    ]


def _describe_case_conditions(case: FormSection) -> str:
    with suppress(pydantic.ValidationError):
        conditions = Group.model_validate(case["conditions"].binding.value)
        return describe_placeholders(case.wizard.describer.describe_rules(conditions, None, "If "))
    return ""


def _build_toolbar_button(
    binding: Binding, key: str, label: str, icon: str, on_click: Any, **kwargs: Any
) -> Button:
    return Button(
        f"{binding.name}:{key}", label, on_click, icon, SUBTLE_BUTTON_STYLE, icon_only=True, **kwargs
    )


def _build_reorder_buttons(binding: Binding) -> list[Button]:
    assert binding.parent
    siblings = binding.parent

    def swap_rows(other_index: int) -> None:
        order = list(siblings.value)
        order[binding.key], order[other_index] = order[other_index], order[binding.key]
        siblings.set_value(order)

    return [
        _build_toolbar_button(
            binding,
            key,
            label,
            icon,
            partial(swap_rows, index),
            disabled=not 0 <= index < len(siblings.value),
        )
        for key, label, icon, index in (
            ("up", "Move up", "arrow_upward", binding.key - 1),
            ("down", "Move down", "arrow_downward", binding.key + 1),
        )
    ]


def _build_step_header(step: FormSection, *, is_open: bool) -> FormComponent:
    wizard = step.wizard
    binding = step.binding
    model_class = STEP_TYPES[binding.value["type"]]
    toggle = partial(
        wizard.ui_state.update_values, open=None if is_open else binding.value["id"], adding=None
    )
    title = Button(
        f"{binding.name}:open",
        get_title(step.node.model) + ("" if step["enabled"].binding.value else " · switched off"),
        toggle,
        model_class.icon,
        "title",
        " · ".join(filter(None, [_describe_step(step), step["note"].binding.value])),
        pressed=str(is_open).lower(),
    )
    remove = _build_toolbar_button(binding, "remove", "Remove step", "delete", binding.remove_value)
    has_inner_steps = len(list(unvalidated.walk_step_data([binding.value]))) > 1
    remove.confirm = "Remove this step, and the steps inside it?" if has_inner_steps else "Remove this step?"
    duplicate = partial(_duplicate_step, wizard, binding)
    toolbar_buttons = [
        *_build_reorder_buttons(binding),
        _build_toolbar_button(binding, "copy", "Duplicate step", "content_copy", duplicate),
        remove,
    ]
    help_link = TemplateFragment("help_link", {"category": "step", "key": binding.value["type"]})
    return Container("header", [title, Container("toolbar", [help_link, *toolbar_buttons])])


def _describe_step(step: FormSection) -> str:
    model_class = STEP_TYPES[step.binding.value["type"]]
    step_data = step.binding.value | {
        branch_field.key: [] for branch_field in unvalidated.get_branch_fields(step.binding.value)
    }
    with suppress(pydantic.ValidationError):
        validated_step = model_class.model_validate(unvalidated.remove_blank_rows(step_data))
        return step.wizard.describer.describe_step(validated_step, step.node.record_type.single_type_key)
    return model_class.help


def _build_rename_and_move_controls(step: FormSection) -> list[FormComponent]:
    wizard = step.wizard
    binding = step.binding
    components = [_build_step_name_input(step)]
    move_targets = dict(
        _iter_move_targets(wizard, wizard.document.get_child("steps"), "The main list", binding)
    )
    if len(move_targets) > 1 and binding.parent:
        options = [Choice(path, label) for path, label in move_targets.items()]
        components.append(
            inputs.build_action_select(
                f"{binding.name}:move",
                "Move to",
                binding.parent.path,
                options,
                partial(_move_step, wizard, binding),
                restores_values=False,
            )
        )
    return components


def _build_step_name_input(step: FormSection) -> FormComponent:
    """An invalid name stays in the UI state, so that references never follow it to another step."""
    wizard = step.wizard
    id_binding = step.binding.get_child("id")
    step_id = id_binding.value
    typed_name = wizard.ui_state.get_child("step_names").get_child(step_id, step_id)

    def find_name_problem(name: str) -> str | None:
        steps = unvalidated.walk_step_data(wizard.draft.document["steps"])
        if name == step_id:
            return None
        if any(other_step["id"] == name for _, other_step in steps):
            return f"Another step is already called “{name}”."
        return None if STEP_NAME_PATTERN.fullmatch(name) else "Use 1 to 64 letters, digits and underscores."

    def rename_step(name: str) -> None:
        if find_name_problem(name):
            typed_name.set_value(name)
            return
        typed_name.remove_value()
        wizard.document.set_value(step_references.rename_step(wizard.draft.document, step_id, name))
        wizard.ui_state.update_values(open=name)

    help = "Later steps use its output by this name, and follow when you change it."
    # The layout changes because other inputs on the page may contain the name.
    component = inputs.build_text_input(
        id_binding,
        "Step name",
        write=rename_step,
        help=help,
        value=typed_name.value,
        style="narrow",
        changes_layout=True,
    )
    if problem := find_name_problem(typed_name.value):
        component.errors.append(f"{problem} This step is still called “{step_id}”.")
    return component


def _iter_move_targets(
    wizard: WizardContext, steps: Binding, label: str, moved_step: Binding
) -> Iterator[tuple[str, str]]:
    yield steps.path, label
    for row in steps.list_rows():
        if row.path == moved_step.path:
            continue
        title = get_title(wizard.nodes[row.path].model)
        for case in row.get_child("cases", []).list_rows():
            yield from _iter_move_targets(
                wizard, case.get_child("steps", []), f"{title} › Case {case.key + 1}", moved_step
            )
        for branch in unvalidated.get_branch_fields(row.value):
            yield from _iter_move_targets(
                wizard, row.get_child(branch.key, []), f"{title} › {branch.info.title}", moved_step
            )


def _move_step(wizard: WizardContext, binding: Binding, path: str) -> None:
    target = wizard.document
    for key in path.split("."):
        target = target.get_child(int(key) if key.isdecimal() else key)
    # Append first: removal shifts the indexes in the target's path.
    target.append_item(binding.value)
    binding.remove_value()


def _add_step(wizard: WizardContext, steps: Binding, kind: str) -> None:
    steps.append_item({"type": kind, **deepcopy(INITIAL_STEP_DATA.get(kind, {}))})
    unvalidated.assign_ids(wizard.draft.document)
    wizard.ui_state.update_values(open=steps.value[-1]["id"], adding=None)


def _duplicate_step(wizard: WizardContext, binding: Binding) -> None:
    assert binding.parent
    step_copy = step_references.copy_step(binding.value, wizard.draft.document)
    siblings = binding.parent.value
    binding.parent.set_value([*siblings[: binding.key + 1], step_copy, *siblings[binding.key + 1 :]])
