import html
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from runs.models import Run
from tests.support.html import HTMX_HEADERS, get_page_text
from tests.support.steps import build_conditions, build_task_step, parse_success_response, reload_run

FAILING_STEP = {"id": "broken", "type": "set", "values": {"x": "{input.nothing}"}}
WAIT = {"type": "wait", "seconds": 60}


def get_run_page(page_client, run):
    return page_client.get(f"/admin/runs/{run.pk}/")


def list_run_ids(page_client, **filters):
    return [run.pk for run in page_client.get("/admin/runs/", filters).context["cl"].result_list]


def open_bulk_confirmation(page_client, action, runs, query="", **options):
    """Return the confirmation's text, and a function that submits its hidden fields."""
    url = f"/admin/runs/{query}"
    selection = {"action": f"{action}_selected", "index": 0, "_selected_action": [run.pk for run in runs]}
    confirmation = page_client.post(url, selection | options)
    hidden_fields = {}
    main_html = confirmation.text.partition("<main")[2]
    for name, value in re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', main_html):
        hidden_fields.setdefault(name, []).append(value)
    return get_page_text(confirmation), lambda: page_client.post(url, hidden_fields, follow=True)


def list_messages(response):
    return [(message.level_tag, message.message) for message in response.context["messages"]]


def test_record_run_page_shows_cause_rules_and_changes(
    page_client, make_agent, make_record, change_record, run_until_idle
):
    if_step = {"type": "if", "conditions": build_conditions("record.amount", "gt", 100)}
    if_step["then"] = [{"type": "update_record", "values": {"name": "<b>Big</b>"}}]
    make_agent(
        [{"kind": "record", "record_type": "deal", "event": "updated", "fields": ["stage"]}], [if_step]
    )
    deal = make_record("deal", name="Roof", stage="Engaging", amount=250)
    change_record(deal, stage="Won")
    run_until_idle()

    page = get_run_page(page_client, Run.objects.get())

    text = get_page_text(page)
    assert "When Stage changes on a Deal" in text
    assert "Stage Engaging → Won" in text
    assert re.search(r"Yes \[Record › Amount] is \D+ 100 · it was 250", text)
    assert "Name Roof → <b>Big</b>" in text
    assert "1 credit, billed to Admin" in text
    assert f'href="/admin/records/{deal.pk}/"' in page.text
    assert "<b>Big</b>" not in page.text


def test_parent_and_child_run_pages_link_to_each_other(
    page_client, make_agent, webhook, deliver_payload, run_until_idle
):
    make_agent([{"kind": "callable"}], [{"type": "set", "values": {"score": 7}}], slug="scorer")
    make_agent([{"kind": "webhook", "webhook": webhook.slug}], [{"type": "call", "agent": "scorer"}])
    delivery = deliver_payload(webhook, {"id": 12345678901234567890123}).json()["deliveryId"]
    run_until_idle()
    parent, child = Run.objects.order_by("pk")

    page = get_run_page(page_client, parent).text

    assert f"/admin/deliveries/{delivery}/" in page
    assert f"/admin/runs/{child.pk}/" in page
    assert "12345678901234567890123" in page
    assert f"/admin/runs/{parent.pk}/" in get_run_page(page_client, child).text


def test_skipped_run_page_shows_reason_and_no_cost(page_client, run_steps, api):
    slug = run_steps(build_task_step("One"), daily_limit=1).agent.slug
    [second] = parse_success_response(api.post(f"agents/{slug}/run/", {}))["runs"]

    text = get_page_text(page_client.get(f"/admin/runs/{second}/"))

    assert "This run was skipped. Daily limit reached" in text
    assert "Nothing, as it did not succeed" in text


def test_long_loop_page_shows_failed_iteration_and_lazy_loads_others(page_client, run_steps):
    def load_loop_page(items):
        step = {"id": "half", "type": "set", "values": {"half": "{item | divide:2}"}, "on_error": "continue"}
        loop = {"id": "each", "type": "for_each", "items": "{input.items}", "steps": [step]}
        run = run_steps(loop, input={"items": items})
        get_run_page(page_client, run)
        with CaptureQueriesContext(connection) as queries:
            return get_run_page(page_client, run), len(queries)

    _, baseline_query_count = load_loop_page([1, 2])
    page, queries = load_loop_page([*range(700), "seven", *range(1299)])

    iteration_labels = re.findall(r"Round ([\d,]+)", get_page_text(page))
    assert iteration_labels == [*map(str, range(1, 11)), "701", "2,000"]
    assert "Failed, and the run went on" in page.text
    assert queries == baseline_query_count
    gap_url, entry_url = (
        html.unescape(re.search(rf'hx-get="([^"]+{end})"', page.text)[1]) for end in ("700", r"\d/")
    )
    gap_text = get_page_text(page_client.get(gap_url))
    assert re.findall(r"Round (\d+)", gap_text) == [str(number) for number in range(11, 61)]
    assert "640 not shown" in gap_text
    assert "half 0.5" in get_page_text(page_client.get(entry_url))


def test_polling_returns_page_only_after_run_changes(page_client, run_steps, advance_clock):
    run = run_steps(WAIT)
    poll_url = (
        f"/admin/runs/{run.pk}/"
        + re.search(r'hx-get="(\?seen=[^"]+)"', get_run_page(page_client, run).text)[1]
    )
    assert page_client.get(poll_url, headers=HTMX_HEADERS).status_code == 204

    advance_clock(seconds=61)

    updated_page = page_client.get(poll_url, headers=HTMX_HEADERS)
    assert "Status Succeeded" in get_page_text(updated_page)
    assert "data-live" not in updated_page.text


def test_run_page_cancels_retries_and_replays(page_client, run_steps, advance_clock):
    run = run_steps(WAIT, build_task_step("After"))

    cancelled = get_page_text(page_client.post(f"/admin/runs/{run.pk}/cancel/", follow=True))
    assert "Cancelled by Admin." in cancelled and "Did not finish" in cancelled
    page_client.post(f"/admin/runs/{run.pk}/retry/")
    advance_clock(seconds=61)
    assert reload_run(run).status == "succeeded"

    for _ in range(2):
        replayed = page_client.post(f"/admin/runs/{run.pk}/replay/", {"click": "same"}, follow=True)
    assert Run.objects.count() == 2
    assert f"Replay of Agent 1: run {run.pk}" in get_page_text(replayed)


def test_run_is_hidden_from_member_with_narrower_access(make_page_client, make_member, run_steps):
    make_member("eu", spaces=["eu"])
    outsider_client = make_page_client(make_member("out"))
    hidden_run = run_steps(FAILING_STEP, run_as="eu")
    visible_run = run_steps(FAILING_STEP, run_as=make_member("plain").username)
    run_url = f"/admin/runs/{hidden_run.pk}/"

    for path in ("", "steps/?start=0&stop=9", f"steps/{hidden_run.journal.get().pk}/"):
        assert outsider_client.get(run_url + path).status_code == 404
    assert outsider_client.post(run_url + "retry/").status_code == 404
    assert list_run_ids(outsider_client) == [visible_run.pk]
    assert "/retry/" not in get_run_page(outsider_client, visible_run).text
    assert outsider_client.post(f"/admin/runs/{visible_run.pk}/retry/").status_code == 403
    text, _ = open_bulk_confirmation(outsider_client, "retry", [visible_run], all_matching="on")
    assert "Nothing to retry" in text
    assert "Refused 1 run: not yours to change." in text
    assert list_run_ids(outsider_client, q=hidden_run.pk) == []


def test_run_list_applies_filters_and_rejects_invalid_filter(page_client, run_steps):
    succeeded_run = run_steps(build_task_step("Fine"))
    failed_run = run_steps(FAILING_STEP)

    assert list_run_ids(page_client) == [failed_run.pk, succeeded_run.pk]
    assert list_run_ids(page_client, status="failed", agent="") == [failed_run.pk]
    assert list_run_ids(page_client, agent=succeeded_run.agent.slug, since="2001-01-01T10:00") == [
        succeeded_run.pk
    ]
    assert list_run_ids(page_client, until="2001-01-01T10:00") == []
    assert list_run_ids(page_client, since="soon") == []
    assert "Enter a valid date/time" in page_client.get("/admin/runs/", {"since": "soon"}).text
    assert list_run_ids(page_client, parent=failed_run.pk) == []
    assert "Only runs called by one run" in page_client.get("/admin/runs/", {"parent": failed_run.pk}).text


@pytest.mark.parametrize("year", [2002, 2005])
def test_run_list_period_includes_runs_whose_ids_are_not_in_time_order(page_client, run_steps, year):
    years_by_id = {run_steps(FAILING_STEP).pk: run_year for run_year in (2001, 2005, 2003, 2004, 2002, 2006)}
    for run_id, run_year in years_by_id.items():
        Run.objects.filter(pk=run_id).update(created_at=f"{run_year}-06-01T00:00Z")
    ids = sorted(years_by_id, reverse=True)
    boundary = f"{year}-01-01T00:00"

    assert list_run_ids(page_client, since=boundary) == [pk for pk in ids if years_by_id[pk] >= year]
    assert list_run_ids(page_client, until=boundary) == [pk for pk in ids if years_by_id[pk] < year]


def test_run_list_searches_and_sorts(page_client, run_steps):
    first_run = run_steps(FAILING_STEP)
    second_run = run_steps(FAILING_STEP)

    assert list_run_ids(page_client, q=first_run.pk) == [first_run.pk]
    assert list_run_ids(page_client, q="9" * 30) == []
    assert list_run_ids(page_client, o=4) == [first_run.pk, second_run.pk]


def test_bulk_action_affects_only_confirmed_runs(page_client, run_steps):
    succeeded_run = run_steps(build_task_step("Fine"))
    first = run_steps(FAILING_STEP)
    second = run_steps(FAILING_STEP)
    text, confirm = open_bulk_confirmation(page_client, "retry", [first], "?status=failed", all_matching="on")
    later_run = run_steps(FAILING_STEP)

    assert "Retry 2 runs?" in text
    assert list_messages(confirm()) == [("success", "Retrying 2 runs.")]
    assert [reload_run(run).status for run in (first, second, later_run)] == ["queued", "queued", "failed"]

    text, confirm = open_bulk_confirmation(page_client, "cancel", [succeeded_run, first])
    _, confirm_again = open_bulk_confirmation(page_client, "cancel", [first])
    assert "Skipped 1 run: already finished." in text
    assert list_messages(confirm()) == [("success", "Cancelled 1 run.")]
    assert [reload_run(run).status for run in (succeeded_run, first, second)] == [
        "succeeded",
        "cancelled",
        "queued",
    ]
    assert list_messages(confirm_again()) == [
        ("warning", "No run was cancelled."),
        ("warning", "Skipped 1: Already finished."),
    ]

    _, confirm = open_bulk_confirmation(page_client, "replay", [succeeded_run, later_run])
    assert list_messages(confirm()) == [
        ("success", "1 run queued."),
        ("warning", "Skipped 1: Already succeeded or still running."),
    ]
    _, confirm = open_bulk_confirmation(page_client, "replay", [succeeded_run])
    assert list_messages(confirm())[0] == ("warning", "No run was queued.")


def test_bulk_action_excludes_run_that_became_eligible_after_confirmation(
    page_client, run_steps, advance_clock
):
    waiting_run = run_steps(WAIT, FAILING_STEP)
    failed_run = run_steps(FAILING_STEP)
    _, confirm = open_bulk_confirmation(page_client, "retry", [failed_run], all_matching="on")

    advance_clock(seconds=61)

    assert "Retrying 1 run." in get_page_text(confirm())
    assert [reload_run(run).status for run in (waiting_run, failed_run)] == ["failed", "queued"]


def test_repeated_undo_reports_earlier_undo(page_client, run_steps):
    run = run_steps(build_task_step("Mistake"))
    url = f"/admin/runs/{run.pk}/undo/"
    data = {"selection": page_client.get(url).context["selection"].pk}

    for _ in range(2):
        assert "The undo deleted 1 record." in page_client.post(url, data, follow=True).text
    assert "Changes were undone just now" in get_page_text(page_client.get(url))


@pytest.mark.parametrize("path", ["retry/", "retry/?staus=failed", "cancel/?status="])
def test_bulk_api_rejects_request_without_filter(api, path):
    assert api.post(f"runs/{path}", {}).status_code == 400


def test_bulk_api_retries_and_cancels_runs(api, make_api_client, make_member, run_steps):
    first = run_steps(FAILING_STEP)
    second = run_steps(FAILING_STEP)

    assert parse_success_response(
        make_api_client(make_member("other")).post("runs/retry/?status=failed", {})
    ) == {"count": 0}
    assert parse_success_response(api.post("runs/retry/?status=failed", {})) == {"count": 2}
    assert parse_success_response(api.post("runs/cancel/", {"ids": [first.pk]})) == {"count": 1}
    assert [reload_run(run).status for run in (first, second)] == ["cancelled", "queued"]


def test_maximum_date_is_rejected_as_period_end(scenario, make_page_client, make_member):
    admin_client = make_page_client(make_member("nia", role="admin", timezone="America/New_York"))
    scenario.create_agent([{"kind": "on_demand"}])
    period = {"since": "2027-01-01T00:00", "until": "9999-12-31T23:59"}

    for url in ("/admin/runs/", "/admin/agents/it/undo/"):
        assert "out of range" in admin_client.get(url, period).text
