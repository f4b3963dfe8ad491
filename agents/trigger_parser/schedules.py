"""Builds a schedule from parsed clauses. A sentence with an unused clause is rejected."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from agents.schedules.cron_descriptions import format_cron_weekdays, to_cron_terms
from agents.schedules.schema import UNIT_SECONDS, WEEKDAYS
from agents.trigger_parser import calendar
from agents.trigger_parser.scanner import build_parse_error
from agents.trigger_parser.schedule_clauses import ScheduleClauses

DEFAULT_TIME = time(9)
# An earlier time without am or pm, such as "at 5", is reported as an assumption.
AMBIGUOUS_TIME_THRESHOLD = time(7)
MAX_DELAY = timedelta(days=3650)

ScheduleData = dict[str, Any]


def build_schedule(clauses: ScheduleClauses, now: datetime) -> ScheduleData:
    """`now` is in the zone that the schedule will follow."""
    if expression := clauses.pop_value("cron"):
        schedule = {"cron": expression}
    else:
        schedule = (
            _build_recurring_schedule(clauses, now)
            if _is_recurring(clauses)
            else _build_one_time_schedule(clauses, now)
        )
    if holidays := clauses.pop_value("holidays"):
        schedule["holidays"] = holidays
    if clauses.values:
        unused_text = "” and “".join(dict.fromkeys(clauses.source_texts[name] for name in clauses.values))
        raise build_parse_error(f"“{unused_text}” does not go with the rest of this schedule.")
    return schedule


def _is_recurring(clauses: ScheduleClauses) -> bool:
    if "repeat" in clauses.values:
        return True
    return not {"once", "date", "delay"} & clauses.values.keys()


def _build_one_time_schedule(clauses: ScheduleClauses, now: datetime) -> ScheduleData:
    clauses.pop_value("once")
    if (
        "date" not in clauses.values
        and "times" not in clauses.values
        and (delay := clauses.pop_value("delay"))
    ):
        if delay > MAX_DELAY:
            raise build_parse_error(f"“{clauses.source_texts['delay']}” is too far ahead. Give a date.")
        return {"once": (now.astimezone(UTC) + delay).astimezone(now.tzinfo).isoformat(timespec="seconds")}
    if "date" not in clauses.values:
        raise build_parse_error("Say on which date, as in “once, on 1 December at 10:00”.")
    day, has_year = clauses.pop_value("date")
    if "next" in clauses.source_texts["date"].lower():
        clauses.add_assumption("the date", f"{day.day} {day:%B}")
    run_time = datetime.combine(day, _resolve_single_time(clauses), now.tzinfo)
    if run_time <= now and (has_year or (day.month, day.day) == (2, 29)):
        raise build_parse_error(f"“{clauses.source_texts['date']}” at {run_time:%H:%M} has already passed.")
    return {
        "once": f"{run_time if run_time > now else run_time.replace(year=run_time.year + 1):%Y-%m-%dT%H:%M}"
    }


def _build_recurring_schedule(clauses: ScheduleClauses, now: datetime) -> ScheduleData:
    interval, unit = clauses.pop_value("repeat") or _infer_recurrence(clauses)
    start = clauses.pop_value("start")
    end = clauses.pop_value("end")
    first_day = start or now.date()
    if (interval, unit) == (1, "hours") and not start and "".join(clauses.values.get("times", ())).isdigit():
        raise build_parse_error(
            f"“{clauses.source_texts['times']}” can be read in two ways. Try “at 15 past” or “starting at 15:00”."
        )
    if unit in UNIT_SECONDS:
        schedule = _build_intraday_schedule(clauses, interval, unit, first_day)
    elif unit == "years":
        schedule = _build_yearly_schedule(clauses, interval)
    else:
        schedule = (
            _build_monthly_schedule(clauses, interval)
            if unit == "months"
            else _build_daily_or_weekly_schedule(clauses, interval, unit, first_day)
        )
    if start:
        schedule.setdefault("start", str(start))
    if end:
        day, has_year = end
        # "From 1 December to 31 January" ends in the January after that December.
        ends_next_year = start and day < start and not has_year and (day.month, day.day) != (2, 29)
        schedule["end"] = str(day.replace(year=day.year + 1) if ends_next_year else day)
    return schedule


def _infer_recurrence(clauses: ScheduleClauses) -> tuple[int, str]:
    if {"day", "days", "nth_weekday"} & clauses.values.keys():
        return 1, "months"
    if "weekdays" in clauses.values:
        return 1, "weeks"
    raise build_parse_error("Say how often, as in “every weekday at 7:00”.")


def _build_intraday_schedule(
    clauses: ScheduleClauses, interval: int, unit: str, first_day: date
) -> ScheduleData:
    if not {"window", "weekdays", "not_weekdays", "minute"} & clauses.values.keys():
        start = (
            {"start": f"{first_day}T{_resolve_single_time(clauses):%H:%M}"}
            if "times" in clauses.values
            else {}
        )
        return {"every": interval, "unit": unit, **start}
    if not interval or (24 if unit == "hours" and "window" not in clauses.values else 60) % interval:
        raise build_parse_error(
            f"“{clauses.source_texts['repeat']}” cannot be kept to certain days or hours."
        )
    step = "*" if interval == 1 else f"*/{interval}"
    days = format_cron_weekdays(_resolve_weekdays(clauses))
    hours = _build_cron_hours(clauses, interval if unit == "hours" else None)
    if unit == "hours":
        return {"cron": f"{clauses.pop_value('minute', 0)} {hours or step} * * {days}"}
    return {"cron": f"{step} {'* ' * (unit == 'seconds')}{hours or '*'} * * {days}"}


def _build_cron_hours(clauses: ScheduleClauses, hour_step: int | None) -> str:
    if "window" not in clauses.values:
        return ""
    first, last = clauses.pop_value("window")
    if first.minute or last.minute or first >= last:
        raise build_parse_error(
            f"“{clauses.source_texts['window']}” must be whole hours of one day, as in “between 9 and 17”."
        )
    last_hour = last.hour if hour_step and not clauses.values.get("minute") else last.hour - 1
    return ",".join(to_cron_terms(range(first.hour, last_hour + 1, hour_step or 1)))


def _build_daily_or_weekly_schedule(
    clauses: ScheduleClauses, interval: int, unit: str, first_day: date
) -> ScheduleData:
    weekdays = _resolve_weekdays(clauses) if interval == 1 or unit == "weeks" else []
    if unit == "weeks" and not weekdays:
        weekdays = [first_day.weekday()]
        clauses.add_assumption("which day of the week", f"{first_day:%A}")
    if interval == 1 and len(clauses.values.get("times", ())) > 1:
        return {"cron": f"{_format_cron_times(clauses)} * * {format_cron_weekdays(weekdays)}"}
    days = {"unit": "weeks", "weekdays": [WEEKDAYS[day] for day in weekdays]} if weekdays else {"unit": unit}
    return {"every": interval, **days, "at": f"{_resolve_single_time(clauses):%H:%M}"}


def _build_monthly_schedule(clauses: ScheduleClauses, interval: int) -> ScheduleData:
    if interval == 1 and (nth_weekday := clauses.pop_value("nth_weekday")):
        nth = nth_weekday[0]
        weekday = format_cron_weekdays([nth_weekday[1]])
        return {
            "cron": f"{_format_cron_times(clauses)} * * {f'L{weekday}' if nth < 0 else f'{weekday}#{nth}'}"
        }
    if interval == 1 and (days := clauses.pop_value("days")):
        if not 1 <= days[0] <= days[-1] <= 28:
            raise build_parse_error("Each day must be 1 to 28, so that no month is left out.")
        return {"cron": f"{_format_cron_times(clauses)} {','.join(map(str, days))} * *"}
    if "day" not in clauses.values:
        clauses.add_assumption("which day of the month", "the first")
    return {
        "every": interval,
        "unit": "months",
        "day": clauses.pop_value("day", 1),
        "at": f"{_resolve_single_time(clauses):%H:%M}",
    }


def _build_yearly_schedule(clauses: ScheduleClauses, interval: int) -> ScheduleData:
    if interval != 1 or "date" not in clauses.values or clauses.values["date"][1]:
        raise build_parse_error(
            f"“{clauses.source_texts['repeat']}” was not understood. Try “every year on 1 December”."
        )
    day, _has_year = clauses.pop_value("date")
    return {"cron": f"{_format_cron_times(clauses)} {day.day} {day.month} *"}


def _resolve_weekdays(clauses: ScheduleClauses) -> list[int]:
    weekdays = clauses.pop_value("weekdays", [])
    excluded_days = clauses.pop_value("not_weekdays")
    if excluded_days and not (weekdays := [day for day in weekdays or range(7) if day not in excluded_days]):
        raise build_parse_error(f"“{clauses.source_texts['not_weekdays']}” leaves no day to run on.")
    return weekdays


def _resolve_times(clauses: ScheduleClauses) -> list[time]:
    part_of_day = clauses.pop_value("part_of_day")
    texts = clauses.pop_value("times", [])
    if not texts:
        if part_of_day not in (None, "morning"):
            raise build_parse_error(f"Say at what time in the {part_of_day}.")
        clauses.add_assumption("at what time", f"{DEFAULT_TIME:%H:%M}")
        return [DEFAULT_TIME]
    times = calendar.parse_times(texts, part_of_day)
    if part_of_day and any(run_time.hour not in calendar.PARTS_OF_DAY[part_of_day] for run_time in times):
        raise build_parse_error(f"“{clauses.source_texts['times']}” is not in the {part_of_day}.")
    if (
        not part_of_day
        and calendar.AMBIGUOUS_HOUR.fullmatch(texts[0])
        and max(times) < AMBIGUOUS_TIME_THRESHOLD
    ):
        clauses.add_assumption("am or pm", f"{times[0]:%H:%M}, in the morning")
    return sorted(set(times))


def _resolve_single_time(clauses: ScheduleClauses) -> time:
    first, *other_times = _resolve_times(clauses)
    if other_times:
        raise build_parse_error(f"“{clauses.source_texts['times']}” needs a trigger for each time.")
    return first


def _format_cron_times(clauses: ScheduleClauses) -> str:
    times = _resolve_times(clauses)
    hours = sorted({run_time.hour for run_time in times})
    minutes = sorted({run_time.minute for run_time in times})
    if len(hours) * len(minutes) != len(times):
        raise build_parse_error(f"“{clauses.source_texts['times']}” needs a trigger for each time.")
    return f"{','.join(map(str, minutes))} {','.join(map(str, hours))}"
