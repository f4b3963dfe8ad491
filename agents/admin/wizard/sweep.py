"""Which records a scheduled agent processes: none, those that match, or a fixed list."""

from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile

from agents.admin.wizard import inputs
from agents.admin.wizard.components import (
    SUBTLE_BUTTON_STYLE,
    Button,
    Container,
    FormComponent,
    InputComponent,
    TemplateFragment,
    build_choices,
    build_notice,
)
from agents.admin.wizard.context import FormSection
from agents.admin.wizard.controls import build_control
from agents.document.triggers import SweepConfig
from agents.services import record_lists
from common.text import format_count
from crm.admin.widgets import RecordPicker
from crm.models import Record
from crm.rules.operators import OPERATORS

MAX_LISTED_RECORDS = 300
SELECTION_MODES = {
    "none": "None: just run on schedule",
    "matching": "Records that match",
    "pinned": "A fixed list",
}
REPEAT_POLICIES = {
    "episode": ("Once", "It runs again only after it has stopped matching and matches anew."),
    "off": ("At every sweep", "It runs each time, for as long as it matches."),
}


def build_sweep_controls(trigger: FormSection) -> FormComponent:
    bound_field = trigger["records"]
    binding = bound_field.binding
    data = bound_field.binding.value
    mode = "none" if data is None else "matching" if data.get("ids") is None else "pinned"

    def select_mode(new_mode: str) -> None:
        # The previous mode's settings are saved, and restored if the record type is unchanged.
        saved_modes = trigger.wizard.ui_state.get_child("picking").get_child(trigger.binding.value["id"])
        if data is not None:
            saved_modes.update_values(**{mode: data, "latest": data})
        latest = saved_modes.get_child("latest", {}).value
        earlier = saved_modes.get_child(new_mode, {}).value
        shared_settings = {key: value for key, value in latest.items() if key in ("type", "cap")}
        mode_settings = earlier if earlier.get("type") == shared_settings.get("type") else {}
        binding.set_value(
            None
            if new_mode == "none"
            else ({"ids": []} if new_mode == "pinned" else {}) | mode_settings | shared_settings
        )

    components: list[FormComponent | None] = [
        inputs.build_action_select(
            f"{binding.name}:way",
            bound_field.label,
            mode,
            build_choices(SELECTION_MODES),
            select_mode,
            kind="pills",
        )
    ]
    if data is not None:
        sweep = FormSection(trigger.wizard, binding, SweepConfig)
        selection_controls = (
            _build_pinned_controls(sweep)
            if mode == "pinned"
            else [build_control(sweep["conditions"]), _build_repeat_control(sweep)]
        )
        components += [
            build_control(sweep["type"]),
            *(selection_controls if data.get("type") else []),
            build_control(sweep["cap"]),
        ]
    return Container("stack", components, path=binding.path)


def _build_repeat_control(sweep: FormSection) -> FormComponent:
    """A date condition stops matching over time; any other may match indefinitely, so the member selects a policy."""
    binding = sweep.wizard.document.get_child("once_per_record", "episode")
    conditions = sweep["conditions"].binding.value
    needs_policy = conditions and not _has_date_rule(conditions) and binding.value in list(REPEAT_POLICIES)
    name = f"{sweep.binding.name}:repeats"
    policy_select = inputs.build_action_select(
        name,
        "How often should each record run?",
        binding.value,
        build_choices(REPEAT_POLICIES),
        binding.set_value,
        kind="radios",
    )
    return Container("live", [policy_select if needs_policy else None], name=name)


def _has_date_rule(node: Any) -> bool:
    if not isinstance(node, dict):
        return False
    if "rules" in node:
        return any(map(_has_date_rule, node["rules"]))
    return node.get("op") in OPERATORS and OPERATORS[node["op"]].is_clock_dependent


def _build_pinned_controls(sweep: FormSection) -> list[FormComponent | None]:
    wizard = sweep.wizard
    ids = sweep["ids"].binding
    type_key = sweep.binding.value.get("type")
    if type_key not in wizard.schema.types:
        return []
    report = wizard.ui_state.get_child("uploads").get_child(ids.name)
    pasted = wizard.ui_state.get_child("pasted")

    def attach_records(new_ids: list[int]) -> None:
        ids.set_value(list(dict.fromkeys([*ids.value, *new_ids])))

    def attach_list(content: bytes) -> None:
        try:
            member = wizard.run_as.intersect_permissions(wizard.member)
            matches = record_lists.match_list(content, type_key=type_key, member=member)
        except ValidationError as error:
            wizard.response_state[ids.name] = error.messages[0]
            return
        attach_records(matches.ids)
        report.set_value(
            {
                "matched": len(matches.ids),
                "by": matches.field_label,
                "unmatched": matches.unmatched,
                "sheet": matches.sheet,
            }
        )

    def upload_list(file: UploadedFile) -> None:
        attach_list(file.read(record_lists.MAX_BYTES + 1))

    search = inputs.build_widget_input(
        wizard.ui_state.get_child(f"{ids.name}:search"),
        "Add a record",
        RecordPicker(type_key),
        lambda text: attach_records([int(text)] if text.isdecimal() and len(text) < 19 else []),
        changes_layout=True,
    )
    help = "CSV or XLSX, with a column of names, domains, email addresses or external ids."
    file = InputComponent(
        "file", f"{ids.name}:file", "Or upload a list", "", upload_list, help, changes_layout=True
    )
    paste_button = Button(
        f"{ids.name}:paste",
        "Attach these",
        lambda: attach_list((pasted.value or "").encode()),
    )
    paste = [
        inputs.build_text_input(pasted, "One record on each line", kind="textarea"),
        Container("row", [paste_button]),
    ]
    return [
        search,
        file,
        Container("collapsible", paste, "Or paste a list", name=f"{ids.name}:paste"),
        build_notice(wizard.response_state[ids.name], "bad") if ids.name in wizard.response_state else None,
        TemplateFragment("upload_report", report.value)
        if report.value and ids.name not in wizard.response_state
        else None,
        _build_pinned_list(sweep),
    ]


def _build_pinned_list(sweep: FormSection) -> FormComponent:
    wizard = sweep.wizard
    ids = sweep["ids"].binding
    rows = ids.list_rows()[-MAX_LISTED_RECORDS:]
    records_by_id = Record.objects.visible_to(wizard.member).in_bulk([row.value for row in rows])
    chips = [
        Button(
            f"{ids.name}:{row.value}",
            str(records_by_id.get(row.value, "A deleted or hidden record")),
            row.remove_value,
            "close",
            help="Remove",
            undo_label="Remove record",
        )
        for row in rows
    ]
    clear_button = (
        Button(f"{ids.name}:clear", "Remove all", partial(ids.set_value, []), style=SUBTLE_BUTTON_STYLE)
        if rows
        else None
    )
    title = format_count(
        len(ids.value), f"attached {wizard.schema.types[sweep.binding.value['type']].name} records"
    )
    help = f"The last {MAX_LISTED_RECORDS} are shown." if len(ids.value) > MAX_LISTED_RECORDS else ""
    return Container(
        "group", [Container("chips", chips), Container("row", [clear_button])], title, help, path=ids.path
    )
