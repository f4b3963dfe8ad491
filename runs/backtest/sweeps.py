"""Simulates one trigger's sweeps over a record snapshot, with episodes stored in memory.

Records are selected in the same order as by the SQL in `select_records`. tests/runs/test_random_histories.py
checks that the two agree.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain

from django.core.exceptions import ValidationError

from crm.models import Change
from crm.rules.evaluator import compile_record_matcher
from crm.rules.operators import OPERATORS
from crm.rules.tree import Group, Rule, get_rules
from runs.admission.sweep_definition import SweepDefinition
from runs.backtest.admission import SimulatedAdmission
from runs.backtest.indexed_snapshot import SnapshotRecordLoader
from runs.models import RunReason, Sweep
from runs.sweeps.episode_replay import EpisodeReplay, RecordState
from runs.sweeps.episode_tracker import EpisodeTracker
from runs.sweeps.episodes import build_unchanged_conditions, can_unmatch_and_rematch, list_days_between
from runs.sweeps.selection import build_sweep_request
from runs.triggers.scheduler import build_sweep

MAX_RECORD_EVALUATIONS = 3_000_000


class SweepSimulator:
    def __init__(
        self, definition: SweepDefinition, loader: SnapshotRecordLoader, admission: SimulatedAdmission
    ) -> None:
        self.definition = definition
        self.loader = loader
        self.admission = admission
        self.episode_tracker = EpisodeTracker(definition)
        self._matcher = definition.matcher
        self._zone = definition.zone
        self._has_episodes = definition.has_episodes
        static_conditions = _extract_static_conditions(definition.conditions)
        self._static_matcher = compile_record_matcher(static_conditions, definition.type_key)
        self._is_fully_static = static_conditions == definition.conditions
        self._attached_ids = set(definition.trigger.records.ids or ())
        # Only these records can match, regardless of the time and of linked records.
        self._candidate_ids: set[int] = set()
        self._open_episode_ids: set[int] = set()
        # The key of each record's last run, ordered by last attempt, oldest first.
        self._last_run_keys: dict[int, str] = {}
        self._replay = EpisodeReplay(self.episode_tracker.links, loader.resolve_link)
        self._changed_ids: set[int] = {
            record_data["id"] for record_data in loader.snapshot.filter_by_type(definition.type_key)
        }
        self._last_slot: datetime | None = None
        self._evaluation_count = 0

    def capture_episode_states(self, change: Change) -> dict[int, RecordState]:
        """Return the state before `change` of each record whose open episode it may end, by record id."""
        if change.record_type == self.definition.type_key:
            self._changed_ids.add(change.record_id)
        if not (self._open_episode_ids and self.episode_tracker.is_affected_by(change)):
            return {}
        return self._replay.capture_affected_states(change, self._open_episode_ids)

    def update_episodes(self, change: Change, previous_states: dict[int, RecordState]) -> None:
        for record_id, previous_state in previous_states.items():
            current_state = self._replay.capture_state(record_id)
            if self.episode_tracker.is_episode_ended(
                previous_state, current_state, change.created_at, previous_definition=self.definition
            ):
                self._open_episode_ids.discard(record_id)
            else:
                self._replay.index_links(record_id)

    def run_sweep(self, slot: datetime) -> None:
        self._refresh_candidates(slot)
        self._end_unmatched_episodes(slot)
        self._discard_cancelled_episodes()
        sweep = build_sweep(self.definition.agent, self.definition.trigger.id, slot, slot, is_historical=True)
        submitted_count = 0
        denials = []
        for record_id in self._iter_due_record_ids(slot):
            if (denial := self.admission.get_denial(record_id, slot)) is None:
                self._submit_record(record_id, sweep)
                submitted_count += 1
            elif denial.reason != RunReason.ALREADY_RAN:
                denials.append(denial)
                # Any other denial applies to the remaining records too.
                if denial.reason != RunReason.ALREADY_RUNNING:
                    break
            if submitted_count + len(denials) == self.definition.trigger.records.cap:
                break
        if denials and not submitted_count:
            self.admission.skip_counts[denials[-1].reason] += 1
        self._last_slot = slot

    def _refresh_candidates(self, slot: datetime) -> None:
        self._candidate_ids -= self._changed_ids
        for record_id in self._changed_ids & self._attached_ids if self._attached_ids else self._changed_ids:
            if (proxy := self.loader.resolve_link(record_id)) and self._static_matcher.matches_record(
                proxy, now=slot, zone=self._zone
            ):
                self._candidate_ids.add(record_id)
        self._changed_ids = set()
        self._evaluation_count += len(self._candidate_ids)
        if self._evaluation_count > MAX_RECORD_EVALUATIONS:
            raise ValidationError(
                {
                    "days": f"Its sweeps would look at records over {MAX_RECORD_EVALUATIONS:,} times. Try fewer days."
                }
            )

    def _end_unmatched_episodes(self, slot: datetime) -> None:
        self._open_episode_ids = {
            record_id for record_id in self._open_episode_ids if self._matches_conditions(record_id, slot)
        }
        if self._open_episode_ids and self._last_slot and can_unmatch_and_rematch(self.definition.conditions):
            for day in list_days_between(self._last_slot, slot):
                is_unchanged = compile_record_matcher(
                    build_unchanged_conditions(self.definition, day), self.definition.type_key
                ).matches_record
                unchanged_ids = (
                    record_id
                    for record_id in self._open_episode_ids
                    if is_unchanged(self.loader.resolve_link(record_id) or {}, now=slot, zone=self._zone)
                )
                self._open_episode_ids -= {
                    record_id for record_id in unchanged_ids if not self._matches_conditions(record_id, day)
                }

    def _discard_cancelled_episodes(self) -> None:
        """A record whose run was replaced is due again."""
        if cancelled_keys := self.admission.cancelled_keys:
            self._open_episode_ids = {
                record_id
                for record_id in self._open_episode_ids
                if self._last_run_keys[record_id] not in cancelled_keys
            }

    def _iter_due_record_ids(self, slot: datetime) -> Iterator[int]:
        pending_ids = self._candidate_ids - self._open_episode_ids
        retry_ids = (
            [record_id for record_id in self._last_run_keys if record_id in pending_ids]
            if pending_ids
            else []
        )
        return (
            record_id
            for record_id in chain(sorted(pending_ids.difference(retry_ids)), retry_ids)
            if self._matches_conditions(record_id, slot)
            and not (self.admission.limits.has_record_limit and self.admission.is_record_busy(record_id))
        )

    def _matches_conditions(self, record_id: int, now: datetime) -> bool:
        if record_id not in self._candidate_ids or self._is_fully_static:
            return record_id in self._candidate_ids
        return self._matcher.matches_record(
            self.loader.resolve_link(record_id) or {}, now=now, zone=self._zone
        )

    def _submit_record(self, record_id: int, sweep: Sweep) -> None:
        request = build_sweep_request(sweep, record_id)
        self.admission.submit_request(request, sweep.slot_at)
        self._last_run_keys.pop(record_id, None)
        self._last_run_keys[record_id] = request.key
        if self._has_episodes:
            self._open_episode_ids.add(record_id)
            self._replay.index_links(record_id)


def _extract_static_conditions(conditions: Group) -> Group:
    """Return the necessary `conditions` whose result depends only on the record's own fields, not on time or links."""

    def is_static(node: Rule | Group) -> bool:
        rules = get_rules(node) if isinstance(node, Group) else [node]
        return not any("." in rule.field or OPERATORS[rule.op].is_clock_dependent for rule in rules)

    if is_static(conditions):
        return conditions
    return Group(rules=list(filter(is_static, conditions.rules)) if conditions.match == "all" else [])
