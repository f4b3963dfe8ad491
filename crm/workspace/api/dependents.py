"""`GET dependents/`: what depends on a resource."""

from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from common.api.serializers import get_validated_data
from crm.workspace.api.permissions import get_request_member
from crm.workspace.dependency_index import RESOURCE_KINDS, build_dependency_reports


class ResourceQuerySerializer(serializers.Serializer):
    name = serializers.CharField(help_text="The name that agents use. For a field: `deal.amount`.")

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {"kind": serializers.ChoiceField(sorted(RESOURCE_KINDS))}


class DependentSerializer(serializers.Serializer):
    kind = serializers.CharField()
    name = serializers.CharField(source="label")
    url = serializers.CharField(help_text="The path of its page.")
    options = serializers.ListField(child=serializers.CharField(), help_text="The select options it names.")


class DependencyReportSerializer(serializers.Serializer):
    dependents = DependentSerializer(many=True)
    hidden_count = serializers.IntegerField(help_text="Dependents that are private to other members.")
    blocks_deletion = serializers.BooleanField(help_text="Whether a dependent blocks its deletion.")


class DependentsView(APIView):
    @extend_schema(parameters=[ResourceQuerySerializer], responses=DependencyReportSerializer)
    def get(self, request: Request) -> Response:
        """What depends on a resource. 404 unless the resource exists and you may change it."""
        query = get_validated_data(ResourceQuerySerializer(data=request.query_params))
        row = RESOURCE_KINDS[query["kind"]].get_row(query["name"])
        reports = build_dependency_reports([row], get_request_member(request))
        if not reports:
            raise ObjectDoesNotExist
        return Response(DependencyReportSerializer(reports[0]).data)
