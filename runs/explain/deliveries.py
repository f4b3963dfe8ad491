"""Explains why a delivery did or did not start a run, using the version and enabled state at that time."""

from dataclasses import replace
from typing import Any

from django.core.exceptions import ValidationError

from agents.document.triggers import DeliveryTrigger
from agents.models import Agent
from agents.services.access import load_webhook_access
from common.errors import format_error
from crm.workspace.models import Member
from runs.explain import results
from runs.explain.replays import apply_replays
from runs.explain.results import AgentSnapshot, Explanation, TriggerEvaluation
from runs.models import Cause, Run, RunReason
from runs.sweeps.forecast import NextEligibility
from runs.triggers.deliveries import build_condition_variables, split_delivery
from runs.triggers.registry import ActiveTrigger
from webhooks.models import Delivery, DeliveryStatus

DELIVERY_ELIGIBILITY = NextEligibility("With the next delivery, or when this one is replayed")


def explain_delivery(*, agent: Agent, delivery: Delivery, viewer: Member) -> Explanation:
    attempts = Run.objects.filter(
        agent=agent, delivery_id=delivery.pk, cause__in=[Cause.DELIVERY, Cause.REPLAY]
    )
    return apply_replays(_explain_routing(agent, delivery, viewer), attempts, viewer)


def _explain_routing(agent: Agent, delivery: Delivery, viewer: Member) -> Explanation:
    stored_runs = Run.objects.filter(agent=agent, delivery_id=delivery.pk, cause=Cause.DELIVERY).defer(
        "input", "output"
    )
    runs = {run.key.removeprefix(f"delivery:{delivery.pk}"): run for run in stored_runs}
    visible_runs = {run.pk: run for run in stored_runs.visible_to(viewer)}
    if (snapshot := results.get_agent_snapshot(agent, delivery.received_at, list(runs.values()))) is None:
        return results.explain_nonexistent_agent(agent, delivery.received_at, DELIVERY_ELIGIBILITY)
    evaluations = [
        replace(evaluation, trigger=trigger)
        for trigger in snapshot.compiled_agent.document.triggers
        if isinstance(trigger, DeliveryTrigger) and trigger.webhook == delivery.webhook.slug
        for evaluation in _evaluate_trigger(
            ActiveTrigger(agent, snapshot.compiled_agent, trigger), snapshot, delivery, runs, visible_runs
        )
    ]
    no_trigger_evaluation = TriggerEvaluation(
        "no_trigger",
        f"The agent had no trigger for the {'mailbox' if delivery.is_mail else 'webhook'} “{delivery.webhook}”.",
    )
    return Explanation(
        agent,
        delivery.received_at,
        snapshot.version,
        evaluations or [no_trigger_evaluation],
        DELIVERY_ELIGIBILITY,
    )


def _evaluate_trigger(
    active_trigger: ActiveTrigger,
    snapshot: AgentSnapshot,
    delivery: Delivery,
    runs: dict[str, Run],
    visible_runs: dict[int, Run],
) -> list[TriggerEvaluation]:
    trigger = active_trigger.trigger
    match_options = {"now": delivery.received_at, "zone": snapshot.member.zone}
    disabled_evaluation = snapshot.explain_disabled_state(trigger)
    evaluations_by_reason = dict[str | None, list[TriggerEvaluation]]()
    try:
        matcher: Any = active_trigger.matcher
        inputs = split_delivery(delivery, trigger.split)
    except ValidationError as error:
        run = runs.get("")
        run_evaluation = results.explain_run(run, visible_runs) if run and run.trigger == trigger.id else None
        return [
            run_evaluation
            or disabled_evaluation
            or TriggerEvaluation(RunReason.UNUSABLE, format_error(error))
        ]
    is_attached = active_trigger.agent.triggers.filter(webhook_id=delivery.webhook_id).exists()
    is_authorized = not is_attached or load_webhook_access().is_authorized(
        active_trigger.agent, delivery.webhook_id
    )
    for index, (key_suffix, run_input) in enumerate(inputs):
        run = runs.get(key_suffix)
        subject = build_condition_variables(run_input)
        if run and run.trigger == trigger.id:
            evaluation = results.explain_run(run, visible_runs)
        elif disabled_evaluation or (matcher and not matcher.matches_record(subject, **match_options)):
            evaluation = disabled_evaluation or TriggerEvaluation(
                "conditions", "The conditions were not met."
            )
        elif run:
            evaluation = TriggerEvaluation("other_trigger", "Another trigger took it first.")
        elif not is_authorized:
            evaluation = results.explain_revoked_webhook(snapshot.member)
        elif delivery.status == DeliveryStatus.HELD:
            evaluation = TriggerEvaluation(
                "pending",
                "Everything fits. The delivery is held until its webhook is resumed.",
                is_pending=True,
            )
        else:
            evaluation = results.explain_missing_run(delivery)
        if (
            len(reason_group := evaluations_by_reason.setdefault(evaluation.reason, []))
            < results.ITEMS_PER_REASON
        ):
            rules = matcher.explain_match(subject, **match_options) if matcher else []
            reason_group.append(replace(evaluation, rules=rules, item=index if key_suffix else None))
    evaluations = sorted(
        (evaluation for reason_group in evaluations_by_reason.values() for evaluation in reason_group),
        key=lambda evaluation: evaluation.item or 0,
    )
    return evaluations or [
        disabled_evaluation or TriggerEvaluation("no_items", f"The list at “{trigger.split}” was empty.")
    ]
