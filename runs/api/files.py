"""Downloads of the files of runs and deliveries."""

from django.http import FileResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request

from common.urls import build_absolute_url
from crm.files.downloads import build_download_response
from crm.files.models import StoredFile
from crm.files.services import DEFAULT_CONTENT_TYPE
from crm.workspace.api.permissions import get_request_member
from runs.api.base import RawResponseView
from runs.models import Run
from runs.redaction import RunRedactor
from runs.services.files import get_readable_file
from webhooks.models import Delivery

DOWNLOAD_RESPONSES = {(200, DEFAULT_CONTENT_TYPE): OpenApiTypes.BINARY}


class FileLinkSerializer(serializers.Serializer):
    """A file value and its download URL. The context has the download's `route_name` and `owner_id`."""

    file = serializers.CharField(source="pk")
    name = serializers.CharField()
    size = serializers.IntegerField()
    content_type = serializers.CharField()
    url = serializers.SerializerMethodField()

    def get_url(self, stored_file: StoredFile) -> str:
        return build_absolute_url(self.context["route_name"], self.context["owner_id"], stored_file.pk)


class RunFileView(RawResponseView):
    @extend_schema("runs_file_download", responses=DOWNLOAD_RESPONSES)
    def get(self, request: Request, pk: int, file_id: str) -> FileResponse:
        """Download one of the run's `files`."""
        member = get_request_member(request)
        run = get_object_or_404(Run.objects.listed_for(member), pk=pk)
        return build_download_response(
            get_readable_file(run=run, redactor=RunRedactor(member), file_id=file_id)
        )


class DeliveryFileView(RawResponseView):
    @extend_schema("deliveries_file_download", responses=DOWNLOAD_RESPONSES)
    def get(self, request: Request, pk: int, file_id: str) -> FileResponse:
        """Download one of the delivery's `files`."""
        deliveries = Delivery.objects.visible_to(get_request_member(request)).only("pk")
        files = StoredFile.objects.referenced_by(get_object_or_404(deliveries, pk=pk))
        return build_download_response(get_object_or_404(files, pk=file_id))
