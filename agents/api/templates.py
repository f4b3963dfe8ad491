from typing import Any

from django.http import Http404
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from agents.agent_templates import AgentTemplate
from agents.agent_templates.fields import ParameterForm
from agents.agent_templates.rendering import render_document
from agents.api.agents import CheckedAgent, serialize_checked_agent
from agents.models import Agent
from agents.services.templates import create_agent_from_template, get_agent_templates
from common.api.serializers import JsonValueField, StrictSerializer, get_validated_data
from crm.workspace.api.permissions import get_request_member
from crm.workspace.models import Member


class TemplateParameterSerializer(serializers.Serializer):
    name = serializers.CharField()
    kind = serializers.CharField()
    title = serializers.CharField()
    help = serializers.CharField()
    default = JsonValueField(help_text="Empty if there is none.")
    choices = serializers.ListField(child=serializers.CharField(), allow_null=True)


class AgentTemplateSerializer(serializers.Serializer):
    key = serializers.CharField()
    hint = serializers.CharField(help_text="What is left to fill in or check.")
    document = JsonValueField(help_text="An agent document with the parameters' defaults. It may have gaps.")
    parameters = TemplateParameterSerializer(many=True)
    superseded_by = serializers.CharField(
        allow_null=True, help_text="The key that the gallery shows instead."
    )


class TemplateUseSerializer(StrictSerializer):
    parameters = serializers.DictField(
        default=dict, help_text="By name. One that is left out takes its default."
    )
    enabled = serializers.BooleanField(default=False)


class AgentTemplateListView(generics.ListAPIView):
    """The agent templates. Post parameters to `templates/KEY/`, or complete a document and post it to `agents/`."""

    serializer_class = AgentTemplateSerializer
    # The schema generator warns about a list that names no model.
    queryset = Agent.objects.none()

    def get_queryset(self) -> Any:
        member = get_request_member(self.request)
        return [_describe_template(template, member) for template in get_agent_templates().values()]


class AgentTemplateUseView(APIView):
    @extend_schema(request=TemplateUseSerializer, responses={201: CheckedAgent})
    def post(self, request: Request, key: str) -> Response:
        """Create an agent from the template, and its webhook if it needs one and none is named."""
        if not (template := get_agent_templates().get(key)):
            raise Http404
        params = get_validated_data(TemplateUseSerializer(data=request.data))
        member = get_request_member(request)
        agent = create_agent_from_template(
            template=template,
            values=params["parameters"],
            member=member,
            now=timezone.now(),
            enabled=params["enabled"],
        )
        saved_agent = Agent.objects.with_next_run().get(pk=agent.pk)
        return Response(serialize_checked_agent(saved_agent, member), status=status.HTTP_201_CREATED)


def _describe_template(template: AgentTemplate, member: Member) -> dict[str, Any]:
    form: Any = ParameterForm(template.parameters, member)
    defaults = form.get_default_values()
    parameters = [
        {
            "name": name,
            "kind": template.parameters[name].kind,
            "title": field.label,
            "help": field.help_text,
            "default": defaults[name],
            "choices": [key for key, _ in field.choices if key] if hasattr(field, "choices") else None,
        }
        for name, field in form.fields.items()
    ]
    return vars(template) | {"document": render_document(template, defaults), "parameters": parameters}
