"""A trigger in plain English."""

from datetime import tzinfo

from django.utils import timezone

from agents.descriptions.labels import LabelResolver, format_bracketed_path
from agents.document import triggers as t
from agents.schedules import descriptions as schedule_words
from agents.schedules.schema import Schedule
from agents.schedules.wall_clock import parse_timestamp
from common.text import add_article, format_count, format_duration, join_with_conjunction
from crm.workspace.models import Member


def describe_trigger(labels: LabelResolver, trigger: t.AnyTrigger, run_as: Member) -> str:
    match trigger:
        case t.ScheduleTrigger():
            description = _describe_schedule(trigger.schedule, trigger.get_zone(run_as))
            description += f", {trigger.timezone} time" if trigger.timezone else ""
            return (
                f"{description}, {_describe_sweep(labels, trigger.records)}"
                if trigger.records
                else description
            )
        case t.RecordTrigger():
            return _describe_record_trigger(labels, trigger)
        case t.WebhookTrigger() | t.EmailTrigger():
            return _describe_delivery_trigger(labels, trigger)
        case t.RunTrigger():
            names = join_with_conjunction(
                (f"“{labels.agent_names.get(slug, slug)}”" for slug in trigger.agents), "or"
            )
            return f"When a run of {names or 'any other agent'} fails"
        case t.OnDemandTrigger():
            record_description = (
                f"{labels.get_type_label(trigger.record_type)} records" if trigger.record_type else "records"
            )
            return f"On demand, for selected {record_description}"
    return "When another agent or the API calls it"


def _describe_sweep(labels: LabelResolver, sweep: t.SweepConfig) -> str:
    type_label = labels.get_type_label(sweep.type)
    if sweep.ids:
        return f"for {format_count(len(sweep.ids), f'attached {type_label} records')}"
    return f"for each {type_label}{labels.describe_rules(sweep.conditions, sweep.type, ' where ')}"


def _describe_record_trigger(labels: LabelResolver, trigger: t.RecordTrigger) -> str:
    type_label = add_article(labels.get_type_label(trigger.record_type))
    spaces = labels.workspace.space_by_key
    watched_fields = join_with_conjunction(
        (labels.get_field_label(trigger.record_type, key) for key in trigger.fields), "or"
    )
    source = t.SOURCES.get(trigger.source or "", trigger.source)
    parts = [
        f"When {watched_fields} changes on {type_label}"
        if watched_fields
        else f"When {type_label} is {trigger.event}",
        trigger.spaces
        and f" in {join_with_conjunction((str(spaces.get(key, key)) for key in trigger.spaces), 'or')}",
        source and f" by {source[0].lower()}{source[1:]}",
        trigger.integration and f" through {trigger.integration}",
        labels.describe_rules(trigger.conditions, trigger.record_type, ", if "),
        trigger.debounce_seconds and f", after {format_duration(trigger.debounce_seconds)} of quiet",
    ]
    return "".join(part for part in parts if isinstance(part, str))


def _describe_delivery_trigger(labels: LabelResolver, trigger: t.DeliveryTrigger) -> str:
    if isinstance(trigger, t.EmailTrigger):
        text = f"When an email arrives in “{trigger.mailbox}”"
    else:
        text = f"When “{labels.webhook_names.get(trigger.webhook, trigger.webhook)}” receives data"
    text += f", for each of {format_bracketed_path(trigger.split)}" if trigger.split else ""
    text += labels.describe_rules(trigger.conditions, None, ", if ")
    if lookup := trigger.lookup:
        field_label = labels.get_field_label(lookup.record_type, lookup.by)
        type_label = labels.get_type_label(lookup.record_type)
        text += f", on the {type_label} whose {field_label} is {format_bracketed_path(lookup.path)}"
    return text


def _describe_schedule(schedule: Schedule, zone: tzinfo) -> str:
    """A start that has passed says nothing about when the agent runs from now on."""
    has_started = schedule.start and parse_timestamp(schedule.start, zone) <= timezone.now().timestamp()
    if has_started and not schedule_words.depends_on_start(schedule):
        schedule = schedule.model_copy(update={"start": None})
    return schedule_words.describe_schedule(schedule, zone)
