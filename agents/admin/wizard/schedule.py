"""The three tabs of a schedule, and its preview."""

from datetime import tzinfo
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError

from agents.admin.wizard import inputs, schedule_modes
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import (
    Button,
    Choice,
    Container,
    FormComponent,
    InputComponent,
    TemplateFragment,
    build_notice,
)
from agents.admin.wizard.controls import build_control
from agents.admin.wizard.schedule_state import ScheduleFormState
from agents.schedule_preview import EXPIRED_SCHEDULE_MESSAGE, preview_schedule, validate_schedule
from agents.schedules.schema import UNIT_SECONDS, WEEKDAYS
from agents.schedules.wall_clock import parse_local_time

TABS = ("basic", "interval", "advanced")
DAYS_OF_WEEK = [Choice(day, day.title()) for day in WEEKDAYS]
DAYS_OF_MONTH = [
    *(Choice(day, str(day)) for day in range(1, 29)),
    Choice("last", "The last day"),
    Choice("last_working", "The last working day"),
]


class ScheduleTabs(ScheduleFormState):
    def build_components(self) -> list[FormComponent | None]:
        current_tab = self.state.value["tab"]
        name = self.binding.name
        buttons = [
            Button(
                f"{name}:{tab}",
                tab.title(),
                partial(self.open_tab, tab),
                style="tab",
                pressed=str(tab == current_tab).lower(),
            )
            for tab in TABS
        ]
        tab_controls = {
            "basic": self._build_basic_tab,
            "interval": self._build_interval_tab,
            "advanced": self._build_advanced_tab,
        }[current_tab]()
        has_bounds = (
            any(self.state.value["bounds"][key] for key in ("end", "holidays"))
            or self.state.value["own_start"]
        )
        zone = build_control(self.trigger["timezone"])
        return [
            Container("tabs", buttons),
            *tab_controls,
            Container("live", self._build_unapplied_controls(), name=name),
            zone,
            Container(
                "collapsible",
                self._build_bounds_controls(),
                "Start, end and holidays",
                name=f"{name}:bounds",
                opened=has_bounds,
            ),
            self._build_preview(),
        ]

    def _build_unapplied_controls(self) -> list[FormComponent]:
        if self.state.value["is_applied"]:
            return []
        is_cron_in_basic = (self.state.value["edited_tab"], self.state.value["tab"]) == ("advanced", "basic")
        reason = schedule_modes.NOT_BASIC_MESSAGE if is_cron_in_basic else "This tab cannot show the schedule"
        apply_button = Button(f"{self.binding.name}:apply", "Use these values", self.handle_change)
        notice = build_notice(f"{reason}. The schedule stays as it is until you change a value here.", "warn")
        return [notice, Container("row", [apply_button])]

    def _build_basic_tab(self) -> list[FormComponent]:
        basic = self.state.get_child("basic")
        repeats = basic.value["repeats"]
        unit = schedule_modes.UNITS[repeats]
        labels = {1: f"Every {unit[:-1]}", 2: "Every other day" if unit == "days" else f"Every 2 {unit}"}
        interval = [
            Choice(count, labels.get(count, f"Every {count} {unit}"))
            for count in range(1, schedule_modes.MAX_INTERVALS[repeats] + 1)
        ]

        def set_frequency(frequency: str) -> None:
            intervals = self.state.get_child("intervals_by_frequency")
            intervals.update_values(**{repeats: basic.value["every"]})
            basic.update_values(repeats=frequency, every=intervals.value.get(frequency, 1))
            self.handle_change()

        row = [
            inputs.build_action_select(
                basic.get_child("repeats").name,
                "Repeats",
                repeats,
                [Choice(name, name.title()) for name in schedule_modes.UNITS],
                set_frequency,
                restores_values=False,
            ),
            self._build_select(
                basic.get_child("every"), "Every", interval, changes_layout=repeats == "hourly"
            ),
            self._build_time_select(basic),
        ]
        return [Container("row", row), *self._build_day_controls(basic, unit)]

    def _build_time_select(self, basic: Binding) -> FormComponent:
        at = basic.get_child("at")
        is_hourly = basic.value["repeats"] == "hourly"
        if is_hourly and basic.value["every"] == 1:
            minutes = [
                Choice(time, time[2:]) for time in schedule_modes.TIMES if time[:2] == str(at.value)[:2]
            ]
            return self._build_select(at, "Minutes past the hour", minutes)
        times = [Choice(time, time) for time in schedule_modes.TIMES]
        return self._build_select(at, "Counted from" if is_hourly else "At", times)

    def _build_interval_tab(self) -> list[FormComponent]:
        state = self.state.get_child("interval")
        presets = [
            *(Choice(key, key) for key in schedule_modes.INTERVAL_PRESETS),
            Choice("custom", "Custom"),
            Choice("once", "Once"),
        ]

        def select_preset(preset: str) -> None:
            interval, unit = schedule_modes.INTERVAL_PRESETS.get(
                preset, (state.value["every"], state.value["unit"])
            )
            state.update_values(preset=preset, every=interval, unit=unit)
            self.handle_change()

        preset = state.value["preset"]
        unit = state.value["unit"]
        components: list[FormComponent] = [
            inputs.build_action_select(
                state.get_child("preset").name,
                "Runs every",
                preset,
                presets,
                select_preset,
                kind="pills",
                restores_values=False,
            )
        ]
        if preset == "once":
            return [*components, self._build_datetime_input(state.get_child("once"), "On", "datetime-local")]
        units = [Choice(name, name) for name in (*UNIT_SECONDS, "days", "weeks", "months")]
        custom = [
            self._build_text_input(state.get_child("every"), "Every", parse_value=inputs.coerce_number),
            self._build_select(state.get_child("unit"), "Unit", units, changes_layout=True),
        ]
        at = (
            []
            if unit in UNIT_SECONDS
            else [self._build_text_input(state.get_child("at"), "At", kind="time", style="short")]
        )
        return [
            *components,
            Container("row", [*(custom if preset == "custom" else []), *at]),
            *self._build_day_controls(state, unit),
        ]

    def _build_advanced_tab(self) -> list[FormComponent]:
        help = (
            "Minute, hour, day of the month, month and day of the week. With six fields, seconds come first."
        )
        return [
            self._build_text_input(
                self.state.get_child("cron"), "Cron expression", help=help, blank="0 9 * * 1-5", style="code"
            )
        ]

    def _build_day_controls(self, state: Binding, unit: str) -> list[FormComponent]:
        if unit == "weeks":
            binding = state.get_child("weekdays")
            return [
                inputs.build_checkboxes(
                    binding,
                    "On these days",
                    DAYS_OF_WEEK,
                    write=partial(self.store_value, binding),
                    style="inline",
                )
            ]
        return (
            [self._build_select(state.get_child("day"), "On day", DAYS_OF_MONTH, style="narrow")]
            if unit == "months"
            else []
        )

    def _build_bounds_controls(self) -> list[FormComponent]:
        bounds = self.state.get_child("bounds")
        date_inputs = [
            self._build_datetime_input(bounds.get_child("start"), "Starts", "datetime-local"),
            self._build_datetime_input(bounds.get_child("end"), "Ends", "date"),
        ]
        help = "A country or region code, such as US, CZ, DE-BY or GB-ENG."
        return [
            Container("row", date_inputs),
            self._build_text_input(
                bounds.get_child("holidays"), "Skip the public holidays of", help=help, style="narrow"
            ),
        ]

    def _build_preview(self) -> FormComponent:
        context: dict[str, Any] = {
            "id": self.binding.name,
            "zone": self.zone,
            "expired_message": EXPIRED_SCHEDULE_MESSAGE,
        }
        try:
            schedule = validate_schedule(self.binding.value, zone=self.zone, now=self.wizard.now)
        except ValidationError as error:
            return TemplateFragment(
                "schedule_preview", context | {"problems": error.messages}, path=self.binding.path
            )
        context["preview"] = preview_schedule(schedule, zone=self.zone, after=self.wizard.now)
        context["cron"] = self.state.value["tab"] == "basic" and schedule_modes.to_cron(schedule)
        return TemplateFragment("schedule_preview", context)

    def _build_select(
        self, binding: Binding, label: str, options: list[Choice], **kwargs: Any
    ) -> InputComponent:
        return inputs.build_select(
            binding, label, options, write=partial(self.store_value, binding), restores_values=False, **kwargs
        )

    def _build_text_input(
        self, binding: Binding, label: str, parse_value: Any = str, **kwargs: Any
    ) -> InputComponent:
        return inputs.build_text_input(
            binding, label, write=lambda text: self.store_value(binding, parse_value(text)), **kwargs
        )

    def _build_datetime_input(self, binding: Binding, label: str, kind: str) -> InputComponent:
        text = _format_local_datetime(binding.value, self.zone)
        value = text.partition("T")[0] if kind == "date" else text
        return self._build_text_input(binding, label, kind=kind, value=value, style="narrow")


def _format_local_datetime(timestamp: str | None, zone: tzinfo) -> str:
    try:
        return f"{parse_local_time(timestamp, zone):%Y-%m-%dT%H:%M}" if timestamp else ""
    except ValueError, OverflowError:
        return ""
