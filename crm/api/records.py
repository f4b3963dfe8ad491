from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django_filters import CharFilter, FilterSet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from common.api.preconditions import ETagMixin
from common.api.serializers import get_validated_data
from common.errors import get_messages_by_path
from crm.api import serializers
from crm.api.changes import ChangeSerializer, serialize_changes
from crm.api.serializers import (
    BulkSerializer,
    RecordSerializer,
    build_payloads_from_data,
    build_record_payloads,
    get_write_values,
)
from crm.connectors.writeback.push import write_through
from crm.models import Record
from crm.records import write
from crm.records.conditional_write import update_record_conditionally
from crm.records.history import get_record_changes
from crm.records.lookup import get_match_field
from crm.records.schema import load_schema
from crm.records.spaces import get_default_space
from crm.records.write_types import WriteContext, WriteRequest, WriteResult
from crm.workspace.api.permissions import get_request_member


class RecordFilter(FilterSet):
    type = CharFilter(method="filter_by_type")
    external_id = CharFilter()
    owner = CharFilter("owner__username")
    space = CharFilter("space__key")

    def filter_by_type(self, records: QuerySet[Record], _name: str, key: str) -> QuerySet[Record]:
        return records.filter(type=load_schema().get_type(key).id)


class RecordViewSet(ETagMixin, viewsets.GenericViewSet):
    queryset = Record.objects.none()
    serializer_class = RecordSerializer
    filterset_class = RecordFilter
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Record]:
        return Record.objects.visible_to(get_request_member(self.request)).defer("comparable")

    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        return self.get_paginated_response(build_record_payloads(page or [], get_request_member(request)))

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(build_record_payloads([self.get_object()], get_request_member(request))[0])

    @extend_schema(
        parameters=[
            OpenApiParameter(
                "Idempotency-Key",
                location="header",
                description="For a record that is created in a CRM: the same key and values return the same record.",
            )
        ]
    )
    def create(self, request: Request) -> Response:
        data = get_validated_data(RecordSerializer(data=request.data))
        load_schema().get_type(data["type"])
        with _prefix_value_errors():
            result = write_through(
                write.try_write_record,
                type_key=data["type"],
                write=WriteRequest(get_write_values(data)),
                request_id=request.headers.get("Idempotency-Key", ""),
                **self._get_write_arguments(),
            )
        return self._build_response(result, 201)

    def partial_update(self, request: Request, pk: str) -> Response:
        """Merges `values`; null clears a field."""
        data = get_validated_data(RecordSerializer(data=request.data, partial=True))
        if "type" in data and data["type"] != self.get_object().type.key:
            raise ValidationError({"type": "A record's type cannot be changed."})
        with _prefix_value_errors():
            return self._build_response(
                write_through(
                    update_record_conditionally,
                    precondition=self.check_if_match,
                    record_id=int(pk),
                    values=get_write_values(data),
                    **self._get_write_arguments(),
                )
            )

    def destroy(self, request: Request, pk: str) -> Response:
        write_through(write.try_delete_record, record_id=int(pk), **self._get_write_arguments())
        return Response(status=204)

    @extend_schema(request=BulkSerializer, responses=serializers.BulkResultSerializer)
    @action(detail=False, methods=["post"])
    def bulk(self, request: Request) -> Response:
        """Upsert up to 1,000 records and fire triggers. If any is refused, none is written."""
        data = get_validated_data(BulkSerializer(data=request.data))
        options = {key: data[key] for key in ("match_on", "clear_empty")}
        get_match_field(load_schema().get_type(data["type"]), data["match_on"])
        writes = [WriteRequest(get_write_values(record), **options) for record in data["records"]]
        with transaction.atomic():
            results = write.write_records(type_key=data["type"], writes=writes, **self._get_write_arguments())
            errors = {
                f"records.{index}.{path}": messages
                for index, result in enumerate(results)
                if isinstance(result, ValidationError)
                for path, messages in _get_errors_by_path(result).items()
            }
            if errors:
                raise ValidationError(errors)
        write_results = [result for result in results if isinstance(result, WriteResult)]
        effects = [result.effect for result in write_results]
        counts = {effect: effects.count(effect) for effect in ("created", "updated", "unchanged")}
        return Response(counts | {"ids": [result.record.pk for result in write_results]})

    @extend_schema(responses=ChangeSerializer(many=True), filters=False)
    @action(detail=True)
    def changes(self, request: Request, pk: str) -> Response:
        member = get_request_member(request)
        page = self.paginate_queryset(get_record_changes(self.get_object().pk, member))
        return self.get_paginated_response(serialize_changes(page or [], member))

    def _get_write_arguments(self) -> dict[str, Any]:
        member = get_request_member(self.request)
        space = get_default_space(member)
        return {
            "write_context": WriteContext(member, "api", default_space_id=space.pk if space else None),
            "now": timezone.now(),
        }

    def _build_response(self, result: WriteResult, status: int = 200) -> Response:
        return Response(
            build_payloads_from_data([result.record_data], get_request_member(self.request))[0], status=status
        )


def _get_errors_by_path(error: ValidationError) -> dict[str, list[str]]:
    return {
        key if key in serializers.WRITABLE_COLUMNS else f"values.{key}".rstrip("."): messages
        for key, messages in get_messages_by_path(error).items()
    }


@contextmanager
def _prefix_value_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ValidationError(_get_errors_by_path(error)) from None
