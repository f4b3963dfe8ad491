"""Agent validation. The wizard, the API, YAML bundles and the chat all call `validate_document`."""

from datetime import datetime
from typing import Any

from django.core.exceptions import PermissionDenied
from django.utils.text import slugify

from agents.document import AgentDocument
from agents.document.agent_references import rename_agent
from agents.document.ids import generate_unique_id
from agents.document.parser import Problem, build_validation_error, parse_document
from agents.document_cache import get_current_document
from agents.editors import require_editor
from agents.models import Agent
from agents.validation.change_time_rules import check_change_time_rules
from agents.validation.control_flow import check_control_flow
from agents.validation.editors import check_editor_names, restrict_editor_change
from agents.validation.fields import check_node_fields
from agents.validation.integrations import assign_fingerprints, check_operations
from agents.validation.references import ReferenceValidator
from agents.validation.shared_values import check_shared_values
from agents.validation.waits import check_wait_conditions, remove_record_prefixes
from crm.connectors.trigger_rules import check_record_trigger
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member

# These would collide with fixed segments of page and API URLs.
RESERVED_SLUGS = frozenset({"new", "drafts", "backtest", "conflicts", "export", "apply", "import"})


def validate_document(
    data: Any, *, member: Member, now: datetime, agent: Agent | None = None
) -> AgentDocument:
    """The document as `member` would save it, with slug, ids and run_as filled in. Writes nothing.

    Raises ValidationError keyed by dotted path, or PermissionDenied.
    """
    require_editor(member, agent)
    previous = get_current_document(agent) if agent else None
    document = parse_document(data, previous)
    run_as = _resolve_run_as(document, member, agent)
    document.run_as = run_as.username
    problems = _assign_slug(document, agent)
    if agent and document.slug and document.slug != agent.slug:
        data = document.to_json()
        # A recursive agent follows its own rename.
        if rename_agent(data, agent.slug, document.slug):
            document = AgentDocument.model_validate(data)
    if agent and previous and not agent.is_managed_by(member):
        restrict_editor_change(document, previous, agent=agent, member=member, run_as=run_as)
    problems += check_editor_names(document)
    problems += _check_has_steps(document, agent)
    reference_validator = ReferenceValidator(document, previous, editor=member, run_as=run_as, now=now)
    analysis = document.analyze_steps()
    if document.exit_when:
        remove_record_prefixes(document.exit_when, analysis.schema)
    for node in analysis.nodes:
        problems += [*reference_validator.check_node(node), *check_node_fields(node, analysis.schema)]
        problems += check_operations(node, run_as)
        problems += check_wait_conditions(document, node, analysis.schema)
        problems += check_change_time_rules(node, analysis.schema)
    problems += check_control_flow(analysis.nodes, analysis.schema)
    problems += check_shared_values(analysis, previous)
    problems += _check_crm_triggers(document)
    if problems:
        raise build_validation_error(problems)
    assign_fingerprints(document, previous, run_as)
    return document


def generate_slug(name: str) -> str:
    return slugify(name)[:90].strip("-") or "agent"


def _check_has_steps(document: AgentDocument, agent: Agent | None) -> list[Problem]:
    """A callable needs no steps, because its trigger computes the output. An agent already on without any may be saved."""
    is_already_empty = agent and agent.enabled and not get_current_document(agent).steps
    if document.enabled and not (document.steps or document.callable_trigger or is_already_empty):
        return [("steps", "Add a step before switching this agent on.")]
    return []


def _check_crm_triggers(document: AgentDocument) -> list[Problem]:
    """Report triggers restricted to a CRM source whose event the CRM never reports."""
    return [
        (f"triggers.{index}.{'event' if advice.event else 'record_type'}", advice.message)
        for index, trigger in enumerate(document.triggers)
        if trigger.kind == "record"
        and (trigger.source == "sync" or trigger.integration)
        and (advice := check_record_trigger(trigger.record_type, trigger.event))
    ]


def _resolve_run_as(document: AgentDocument, member: Member, agent: Agent | None) -> Member:
    # An edit that omits `run_as` keeps it; otherwise an admin's edit would silently widen the agent's access.
    username = document.run_as or (agent.run_as if agent else member).username
    if username != (agent.run_as if agent else member).username and not member.is_admin:
        raise PermissionDenied("Only an admin can make an agent run as someone else (run_as).")
    run_as = get_workspace_cache().by_username.get(username)
    if run_as is None:
        raise build_validation_error([("run_as", f"There is no member “{username}”.")])
    if document.enabled and not run_as.is_active:
        raise build_validation_error(
            [("run_as", f"{run_as} is deactivated. Pick another member to switch this agent on.")]
        )
    return run_as


def _assign_slug(document: AgentDocument, agent: Agent | None) -> list[Problem]:
    if agent and document.slug in (None, agent.slug):
        document.slug = agent.slug
        return []
    base_slug = document.slug or generate_slug(document.name)
    used_slugs = RESERVED_SLUGS.union(
        Agent.objects.filter(slug__startswith=base_slug).values_list("slug", flat=True)
    )
    if document.slug in used_slugs:
        return [("slug", f"The short name “{document.slug}” is taken.")]
    document.slug = generate_unique_id(base_slug, used_slugs, "-")
    return []
