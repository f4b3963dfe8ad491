"""Parsing of a sentence's schedule clauses, which may appear in any order."""

import re
from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from agents.trigger_parser import calendar
from agents.trigger_parser.calendar import AND, THROUGH, TIME, WEEKDAY
from agents.trigger_parser.scanner import COUNT, TextScanner, build_parse_error, parse_count

UNIT = r"(sec(?:ond)?|min(?:ute)?|h(?:ou)?r|day|week|month|year)s?"
UNITS = {
    "se": "seconds",
    "mi": "minutes",
    "ho": "hours",
    "hr": "hours",
    "da": "days",
    "we": "weeks",
    "mo": "months",
    "ye": "years",
}
RECURRENCE_PHRASES = {
    "every half hour": (30, "minutes"),
    "every half an hour": (30, "minutes"),
    "every quarter of an hour": (15, "minutes"),
    "hourly": (1, "hours"),
    "daily": (1, "days"),
    "weekly": (1, "weeks"),
    "fortnightly": (2, "weeks"),
    "every fortnight": (2, "weeks"),
    "monthly": (1, "months"),
    "yearly": (1, "years"),
    "annually": (1, "years"),
}
NTH = {"first": 1, "1st": 1, "second": 2, "2nd": 2, "third": 3, "3rd": 3, "fourth": 4, "4th": 4, "last": -1}

_EVERY = "(?:every|each) "
_ON_THE = "(?:on )?(?:the )?"
_OF_THE_MONTH = "(?: (?:of|in) (?:the|every|each) month)"
_STARTING = "(?:(?:starting|beginning)(?: on| from)?|from) "
_EXCEPT = "(?:except|but not|not|excluding|skipping) (?:on |for )?"


class ScheduleClauses:
    """Parsed clause values and their source text, by clause name. A repeated clause must have the same value."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.source_texts: dict[str, str] = {}
        self.assumptions: list[str] = []

    def add_assumption(self, subject: str, default_value: str) -> None:
        self.assumptions.append(f"You did not say {subject}, so it is {default_value}.")

    def add_values(self, values: dict[str, Any], source_text: str) -> None:
        for name, value in values.items():
            if self.values.setdefault(name, value) != value:
                raise build_parse_error(
                    f"“{self.source_texts[name]}” and “{source_text}” cannot be one schedule. Use two triggers."
                )
            self.source_texts.setdefault(name, source_text)

    def pop_value(self, name: str, default: Any = None) -> Any:
        """Remove and return a clause's value. Clauses that are never popped cause a parse error."""
        return self.values.pop(name, default)


ClauseValues = dict[str, Any] | None


def consume_clause(scanner: TextScanner, clauses: ScheduleClauses, today: date) -> bool:
    start = scanner.position
    for parse_clause in _CLAUSE_PARSERS:
        if (values := parse_clause(scanner, today)) is not None:
            clauses.add_values(values, scanner.text[start : scanner.position].strip(" ,;"))
            return True
    return False


def _parse_ordinal_interval(scanner: TextScanner, _today: date) -> ClauseValues:
    """Without "of the month", "every 2nd day" is an interval."""
    nth = r"(second|third|fourth)|(?!1st)([0-9]{1,3})(?:st|nd|rd|th)"
    if match := scanner.consume_pattern(rf"{_EVERY}(?:{nth}) {UNIT}(?!{_OF_THE_MONTH})"):
        return {"repeat": (int(match[2] or NTH[match[1].lower()]), UNITS[match[3][:2].lower()])}
    if match := scanner.consume_pattern(rf"{_EVERY}(?:{nth}) {WEEKDAY}(?!{_OF_THE_MONTH})"):
        raise build_parse_error(
            f"“{match[0].strip(' ,')}” can be read in two ways. "
            "Add “of the month”, or say it as in “every 2 weeks on Friday”."
        )
    return None


def _parse_day_of_month(scanner: TextScanner, _today: date) -> ClauseValues:
    nth_weekday = rf"({'|'.join(NTH)}) ({WEEKDAY})"
    if match := scanner.consume_pattern(rf"{_EVERY}{nth_weekday}{_OF_THE_MONTH}?") or scanner.consume_pattern(
        rf"{_ON_THE}{nth_weekday}{_OF_THE_MONTH}"
    ):
        return {"nth_weekday": (NTH[match[1].lower()], calendar.parse_weekday(match[2]))}
    if scanner.consume_pattern(f"at the end{_OF_THE_MONTH}"):
        return {"day": "last"}
    if match := scanner.consume_pattern(
        rf"(?:{_EVERY}|{_ON_THE})last (working |business |work|week)?day{_OF_THE_MONTH}?"
    ):
        return {"day": "last_working" if match[1] else "last"}
    if scanner.consume_pattern(
        rf"{_ON_THE}first(?: day)?{_OF_THE_MONTH}|on the first(?: day)?(?! {WEEKDAY}| of)"
    ):
        return {"day": 1}
    ordinal = "[0-9]{1,2}(?:st|nd|rd|th)"
    if match := scanner.consume_pattern(
        rf"(?:{_EVERY}|{_ON_THE})({ordinal}(?:{AND}{_ON_THE}{ordinal})+)(?: days?)?{_OF_THE_MONTH}?(?! {WEEKDAY})"
    ):
        return {"days": sorted({int(day) for day in re.findall("[0-9]+", match[1])})}
    day = rf"on day ([0-9]{{1,2}})|(?:{_EVERY}|{_ON_THE})([0-9]{{1,2}})(?:st|nd|rd|th)(?: day)?"
    if match := scanner.consume_pattern(rf"(?:{day}){_OF_THE_MONTH}?(?! {WEEKDAY})"):
        return {"day": int(match[1] or match[2])}
    return None


def _parse_recurrence(scanner: TextScanner, _today: date) -> ClauseValues:
    if recurrence := scanner.consume_phrase(RECURRENCE_PHRASES, prefix="(?:once )?"):
        return {"repeat": recurrence}
    if match := scanner.consume_pattern(
        rf"(?:(?:once )?{_EVERY}(?:(other|{COUNT}) ?)?|once (?:an?|per) ){UNIT}"
    ):
        count = 2 if (match[1] or "").lower() == "other" else parse_count(match[1] or "1")
        return {"repeat": (count, UNITS[match[2][:2].lower()])}
    if match := scanner.consume_pattern(rf"{_EVERY}other ({WEEKDAY})"):
        return {"repeat": (2, "weeks"), "weekdays": [calendar.parse_weekday(match[1])]}
    if scanner.consume_pattern(f"{_EVERY}night|nightly"):
        return {"part_of_day": "night", "repeat": (1, "days")}
    if match := scanner.consume_pattern(rf"({_EVERY}|in the )?(morning|afternoon|evening)s?"):
        daily = {"repeat": (1, "days")} if match[1] and match[1].lower() != "in the " else {}
        return {"part_of_day": match[2].lower(), **daily}
    return {"once": True} if scanner.consume_pattern("(?:just |only )?once|one time") else None


def _parse_weekdays(scanner: TextScanner, _today: date) -> ClauseValues:
    if days := calendar.consume_weekdays(scanner, _EXCEPT):
        return {"not_weekdays": days}
    if days := calendar.consume_weekdays(scanner, f"(?:only )?(?:on )?(?:{_EVERY}|from )?"):
        return {"weekdays": days}
    return None


def _parse_dates(scanner: TextScanner, today: date) -> ClauseValues:
    if parsed_date := calendar.consume_date(scanner, today, _STARTING):
        return {"start": parsed_date[0]}
    if match := scanner.consume_pattern(
        rf"(?:({_STARTING})|(?:on )?(?=this|next))(this |next )?({WEEKDAY})(?!{THROUGH}{WEEKDAY})"
    ):
        day = calendar.get_next_weekday(match[3], today + timedelta(days=(match[2] or "").lower() == "next "))
        return {"start": day} if match[1] else {"date": (day, True)}
    if scanner.consume_pattern("(?:starting|beginning)(?= at )"):
        return {"start": today}
    if parsed_date := calendar.consume_date(scanner, today, "(?:until|till|through|to|ending(?: on)?) "):
        return {"end": parsed_date}
    if parsed_date := calendar.consume_date(scanner, today, "(?:on )?"):
        return {"date": parsed_date}
    if match := scanner.consume_pattern(rf"in (an?|{COUNT}) (minute|hour|day|week)s?"):
        count = 1 if match[1].lower() in ("a", "an") else parse_count(match[1])
        return {"delay": timedelta(**{f"{match[2].lower()}s": count})}
    return None


def _parse_times(scanner: TextScanner, _today: date) -> ClauseValues:
    if match := scanner.consume_pattern(rf"(?:between|from) ({TIME})(?: and | to | until | ?- ?)({TIME})"):
        return {"window": calendar.parse_times(match.groups())}
    if match := scanner.consume_pattern(
        r"at (?::([0-5][0-9])|([0-5]?[0-9])(?: minutes)? past(?: the hour)?)|on the hour"
    ):
        return {"minute": int(match[1] or match[2] or 0)}
    time_lookahead = r"(?=noon|midday|midnight|[0-9]{1,2}(?::[0-9]| ?[ap]\.?m))"
    if match := scanner.consume_pattern(rf"(?:at |@ ?|{time_lookahead})({TIME}(?:{AND}(?:at )?{TIME})*)"):
        return {"times": re.findall(TIME, match[1], re.I)}
    return None


def _parse_zone(scanner: TextScanner, _today: date) -> ClauseValues:
    zone = scanner.consume_phrase(
        calendar.get_zones_by_name(), prefix=r"\(?(?:in )?", suffix=r"(?: time(?: ?zone)?)?\)?"
    )
    return {"zone": zone} if zone else None


def _parse_holidays(scanner: TextScanner, _today: date) -> ClauseValues:
    if "holidays" not in scanner.remaining_text.lower():
        return None
    holidays = "(?:public |bank |national )?holidays"
    country = scanner.consume_phrase(
        calendar.get_countries_by_name(), prefix=f"{_EXCEPT}{holidays} in (?:the )?"
    )
    country = country or scanner.consume_phrase(
        calendar.get_countries_by_name(), prefix=_EXCEPT, suffix=f" {holidays}"
    )
    if not country and (match := scanner.consume_pattern(f"{_EXCEPT}{holidays}")):
        raise build_parse_error(
            f"“{match[0].strip(' ,')}” needs a country, as in “except holidays in Germany”."
        )
    return {"holidays": country} if country else None


_CLAUSE_PARSERS: list[Callable[[TextScanner, date], ClauseValues]] = [
    _parse_dates,
    _parse_ordinal_interval,
    _parse_day_of_month,
    _parse_recurrence,
    _parse_weekdays,
    _parse_times,
    _parse_holidays,
    _parse_zone,
]
