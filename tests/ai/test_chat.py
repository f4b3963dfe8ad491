import re

import pytest

from agents.models import Agent, Draft
from crm.workspace.models import AuditEntry
from runs.models import Run
from tests.support.html import get_page_text
from tests.support.language_models import build_tool_call
from tests.support.steps import build_task_step, parse_success_response
from webhooks.models import Webhook

DAILY = {"kind": "schedule", "schedule": {"every": 1, "unit": "days", "at": "08:00"}}


def build_digest_document(**overrides):
    return {"name": "Digest", "triggers": [DAILY], "steps": [build_task_step("Read the news")]} | overrides


def build_new_webhook_call(new_webhook=None, *, agent=None, **overrides):
    document = {
        "name": "Ship orders",
        "triggers": [{"kind": "webhook", "webhook": ""}],
        "steps": [build_task_step("Ship {body.id}")],
    }
    return build_tool_call(
        "draft_agent",
        document=document | overrides,
        agent=agent,
        new_webhook=new_webhook or {"name": "Orders"},
    )


@pytest.fixture
def start_scripted_chat(model, api):
    """Return a function that scripts `calls` in a new chat and returns the chat's path and proposal ids."""

    def start_chat(*calls, client=api):
        model.script_turns(*calls, "Here you are.")
        chat_data = parse_success_response(client.post("chats/", {"text": "Help me."}))
        assert chat_data["entries"][-1]["text"] == "Here you are."
        proposals = [entry["id"] for entry in chat_data["entries"] if entry["kind"] in ("agent", "run")]
        return f"chats/{chat_data['id']}/", proposals

    return start_chat


def get_chat_page_path(path):
    return f"/admin/{path.replace('chats', 'chat')}"


def test_draft_is_validated_and_saved_only_on_confirmation(start_scripted_chat, model, api, page_client):
    invalid_document = build_digest_document(steps=[build_task_step("x", record_type="gadget")])
    drafts = [
        build_tool_call("draft_agent", document=document)
        for document in (
            invalid_document,
            build_digest_document(),
            build_digest_document(enabled=True, credits=3),
        )
    ]
    path, [superseded_proposal, proposal] = start_scripted_chat(*drafts)

    assert "steps.0.record_type" in model.tool_results[0]["error"] and not Agent.objects.exists()
    assert "Next: " in get_page_text(page_client.get(get_chat_page_path(path)))
    assert api.post(f"{path}confirm/", {"entry": superseded_proposal}).status_code == 400
    for _ in range(2):
        parse_success_response(api.post(f"{path}confirm/", {"entry": proposal, "enabled": True}))
    assert [
        (agent["enabled"], agent["credits"])
        for agent in parse_success_response(api.get("agents/"))["results"]
    ] == [(True, 3)]
    parse_success_response(api.post(f"{path}messages/", {"text": "Thanks."}))
    assert b"confirmed this proposal" in model.received[-1].body


def test_edit_preserves_enabled_state_and_rejects_stale_proposal(
    start_scripted_chat, model, api, page_client
):
    parse_success_response(api.post("agents/", build_digest_document(enabled=True)))
    edit = build_tool_call("draft_agent", agent="digest", document=build_digest_document(credits=5))
    first_path, [first_proposal] = start_scripted_chat(build_tool_call("read_agent", agent="digest"), edit)
    assert model.tool_results[0]["steps"][0]["values"] == {"name": "Read the news"}
    second_path, [second_proposal] = start_scripted_chat(
        build_tool_call("draft_agent", agent="digest", document=build_digest_document(credits=7))
    )
    page_client.post(f"{get_chat_page_path(second_path)}{second_proposal}/", {"choice": "form"})
    assert (
        Draft.objects.get().document["credits"],
        parse_success_response(api.get("agents/digest/"))["credits"],
    ) == (7, 1)

    parse_success_response(api.post(f"{first_path}confirm/", {"entry": first_proposal}))

    assert (
        "has been changed" in api.post(f"{second_path}confirm/", {"entry": second_proposal}).content.decode()
    )
    assert "can no longer be saved" in get_page_text(page_client.get(get_chat_page_path(second_path)))
    saved = parse_success_response(api.get("agents/digest/"))
    assert (saved["credits"], saved["enabled"]) == (5, True)


def test_proposed_edit_shows_diff_and_conflicts(start_scripted_chat, api, page_client):
    parse_success_response(api.post("agents/", build_digest_document(budget=10)))
    on_tasks = [{"kind": "record", "record_type": "task", "event": "created"}]
    parse_success_response(
        api.post("agents/", build_digest_document(name="Chaser", triggers=on_tasks, steps=[{"type": "stop"}]))
    )

    path, _ = start_scripted_chat(
        build_tool_call("read_agent", agent="digest"),
        build_tool_call("draft_agent", agent="digest", document=build_digest_document(daily_limit=5)),
    )

    page = page_client.get(get_chat_page_path(path))
    assert "<del>10</del>" in page.text and "<ins>5</ins>" in page.text
    assert "Looked at the agent “digest”" in get_page_text(page) and "can start “Chaser”" in get_page_text(
        page
    )


def test_run_proposal_confirmed_twice_creates_one_run(
    start_scripted_chat, model, api, page_client, post_record, run_until_idle
):
    steps = [{"type": "set", "values": {"greeting": "Hello {record.name}"}}]
    parse_success_response(
        api.post(
            "agents/",
            build_digest_document(triggers=[{"kind": "on_demand", "record_type": "lead"}], steps=steps),
        )
    )
    lead = post_record("lead", name="Ada")
    path, [proposal] = start_scripted_chat(
        build_tool_call("run_agent", agent="digest"),
        build_tool_call("run_agent", agent="digest", records=[lead]),
    )
    assert "Choose one" in model.tool_results[0]["error"] and not Run.objects.exists()

    for _ in range(2):
        parse_success_response(api.post(f"{path}confirm/", {"entry": proposal}))
    run_until_idle()

    assert Run.objects.count() == 1 and "Hello Ada" in get_page_text(
        page_client.get(get_chat_page_path(path))
    )


def test_chat_tools_are_limited_to_member_permissions(
    start_scripted_chat,
    model,
    api,
    make_api_client,
    page_client,
    make_member,
    make_webhook,
    deliver_payload,
    post_record,
    run_steps,
):
    ben = make_member("ben", spaces=["eu"])
    _ = make_member("cleo", spaces=["us"])
    post_record("lead", name="Seen", space="eu"), post_record("lead", name="Classified", space="us")
    deliver_payload(make_webhook("Own", member=ben), {"sku": "A-1"})
    deliver_payload(make_webhook("Classified"), {"sku": "Classified"})
    slug = run_steps({"type": "set", "values": {"a": "Classified"}}, enabled=False).agent.slug
    calls = [
        build_tool_call("read_deliveries", webhook="own"),
        build_tool_call("find_records", record_type="lead"),
        build_tool_call("read_runs", agent=slug),
        build_tool_call("read_deliveries", webhook="classified"),
        build_tool_call("draft_agent", document=build_digest_document(run_as="admin")),
        build_tool_call("draft_agent", document=build_digest_document(), agent=slug),
        build_tool_call("run_agent", agent=slug),
        build_tool_call("perform", call={}),
    ]

    path, proposals = start_scripted_chat(calls, client=make_api_client(ben))

    deliveries, search_result, runs, *denied_results = model.tool_results
    assert (deliveries[0]["body"], search_result["count"], runs) == ({"sku": "A-1"}, 1, [])
    assert [list(result) for result in denied_results] == [["error"]] * 5 and proposals == []
    assert b"Classified" not in model.received[-1].body
    assert (api.get(path).status_code, page_client.get(get_chat_page_path(path)).status_code) == (404, 404)
    assert (
        make_api_client(make_member("vic", role="viewer")).post("chats/", {"text": "Hi"}).status_code == 403
    )


def test_provider_error_and_request_limit_add_error_entry(model, api):
    model.script_turns((500, {}, {"error": "Down"}), build_tool_call("find_records", record_type="lead"))
    chat_data = parse_success_response(api.post("chats/", {"text": "Hi"}))
    assert "status 500: Down" in chat_data["entries"][-1]["text"]
    continued_chat = parse_success_response(api.post(f"chats/{chat_data['id']}/messages/", {"text": "Again"}))
    assert "did not finish in 12" in continued_chat["entries"][-1]["text"] and len(model.received) == 13


def test_chat_without_model_shows_setup_instructions(api, page_client, make_page_client, make_member):
    assert "Connect a model" in get_page_text(page_client.get("/admin/chat/"))
    assert "An admin can connect one" in get_page_text(
        make_page_client(make_member("ben")).get("/admin/chat/")
    )
    assert "AI models page" in api.post("chats/", {"text": "Hi"}).content.decode()


def test_proposal_shows_new_webhook_and_saves_nothing(start_scripted_chat, model, page_client):
    path, _ = start_scripted_chat(
        build_new_webhook_call({"name": "Shop orders", "auth": "shopify", "wait_for_response": True})
    )

    page_text = get_page_text(page_client.get(get_chat_page_path(path)))

    assert "Saving creates the webhook “Shop orders”" in page_text and "Shopify" in page_text
    assert "When “Shop orders” receives data" in page_text
    assert "The webhook waits for a response" in model.tool_results[0]["warnings"][0]
    assert not Webhook.objects.exists() and not Agent.objects.exists()
    assert not AuditEntry.objects.filter(action="Created webhook").exists()


def test_confirming_twice_creates_one_webhook_that_starts_the_agent(
    start_scripted_chat, api, deliver_payload, run_until_idle
):
    path, [proposal] = start_scripted_chat(build_new_webhook_call())

    chats = [
        parse_success_response(api.post(f"{path}confirm/", {"entry": proposal, "enabled": True}))
        for _ in range(2)
    ]
    webhook = Webhook.objects.get()
    deliver_payload(webhook, {"id": "ORD-1"})
    run_until_idle()

    [outcome] = [entry["outcome"] for entry in chats[0]["entries"] if entry["id"] == proposal]
    assert chats[0] == chats[1] and outcome["webhook"] == {"id": webhook.pk, "slug": "orders"}
    assert [(run.agent.slug, run.status) for run in Run.objects.all()] == [("ship-orders", "succeeded")]


def test_confirmation_page_shows_secret_once_and_chat_never_has_it(
    start_scripted_chat, model, api, page_client
):
    path, [proposal] = start_scripted_chat(build_new_webhook_call())
    chat_page_path = get_chat_page_path(path)

    first_page, second_page = (
        page_client.post(f"{chat_page_path}{proposal}/", {"choice": "on"}, follow=True) for _ in range(2)
    )
    chat_json = api.post(f"{path}messages/", {"text": "What is the secret?"}).text

    webhook = Webhook.objects.get()
    assert webhook.url in first_page.text and webhook.secret in first_page.text
    assert webhook.url in second_page.text and webhook.secret not in second_page.text
    chat_html = page_client.get(chat_page_path).text
    model_request = model.received[-1].body.decode()
    assert webhook.get_absolute_url() in chat_html and "confirmed this proposal" in model_request
    for text in (chat_json, chat_html, model_request):
        assert webhook.secret not in text and webhook.token not in text


def test_new_webhook_gets_another_slug_if_its_slug_was_taken(
    start_scripted_chat, api, make_member, make_webhook
):
    path, [proposal] = start_scripted_chat(build_new_webhook_call())
    make_webhook("Orders", member=make_member("ben"))

    parse_success_response(api.post(f"{path}confirm/", {"entry": proposal}))

    [trigger] = parse_success_response(api.get("agents/ship-orders/"))["triggers"]
    assert trigger["webhook"] == "orders-2"
    assert dict(Webhook.objects.values_list("slug", "made_by__username")) == {
        "orders": "ben",
        "orders-2": "admin",
    }


def test_proposed_edit_adds_new_webhook_and_keeps_existing_one(start_scripted_chat, api, webhook):
    existing_trigger = {"kind": "webhook", "webhook": webhook.slug}
    parse_success_response(api.post("agents/", build_digest_document(triggers=[existing_trigger])))
    path, [proposal] = start_scripted_chat(
        build_new_webhook_call(
            {"name": "Refunds"}, agent="digest", triggers=[existing_trigger, {"kind": "webhook"}]
        )
    )

    parse_success_response(api.post(f"{path}confirm/", {"entry": proposal}))

    triggers = parse_success_response(api.get("agents/digest/"))["triggers"]
    assert [trigger["webhook"] for trigger in triggers] == ["orders", "refunds"]


def test_failed_save_leaves_no_webhook(start_scripted_chat, api):
    path, [proposal] = start_scripted_chat(build_new_webhook_call(steps=[]))

    response = api.post(f"{path}confirm/", {"entry": proposal, "enabled": True})

    assert response.status_code == 400 and "Add a step" in response.text
    assert not Webhook.objects.exists()
    parse_success_response(api.post(f"{path}confirm/", {"entry": proposal, "enabled": False}))
    assert Webhook.objects.get().slug == "orders"


def test_demoted_member_cannot_confirm_new_webhook(
    start_scripted_chat, api, make_member, make_api_client, make_page_client
):
    ben = make_member("ben")
    ben_api = make_api_client(ben)
    path, [proposal] = start_scripted_chat(build_new_webhook_call(), client=ben_api)
    parse_success_response(api.patch(f"members/{ben.pk}/", {"role": "editor"}))

    assert ben_api.post(f"{path}confirm/", {"entry": proposal}).status_code == 403
    assert "can no longer be saved" in get_page_text(make_page_client(ben).get(get_chat_page_path(path)))
    assert not Webhook.objects.exists()


@pytest.mark.parametrize(
    ("call", "expected_error"),
    [
        (build_new_webhook_call({"name": "Orders", "secret": "chosen"}), "secret"),
        (build_new_webhook_call({"name": "Orders", "auth": "unknown"}), "auth"),
        (build_new_webhook_call(triggers=[DAILY]), "It needs a trigger"),
        (build_new_webhook_call(triggers=7), "It needs a trigger"),
        (build_new_webhook_call(triggers=["webhook"]), "It needs a trigger"),
        (build_new_webhook_call(steps=[build_task_step("x", record_type="gadget")]), "steps.0.record_type"),
    ],
)
def test_invalid_new_webhook_call_is_reported_to_model(start_scripted_chat, model, call, expected_error):
    _, proposals = start_scripted_chat(call)

    assert expected_error in model.tool_results[0]["error"]
    assert proposals == [] and not Webhook.objects.exists()


def test_form_opens_with_new_webhook_prefilled_and_not_created(start_scripted_chat, page_client):
    path, [proposal] = start_scripted_chat(build_new_webhook_call({"name": "Orders", "auth": "github"}))

    page = page_client.post(f"{get_chat_page_path(path)}{proposal}/", {"choice": "form"}, follow=True)

    assert "Generate Webhook URL" in page.text and re.search(r'value="github"[^>]* selected', page.text)
    assert not Webhook.objects.exists()


def test_prompt_lists_only_spaces_of_member(start_scripted_chat, model, make_member, make_api_client):
    ben = make_member("ben", spaces=["emea"])
    make_member("cleo", spaces=["apac"])

    start_scripted_chat(client=make_api_client(ben))

    system_prompt = model.received[-1].json["messages"][0]["content"]
    assert '"spaces":{"emea":' in system_prompt and "apac" not in system_prompt
