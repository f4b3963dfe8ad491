"""Between a schedule and the three tabs of the form.

The advanced tab holds `cron`, and the interval tab the keys of `every` or `once` as they are. Only the basic
tab's pickers need translating. The start, the end and the holidays belong to all three.
"""

from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any, Literal

from agents.schedules import cron
from agents.schedules.cron_descriptions import format_cron_weekdays, get_uniform_step
from agents.schedules.schema import WEEKDAYS, Schedule
from agents.schedules.wall_clock import parse_local_time

Tab = Literal["basic", "interval", "advanced"]

NOT_BASIC_MESSAGE = "This expression can't be represented in basic mode"
UNITS = {"hourly": "hours", "daily": "days", "weekly": "weeks", "monthly": "months"}
MAX_INTERVALS = {"hourly": 12, "daily": 7, "weekly": 8, "monthly": 12}
TIMES = [f"{hour:02}:{minute:02}" for hour in range(24) for minute in range(0, 60, 5)]
INTERVAL_PRESETS = {
    "1m": (1, "minutes"),
    "5m": (5, "minutes"),
    "15m": (15, "minutes"),
    "30m": (30, "minutes"),
    "1h": (1, "hours"),
    "6h": (6, "hours"),
    "1d": (1, "days"),
}


@dataclass(frozen=True)
class BasicSchedule:
    """The pickers: Repeats, Every, At, On these days and On day."""

    repeats: str = "daily"
    every: int = 1
    at: str = "09:00"
    weekdays: tuple[str, ...] = ()
    day: int | str | None = None


def get_initial_tab(schedule: Schedule, zone: tzinfo) -> Tab:
    """The tab that a saved schedule opens on."""
    basic = to_basic(schedule, zone)
    if schedule.cron:
        return "basic" if basic and _build_hourly_cron(basic) == schedule.cron else "advanced"
    return "basic" if basic else "interval"


def convert_basic_schedule(
    basic: BasicSchedule, *, zone: tzinfo, now: datetime, **bounds: str | None
) -> dict[str, Any]:
    """The schedule as a document holds it, not yet validated. `bounds` are start, end and holidays."""
    data: dict[str, Any] = {key: value for key, value in bounds.items() if value}
    if expression := _build_hourly_cron(basic):
        return {"cron": expression, **data}
    data = {"every": basic.every, "unit": UNITS.get(basic.repeats), **data}
    if basic.repeats == "hourly":
        return data | {"start": _get_hourly_start(basic.at, data.get("start"), zone, now)}
    if basic.repeats == "weekly":
        data["weekdays"] = list(basic.weekdays)
    if basic.repeats == "monthly":
        data["day"] = basic.day
    return data | {"at": basic.at}


def to_basic(schedule: Schedule, zone: tzinfo) -> BasicSchedule | None:
    """Return None if the basic tab cannot represent `schedule` exactly."""
    basic = (
        _convert_cron_to_basic(cron.parse_cron(schedule.cron))
        if schedule.cron
        else _convert_interval_to_basic(schedule, zone)
    )
    return basic if basic and basic.at in TIMES and basic.every <= MAX_INTERVALS[basic.repeats] else None


def to_cron(schedule: Schedule) -> str | None:
    """The cron expression that fires at the very same times, where there is one."""
    if schedule.cron or schedule.every != 1 or not (time_of_day := schedule.time_of_day):
        return schedule.cron
    if schedule.day == "last_working" or (schedule.unit == "weeks" and not schedule.weekdays):
        return None
    weekdays = format_cron_weekdays(map(WEEKDAYS.index, schedule.weekdays or ()))
    day = "L" if schedule.day == "last" else schedule.day or "*"
    return f"{time_of_day.minute} {time_of_day.hour} {day} * {weekdays}"


def _build_hourly_cron(basic: BasicSchedule) -> str | None:
    """An hour interval that divides 24 becomes a local-time cron expression; others use elapsed time from a start."""
    if basic.repeats != "hourly" or basic.every < 1 or 24 % basic.every or basic.at not in TIMES:
        return None
    hour, minute = map(int, basic.at.split(":"))
    first_hour = hour % basic.every
    hours = (
        "*" if basic.every == 1 else f"{first_hour}-23/{basic.every}" if first_hour else f"*/{basic.every}"
    )
    return f"{minute} {hours} * * *"


def _get_hourly_start(time_of_day: str, start: str | None, zone: tzinfo, now: datetime) -> str:
    try:
        local_time = parse_local_time(start, zone) if start else now.astimezone(zone)
    except ValueError:
        return start or ""
    return start if start and f"{local_time:%H:%M}" == time_of_day else f"{local_time:%Y-%m-%d}T{time_of_day}"


def _convert_interval_to_basic(schedule: Schedule, zone: tzinfo) -> BasicSchedule | None:
    frequency = next((name for name, unit in UNITS.items() if unit == schedule.unit), None)
    interval = schedule.every or 1
    time_of_day = schedule.at
    if frequency == "hourly" and schedule.start and 24 % interval:
        time_of_day = f"{parse_local_time(schedule.start, zone):%H:%M:%S}".removesuffix(":00")
    if not frequency or not time_of_day or (frequency == "weekly" and not schedule.weekdays):
        return None
    return BasicSchedule(frequency, interval, time_of_day, schedule.weekdays or (), schedule.day)


def _convert_cron_to_basic(parsed: cron.CronExpression) -> BasicSchedule | None:
    if parsed.second.values != (0,) or len(parsed.minute.values) > 1 or not parsed.month.matches_all:
        return None
    hours = parsed.hour.values
    day = parsed.day
    weekday = parsed.weekday
    daily = BasicSchedule(at=f"{hours[0]:02}:{parsed.minute.values[0]:02}")
    if len(hours) > 1:
        step = get_uniform_step(hours, 24)
        return replace(daily, repeats="hourly", every=step) if step and parsed.is_daily else None
    if parsed.is_daily:
        return daily
    if day.matches_all and not weekday.specials:
        weekdays = tuple(name for number, name in enumerate(WEEKDAYS, 1) if number % 7 in weekday.values)
        return replace(daily, repeats="weekly", weekdays=weekdays)
    if weekday.matches_all and day.terms == ["L"]:
        return replace(daily, repeats="monthly", day="last")
    if weekday.matches_all and not day.specials and len(day.values) == 1 and day.values[0] <= 28:
        return replace(daily, repeats="monthly", day=day.values[0])
    return None
