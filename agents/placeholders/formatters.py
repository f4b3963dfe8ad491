"""Placeholder formatters. Each takes the value, its argument (None if omitted) and the time zone."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

from dateutil.relativedelta import relativedelta
from django.template.defaultfilters import title
from django.utils import timezone

from agents.placeholders import list_formatters, text_formatters
from agents.placeholders.text_formatters import adapt_text_function
from agents.placeholders.values import quote_text, to_json, to_text
from common import json_codec
from common.business_time import MAX_BUSINESS_AMOUNTS
from common.coercion import is_empty, parse_date, parse_date_or_datetime, parse_datetime, parse_number
from crm.workspace.services.calendars import get_business_time

_EXACT = Context(prec=json_codec.MAX_EXPONENT, Emax=json_codec.MAX_EXPONENT, rounding=ROUND_HALF_UP)
_QUOTIENT = Context(prec=34, Emax=json_codec.MAX_EXPONENT, rounding=ROUND_HALF_UP)
_DURATION = re.compile(
    r"\s*(?P<amount>[+-]?\d+)\s*(?P<business>business[ _](?=hour|day))?"
    r"(?P<unit>second|minute|hour|day|week|month|year)s?\s*",
    re.IGNORECASE,
)
_MAX_DIGITS = 20


@dataclass(frozen=True)
class PlaceholderFormatter:
    apply: Callable[..., Any]
    example: str
    help: str
    needs_argument: bool = False
    # Without this an empty value stays empty, so that a later `default` can fill it.
    accepts_empty: bool = False
    # A valid input, used to validate the formatter's argument when the agent is saved.
    sample: Any = 1_000_000_000
    # Its argument is a quantity, so a bare word there can only be a path.
    is_arithmetic: bool = False
    # `apply` takes `format_item`, the function that converts each item of a list to text.
    formats_items: bool = False
    # Its result is final text, which is not converted again for display.
    is_final_text: bool = False
    # The path that gives the argument when it is omitted.
    default_argument_path: str = ""


def _apply_default(value: Any, fallback: Any, _zone: tzinfo) -> Any:
    return fallback if is_empty(value) else value


def _add_amount(value: Any, amount: Any, zone: tzinfo) -> Any:
    if duration := _DURATION.fullmatch(to_text(amount)):
        shift = _shift_business_time if duration["business"] else _shift_datetime
        shifted = shift(
            _parse_local_time(value, zone), int(duration["amount"]), duration["unit"].lower(), zone
        )
        if isinstance(shifted, datetime):
            return shifted.astimezone(UTC).isoformat().replace("+00:00", "Z")
        return shifted.isoformat()
    try:
        number = parse_number(amount)
    except ValueError:
        raise ValueError(f'{quote_text(amount)} is neither a number nor a time such as "3 days".') from None
    return _normalize_number(_EXACT.add(parse_number(value), number))


def _parse_local_time(value: Any, zone: tzinfo) -> date | datetime:
    """Return a date unchanged, and a datetime converted to `zone`."""
    parsed = parse_date_or_datetime(value)
    if not isinstance(parsed, datetime):
        return parsed
    return parsed.astimezone(zone) if parsed.tzinfo else parsed.replace(tzinfo=zone)


def _shift_datetime(start: date, amount: int, unit: str, zone: tzinfo) -> date:
    """Days and longer units preserve the local time across DST transitions; shorter units are elapsed time."""
    delta_kwargs: Any = {f"{unit}s": amount}
    if unit in ("day", "week", "month", "year"):
        return start + relativedelta(**delta_kwargs)
    return parse_datetime(start, zone) + timedelta(**delta_kwargs)


def _shift_business_time(start: date, amount: int, unit: str, zone: tzinfo) -> date:
    business_unit = f"business_{unit}s"
    if abs(amount) > (maximum := MAX_BUSINESS_AMOUNTS[business_unit]):
        raise ValueError(f"add takes at most {maximum:,} business {unit}s, not {abs(amount):,}.")
    business_time = get_business_time(zone)
    if unit == "day" and not isinstance(start, datetime):
        return business_time.add_days_to_date(start, amount)
    return business_time.add_duration(parse_datetime(start, business_time.zone), amount, business_unit)


def _multiply_numbers(value: Any, factor: Any, _zone: tzinfo) -> int | Decimal:
    return _normalize_number(_EXACT.multiply(parse_number(value), parse_number(factor)))


def _divide_numbers(value: Any, divisor: Any, _zone: tzinfo) -> int | Decimal:
    if not parse_number(divisor):
        raise ValueError("A number cannot be divided by zero.")
    return _normalize_number(_QUOTIENT.divide(parse_number(value), parse_number(divisor)))


def _normalize_number(number: Decimal) -> int | Decimal:
    return int(number) if number == int(number) else _EXACT.normalize(number)


def _round_number(value: Any, digits: Any, _zone: tzinfo) -> int | Decimal:
    decimal_places = parse_number(digits or 0)
    if decimal_places != int(decimal_places) or abs(decimal_places) > _MAX_DIGITS:
        raise ValueError(f"round takes a whole number of decimal places, up to {_MAX_DIGITS}.")
    rounded = _EXACT.plus(_EXACT.quantize(parse_number(value), Decimal(1).scaleb(-decimal_places)))
    return rounded if decimal_places > 0 else int(rounded)


def _format_date(value: Any, pattern: Any, zone: tzinfo) -> str:
    if pattern and "%" not in to_text(pattern):
        raise ValueError('date takes a pattern such as "%d.%m.%Y %H:%M".')
    return _parse_local_time(value, zone).strftime(to_text(pattern) or "%Y-%m-%d")


def _format_date_in_zone(value: Any, zone_name: Any, _zone: tzinfo) -> str:
    try:
        zone = ZoneInfo(to_text(zone_name))
    except KeyError, ValueError, OSError:
        raise ValueError(
            f'{quote_text(zone_name)} is not a time zone such as "UTC" or "Asia/Tokyo".'
        ) from None
    return _format_date(value, None, zone)


def _format_money(value: Any, currency: Any, zone: tzinfo) -> str:
    amount = Decimal(_round_number(value, 2, zone))
    symbol = to_text(currency)
    if symbol[-1:].isalpha():
        return f"{amount:,f} {symbol}"
    return f"{'-' if amount < 0 else ''}{symbol}{amount.copy_abs():,f}"


def _count_days_since(value: Any, end: Any, zone: tzinfo) -> int:
    return (parse_date(end or timezone.now(), zone) - parse_date(value, zone)).days


def _format_json(value: Any, _argument: Any, _zone: tzinfo) -> str:
    return to_json(value)


FORMATTERS = {
    "default": PlaceholderFormatter(
        _apply_default, 'default:"none"', "Use this when empty or missing", True, True
    ),
    "add": PlaceholderFormatter(
        _add_amount, 'add:"3 days"', "Add a number, or time to a date", True, is_arithmetic=True
    ),
    "times": PlaceholderFormatter(_multiply_numbers, "times:1.21", "Multiply", True, is_arithmetic=True),
    "divide": PlaceholderFormatter(_divide_numbers, "divide:100", "Divide", True, is_arithmetic=True),
    "round": PlaceholderFormatter(_round_number, "round:2", "Round to decimal places", is_arithmetic=True),
    "date": PlaceholderFormatter(
        _format_date, "date", "The day, in the agent's time zone", is_final_text=True
    ),
    "date_in": PlaceholderFormatter(
        _format_date_in_zone, 'date_in:"UTC"', "The day, in another time zone", True
    ),
    "days_since": PlaceholderFormatter(
        _count_days_since,
        "days_since",
        "Calendar days from this date until today",
        default_argument_path="now",
    ),
    "money": PlaceholderFormatter(_format_money, 'money:"$"', "Two decimals, with thousands marked"),
    "lower": PlaceholderFormatter(adapt_text_function(str.lower), "lower", "In lower case"),
    "upper": PlaceholderFormatter(adapt_text_function(str.upper), "upper", "In upper case"),
    "title": PlaceholderFormatter(adapt_text_function(title), "title", "Each word capitalised"),
    "trim": PlaceholderFormatter(adapt_text_function(str.strip), "trim", "Without surrounding spaces"),
    "replace": PlaceholderFormatter(text_formatters.replace_text, 'replace:"-"," "', "Replace text", True),
    "truncate": PlaceholderFormatter(
        text_formatters.truncate_text, "truncate:80", "At most this many characters", True
    ),
    "domain": PlaceholderFormatter(
        text_formatters.extract_domain,
        "domain",
        "The domain of an email address or URL",
        sample="example.com",
    ),
    "plain_text": PlaceholderFormatter(text_formatters.extract_plain_text, "plain_text", "The text of HTML"),
    "split": PlaceholderFormatter(text_formatters.split_text, 'split:" "', "Split text into a list"),
    "first": PlaceholderFormatter(list_formatters.get_first_item, "first", "The first item"),
    "last": PlaceholderFormatter(list_formatters.get_last_item, "last", "The last item"),
    "count": PlaceholderFormatter(list_formatters.count_items, "count", "How many items", accepts_empty=True),
    "append": PlaceholderFormatter(
        list_formatters.append_item, 'append:"new"', "The list with one more item", True, accepts_empty=True
    ),
    "without": PlaceholderFormatter(
        list_formatters.exclude_item, 'without:"old"', "The list without this item", True, accepts_empty=True
    ),
    "keep_last": PlaceholderFormatter(
        list_formatters.keep_last_items,
        "keep_last:100",
        "This many of the last items",
        True,
        is_arithmetic=True,
    ),
    "join": PlaceholderFormatter(
        list_formatters.join_items, 'join:", "', "The items on one line", formats_items=True
    ),
    "list": PlaceholderFormatter(
        list_formatters.format_lines, 'list:"name"', "One line per item", sample=[], formats_items=True
    ),
    "table": PlaceholderFormatter(
        list_formatters.format_table,
        'table:"name, amount"',
        "A Markdown table of these fields",
        True,
        sample=[],
        formats_items=True,
    ),
    "csv": PlaceholderFormatter(
        list_formatters.format_csv, "csv", "As CSV, with a header", accepts_empty=True, sample=[]
    ),
    "from_json": PlaceholderFormatter(text_formatters.parse_json_text, "from_json", "Parse JSON text"),
    "from_xml": PlaceholderFormatter(
        text_formatters.parse_xml_text, "from_xml", "Parse XML text", sample="<a/>"
    ),
    "json": PlaceholderFormatter(_format_json, "json", "As JSON text", accepts_empty=True),
    "raw": PlaceholderFormatter(
        adapt_text_function(str), "raw", "As it is, without escaping", is_final_text=True
    ),
}
