import itertools
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from crm.models import Record
from runs.executor import slow_worker
from runs.executor.batch import execute_batch
from runs.executor.claims import claim_runs
from runs.executor.leases import LEASE_DURATION, MAX_CRASHES, resume_due_runs
from runs.models import Run, WorkerQueue
from runs.triggers import router

CREATE_TASK_STEPS = [{"type": "create_record", "record_type": "task", "values": {"name": "Call back"}}]


@pytest.fixture
def start_manual_run(make_agent, api):
    make_agent([{"kind": "on_demand"}], CREATE_TASK_STEPS, slug="tasks")
    return lambda: api.post("agents/tasks/run/", {}).json()["runs"][0]


def claim_and_expire_lease():
    claimed_batch = claim_runs(WorkerQueue.QUICK, now=timezone.now())[0]
    resume_due_runs(now=timezone.now() + LEASE_DURATION + timedelta(seconds=1))
    return claimed_batch.runs


def test_worker_with_expired_lease_writes_nothing(start_manual_run, run_until_idle):
    start_manual_run()
    expired_runs = claim_and_expire_lease()
    run_until_idle()

    execute_batch(expired_runs)

    assert Record.objects.count() == 1
    assert Run.objects.get().journal.count() == 1


def test_run_cancelled_after_claim_writes_nothing(start_manual_run, api):
    run = start_manual_run()
    claimed_batch = claim_runs(WorkerQueue.QUICK, now=timezone.now())[0]
    api.post(f"runs/{run}/cancel/")

    execute_batch(claimed_batch.runs)

    assert Record.objects.count() == 0
    assert Run.objects.get().status == "cancelled"


def test_repeatedly_crashing_run_is_isolated_then_fails(start_manual_run, run_until_idle):
    crashing_run_id = start_manual_run()
    claim_and_expire_lease()
    claim_and_expire_lease()
    healthy_run_id = start_manual_run()

    for _ in range(MAX_CRASHES - 2):
        assert [run.pk for run in claim_and_expire_lease()] == [crashing_run_id]
    run_until_idle()

    assert dict(Run.objects.values_list("pk", "status")) == {
        crashing_run_id: "failed",
        healthy_run_id: "succeeded",
    }


def test_disabling_agent_cancels_unstarted_runs(make_agent, webhook, deliver_payload, api, run_until_idle):
    make_agent([{"kind": "webhook", "webhook": webhook.slug}], CREATE_TASK_STEPS, slug="tasks")
    deliver_payload(webhook, {})
    router.route_next_batch(now=timezone.now())

    api.patch("agents/tasks/", {"enabled": False})
    run_until_idle()

    run = Run.objects.get()
    assert (run.status, run.reason, Record.objects.count()) == ("cancelled", "agent_off", 0)
    api.post(f"runs/{run.pk}/retry/")
    run_until_idle()
    assert Record.objects.count() == 1


@pytest.fixture
def queue_http_runs(make_agent, api, http_server):
    def queue_runs(slug, count, **overrides):
        make_agent(
            [{"kind": "on_demand"}], [{"type": "http", "url": http_server.url}], slug=slug, **overrides
        )
        return [api.post(f"agents/{slug}/run/", {}).json()["runs"][0] for _ in range(count)]

    return queue_runs


def test_joint_claim_alternates_agents_and_respects_concurrency(queue_http_runs):
    limited_ids = queue_http_runs("narrow", 4, concurrency=2)
    unlimited_ids = queue_http_runs("wide", 4)

    claims = claim_runs(WorkerQueue.SLOW, now=timezone.now(), claim_count=5)

    claimed_ids = [run.pk for batch in claims for run in batch.runs]
    assert sorted(claimed_ids) == limited_ids[:2] + unlimited_ids[:3]
    assert len({batch.lease for batch in claims}) == 5
    assert [
        batch.runs[0].pk for batch in claim_runs(WorkerQueue.SLOW, now=timezone.now(), claim_count=5)
    ] == unlimited_ids[3:]


def test_run_cancelled_after_claim_sends_no_request(queue_http_runs, api, http_server):
    (run,) = queue_http_runs("calls", 1)
    (claimed_batch,) = claim_runs(WorkerQueue.SLOW, now=timezone.now())
    api.post(f"runs/{run}/cancel/")

    execute_batch(claimed_batch.runs)

    assert (http_server.received, Run.objects.get().status) == ([], "cancelled")


def test_started_at_is_not_before_created_at_with_earlier_claim_time(queue_http_runs):
    claim_time = timezone.now()
    queue_http_runs("calls", 1)

    execute_batch(claim_runs(WorkerQueue.SLOW, now=claim_time)[0].runs)

    run = Run.objects.get()
    assert run.created_at <= run.started_at <= run.finished_at


def test_continuous_notifications_do_not_starve_running_requests(
    transactional_db, queue_http_runs, monkeypatch
):
    queue_http_runs("calls", 1)
    claim_counter = itertools.count(1)

    def claim_under_contention(*arguments, **options):
        claims = claim_runs(*arguments, **options)
        if Run.objects.filter_unfinished().exists():
            next(claim_counter)
            time.sleep(0.1)
            slow_worker.SLOW_WORKER.process_queue()
        return claims

    monkeypatch.setattr(slow_worker, "claim_runs", claim_under_contention)
    slow_worker.SLOW_WORKER.process_queue()

    assert Run.objects.get().status == "succeeded"
    assert next(claim_counter) <= 30


def test_agent_at_its_concurrency_limit_is_passed_without_a_transaction(
    queue_http_runs, django_assert_max_num_queries
):
    queue_http_runs("narrow", 2, concurrency=1)
    assert len(claim_runs(WorkerQueue.SLOW, now=timezone.now(), claim_count=5)) == 1

    with django_assert_max_num_queries(2):
        assert claim_runs(WorkerQueue.SLOW, now=timezone.now()) == []
