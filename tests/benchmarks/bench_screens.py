"""Pages and API lists over 1,000 agents, 1,000,000 runs in 90 days and the last 30 days' deliveries."""

import os
from datetime import timedelta
from functools import partial

import django

from tests.benchmarks.harness import measure_median_ms, report_metric, scale_count

AGENT_COUNT = scale_count(1000, minimum=10)
RUN_COUNT = scale_count(1_000_000)
ITERATION_COUNT = scale_count(10_000)


def seed_database() -> None:
    """The admin has half the runs. The member sees nearly all the others and half the deliveries."""
    from django.utils import timezone

    from crm.workspace.models import Member, Space
    from tests.support.history import seed_agents, seed_deliveries, seed_journal, seed_runs
    from webhooks.models import Webhook

    Space.objects.create(key="eu", name="EU")
    admin = Member.objects.create(username="admin", role="admin")
    now = timezone.now()
    member = Member.objects.create(username="member")
    agents = seed_agents(1, member=admin, now=now) + seed_agents(
        AGENT_COUNT - 1, member=member, now=now, start_index=1
    )
    webhooks = [
        Webhook.objects.create(
            name=owner.username, slug=owner.username, token_digest=owner.username, made_by=owner
        )
        for owner in (admin, member)
    ]
    seed_deliveries(RUN_COUNT // 3, webhooks=webhooks, now=now)
    seed_runs(RUN_COUNT, agents=agents, now=now)
    seed_journal(agents[1].runs.latest("pk"), ITERATION_COUNT)


def build_paths() -> dict[str, str]:
    from django.utils import timezone

    from agents.models import Agent
    from webhooks.models import Webhook

    busy_agent, other_agent, *_, idle_agent = Agent.objects.order_by("pk")
    webhook = Webhook.objects.latest("pk").pk
    runs = ["", "?status=failed", "?status=succeeded", "?cause=click", "?cause=slot", "?reason=loop"]
    runs += [f"?agent={busy_agent.slug}", f"?agent={idle_agent.slug}", "?status=succeeded&cause=click"]
    page_queries = [
        "?o=4",
        "?o=4&status=failed",
        "?q=5",
        "?q=absent",
        f"?agent={busy_agent.slug}&cause=click",
    ]
    for days_ago in 1, 30, 45, 60, 89:
        timestamp = f"{timezone.now() - timedelta(days=days_ago):%Y-%m-%dT%H:%M}"
        page_queries += [f"?since={timestamp}", f"?until={timestamp}"]
    deliveries = ["", "?status=failed", f"?webhook={webhook}"]
    return {
        "Home": "/admin/",
        "Agent list": "/admin/agents/",
        "Agent list, searched": "/admin/agents/?q=agent+9",
        "The page of an agent with half the runs": f"/admin/agents/{busy_agent.slug}/",
        "Its step counts": f"/admin/agents/{busy_agent.slug}/step-counts/",
        "Step counts with a large journal": f"/admin/agents/{other_agent.slug}/step-counts/",
        f"A run with {ITERATION_COUNT:,} journal rows": f"/admin/runs/{other_agent.runs.latest('pk').pk}/",
        "The page of a webhook": f"/admin/webhooks/{webhook}/",
        **{f"Page runs/{query}": f"/admin/runs/{query}" for query in runs + page_queries},
        **{f"Page usage/{query}": f"/admin/usage/{query}" for query in ["", "?o=-3", "?q=agent+9"]},
        **{f"API runs/{query}": f"/api/v1/runs/{query}" for query in runs},
        **{f"API deliveries/{query}": f"/api/v1/deliveries/{query}" for query in deliveries},
    }


def measure_requests() -> None:
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from config.server.gc_tuning import freeze_gc, raise_gc_thresholds
    from crm.workspace.models import Member
    from crm.workspace.services.api_keys import issue_key

    raise_gc_thresholds()
    freeze_gc()
    for member in Member.objects.order_by("pk"):
        client = Client(headers={"Authorization": f"Bearer {issue_key(member=member, name='Benchmark')}"})
        client.force_login(member)
        for name, path in build_paths().items():
            with CaptureQueriesContext(connection) as queries:
                assert client.get(path).status_code == 200, path
            description = f"{name} ({member.username}; {len(queries)} queries)"
            report_metric(description, measure_median_ms(partial(client.get, path), sample_count=3), "ms")


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.test.utils import setup_databases, teardown_databases

    databases = setup_databases(verbosity=0, interactive=False, serialized_aliases=set())
    try:
        seed_database()
        measure_requests()
    finally:
        teardown_databases(databases, verbosity=0)
