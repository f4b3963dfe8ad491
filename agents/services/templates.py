"""Creating an agent or a draft from a template."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction

from agents.agent_templates import AgentTemplate, load_agent_templates
from agents.agent_templates.fields import ParameterForm
from agents.agent_templates.rendering import render_document
from agents.models import Agent, Draft
from agents.services.agents import lock_agent_saves, save_agent
from agents.services.drafts import create_draft
from crm.workspace.models import Member
from crm.workspace.permissions import require_builder
from webhooks.services.webhooks import create_webhook


def get_agent_templates() -> dict[str, AgentTemplate]:
    return load_agent_templates(with_email=settings.NIGHTDESK_EMAIL_IS_SET_UP)


@transaction.atomic
def create_agent_from_template(
    *, template: AgentTemplate, values: dict[str, Any], member: Member, now: datetime, enabled: bool
) -> Agent:
    """Raises ValidationError keyed by parameter name, or by a path in the document."""
    # Imports and chat proposals also acquire this lock before that of `create_webhook`.
    lock_agent_saves(None)
    document = _build_document(template, values, member)
    return save_agent(document=document | {"enabled": enabled}, member=member, now=now)


@transaction.atomic
def create_draft_from_template(
    *, template: AgentTemplate, values: dict[str, Any], member: Member, now: datetime
) -> Draft:
    return create_draft(member=member, document=_build_document(template, values, member), now=now)


def _build_document(template: AgentTemplate, values: dict[str, Any], member: Member) -> dict[str, Any]:
    """Validate `values`, apply the defaults, and create a webhook where none is chosen."""
    require_builder(member)
    if unknown_names := sorted(values.keys() - template.parameters.keys()):
        raise ValidationError(dict.fromkeys(unknown_names, "This template has no such parameter."))
    defaults = ParameterForm(template.parameters, member).get_default_values()
    form = ParameterForm(template.parameters, member, defaults | values)
    if not form.is_valid():
        raise ValidationError(form.errors.as_data())
    for name, parameter in template.parameters.items():
        if parameter.kind == "webhook" and not form.cleaned_data[name]:
            form.cleaned_data[name] = create_webhook(values=parameter.new_values, member=member).slug
    return render_document(template, form.cleaned_data)
