"""Search of runs by record name and input value."""

import pytest

from runs.services import search
from tests.support.steps import ON_DEMAND, parse_success_response


def search_run_ids(api, term, **filters):
    return [
        run["id"] for run in parse_success_response(api.get("runs/", {"search": term, **filters}))["results"]
    ]


def test_search_matches_record_name(scenario, api, page_client):
    scenario.create_agent([{"kind": "on_demand", "record_type": "deal"}])
    scenario.run_agent(scenario.create_record("deal", "Équipe Tea"), scenario.create_record("deal", "Coffee"))
    tea_run, _ = scenario.list_runs()

    assert search_run_ids(api, "éQUIPE") == [tea_run.pk]
    assert page_client.get("/admin/runs/", {"q": "équipe"}).context["cl"].result_list == [tea_run]


def test_search_matches_values_of_referenced_delivery(scenario, api, webhook, deliver_payload):
    scenario.create_agent([{"kind": "webhook", "webhook": webhook.slug}])
    deliver_payload(webhook, rb'{"customer": {"names": ["Zo\u00eb"]}, "order": 770123}')
    deliver_payload(webhook, {"customer": "Ada", "order": 7701234})
    scenario.run_until_idle()
    run, _ = scenario.list_runs()

    assert search_run_ids(api, "zoë") == search_run_ids(api, "770123") == [run.pk]
    assert search_run_ids(api, "customer") == search_run_ids(api, "%") == []


def test_search_distinguishes_values_from_keys_and_punctuation(scenario, api, webhook, deliver_payload):
    scenario.create_agent([{"kind": "webhook", "webhook": webhook.slug}])
    deliver_payload(webhook, {"teapot": [4410, ", green"], "code": "INV-44105"})
    deliver_payload(webhook, {"teapot": "Large TEAPOT", "code": "INV-4410"})
    scenario.run_until_idle()
    first_run, second_run = scenario.list_runs()

    assert search_run_ids(api, "teapot") == [second_run.pk]
    assert search_run_ids(api, "4410") == [second_run.pk, first_run.pk]
    assert search_run_ids(api, "[4410") == search_run_ids(api, "4410,") == []


def test_search_finds_number_after_longer_number_that_contains_it(scenario, api, webhook, deliver_payload):
    scenario.create_agent([{"kind": "webhook", "webhook": webhook.slug}])
    deliver_payload(webhook, {"codes": "977310, 773109, 77310"})
    deliver_payload(webhook, {"codes": "977310, 773109"})
    scenario.run_until_idle()
    run, _ = scenario.list_runs()

    assert search_run_ids(api, "77310") == [run.pk]


def test_search_ignores_input_hidden_from_approver(scenario, make_member, make_api_client):
    make_member("bea", spaces=["eu"])
    approver_api = make_api_client(make_member("uma", spaces=["us"]))
    scenario.create_agent(ON_DEMAND, [{"type": "approval", "approvers": ["uma"]}])
    scenario.run_agent(input={"salary": "confidential"})

    assert len(approver_api.get("runs/").json()["results"]) == 1
    assert search_run_ids(approver_api, "confidential") == []


@pytest.mark.parametrize(
    "limits",
    [{"MAX_SEARCHED_RUNS": 2}, {"MAX_SEARCHED_INPUT_SIZE": 1, "take_first_batch": lambda runs, _: runs[:2]}],
    ids=["count", "size"],
)
def test_search_reports_cutoff_from_which_until_continues(scenario, api, page_client, monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(search, name, value)
    scenario.create_agent(ON_DEMAND)
    for _ in range(3):
        scenario.advance_clock(minutes=1)
        scenario.run_agent(input={"name": "Ada"})
    oldest_run = scenario.list_runs()[0]

    response = api.get("runs/", {"search": "ada"})

    assert len(response.json()["results"]) == 2
    assert search_run_ids(api, "ada", until=response["Search-Cutoff"]) == [oldest_run.pk]
    assert oldest_run.pk in search_run_ids(api, oldest_run.pk)
    assert "The search stopped at" in page_client.get("/admin/runs/", {"q": "ada"}).text
