"""The part of the manual that each admin page, step type and trigger kind links to."""

from fnmatch import fnmatchcase

from django.urls import reverse

# Keyed by a glob on the start of the path under /admin/. The first match applies.
PAGE_TARGETS = {
    "agents/drafts/*/triggers/": "agents.md#triggers",
    "agents/drafts/*/steps/": "steps.md",
    "agents/drafts/*/limits/": "limits.md",
    "agents/drafts/*/review/": "explain.md#dry-run",
    "agents/drafts/": "agents.md#the-form",
    "agents/export/": "versions.md#agents-as-code",
    "agents/apply/": "versions.md#agents-as-code",
    "agents/*/versions/": "versions.md",
    "agents/*/dry-run/": "explain.md#dry-run",
    "agents/*/backtest/": "explain.md#backtest",
    "agents/*/why/": "explain.md#why-didnt-it-run",
    "agents/*/held/": "limits.md#the-flood-brake",
    "*/undo/": "undo.md",
    "agents/": "runs.md#agents",
    "api-keys/": "access.md#api-keys",
    "approvals/": "notifications.md#approvals",
    "audit/": "access.md#audit-trail",
    "business-calendars/": "waiting.md#business-time",
    "channels/": "notifications.md#chat-channels",
    "chat/": "ai.md#the-chat",
    "connections/": "crms.md",
    "credentials/": "oauth.md",
    "deliveries/": "webhooks.md#delivery-history",
    "identity-providers/": "sign-in.md#single-sign-on",
    "imports/": "import.md",
    "inbox/": "notifications.md#the-inbox",
    "integrations/": "integrations.md",
    "jobs/": "tables.md#jobs",
    "mailboxes/": "email.md#mailboxes",
    "members/*/invite/": "sign-in.md#invitations",
    "members/*/deactivate/": "teams.md#when-someone-leaves",
    "members/": "access.md#members",
    "messages/": "incoming-mail.md#received-mail",
    "models/": "ai.md#connecting-a-model",
    "periodic-tasks/": "operations.md#periodic-tasks",
    "profile/": "access.md#members",
    "record-types/": "records.md#types-and-fields",
    "records/": "tables.md#a-records-page",
    "rejections/": "webhooks.md#responses",
    "routing-failures/": "operations.md#set-aside-events",
    "runs/": "runs.md#the-run-page",
    "secrets/": "http.md#secrets",
    "sign-in/": "sign-in.md",
    "spaces/": "access.md#roles-and-spaces",
    "suppressions/": "email.md#unsubscribing",
    "tables/*/merge/": "records.md#merging-duplicates",
    "tables/": "tables.md",
    "teams/": "teams.md#teams",
    "templates/": "examples.md",
    "usage/": "limits.md#credits",
    "variables/": "variables.md#variables",
    "views/": "tables.md#finding-records",
    "webhooks/*/shape/": "webhooks.md#shapes",
    "webhooks/": "webhooks.md",
    "why/": "explain.md#why-didnt-it-run",
}

WIZARD_TARGETS = {
    "trigger": {
        "record": "record-triggers.md",
        "schedule": "schedules.md",
        "webhook": "webhooks.md#what-an-agent-gets",
        "email": "incoming-mail.md",
        "on_demand": "tables.md#acting-on-many-records",
        "run": "notifications.md#when-an-agent-fails",
        "callable": "steps.md#callables",
    },
    "step": {
        "action": "integrations.md#the-action-step",
        "ai": "ai.md#the-ai-step",
        "approval": "notifications.md#approvals",
        "assign": "teams.md#assigning-in-turn",
        "call": "steps.md#callables",
        "code": "steps.md#code",
        "create_record": "steps.md#writing-records",
        "delete_record": "steps.md#writing-records",
        "email": "email.md#the-step",
        "fail": "flow.md#stop-and-fail",
        "find_records": "steps.md#finding-records",
        "for_each": "flow.md#loops",
        "http": "http.md",
        "if": "flow.md#if",
        "merge_records": "records.md#merging-duplicates",
        "notify": "notifications.md#notifying",
        "respond": "webhooks.md#waiting-for-a-response",
        "set": "flow.md#named-values",
        "set_state": "variables.md#state",
        "stop": "flow.md#stop-and-fail",
        "switch": "flow.md#switch",
        "update_record": "steps.md#writing-records",
        "upsert_record": "steps.md#writing-records",
        "wait": "waiting.md",
    },
}


def get_page_target(request_path: str) -> str:
    """Return the target for an admin page, or "" for the manual's index."""
    path = request_path.removeprefix(reverse("admin:index"))
    return next((target for pattern, target in PAGE_TARGETS.items() if fnmatchcase(path, f"{pattern}*")), "")


def build_manual_url(target: str) -> str:
    return reverse("admin:manual") + target
