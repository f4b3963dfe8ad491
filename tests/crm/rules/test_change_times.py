"""`unchanged_for`, periods, business units and two-link paths, as agents and backtests use them."""

from datetime import UTC
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agents.placeholders import compile_value
from common.db import bulk
from crm.models import Change, Record
from crm.records import indexes, write
from crm.records.proxies import RecordLoader
from crm.rules.descriptions import describe_conditions
from crm.rules.evaluator import compile_record_matcher
from crm.rules.sql import build_change_time_index_filter
from crm.rules.tree import Group
from crm.services.search import search_records
from runs.explain.results import redact_rule_results
from tests.support.database_work import count_database_work
from tests.support.documents import (
    build_day_duration,
    build_notify_step,
    build_rule_group,
    build_sweep_trigger,
)

STUCK_RULE = ("stage", "unchanged_for", build_day_duration(14))
INDUSTRY_RULE = ("person.organization.industry", "is", "Retail")


def find_deal_names(member, *rule):
    """Return the deals that match now, after checking that the evaluator and SQL agree."""
    group = Group.model_validate(build_rule_group(rule))
    options = {"now": timezone.now(), "zone": UTC}
    records = search_records(type_key="deal", conditions=group, member=member, **options)
    names = sorted(map(str, records))
    index_filter = build_change_time_index_filter(group, type_key="deal", **options)
    assert sorted(map(str, records.filter(index_filter))) == names
    proxies = RecordLoader(member).create_proxies(Record.objects.filter(type__key="deal"))
    matcher = compile_record_matcher(group, "deal")
    assert sorted(str(proxy) for proxy in proxies if matcher.matches_record(proxy, **options)) == names
    return names


def count_backtest_runs(scenario, document):
    return scenario.call_api("POST", "agents/backtest/", {"agent": document, "days": 60})["would_run"]


def test_unchanged_for_ignores_other_fields_and_persists_after_change_purge(scenario, admin):
    stuck = scenario.create_record("deal", "Stuck", stage="Prospecting")
    moved = scenario.create_record("deal", "Moved", stage="Prospecting")
    scenario.move_clock(days=10)
    scenario.update_record(stuck, amount=5)
    scenario.update_record(moved, stage="Engaging")
    Change.objects.all().delete()

    scenario.move_clock(days=4)
    assert find_deal_names(admin, *STUCK_RULE) == ["Stuck"]
    scenario.move_clock(days=10)
    assert find_deal_names(admin, *STUCK_RULE) == ["Moved", "Stuck"]


def test_sweep_cost_does_not_grow_with_recently_changed_records(
    scenario, monkeypatch, django_capture_on_commit_callbacks
):
    def get_next_record_ids():
        [forecast] = scenario.call_api("GET", "agents/it/up-next/")["results"]
        return sorted(record["id"] for record in forecast["records"])

    # The test's rollback drops the index.
    monkeypatch.setattr(indexes, "_built_indexes", set())
    scenario.create_agent([build_sweep_trigger("deal", STUCK_RULE)], enabled=False)
    with django_capture_on_commit_callbacks(execute=True):
        assert get_next_record_ids() == []
    untouched, edited, moved = (scenario.create_record("deal", name, stage="Prospecting") for name in "ABC")
    scenario.update_record(edited, stage="Engaging")
    scenario.move_clock(days=14)
    scenario.update_record(moved, stage="Engaging")
    recent_deals = Record.objects.filter(pk__in=[moved, scenario.create_record("deal", "New")])
    rows = [row | {"id": None} for row in recent_deals.values()]
    work_counts = []
    for copy_count in (100, 900):
        Record.objects.bulk_create(Record(**row) for row in rows * copy_count)
        with count_database_work() as work, CaptureQueriesContext(connection) as queries:
            assert get_next_record_ids() == [untouched, edited]
        work_counts.append(work.count)

    probe_sql = next(query["sql"] for query in queries if "change_times" in query["sql"])
    plan = bulk.fetch_rows(f"{connection.ops.explain_query_prefix()} {probe_sql}")
    assert str(plan).count("crm_change_time_") == 2
    # For a table this small, PostgreSQL's join order depends on the dead rows of earlier tests.
    if connection.vendor == "sqlite":
        assert work_counts[1] <= 1.5 * work_counts[0] + 50
    monkeypatch.setattr(indexes, "MAX_UNCHANGED_IDS", 1)
    assert get_next_record_ids() == [untouched, edited]


def test_import_dates_a_change_only_by_an_updated_at_that_advanced(scenario, admin):
    context = write.WriteContext(None, "import")
    dates = {"created_at": "2026-01-01T00:00Z", "updated_at": "2026-02-01T00:00Z"}
    for name, updated_at in [
        ("Untouched", None),
        ("Dated", "2026-03-01T00:00Z"),
        ("Stale", dates["updated_at"]),
    ]:
        result = write.create_record(
            type_key="deal", values={"name": name, **dates}, write_context=context, now=timezone.now()
        )
        if updated_at:
            scenario.update_record(result.record.pk, silently=True, stage="Won", updated_at=updated_at)

    assert find_deal_names(admin, *STUCK_RULE) == ["Dated", "Untouched"]


def test_restored_record_keeps_its_change_times(scenario, admin):
    deal = scenario.create_record("deal", "Moved")
    scenario.move_clock(days=20)
    scenario.update_record(deal, stage="Won")
    options = {"write_context": write.WriteContext(None, "undo"), "now": timezone.now()}
    write.restore_record(deletion=write.delete_record(record_id=deal, **options).change, **options)

    assert find_deal_names(admin, *STUCK_RULE) == []
    assert find_deal_names(admin, "name", *STUCK_RULE[1:]) == ["Moved"]


def test_migration_derives_change_times_from_stored_changes(scenario, admin):
    names = ["Complete", "Partly purged", "Purged"]
    complete, partly_purged, purged = (scenario.create_record("deal", name) for name in names)
    for values in ({"stage": "Won"}, {"amount": 1}, {"amount": 2}):
        scenario.move_clock(days=10)
        for record_id in (complete, partly_purged, purged):
            scenario.update_record(record_id, **values)
    Change.objects.filter(record_id=purged).delete()
    Change.objects.filter(record_id=partly_purged, sequence__lte=3).delete()
    history = Change.objects.filter(record_id=complete).order_by("pk").values_list("previous_change_times")
    expected = (Record.objects.get(pk=complete).change_times, list(history.all()))
    Record.objects.update(change_times=None)
    Change.objects.update(previous_change_times=None)

    migration = import_module("crm.migrations.0005_change_times")
    migration.backfill_change_times(apps, SimpleNamespace(connection=connection))

    assert (Record.objects.get(pk=complete).change_times, list(history.all())) == expected
    assert find_deal_names(admin, *STUCK_RULE) == ["Complete"]
    assert find_deal_names(admin, "stage", "unchanged_for", build_day_duration(10)) == names[:2]


def test_stuck_deal_sweep_runs_once_per_stage_and_its_backtest_agrees(scenario):
    deal = scenario.create_record("deal", "Big", stage="Prospecting")
    document = scenario.create_agent(
        [build_sweep_trigger("deal", STUCK_RULE)], [build_notify_step("{record.stage}")]
    )
    subjects = {}
    for day, values in [
        (13, {"amount": 1}),
        (14, {}),
        (15, {"stage": "Engaging"}),
        (28, {}),
        (29, {}),
        (30, {}),
    ]:
        scenario.advance_to_day(day)
        if new_subjects := scenario.pop_notification_subjects():
            subjects[day] = new_subjects
        scenario.update_record(deal, **values)
    scenario.update_record(deal, stage="Won")

    assert subjects == {14: ["Prospecting"], 29: ["Engaging"]}
    assert count_backtest_runs(scenario, document) == 2


def test_record_trigger_reads_change_times_as_of_its_change(scenario):
    deal = scenario.create_record("deal", "Big", stage="Prospecting")
    trigger = {"kind": "record", "record_type": "deal", "event": "updated"}
    scenario.create_agent([trigger | {"conditions": build_rule_group(STUCK_RULE)}])
    scenario.move_clock(days=20)
    scenario.update_record(deal, amount=1)
    scenario.update_record(deal, stage="Won")
    scenario.run_until_idle()

    assert [list(run.input["changes"]) for run in scenario.list_runs()] == [["amount"]]


@pytest.mark.parametrize("dry_run", [False, True])
def test_step_conditions_see_the_runs_own_change(scenario, dry_run):
    deal = scenario.create_record("deal", "Big", stage="Prospecting")

    def build_check(path):
        return {
            "type": "if",
            "conditions": build_rule_group((path, *STUCK_RULE[1:])),
            "then": [build_notify_step("Hi")],
        }

    update = {"id": "move", "type": "update_record", "values": {"stage": "Won"}}
    paths = ["record.stage", "steps.move.stage", "steps.move.name"]
    steps = [build_check("record.stage"), update, *map(build_check, paths)]
    scenario.create_agent([{"kind": "on_demand", "record_type": "deal"}], steps)
    scenario.move_clock(days=20)
    scenario.run_agent(deal, dry_run=dry_run)

    run = scenario.call_api("GET", f"runs/{scenario.list_runs()[0].pk}/")
    assert [step["output"]["matched"] for step in run["steps"] if step["type"] == "if"] == [
        True,
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("this_week", ["2027-01-04"]),
        ("last_week", ["2026-12-31", "2027-01-03"]),
        ("this_month", ["2027-01-03", "2027-01-04"]),
        ("this_quarter", ["2027-01-03", "2027-01-04", "2027-03-31"]),
        ("next_quarter", ["2027-04-01"]),
        ("last_year", ["2026-12-31"]),
    ],
)
def test_in_period_covers_whole_calendar_periods(scenario, admin, period, expected):
    for day in ["2026-12-31", "2027-01-03", "2027-01-04", "2027-03-31", "2027-04-01"]:
        scenario.create_record("deal", day, close_date=day)

    assert find_deal_names(admin, "close_date", "in_period", period) == expected


def test_rules_and_placeholders_follow_the_business_calendar(scenario, admin):
    scenario.move_clock("2027-01-08 15:00")
    scenario.create_record("deal", "Friday")
    rule = ("created_at", "older_than", {"amount": 4, "unit": "business_hours"})
    template = compile_value(['{day | add:"1 business day"}', '{time | add:"4 business hours"}'])
    variables = {"day": "2027-01-08", "time": "2027-01-08T15:00:00Z"}
    scenario.move_clock("2027-01-11 10:59")

    assert find_deal_names(admin, *rule) == []
    assert template.render(variables, zone=UTC) == ["2027-01-11", "2027-01-11T11:00:00Z"]
    hours = {"sat": ["08:00", "18:00"]}
    scenario.call_api("POST", "business-calendars/", {"name": "Shop", "timezone": "UTC", "hours": hours})
    assert find_deal_names(admin, *rule) == ["Friday"]
    assert template.render(variables, zone=UTC) == ["2027-01-09", "2027-01-09T12:00:00Z"]


def test_change_at_link_depth_two_ends_an_episode_live_and_in_a_backtest(scenario):
    organization = scenario.create_record("organization", "Acme", industry="Retail")
    scenario.create_record(
        "deal", "Big", person=scenario.create_record("person", "Ada", organization=organization)
    )
    document = scenario.create_agent([build_sweep_trigger("deal", INDUSTRY_RULE)])
    scenario.advance_to_day(0)
    scenario.advance_to_day(1)
    assert len(scenario.list_runs()) == 1

    scenario.advance_clock(hours=1)
    scenario.update_record(organization, industry="Energy")
    scenario.update_record(organization, industry="Retail")
    scenario.advance_clock(hours=1)
    scenario.advance_to_day(2)

    assert len(scenario.list_runs()) == count_backtest_runs(scenario, document) == 2


def test_record_trigger_reads_a_record_at_link_depth_two_as_of_its_change(scenario):
    organization = scenario.create_record("organization", "Acme", industry="Retail")
    person = scenario.create_record("person", "Ada", organization=organization)
    trigger = {"kind": "record", "record_type": "deal", "event": "created"}
    document = scenario.create_agent([trigger | {"conditions": build_rule_group(INDUSTRY_RULE)}])
    scenario.move_clock(days=61)
    early_deal = scenario.create_record("deal", "Early", person=person)
    scenario.update_record(organization, industry="Energy")
    scenario.create_record("deal", "Late", person=person)
    scenario.run_until_idle()

    assert [run.record_id for run in scenario.list_runs()] == [early_deal]
    assert count_backtest_runs(scenario, document) == 1


def test_explanation_hides_a_record_at_link_depth_two_from_its_viewer(scenario, admin, make_member):
    viewer = make_member("eva", spaces=["eu"])
    make_member("uma", spaces=["us"])
    organization = scenario.create_record("organization", "Acme", industry="Retail", space="us")
    deal = scenario.create_record(
        "deal", "Big", person=scenario.create_record("person", "Ada", organization=organization)
    )
    records = [RecordLoader(member).load_records([deal])[deal] for member in (admin, viewer)]
    matcher = compile_record_matcher(Group.model_validate(build_rule_group(INDUSTRY_RULE)), "deal")

    [rule] = redact_rule_results(matcher.explain_match(records[0], now=timezone.now(), zone=UTC), *records)

    assert (rule["actual"], rule["matched"]) == (None, None)


def test_unchanged_for_is_refused_where_there_are_no_change_times(scenario):
    step = {"type": "stop", "conditions": build_rule_group(("input.stage", *STUCK_RULE[1:]))}
    trigger = build_sweep_trigger("deal", ("owner.manager", *STUCK_RULE[1:]))

    response = scenario.api.post("agents/", {"name": "It", "triggers": [trigger], "steps": [step]})

    assert "not on a member's" in response.text
    assert "needs a record's field" in response.text


@pytest.mark.parametrize(
    ("words", "rules", "description"),
    [
        ("in the same stage for 14 days", [STUCK_RULE], "Stage has not changed for 14 days"),
        (
            "whose stage hasn't changed for one business day",
            [("stage", "unchanged_for", {"amount": 1, "unit": "business_days"})],
            "Stage has not changed for 1 business day",
        ),
        (
            "closing this quarter that have been in the same stage for 14 days",
            [("close_date", "in_period", "this_quarter"), STUCK_RULE],
            "Close date is this quarter and Stage has not changed for 14 days",
        ),
        (
            "whose close date is next month",
            [("close_date", "in_period", "next_month")],
            "Close date is next month",
        ),
        ("whose owner's manager is admin", [("owner.manager", "is", "admin")], "Owner › Manager is"),
        (
            "whose person's organization's industry is Retail",
            [INDUSTRY_RULE],
            "Person › Organization › Industry is “Retail”",
        ),
    ],
)
def test_say_it_parses_rules_that_are_then_described(api, words, rules, description):
    response = api.post("triggers/parse/", {"text": f"daily for deals {words}"})

    conditions = response.json()["triggers"][0]["records"]["conditions"]
    assert conditions == build_rule_group(*rules)
    assert describe_conditions(Group.model_validate(conditions), "deal").startswith(description)
