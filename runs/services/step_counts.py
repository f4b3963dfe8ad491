"""Which of an agent's runs passed, failed, exited or now wait at each step.

Runs maintain no counters. The outcomes are read from the journals of a bounded sample of the latest runs.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from django.db import models

from agents.document.steps import BaseStep, ForEachStep
from agents.document_cache import get_current_document, get_document
from agents.models import Agent
from common.db.id_lists import build_id_list
from crm.workspace.models import Member
from runs.journal_paths import StepLocation, locate_step
from runs.models import EntryStatus, JournalEntry, RunReason, RunStatus
from runs.models.journal import LoopCheckpoint
from runs.models.runs import RunQuerySet
from runs.redaction import ACCESS_FIELDS, RunRedactor, RunRow

MAX_SAMPLED_RUNS = 1000
MAX_SAMPLED_ENTRIES = 30_000
MAX_WAITING_RUNS = 10_000

_ITERATION_INDEX = re.compile(r"\[\d+\]")


class StepOutcome(models.TextChoices):
    PASSED = "passed"
    FAILED = "failed"
    EXITED = "exited"
    WAITING = "waiting"


class StepStatistics:
    """Dry runs, and runs whose journal is hidden from `member`, are omitted."""

    def __init__(self, agent: Agent, member: Member) -> None:
        self._agent = agent
        self._redactor = RunRedactor(member)
        self._locations: dict[tuple[int, str], StepLocation] = {}

    @property
    def run_count(self) -> int:
        """The size of the sample for every outcome except waiting."""
        return len(self._outcomes_by_run)

    @property
    def is_waiting_count_capped(self) -> bool:
        return len(self._waiting_runs) == MAX_WAITING_RUNS

    def list_step_counts(self) -> list[dict[str, Any]]:
        """The `id` and the run count of each outcome, per current step. Runs of earlier versions count by step id."""
        return [
            {"id": step.id}
            | {outcome: len(self.list_run_ids(step.id, outcome)) for outcome in StepOutcome.values}
            for _, step in get_current_document(self._agent).walk_steps()
        ]

    def list_run_ids(self, step_id: str, outcome: str) -> list[int]:
        if outcome == StepOutcome.WAITING:
            return self._waiting_run_ids.get(step_id, [])
        return [pk for pk, outcomes in self._outcomes_by_run.items() if outcomes.get(step_id) == outcome]

    @cached_property
    def _outcomes_by_run(self) -> dict[int, dict[str, StepOutcome]]:
        runs = self._select_readable_runs(_load_run_rows(self._agent.runs.order_by("-pk")[:MAX_SAMPLED_RUNS]))
        entries = JournalEntry.objects.filter(run__in=list(runs)).order_by("-run_id", "-path")
        rows = list(entries.values_list("run", "pk", "path", "status")[:MAX_SAMPLED_ENTRIES])
        journals = {pk: [row[1:] for row in group] for pk, group in groupby(rows, itemgetter(0))}
        if len(rows) == MAX_SAMPLED_ENTRIES:
            # The oldest journal is incomplete. It is kept only if the sample would otherwise have none.
            oldest_id = min(journals) + (len(journals) > 1)
            runs = {pk: run for pk, run in runs.items() if pk >= oldest_id}
        return {pk: self._find_outcomes(run, sorted(journals.get(pk, ()))) for pk, run in runs.items()}

    def _find_outcomes(self, run: RunRow, entries: list[tuple[int, str, str]]) -> dict[str, StepOutcome]:
        """By step id. `entries` are in execution order. In a loop, one failed iteration makes the outcome failed."""
        outcomes = {}
        for _, path, status in entries:
            location = self._locate_step(run, path)
            if location.is_part:
                continue
            if status in (EntryStatus.FAILED, EntryStatus.CONTINUED):
                outcomes[location.step_id] = StepOutcome.FAILED
            elif status == EntryStatus.SUCCEEDED:
                outcomes.setdefault(location.step_id, StepOutcome.PASSED)
        if entries and run.reason == RunReason.EXITED:
            outcomes[self._locate_step(run, entries[-1][1]).step_id] = StepOutcome.EXITED
        return outcomes

    @cached_property
    def _waiting_runs(self) -> list[RunRow]:
        return _load_run_rows(
            self._agent.runs.filter(status=RunStatus.WAITING).order_by("-pk")[:MAX_WAITING_RUNS]
        )

    @cached_property
    def _waiting_run_ids(self) -> dict[str, list[int]]:
        """By the id of the innermost waiting step. Entries are looked up by path, as a loop's journal is unbounded."""
        runs = self._select_readable_runs(self._waiting_runs)
        paths = {
            path
            for version_id in {run.version_id for run in runs.values()}
            for path in _iter_static_paths(get_document(version_id).steps)
        }
        waiting_ids = build_id_list(runs)
        entries = JournalEntry.objects.filter(
            run__in=waiting_ids, path__in=paths, status__in=[EntryStatus.WAITING, EntryStatus.RETRYING]
        )
        paths_by_run = defaultdict(list)
        for pk, path in entries.values_list("run", "path"):
            paths_by_run[pk].append(path)
        checkpoints = LoopCheckpoint.objects.filter(run__in=waiting_ids)
        for pk, waiting_paths in checkpoints.values_list("run", "waiting_paths"):
            paths_by_run[pk] += waiting_paths
        run_ids = defaultdict(list)
        for pk, run in runs.items():
            if paths_by_run[pk]:
                run_ids[self._locate_step(run, max(paths_by_run[pk], key=len)).step_id].append(pk)
        return run_ids

    def _select_readable_runs(self, runs: list[RunRow]) -> dict[int, RunRow]:
        return {run.pk: run for run in runs if not run.dry_run and self._redactor.may_read_values(run)}

    def _locate_step(self, run: RunRow, path: str) -> StepLocation:
        key = (run.version_id, _ITERATION_INDEX.sub("[0]", path) if "[" in path else path)
        if key not in self._locations:
            self._locations[key] = locate_step(get_document(run.version_id).steps, path)
        return self._locations[key]


def _load_run_rows(runs: RunQuerySet) -> list[RunRow]:
    return list(runs.values_list("pk", "version_id", "reason", "dry_run", *ACCESS_FIELDS, named=True))


def _iter_static_paths(steps: Sequence[BaseStep], prefix: str = "") -> Iterator[str]:
    """Yield the journal paths of the steps that are not inside a loop."""
    for step in steps:
        yield f"{prefix}{step.id}"
        for _, branch in () if isinstance(step, ForEachStep) else step.iter_branches():
            yield from _iter_static_paths(branch, f"{prefix}{step.id}/")
