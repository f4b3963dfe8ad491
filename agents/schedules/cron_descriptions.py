"""English descriptions of cron expressions, based on their expanded values.

cron-descriptor describes only expanded lists of days and months, because it calls `*/45` "every 45 minutes", and
joins the day of the month and the weekday with "only on" where cron means "or".
"""

from collections.abc import Iterable, Sequence
from datetime import time
from functools import lru_cache
from itertools import groupby

from cron_descriptor import ExpressionDescriptor, Options

from agents.schedules.cron import CronExpression, CronField
from common.text import join_with_conjunction

MAX_LISTED_TIMES = 6


def describe_cron(cron: CronExpression) -> str:
    text = ", ".join(
        part for part in (_describe_times(cron), _describe_days(cron), _describe_months(cron.month)) if part
    )
    if text.startswith("at") and cron.month.matches_all and cron.is_daily and not cron.hour.matches_all:
        text += ", every day"
    return text[0].upper() + text[1:]


def format_clock_time(time_of_day: time) -> str:
    seconds = f":{time_of_day.second:02}" if time_of_day.second else ""
    return f"{time_of_day.hour % 12 or 12:02}:{time_of_day.minute:02}{seconds} {'AM' if time_of_day.hour < 12 else 'PM'}"


def describe_interval(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def get_uniform_step(values: Sequence[int], size: int) -> int:
    """Return the step of `values` if they are evenly spaced modulo `size`, otherwise 0."""
    step = size // len(values)
    return step if size % len(values) == 0 and list(values) == list(range(values[0], size, step)) else 0


def _describe_times(cron: CronExpression) -> str:
    hours = cron.hour.values
    minutes = cron.minute.values
    seconds = cron.second.values
    hour_step = get_uniform_step(hours, 24) if len(cron.times) == len(hours) > 1 else 0
    if len(cron.times) <= MAX_LISTED_TIMES and not (hour_step and cron.times[0] == 0):
        return "at " + join_with_conjunction(
            [format_clock_time(time(offset // 3600, offset // 60 % 60, offset % 60)) for offset in cron.times]
        )
    if hour_step > 1:
        first = format_clock_time(time(hours[0], minutes[0], seconds[0]))
        return describe_interval(hour_step, "hour") + (f", counted from {first}" if cron.times[0] else "")
    within_hour = _describe_within_hour(cron)
    if cron.hour.matches_all:
        return within_hour
    spans = [
        (time(sequence[0], minutes[0], seconds[0]), time(sequence[-1], minutes[-1], seconds[-1]))
        for sequence in _group_consecutive(hours)
    ]
    return f"{within_hour}, " + join_with_conjunction(
        [_describe_time_range(first, last) for first, last in spans]
    )


def _describe_time_range(first: time, last: time) -> str:
    return (
        f"at {format_clock_time(first)}"
        if first == last
        else f"from {format_clock_time(first)} to {format_clock_time(last)}"
    )


def _describe_within_hour(cron: CronExpression) -> str:
    if cron.second.values == (0,):
        return (
            "every hour"
            if cron.minute.values == (0,)
            else _describe_time_field(cron.minute, "minute", "hour")
        )
    seconds = _describe_time_field(cron.second, "second", "minute")
    if cron.minute.matches_all:
        return seconds
    return f"{seconds}, in minute {_describe_numbers(cron.minute.values)} of the hour"


def _describe_time_field(field: CronField, unit: str, parent_unit: str) -> str:
    if field.values[0] == 0 and len(field.values) > 1 and (step := get_uniform_step(field.values, 60)):
        return describe_interval(step, unit)
    return f"at {_describe_numbers(field.values)} {unit}{'' if field.values == (1,) else 's'} past the {parent_unit}"


def _describe_numbers(values: Sequence[int]) -> str:
    return join_with_conjunction([term.replace("-", " through ") for term in to_cron_terms(values)])


def _describe_days(cron: CronExpression) -> str:
    if cron.is_daily:
        return ""
    days = [] if cron.day.matches_all else _describe_days_of_month(cron.day)
    weekdays = [] if cron.weekday.matches_all else _describe_days_of_week(cron.weekday)
    if not days:
        return " and ".join(weekdays)
    if not weekdays:
        return " and ".join(days)
    separator = " or " if cron.matches_either_day else ", if that falls "
    on_weekdays = [f"on {description.removeprefix('only ').removeprefix('on ')}" for description in weekdays]
    return separator.join([" or ".join(days), " or ".join(on_weekdays)])


def _describe_days_of_month(field: CronField) -> list[str]:
    days = "days" if field.values[1:] else "day"
    plain_terms = [f"on {days} {_describe_numbers(field.values)} of the month"] if field.values else []
    return plain_terms + [_describe_segment(f"{term} * *", "day_of_month") for term in field.specials]


def _describe_days_of_week(field: CronField) -> list[str]:
    iso_weekdays = sorted(value or 7 for value in field.values)
    plain_terms = [",".join(to_cron_terms(iso_weekdays))] if field.values else []
    specials = [f"{term[1]}L" if term[0] == "L" else term for term in field.specials]
    descriptions = [_describe_segment(f"* * {term}", "day_of_week") for term in plain_terms + specials]
    return [text.removeprefix("only ") for text in descriptions] if specials else descriptions


def _describe_months(field: CronField) -> str:
    return (
        ""
        if field.matches_all
        else _describe_segment(f"* {','.join(to_cron_terms(field.values))} *", "month")
    )


@lru_cache(maxsize=1024)
def _describe_segment(days: str, name: str) -> str:
    options = Options()
    options.locale_code = "en_US"
    return getattr(ExpressionDescriptor(f"0 0 {days}", options), f"get_{name}_description")().lstrip(", ")


def to_cron_terms(values: Sequence[int]) -> list[str]:
    return [
        term
        for sequence in _group_consecutive(values)
        for term in ([f"{sequence[0]}-{sequence[-1]}"] if sequence[2:] else map(str, sequence))
    ]


def format_cron_weekdays(weekdays: Iterable[int]) -> str:
    """Return the cron field for `weekdays`, in which Monday is 0. With none, it matches every day."""
    return ",".join(to_cron_terms(sorted((day + 1) % 7 for day in weekdays))) or "*"


def _group_consecutive(values: Sequence[int]) -> list[list[int]]:
    return [
        [value for _, value in sequence]
        for _, sequence in groupby(enumerate(values), lambda pair: pair[1] - pair[0])
    ]
