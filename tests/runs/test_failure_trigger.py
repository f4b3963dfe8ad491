"""The trigger on failed runs, and the alert on an agent's first failure."""

import pytest
import yaml
from django.core.management import call_command
from django.utils import timezone

from agents.document_cache import get_current_document
from agents.models import Agent
from agents.services.drafts import create_draft
from runs.executor import worker
from runs.models import PendingFailure, Run, WorkerQueue
from runs.redaction import HIDDEN_ERROR
from runs.triggers import failures, router
from tests.agents.forms import WizardClient
from tests.support.steps import ON_DEMAND, parse_success_response

ON_FAILURE = {"kind": "run", "event": "failed"}
ADD_STEP = {"id": "add", "type": "set", "values": {"sum": "{number | add:1}"}}
REPORT_STEP = {"type": "set", "values": {"text": "{failed_run.agent}: {failed_run.error} {failed_run.url}"}}


@pytest.fixture
def create_agent(api):
    def post_agent(slug, triggers, *steps, **overrides):
        document = {"slug": slug, "name": slug.title(), "enabled": True, "triggers": triggers, "steps": steps}
        return parse_success_response(api.post("agents/", document | overrides))

    return post_agent


@pytest.fixture
def run_job(api, create_agent, run_until_idle):
    """Return a function that runs the agent `job`, which fails unless `number` is a number."""
    create_agent("job", ON_DEMAND, ADD_STEP)

    def execute_manual_run(number="many", slug="job", **options):
        response = api.post(f"agents/{slug}/run/", {"input": {"number": number}, **options})
        run_until_idle()
        return Run.objects.get(pk=parse_success_response(response)["runs"][0])

    return execute_manual_run


def list_runs(slug):
    return list(Run.objects.filter(agent__slug=slug).order_by("pk"))


def test_each_failure_of_listed_agent_starts_one_run(api, page_client, create_agent, run_job, run_until_idle):
    create_agent("other", ON_DEMAND, ADD_STEP)
    run_job()
    create_agent("alert", [ON_FAILURE | {"agents": ["job"]}] * 2, REPORT_STEP)
    run_job(1)
    run_job(dry_run=True)
    other_run = run_job(slug="other")
    failed_run = run_job()

    [alert_run] = list_runs("alert")
    expected_url = f"http://127.0.0.1:8000/admin/runs/{failed_run.pk}/"
    assert alert_run.output == {"text": f"job: {failed_run.error} {expected_url}"}
    assert alert_run.input["failed_run"]["id"] == failed_run.pk
    page = page_client.get(f"/admin/runs/{alert_run.pk}/").text
    assert "When a run of “Job” fails" in page and f"Job: run {failed_run.pk}" in page
    assert api.get("agents/alert/explain/", {"run": failed_run.pk}).json()["run"] == alert_run.pk
    assert api.get("agents/alert/explain/", {"run": other_run.pk}).json()["reason"] == "other_agent"
    assert "The trigger does not list “Other”" in page_client.get("/admin/agents/alert/why/").text
    assert "It started a run" in page_client.get(f"/admin/agents/alert/why/?run={failed_run.pk}").text

    parse_success_response(api.post(f"runs/{failed_run.pk}/retry/"))
    run_until_idle()
    assert len(list_runs("alert")) == 2


def test_interrupted_routing_starts_one_run(api, create_agent, run_job, run_until_idle, monkeypatch):
    create_agent("alert", [ON_FAILURE], REPORT_STEP)
    api.post("agents/job/run/", {"input": {"number": "many"}})
    worker.process_queue(WorkerQueue.QUICK)
    admit_runs = failures.admit_runs

    def admit_and_crash(*args, **kwargs):
        admit_runs(*args, **kwargs)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(failures, "admit_runs", admit_and_crash)
        router.route_next_batch(now=timezone.now())
    assert list_runs("alert") == []
    run_until_idle()

    assert [run.status for run in list_runs("alert")] == ["succeeded"]
    assert not PendingFailure.objects.exists()


@pytest.mark.parametrize(("agent_count", "expected_count"), [(1, 1), (2, 4), (4, 16)])
def test_failing_subscribers_do_not_loop(create_agent, run_job, agent_count, expected_count):
    for index in range(agent_count):
        create_agent(f"alert-{index}", [ON_FAILURE], ADD_STEP | {"values": {"n": "{failed_run.url | add:1}"}})

    run_job()

    alert_runs = Run.objects.filter(cause="failure")
    assert alert_runs.filter(status="failed").count() == expected_count
    assert set(alert_runs.exclude(status="failed").values_list("reason", flat=True)) <= {"loop"}


def test_trigger_has_only_its_members_access(api, make_member, create_agent, run_job, run_until_idle):
    make_member("ina", spaces=["us"])
    make_member("otto")
    create_agent("alert", [ON_FAILURE], REPORT_STEP, run_as="otto")
    hidden_run = run_job()
    assert list_runs("alert") == []
    assert api.get("agents/alert/explain/", {"run": hidden_run.pk}).json()["reason"] == "hidden"

    create_agent("asking", ON_DEMAND, {"type": "approval", "approvers": ["otto"]}, ADD_STEP)
    parse_success_response(api.post(f"runs/{run_job(slug='asking').pk}/approve/"))
    run_until_idle()

    assert [run.input["failed_run"]["error"] for run in list_runs("alert")] == [HIDDEN_ERROR]


def test_confidential_error_reaches_only_editors(make_member, make_api_client, create_agent, run_job):
    otto_api = make_api_client(make_member("otto"))
    create_agent("code", ON_DEMAND, {"type": "code", "source": "raise ValueError('concealed')"})
    create_agent("admin-alert", [ON_FAILURE], REPORT_STEP)
    create_agent("member-alert", [ON_FAILURE], REPORT_STEP, run_as="otto")

    run_job(slug="code")

    [admin_run], [member_run] = list_runs("admin-alert"), list_runs("member-alert")
    assert "concealed" in admin_run.output["text"]
    assert "Only the agent's editors" in member_run.output["text"]
    assert b"concealed" not in otto_api.get(f"runs/{admin_run.pk}/").content


def test_listed_agents_are_validated_and_protected(api, admin, create_agent, run_job):
    document = {"name": "Alert", "triggers": [ON_FAILURE | {"agents": ["missing"]}], "steps": [REPORT_STEP]}
    assert "There is no agent “missing”" in str(api.post("agents/", document).json())

    create_agent("alert", [ON_FAILURE | {"agents": ["job"]}], REPORT_STEP)

    assert not admin.notifications.exists()
    response = api.delete("agents/job/")
    assert response.status_code >= 400 and b"Alert" in response.content


def test_agents_that_list_each_other_can_be_applied(admin, tmp_path):
    path = tmp_path / "agents.yaml"
    documents = [
        {"slug": slug, "name": slug, "triggers": [ON_FAILURE | {"agents": [other]}], "steps": [REPORT_STEP]}
        for slug, other in (("first", "second"), ("second", "first"))
    ]
    path.write_text(yaml.safe_dump({"agents": documents}))

    call_command("apply_agents", str(path))

    agents = Agent.objects.order_by("slug")
    assert [get_current_document(agent).triggers[0].agents for agent in agents] == [["second"], ["first"]]


def test_backtest_counts_failures_and_dry_run_gets_sample(api, create_agent, run_job):
    for number in ("many", 1, "few"):
        run_job(number)
    create_agent("alert", [ON_FAILURE | {"agents": ["job"]}], REPORT_STEP)

    document = {"name": "Draft", "triggers": [ON_FAILURE], "steps": [REPORT_STEP]}
    assert parse_success_response(api.post("agents/backtest/", {"agent": document}))["would_run"] == 2
    dry_run = run_job(slug="alert", input={}, dry_run=True)
    assert dry_run.output["text"].startswith("job: Step “example”")


def test_first_failure_after_success_alerts_at_most_hourly(admin, run_job, advance_clock):
    failed_run = run_job()
    run_job(1)
    run_job()
    [notification] = admin.notifications.all()
    assert notification.subject == "“Job” failed" and failed_run.error in notification.message

    advance_clock(minutes=61)
    run_job()
    assert admin.notifications.count() == 1

    run_job(1)
    run_job()
    assert admin.notifications.count() == 2


def test_wizard_adds_trigger_and_selects_agents(page_client, create_agent, run_job):
    create_agent("alert", ON_DEMAND, {"type": "notify", "to": ["admin"], "subject": "Failed"})
    form = WizardClient(page_client, "/admin/agents/alert/edit/").open_stage("triggers")
    form.press_button("triggers:add:run")
    form.submit_values({"triggers.1.agents": ["job"]})
    assert "When a run of “Job” fails" in form.open_stage("review").page.text
    form.press_button("save-live")

    run_job()

    assert [run.cause for run in list_runs("alert")] == ["failure"]


def test_trigger_follows_slug_change_of_listed_agent(api, admin, create_agent, run_job):
    trigger = ON_FAILURE | {"agents": ["job"]}
    create_agent("alert", [trigger], REPORT_STEP)
    draft = create_draft(member=admin, document={"triggers": [trigger]}, now=timezone.now())

    parse_success_response(api.patch("agents/job/", {"slug": "nightly"}))
    run_job(slug="nightly")

    draft.refresh_from_db()
    assert [run.status for run in list_runs("alert")] == ["succeeded"]
    assert api.get("agents/alert/").json()["triggers"][0]["agents"] == ["nightly"]
    assert draft.document["triggers"][0]["agents"] == ["nightly"]
