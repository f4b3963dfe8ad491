"""Search of runs by number, record name or input value. No index serves it, so it scans a bounded number of runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import IntegerField, OuterRef, Subquery
from django.db.models.functions import Cast, Coalesce

from agents.placeholders import to_text
from common.db.batches import take_first_batch
from common.db.id_lists import build_id_list
from common.json_codec import EncodedJson
from crm.models import Record
from crm.records.sort_keys import casefold_text
from crm.rules.columns import SortKeyExpression
from crm.workspace.models import Member
from runs.models import Run
from runs.models.inputs import fetch_encoded_inputs
from runs.models.runs import RunQuerySet
from runs.redaction import ACCESS_FIELDS, RunRedactor, RunRow
from webhooks.models import Delivery

MAX_SEARCHED_RUNS = 10_000
# In characters of JSON.
MAX_SEARCHED_INPUT_SIZE = 32 * 1024 * 1024

_RUN_NUMBER = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class RunSearchResult:
    runs: RunQuerySet
    # The creation time of the oldest run that was searched, if a limit left older ones out.
    cutoff: datetime | None


def search_runs(*, runs: RunQuerySet, term: str, member: Member) -> RunSearchResult:
    """Search the latest of `runs`, in the record names and inputs that `member` may read."""
    term = casefold_text(term.strip())
    delivery_size = Subquery(Delivery.objects.filter(pk=OuterRef("delivery_id")).values("size"))
    input_size = Cast("size", IntegerField()) + Coalesce(delivery_size, 0, output_field=IntegerField())
    # With a subquery, PostgreSQL would join it to a scan of the whole table.
    candidate_ids = runs.order_by("-pk").values_list("pk", flat=True)[:MAX_SEARCHED_RUNS]
    candidates: list[RunRow] = list(
        Run.objects.filter(pk__in=build_id_list(candidate_ids))
        .annotate(input_size=input_size)
        .order_by("-pk")
        .values_list("pk", "record_id", "input_size", *ACCESS_FIELDS, named=True)
    )
    redactor = RunRedactor(member)
    readable_runs = list(filter(redactor.may_read_values, candidates))
    run_ids = _match_record_names(readable_runs, term, member)
    last_searched_id = min(candidate_ids) if len(candidate_ids) == MAX_SEARCHED_RUNS else None
    searched_size = 0
    while readable_runs:
        batch = take_first_batch(readable_runs, lambda run: run.input_size)
        run_ids.update(_match_inputs([run.pk for run in batch if run.pk not in run_ids], term))
        del readable_runs[: len(batch)]
        searched_size += sum(run.input_size for run in batch)
        if readable_runs and searched_size >= MAX_SEARCHED_INPUT_SIZE:
            last_searched_id = batch[-1].pk
            break
    if _RUN_NUMBER.fullmatch(term):
        run_ids.add(int(term))
    creation_times = Run.objects.values_list("created_at", flat=True)
    cutoff = creation_times.filter(pk=last_searched_id).first() if last_searched_id else None
    return RunSearchResult(runs.filter(pk__in=build_id_list(run_ids)), cutoff)


def _match_record_names(runs: list[RunRow], term: str, member: Member) -> set[int]:
    records = Record.objects.visible_to(member).filter(
        pk__in=build_id_list({run.record_id for run in runs if run.record_id})
    )
    names = records.values_list("pk", SortKeyExpression("name"))
    record_ids = {pk for pk, name in names if name and _contains_term(name, term)}
    return {run.pk for run in runs if run.record_id in record_ids}


def _match_inputs(run_ids: list[int], term: str) -> list[int]:
    return [pk for pk, run_input in fetch_encoded_inputs(run_ids).items() if _matches_input(run_input, term)]


def _matches_input(run_input: EncodedJson, term: str) -> bool:
    # JSON without an escape sequence contains each of its values literally, so most inputs need no decoding.
    if "\\" not in run_input.text:
        if (index := _find_term(casefold_text(run_input.text), term)) < 0:
            return False
        # Case folding keeps the indexes of ASCII text.
        if run_input.text.isascii() and _contains_term(_get_string_value_at(run_input.text, index), term):
            return True
    return any(_contains_term(value, term) for value in _iter_values(run_input.value))


def _get_string_value_at(text: str, index: int) -> str:
    """Return the string value around `index` in the unescaped JSON `text`, or "" for a key or any other token."""
    end = text.find('"', index)
    is_value = text.count('"', 0, index) % 2 == 1 and text.startswith((",", "}", "]"), end + 1)
    return text[text.rfind('"', 0, index) + 1 : end] if is_value else ""


def _iter_values(data: Any) -> Iterator[str]:
    pending_values = [data]
    while pending_values:
        value = pending_values.pop()
        if isinstance(value, dict | list):
            pending_values += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield to_text(value)


def _contains_term(value: str, term: str) -> bool:
    return _find_term(casefold_text(value), term) >= 0


def _find_term(text: str, term: str) -> int:
    """A term of digits must not be part of a longer number, or it would match most ids and timestamps."""
    index = text.find(term)
    if index < 0 or not term.isdecimal():
        return index
    # A pattern that starts with a literal is searched faster than one that starts with the lookbehind.
    match = re.search(rf"{term}(?<!\d{term})(?!\d)", text)
    return match.start() if match else -1
