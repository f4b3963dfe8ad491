"""Pagination and filtering of API lists."""

from collections.abc import Iterable
from datetime import MAXYEAR, MINYEAR, datetime
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet
from django_filters import BooleanFilter
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework.exceptions import ValidationError
from rest_framework.pagination import PageNumberPagination
from rest_framework.request import Request

PAGINATION_PARAMETERS = ("page", "page_size")
NON_FILTER_PARAMETERS = (*PAGINATION_PARAMETERS, "format")


class StrictPagination(PageNumberPagination):
    page_size = 50
    page_size_query_param = "page_size"
    max_page_size = 500

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any] | None:
        for name in PAGINATION_PARAMETERS:
            text = request.query_params.get(name) or "1"
            if not (text.isdecimal() and len(text) < 10 and int(text)):
                raise ValidationError({name: "Give a whole number, 1 or more."})
        if isinstance(queryset, QuerySet) and not queryset.ordered:
            queryset = queryset.order_by("-pk")
        return super().paginate_queryset(queryset, request, view)

    def get_paginated_response_schema(self, schema: Any) -> Any:
        """DRF emits `nullable`, which OpenAPI 3.1 removed."""
        page_schema = super().get_paginated_response_schema(schema)
        page_schema["properties"] |= {
            key: {"type": ["string", "null"], "format": "uri"} for key in ("next", "previous")
        }
        return page_schema


class StrictFilterBackend(DjangoFilterBackend):
    def get_filterset(self, request: Request, queryset: QuerySet[Any], view: Any) -> Any:
        filterset = super().get_filterset(request, queryset, view)
        parameters = request.query_params
        if not getattr(view, "detail", False):
            _reject_unknown_parameters(parameters, filterset.filters if filterset else ())
        if filterset:
            # Building a form field for every filter would take longer than a small list's queries.
            filterset.filters = {name: item for name, item in filterset.filters.items() if name in parameters}
            _validate_filter_values(filterset)
        return filterset


def _reject_unknown_parameters(names: Iterable[str], filter_names: Iterable[str]) -> None:
    """Ignoring a misspelled filter would return every row."""
    allowed_names = {*filter_names, *PAGINATION_PARAMETERS}
    if unknown_names := [name for name in names if name not in (*allowed_names, *NON_FILTER_PARAMETERS)]:
        raise ValidationError(
            dict.fromkeys(unknown_names, f"No such filter. Use {', '.join(sorted(allowed_names))}.")
        )


def _validate_filter_values(filterset: Any) -> None:
    for name, declared_filter in filterset.filters.items():
        text = filterset.data[name].lower()
        # django-filter ignores any other value, which would return every row.
        if isinstance(declared_filter, BooleanFilter) and text not in ("", "true", "false", "1", "0"):
            raise ValidationError({name: "Give true or false."})
    for name, value in filterset.form.cleaned_data.items() if filterset.is_valid() else ():
        if _is_out_of_range(value):
            raise ValidationError({name: "This is out of range."})


def _is_out_of_range(value: Any) -> bool:
    if isinstance(value, datetime):
        return value.year in (MINYEAR, MAXYEAR)
    return isinstance(value, Decimal) and abs(value) >= 2**63
