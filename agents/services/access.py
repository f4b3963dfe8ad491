"""Whether what an agent names still exists and its member may use it, and notifying the member when not.

Enforcement is at the point of use: the router calls `WebhookAccess.is_authorized`, and steps check secrets,
channels and callables themselves.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from django.db.models import Model, QuerySet
from django.urls import reverse

from agents.compiled import CompiledAgent, get_compiled_agent
from agents.document import AgentDocument
from agents.document.field_references import iter_field_usages
from agents.document.resource_references import collect_resource_names, uses_default_model
from agents.document.triggers import EmailTrigger, RecordTrigger, WebhookTrigger
from agents.document_cache import attach_documents, get_current_document
from agents.models import AccessProblem, Agent, Trigger, WebhookGrant
from agents.permissions import can_call_agent, find_callers, get_callee_slugs
from agents.placeholders import list_placeholder_paths
from agents.services.member_pools import find_pool_problems
from agents.validation.integrations import find_operation_problems
from common.db.encrypted_fields import EncryptedTextField
from common.db.versioned_cache import cache_by_revision, invalidate_cache, snapshot_revisions
from crm.mail.models import Mailbox
from crm.workspace.cache import get_workspace_cache
from crm.workspace.dependency_index import RESOURCE_KINDS, ResourceKind
from crm.workspace.models import Member
from crm.workspace.models.access_lists import AccessListModel
from crm.workspace.services import notifications
from webhooks.models import Webhook

# The cache key that is invalidated when any webhook's access list changes.
WEBHOOK_ACCESS = "webhook access"
# Kinds that `_check_resources` skips: their rows are never deleted, or they stop a trigger, not a step.
_SEPARATELY_CHECKED_KINDS = ("member", "space", "webhook")


class WebhookAccess:
    """A snapshot of which agents may receive the deliveries of the webhooks that `triggers` name."""

    def __init__(self, triggers: QuerySet[Trigger]) -> None:
        webhooks = Webhook.objects.filter(pk__in=triggers.values("webhook_id"))
        self.webhooks = (
            webhooks.only("made_by", "shared_with_all", "mailbox")
            .prefetch_related("shared_with", "mailbox__shared_with")
            .in_bulk()
        )
        self.members = get_workspace_cache().members
        self.grants = set(WebhookGrant.objects.values_list("agent", "webhook", "member"))

    def is_authorized(self, agent: Agent, webhook_id: int | None) -> bool:
        webhook = self.webhooks.get(webhook_id)
        if webhook is None:
            return False
        member = self.members[agent.run_as_id]
        return webhook.is_usable_by(member) or (agent.pk, webhook.pk, member.pk) in self.grants


@cache_by_revision("agents", "members", WEBHOOK_ACCESS)
def load_webhook_access() -> WebhookAccess:
    return WebhookAccess(Trigger.objects.all())


def update_webhook_grants(*, agent: Agent, document: AgentDocument, previous: AgentDocument | None) -> None:
    """`document` passed validation, and has replaced `previous`."""
    slugs = _get_webhook_slugs(document)
    agent.webhook_grants.exclude(webhook__slug__in=slugs, member=agent.run_as).delete()
    kept_slugs = _get_webhook_slugs(previous) if previous and previous.run_as == document.run_as else set()
    # Validation lets only an admin attach a webhook that the agent's member may not use.
    usable_webhooks = Webhook.objects.usable_by(agent.run_as).values("pk")
    for webhook in Webhook.objects.filter(slug__in=slugs - kept_slugs).exclude(pk__in=usable_webhooks):
        WebhookGrant.objects.get_or_create(agent=agent, webhook=webhook, member=agent.run_as)


def list_affected_agents(
    *, agent: Agent, document: AgentDocument, previous: AgentDocument | None
) -> list[Agent]:
    """Return the agents whose access problems may have changed now that `document` has replaced `previous`."""
    return [agent, *find_callers(agent)] if _changes_callers(document, previous) else [agent]


def review_workspace_access() -> None:
    """Review every agent after a member, secret, channel or webhook changed."""
    _delete_redundant_grants()
    review_access(list(Agent.objects.all()))


def review_flagged_agents() -> None:
    """Review the agents that have a problem, which a new resource may have resolved."""
    if agents := list(Agent.objects.filter(pk__in=AccessProblem.objects.values("agent"))):
        review_access(agents)


def review_webhook_access() -> None:
    invalidate_cache(WEBHOOK_ACCESS)
    review_workspace_access()


def review_access(agents: Sequence[Agent]) -> None:
    """Store the current access problems of `agents`, and notify their members of the new ones."""
    checker = _AccessChecker(agents)
    stored_problems = set(AccessProblem.objects.values_list("agent", "message"))
    agent_ids_with_problems = {agent_id for agent_id, _ in stored_problems}
    with snapshot_revisions():
        problems_by_agent = {
            agent: list(dict.fromkeys(checker.find_problems(agent, document)))
            for agent, document in attach_documents(agents)
        }
    for agent, messages in problems_by_agent.items():
        if agent.pk in agent_ids_with_problems:
            agent.access_problems.exclude(message__in=messages).delete()
        new_messages = [message for message in messages if (agent.pk, message) not in stored_problems]
        if new_messages:
            _report_problems(agent, new_messages)


def _changes_callers(document: AgentDocument, previous: AgentDocument | None) -> bool:
    if previous is None or not (document.callable_trigger or previous.callable_trigger):
        return False
    return (document.callable_trigger, document.run_as) != (previous.callable_trigger, previous.run_as)


def _delete_redundant_grants() -> None:
    """Once a member is on a webhook's list, the list alone decides, so that removal from it takes effect."""
    for grant in WebhookGrant.objects.select_related("webhook", "member"):
        if grant.webhook.is_usable_by(grant.member):
            grant.delete()


def _report_problems(agent: Agent, messages: list[str]) -> None:
    problems = [AccessProblem(agent=agent, message=message) for message in messages]
    AccessProblem.objects.bulk_create(problems, ignore_conflicts=True)
    link = reverse("admin:agents_agent_change", args=[agent.slug])
    notifications.send_notifications(
        [agent.run_as], f"“{agent}” cannot run as configured", "\n".join(messages), link=link
    )


def _get_webhook_slugs(document: AgentDocument) -> set[str]:
    return {trigger.webhook for trigger in document.triggers if isinstance(trigger, WebhookTrigger)}


def _get_mailbox_names(document: AgentDocument) -> set[str]:
    return {trigger.mailbox for trigger in document.triggers if isinstance(trigger, EmailTrigger)}


class _AccessChecker:
    """Loads each kind of resource at most once, whatever the number of agents."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self.workspace = get_workspace_cache()
        self.triggers = Trigger.objects.filter(kind="webhook", agent__in=agents)
        self.load_rows = cache(_load_rows)

    @cached_property
    def webhook_access(self) -> WebhookAccess:
        return WebhookAccess(self.triggers)

    @cached_property
    def webhook_ids(self) -> dict[tuple[int, str], int | None]:
        return {(row.agent_id, row.key): row.webhook_id for row in self.triggers}

    def find_problems(self, agent: Agent, document: AgentDocument) -> Iterator[str]:
        member = self.workspace.members[agent.run_as_id]
        for trigger in document.triggers:
            if isinstance(trigger, WebhookTrigger) and trigger.enabled:
                yield from self._check_webhook(agent, trigger, member)
            elif isinstance(trigger, RecordTrigger) and trigger.enabled:
                yield from self._check_spaces(trigger.spaces, member)
            elif isinstance(trigger, EmailTrigger) and trigger.enabled:
                yield from self._check_imap_url(trigger.mailbox)
        compiled_agent = get_compiled_agent(agent.version_id)
        yield from self._check_resources(compiled_agent, member)
        yield from find_pool_problems(document, self.workspace)
        yield from find_operation_problems(document)
        yield from compiled_agent.get_or_analyze(_list_field_problems)

    def _check_webhook(self, agent: Agent, trigger: WebhookTrigger, member: Member) -> Iterator[str]:
        slug = trigger.webhook
        webhook_id = self.webhook_ids.get((agent.pk, trigger.id))
        if webhook_id not in self.webhook_access.webhooks:
            yield f"The webhook “{slug}” was deleted, so its trigger has stopped."
        elif not self.webhook_access.is_authorized(agent, webhook_id):
            yield f"{member.username} may no longer use the webhook “{slug}”, so its trigger has stopped."

    def _check_imap_url(self, name: str) -> Iterator[str]:
        if Mailbox.objects.filter(name=name, cursor=None).exists():
            yield f"The mailbox “{name}” has no IMAP URL, so its trigger has stopped."

    def _check_spaces(self, keys: Iterable[str], member: Member) -> Iterator[str]:
        for key in keys:
            space = self.workspace.space_by_key.get(key)
            if space and not member.can_access_space(space.pk):
                yield f"{member.username} is no longer in the space “{key}”, so its records start no run."

    def _check_resources(self, compiled_agent: CompiledAgent, member: Member) -> Iterator[str]:
        document = compiled_agent.document
        for kind_key, names in compiled_agent.get_or_analyze(list_resource_names):
            kind = RESOURCE_KINDS.get(kind_key)
            if kind is None or kind_key in _SEPARATELY_CHECKED_KINDS:
                continue
            if kind.model is Agent:
                # The agents that a `run` trigger lists need not be callable.
                names = names & get_callee_slugs(document)
            for name in sorted(name for name in names if not list_placeholder_paths(name)):
                if problem := _check_resource(kind, name, self.load_rows(kind).get(name), member):
                    is_trigger_source = kind_key == "mailbox" and name in _get_mailbox_names(document)
                    effect = "its trigger has stopped" if is_trigger_source else "the steps that use it fail"
                    yield f"{problem}, so {effect}."
        if uses_default_model(document) and not self.load_rows(RESOURCE_KINDS["model"]):
            yield "No model is connected, so its AI steps fail."


def list_resource_names(document: AgentDocument) -> list[tuple[str, set[str]]]:
    return sorted(collect_resource_names([document]).items())


def _load_rows(kind: ResourceKind) -> dict[str, Model]:
    encrypted_names = [
        field.name for field in kind.model._meta.fields if isinstance(field, EncryptedTextField)
    ]
    rows = kind.model._default_manager.defer(*encrypted_names)
    if issubclass(kind.model, AccessListModel):
        rows = rows.prefetch_related("shared_with")
    return {kind.get_name(row): row for row in rows}


def _check_resource(kind: ResourceKind, name: str, row: Model | None, member: Member) -> str | None:
    noun = "callable agent" if kind.model is Agent else kind.key.replace("_", " ")
    if row is None:
        return f"The {noun} “{name}” was deleted"
    if isinstance(row, Agent) and not get_current_document(row).callable_trigger:
        return f"The agent “{row}” is no longer callable"
    if isinstance(row, Agent):
        is_usable = can_call_agent(row, get_current_document(row), member)
    else:
        is_usable = not isinstance(row, AccessListModel) or row.is_usable_by(member)
    return None if is_usable else f"{member.username} may no longer use the {noun} “{name}”"


def _list_field_problems(document: AgentDocument) -> list[str]:
    analysis = document.analyze_steps()
    if missing_types := sorted(analysis.record_types - analysis.schema.types.keys()):
        return [f"The record type “{key}” was deleted." for key in missing_types]
    return [
        f"It uses “{usage.referenced_path}”, which cannot be read. {usage.resolved.problem}"
        for node in analysis.nodes
        for usage in iter_field_usages(node, analysis.schema)
        if usage.resolved.problem
    ]
