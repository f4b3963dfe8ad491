"""The database work for one run or one value does not grow with the backlog."""

from itertools import count

import pytest
from django.utils import timezone

from crm.models import Record
from crm.services import fields
from runs.admission.service import RunRequest, admit_runs
from runs.executor.claims import claim_runs
from runs.lifecycle.cancellation import cancel_runs
from runs.lifecycle.completion import wake_runs
from runs.models import Cause, Run, RunStage, WorkerQueue
from runs.models.runs import get_stage_values
from tests.support.database_work import count_database_work
from tests.support.steps import ON_DEMAND, parse_success_response, reload_run

SET_STEP = {"type": "set", "values": {"done": True}}
WAIT_STEP = {"type": "wait", "seconds": 7 * 24 * 3600}
_key_numbers = count()


def admit_manual_runs(agent, run_count, **columns):
    run_requests = [
        RunRequest(agent, Cause.CLICK, f"click:{next(_key_numbers)}", **columns) for _ in range(run_count)
    ]
    return admit_runs(run_requests, now=timezone.now())


def test_claim_passes_backlog_on_one_record_at_constant_cost(make_agent, post_record):
    work_counts = []
    for backlog_size in (500, 2500):
        agent = make_agent(ON_DEMAND, [SET_STEP], name=f"Backlog {backlog_size}")
        expected_runs = [
            admit_manual_runs(agent, backlog_size, record_id=post_record("task", name="Busy"))[0],
            admit_manual_runs(agent, 2, record_id=post_record("task", name="Other"))[0],
            *admit_manual_runs(agent, 2),
        ]

        with count_database_work() as work:
            [claim] = claim_runs(WorkerQueue.QUICK, now=timezone.now())

        assert claim.runs == expected_runs
        work_counts.append(work.count)
        Run.objects.all().delete()
    assert work_counts[1] < 1.5 * work_counts[0]


@pytest.mark.parametrize("limit", [{"daily_limit": 1}, {"once_per_record": "ever"}])
def test_blocked_backlog_adds_no_cost_to_other_runs_or_wakeups(
    make_agent, post_record, run_until_idle, limit
):
    triggers = [{"kind": "on_demand", "record_type": "task"}]
    limited_agent = make_agent(triggers, [WAIT_STEP], name="Limited", **limit)
    other_agent = make_agent(ON_DEMAND, [SET_STEP], name="Other")
    record_id = post_record("task", name="Busy")
    other_counts = []
    wakeup_counts = []
    for added_count in (220, 880):
        admit_manual_runs(limited_agent, added_count, record_id=record_id)
        run_until_idle()
        with count_database_work() as work:
            [other_run] = admit_manual_runs(other_agent, 1)
            run_until_idle()
        other_counts.append(work.count)
        next_run = Run.objects.filter(stage=RunStage.BLOCKED).earliest("pk")
        waiting_runs = Run.objects.filter(pk=Run.objects.get(stage=RunStage.SUSPENDED).pk)
        with count_database_work() as work:
            cancel_runs(runs=waiting_runs, message="Cancelled.", now=timezone.now())
            run_until_idle()
        wakeup_counts.append(work.count)

        assert reload_run(other_run).status == "succeeded"
        assert reload_run(next_run).stage == RunStage.SUSPENDED
    assert other_counts[1] <= 1.5 * other_counts[0] + 10
    assert wakeup_counts[1] <= 1.5 * wakeup_counts[0]


@pytest.mark.parametrize("operation", ["cancel", "wake"])
def test_backlog_adds_no_cost_to_runs_selected_by_id(make_agent, operation):
    agent = make_agent(ON_DEMAND, [SET_STEP])
    work_counts = []
    for added_count in (300, 6000):
        run_ids = [run.pk for run in admit_manual_runs(agent, added_count)[:200]]
        selected_runs = Run.objects.filter(pk__in=run_ids)
        selected_runs.update(**get_stage_values(RunStage.SUSPENDED))

        with count_database_work() as work:
            if operation == "cancel":
                cancel_runs(runs=selected_runs, message="Cancelled.", now=timezone.now())
            else:
                wake_runs(run_ids)

        assert {run.status for run in selected_runs} == {"cancelled" if operation == "cancel" else "queued"}
        work_counts.append(work.count)
    assert work_counts[1] < 1.2 * work_counts[0]


def test_raising_daily_limit_admits_more_than_one_batch(api, make_agent, run_until_idle):
    agent = make_agent(ON_DEMAND, [WAIT_STEP], daily_limit=1)
    admit_manual_runs(agent, 260)
    run_until_idle()

    parse_success_response(api.patch(f"agents/{agent.slug}/", {"daily_limit": 250}))
    run_until_idle()

    assert Run.objects.filter(stage=RunStage.BLOCKED).count() == 10


def test_blocked_runs_are_skipped_when_their_day_ends(make_agent, advance_clock):
    _, blocked_run = admit_manual_runs(make_agent(ON_DEMAND, [WAIT_STEP], daily_limit=1), 2)
    advance_clock(seconds=0)

    advance_clock(days=1)

    assert reload_run(blocked_run).status == "skipped"


@pytest.mark.parametrize("event", ["cancellation", "higher_allowance"])
def test_freed_credits_wake_run_of_another_agent(api, make_agent, make_member, run_until_idle, event):
    member = make_member("eva", monthly_allowance=1)
    waiting_run, blocked_run = (
        admit_manual_runs(make_agent(ON_DEMAND, [step], name=name, credits=1), 1, billed_to_id=member.pk)[0]
        for name, step in [("Waiting", WAIT_STEP), ("Blocked", SET_STEP)]
    )
    run_until_idle()
    assert reload_run(blocked_run).stage == RunStage.BLOCKED

    if event == "cancellation":
        parse_success_response(api.post(f"runs/{waiting_run.pk}/cancel/"))
    else:
        parse_success_response(api.patch("members/eva/", {"monthly_allowance": 2}))
    run_until_idle()

    assert reload_run(blocked_run).status == "succeeded"


def test_field_deletion_cost_is_linear(admin, post_record, monkeypatch):
    monkeypatch.setattr(fields, "DELETE_BATCH_SIZE", 20)
    work_counts = []
    for record_count in (100, 1000):
        Record.objects.all().delete()
        fields.save_field(type_key="task", values={"key": "code"}, member=admin)
        template = Record.objects.filter(pk=post_record("task", name="Copy", code="a")).values().get()
        Record.objects.bulk_create(Record(**template | {"id": None}) for _ in range(record_count))

        with count_database_work() as work:
            fields.delete_field(type_key="task", field_key="code", member=admin)

        work_counts.append(work.count)
        assert not any("code" in record.values for record in Record.objects.all())
    assert work_counts[1] <= 12 * work_counts[0]


def test_searches_share_no_batch_with_another_agent(make_agent):
    search_agent = make_agent(ON_DEMAND, [{"type": "find_records", "record_type": "task"}], name="Search")
    search_runs = admit_manual_runs(search_agent, 100)
    other_runs = admit_manual_runs(make_agent(ON_DEMAND, [SET_STEP], name="Other"), 1)

    batches = [claim_runs(WorkerQueue.QUICK, now=timezone.now())[0].runs for _ in range(2)]

    assert sorted(batches, key=len) == [other_runs, search_runs[:10]]


def test_backlog_fills_the_part_of_a_batch_that_other_agents_leave(make_agent):
    backlog_runs = admit_manual_runs(make_agent(ON_DEMAND, [SET_STEP], name="Backlog"), 300)
    other_runs = [
        admit_manual_runs(make_agent(ON_DEMAND, [SET_STEP], name=f"Other {index}"), 1)[0]
        for index in range(9)
    ]

    [claim] = claim_runs(WorkerQueue.QUICK, now=timezone.now())

    assert claim.runs == backlog_runs[:241] + other_runs


def test_agents_with_different_commit_strategies_take_turns(make_agent):
    create_step = {"type": "create_record", "record_type": "task", "values": {"name": "Task"}}
    steps_by_name = {"one": [create_step], "two": [create_step, create_step], "wait": [WAIT_STEP]}
    for name, steps in steps_by_name.items():
        admit_manual_runs(make_agent(ON_DEMAND, steps, name=name), 500)

    batches = [claim_runs(WorkerQueue.QUICK, now=timezone.now())[0].runs for _ in range(6)]

    batch_names = [sorted({run.agent.name for run in batch}) for batch in batches]
    assert sorted(batch_names[:3]) == sorted(batch_names[3:]) == [["one"], ["two"], ["wait"]]


def test_agent_whose_runs_cannot_start_does_not_keep_its_group_first(make_agent, post_record):
    blocked_agent = make_agent(ON_DEMAND, [SET_STEP], name="Blocked")
    retrying_run, _ = admit_manual_runs(blocked_agent, 2, record_id=post_record("task", name="Busy"))
    Run.objects.filter(pk=retrying_run.pk).update(**get_stage_values(RunStage.BACKOFF))
    admit_manual_runs(make_agent(ON_DEMAND, [SET_STEP], name="Backlog"), 500)
    other_runs = admit_manual_runs(make_agent(ON_DEMAND, [WAIT_STEP], name="Other"), 1)

    batches = [claim_runs(WorkerQueue.QUICK, now=timezone.now())[0].runs for _ in range(2)]

    assert other_runs in batches
