"""Renaming and removing the options of a select field."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from crm.records.schema import load_schema
from tests.support.server import needs_cluster
from tests.support.steps import ON_DEMAND, build_conditions, build_task_step, parse_success_response

ON_DEAL = [{"kind": "on_demand", "record_type": "deal"}]
ON_WON = [
    {
        "kind": "record",
        "record_type": "deal",
        "event": "updated",
        "conditions": build_conditions("stage", "changed_to", "won"),
    }
]
SET_WON = {"type": "update_record", "values": {"stage": "Won"}}


def patch_field(api, type_key="deal", key="stage", **values):
    return api.patch(f"record-types/{type_key}/", {"fields": [{"key": key, **values}]})


def rename_won(api, new_name="Signed"):
    return patch_field(api, rename_options={"Won": new_name})


def get_stage_options():
    return load_schema().get_type("deal").fields["stage"].options


def build_if_step(path, operator="is", value="Won"):
    return {
        "type": "if",
        "conditions": build_conditions(path, operator, value),
        "then": [build_task_step(path)],
    }


def test_rename_updates_records_agents_and_views(scenario, api, list_record_values):
    won_id = scenario.create_record("deal", "Old", stage="Won")
    open_id = scenario.create_record("deal", "New", stage="Engaging")
    scenario.create_agent(ON_WON, [build_if_step("record.stage", "one_of", ["Won", "Lost"]), SET_WON])
    scenario.create_agent(ON_DEMAND, slug="unrelated")
    parse_success_response(
        api.post(
            "saved-views/",
            {"name": "Won", "type": "task", "conditions": build_conditions("deal.stage", "is", "Won")},
        )
    )
    record_before = parse_success_response(api.get(f"records/{won_id}/"))
    scenario.move_clock(hours=1)

    parse_success_response(rename_won(api))
    scenario.run_until_idle()

    agent = parse_success_response(api.get("agents/it/"))
    assert get_stage_options() == ["Prospecting", "Engaging", "Signed", "Lost"]
    assert parse_success_response(api.get(f"records/{won_id}/")) == record_before | {
        "values": record_before["values"] | {"stage": "Signed"}
    }
    assert (
        parse_success_response(
            api.post(
                "records/search/", {"type": "deal", "conditions": build_conditions("stage", "is", "Signed")}
            )
        )["count"]
        == 1
    )
    assert parse_success_response(api.get("saved-views/"))["results"][0]["conditions"] == build_conditions(
        "deal.stage", "is", "Signed"
    )
    assert agent["triggers"][0]["conditions"]["rules"][0]["value"] == "Signed"
    assert agent["steps"][0]["conditions"]["rules"][0]["value"] == ["Signed", "Lost"]
    assert agent["steps"][1]["values"] == {"stage": "Signed"}
    assert (
        agent["version"],
        agent["enabled"],
        parse_success_response(api.get("agents/unrelated/"))["version"],
    ) == (2, True, 1)
    assert scenario.list_runs() == []
    scenario.update_record(open_id, stage="Signed")
    scenario.run_until_idle()
    assert len(list_record_values("task")) == 1


def test_change_logged_before_rename_still_fires(scenario, api):
    scenario.create_agent(ON_WON)
    scenario.update_record(scenario.create_record("deal", "Big", stage="Engaging"), stage="Won")

    parse_success_response(rename_won(api))
    scenario.run_until_idle()

    assert [run.status for run in scenario.list_runs()] == ["succeeded"]


@needs_cluster
def test_record_written_during_rename_gets_new_name(transactional_db, scenario, api, list_record_values):
    def create_won_deal():
        scenario.create_record("deal", "Concurrent", stage="Won")
        connection.close()

    with transaction.atomic(), ThreadPoolExecutor(1) as executor:
        parse_success_response(rename_won(api))
        executor.submit(create_won_deal).result(timeout=30)

    assert list_record_values("deal")[0]["stage"] == "Signed"


def test_suspended_run_resumes_after_two_renames(scenario, api, list_record_values):
    paths = ["record.stage", "changes.stage.after", "steps.copy.value"]
    copy_step = {"id": "copy", "type": "set", "values": {"value": "{record.stage}"}}
    scenario.create_agent(
        ON_WON, [copy_step, {"type": "wait", "seconds": 60}, *map(build_if_step, paths), SET_WON]
    )
    scenario.update_record(scenario.create_record("deal", "Big", stage="Engaging"), stage="Won")
    scenario.run_until_idle()

    parse_success_response(rename_won(api))
    parse_success_response(patch_field(api, rename_options={"Signed": "Closed"}))
    scenario.advance_clock(minutes=2)

    assert [run.status for run in scenario.list_runs()] == ["succeeded"]
    assert [record["name"] for record in list_record_values("task")] == paths
    assert list_record_values("deal")[0]["stage"] == "Closed"


def test_undo_after_rename_restores_new_name(scenario, api, list_record_values):
    record_id = scenario.create_record("deal", "Big", stage="Engaging")
    scenario.create_agent(ON_DEAL, [SET_WON])
    scenario.run_agent(record_id)

    parse_success_response(patch_field(api, rename_options={"Won": "Signed", "Engaging": "Talking"}))

    latest_change = parse_success_response(api.get(f"records/{record_id}/changes/"))["results"][0]
    assert latest_change["changes"]["stage"] == {"before": "Talking", "after": "Signed"}
    parse_success_response(api.post(f"runs/{scenario.list_runs()[0].pk}/undo/"))
    assert list_record_values("deal")[0]["stage"] == "Talking"


def test_old_version_and_old_yaml_work_after_rename(scenario, api):
    scenario.create_agent(ON_WON)
    exported_yaml = api.get("agents/export/").text
    parse_success_response(rename_won(api))

    parse_success_response(api.post("agents/it/versions/1/roll-back/"))
    assert parse_success_response(api.post("agents/apply/", {"yaml": exported_yaml}))["applied"]
    scenario.update_record(scenario.create_record("deal", "Big"), stage="Signed")
    scenario.run_until_idle()

    assert "Won" not in get_stage_options()
    assert len(scenario.list_runs()) == 1


def test_former_name_is_accepted_until_reused(api, post_record, list_record_values):
    parse_success_response(rename_won(api))
    parse_success_response(rename_won(api))
    post_record("deal", name="Former name", stage="Won")
    parse_success_response(patch_field(api, options=["Signed", "Won"]))
    post_record("deal", name="Reused name", stage="Won")

    assert [deal["stage"] for deal in list_record_values("deal")] == ["Signed", "Won"]


def test_letter_case_change_is_rename(api, post_record, list_record_values):
    post_record("deal", name="Big", stage="Won")

    parse_success_response(patch_field(api, options=["WON"]))

    assert list_record_values("deal")[0]["stage"] == "WON"


def test_multi_select_rename_updates_records_and_agents(scenario, api, post_record, list_record_values):
    parse_success_response(patch_field(api, "person", "tags", options=["a", "b", "ab"]))
    post_record("person", name="Ada", tags=["ab", "a"])
    scenario.create_agent(
        ON_DEMAND, [{"type": "create_record", "record_type": "person", "values": {"tags": "a, b"}}]
    )

    parse_success_response(patch_field(api, "person", "tags", rename_options={"a": "x, y"}))

    assert list_record_values("person")[0]["tags"] == ["ab", "x, y"]
    assert parse_success_response(api.get("agents/it/"))["steps"][0]["values"] == {"tags": ["x, y", "b"]}


@pytest.mark.parametrize(
    ("triggers", "step"),
    [
        (ON_WON, {"type": "stop"}),
        (ON_DEAL, SET_WON),
        (ON_DEAL, build_if_step("record.stage")),
        ([ON_WON[0] | {"conditions": None}], build_if_step("input.values.stage")),
        (ON_DEAL, {"type": "update_record", "values": {"stage": '{stage | default:"Won"}'}}),
        (ON_DEAL, {"type": "code", "source": 'record["stage"] == "Won"'}),
        (
            ON_DEMAND,
            {
                "type": "find_records",
                "record_type": "task",
                "conditions": build_conditions("deal.stage", "is", "Won"),
            },
        ),
    ],
)
def test_removal_of_used_option_is_rejected_with_agent_name(scenario, api, triggers, step):
    scenario.create_agent(triggers, [step], name="Kickoff")

    response = patch_field(api, options=["Lost"])

    assert response.status_code == 400
    assert "“Kickoff”" in response.json()["fields.0.options"][0]
    assert patch_field(api, options=["Won"]).status_code == 200


def test_rename_updates_view_rule_that_follows_two_links(api):
    path = "deal.organization.tier"
    parse_success_response(patch_field(api, "organization", "tier", type="select", options=["Gold"]))
    body = {"name": "Top", "type": "task", "conditions": build_conditions(path, "is", "Gold")}
    view = parse_success_response(api.post("saved-views/", body))

    parse_success_response(patch_field(api, "organization", "tier", rename_options={"Gold": "Premium"}))

    renamed_view = parse_success_response(api.get(f"saved-views/{view['id']}/"))
    assert renamed_view["conditions"] == build_conditions(path, "is", "Premium")


def test_removal_of_used_option_is_rejected_with_shared_view_and_rollup_names(api):
    conditions = build_conditions("stage", "is", "Won")
    for name, shared in {"Team wins": True, "My wins": False}.items():
        api.post("saved-views/", {"name": name, "type": "deal", "conditions": conditions, "shared": shared})
    rollup = {"type": "rollup", "source": "deal.organization", "aggregate": "count", "conditions": conditions}
    parse_success_response(patch_field(api, "organization", "wins", **rollup))

    [message] = patch_field(api, options=["Lost"]).json()["fields.0.options"]

    assert "the shared view “Team wins” and the roll-up field “Organization: Wins”." in message
    assert patch_field(api, options=["Won"]).status_code == 200


@pytest.mark.parametrize(
    "step",
    [build_if_step("record.stage", "contains"), {"type": "code", "source": 'record["stage"] == "Won"'}],
)
def test_rename_is_rolled_back_if_agent_cannot_be_migrated(scenario, api, list_record_values, step):
    scenario.create_record("deal", "Big", stage="Won")
    scenario.create_agent(ON_DEAL, [SET_WON, step], name="Kickoff")

    assert "“Kickoff”" in rename_won(api).json()["fields.0.options"][0]
    assert list_record_values("deal")[0]["stage"] == "Won"
    assert parse_success_response(api.get("agents/it/"))["steps"][0]["values"] == {"stage": "Won"}


@pytest.mark.parametrize("renames", [{"Won": "lost"}, {"Absent": "New"}, {"Won": "Same", "Lost": "same"}])
def test_invalid_rename_is_rejected(api, renames):
    assert "fields.0.rename_options" in patch_field(api, rename_options=renames).json()


def test_field_page_renames_option(page_client, post_record, list_record_values):
    post_record("deal", name="Big", stage="Won")
    url = "/admin/record-types/deal/fields/stage/"
    form = {"label": "Stage", "type": "select", "options": "Won\r\nLost", "new_option_name": "Signed"}

    assert "Choose the option to rename." in page_client.post(url, form).text
    page_client.post(url, form | {"rename_options": "Won"})

    assert (get_stage_options(), list_record_values("deal")[0]["stage"]) == (["Signed", "Lost"], "Signed")
