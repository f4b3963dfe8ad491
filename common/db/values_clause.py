"""Model instances as a VALUES clause, for bulk INSERT and UPDATE statements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import batched, chain, repeat
from operator import is_, itemgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models

from common import json_codec
from common.db.fields import JsonTextField

MAX_PARAMETERS = 30_000

_STORED_AS_IS = (models.IntegerField, models.BooleanField, models.ForeignKey)


@dataclass
class ValuesClause:
    rows: Sequence[models.Model]
    # WITH v (…) AS (VALUES …)
    definition: str
    # For each field, the SQL of its value in a row of `v`. Use them in this order.
    cells: list[str]
    parameters: list[Any]


def iter_values_clauses(
    rows: Sequence[models.Model], fields: Sequence[models.Field]
) -> Iterator[ValuesClause]:
    return (_build_values_clause(chunk, fields) for chunk in batched(rows, MAX_PARAMETERS // len(fields)))


def _build_values_clause(rows: Sequence[models.Model], fields: Sequence[models.Field]) -> ValuesClause:
    """A column with the same value in every row is sent as one parameter. The first field is always in `v`."""
    # Descriptors would cost more than the rest, and would decode JSON. No field of `fields` may be deferred.
    attribute_names = tuple(field.attname for field in fields)
    # With `_state`, the getter returns a tuple even for one field.
    _, *values_by_column = zip(*map(itemgetter("_state", *attribute_names), map(vars, rows)), strict=True)
    varying_columns: list[_Column] = []
    varying_values = []
    constant_values: dict[_Column, Any] = {}
    columns = _get_columns(type(rows[0]), attribute_names)
    for column, attribute_values in zip(columns, values_by_column, strict=True):
        values = column.adapt_values(attribute_values)
        if varying_columns and values.count(values[0]) == len(rows):
            constant_values[column] = values[0]
        else:
            varying_columns.append(column)
            varying_values.append(values)
    parameters = [*chain.from_iterable(zip(*varying_values, strict=True)), *constant_values.values()]
    placeholders = _list_placeholders(MAX_PARAMETERS)[: len(parameters)]
    varying_count = len(rows) * len(varying_columns)
    # PostgreSQL takes each column's type from the first row.
    for index, column in [*enumerate(varying_columns), *enumerate(constant_values, varying_count)]:
        placeholders[index] += column.cast_suffix
    constant_cells = dict(zip(constant_values, placeholders[varying_count:], strict=True))
    names = ",".join(column.quoted_name for column in varying_columns)
    values_sql = "),(".join(map(",".join, batched(placeholders[:varying_count], len(varying_columns))))
    return ValuesClause(
        rows,
        f"WITH v ({names}) AS (VALUES ({values_sql}))",
        [constant_cells.get(column) or f"v.{column.quoted_name}" for column in columns],
        parameters,
    )


@cache
def _list_placeholders(parameter_count: int) -> list[str]:
    return (
        [f"${index + 1}" for index in range(parameter_count)]
        if _is_postgresql()
        else ["%s"] * parameter_count
    )


class _Column:
    """What a statement needs of one field, computed once."""

    def __init__(self, field: models.Field) -> None:
        self.quoted_name = f'"{field.column}"'
        self.cast_suffix = _get_cast_suffix(field)
        self._adapt = _get_column_adapter(field)

    def adapt_values(self, values: Sequence[Any]) -> Sequence[Any]:
        if self._adapt is None:
            return values
        # The rows of a batch usually share one timestamp object, or one default.
        if all(map(is_, values, repeat(values[0]))):
            return self._adapt(values[:1]) * len(values)
        return self._adapt(values)


@cache
def _get_columns(model: type[models.Model], attribute_names: tuple[str, ...]) -> list[_Column]:
    fields = {field.attname: field for field in model._meta.concrete_fields}
    return [_Column(fields[name]) for name in attribute_names]


def _is_postgresql() -> bool:
    return connections[DEFAULT_DB_ALIAS].vendor == "postgresql"


def _get_cast_suffix(field: models.Field) -> str:
    # Omit the length: a cast would truncate an overlong string, whereas the column rejects it.
    db_type = str(field.cast_db_type(connections[DEFAULT_DB_ALIAS])).partition("(")[0]
    return f"::{db_type}" if _is_postgresql() else ""


def _get_column_adapter(field: models.Field) -> Callable[[Sequence[Any]], list[Any]] | None:
    if isinstance(field, _STORED_AS_IS):
        return None
    if isinstance(field, models.DateTimeField):
        return _convert_to_utc if _is_postgresql() else _format_sqlite_datetimes
    adapt = _get_value_adapter(field)
    return lambda values: [None if value is None else adapt(value) for value in values]


def _get_value_adapter(field: models.Field) -> Callable[[Any], Any]:
    if isinstance(field, JsonTextField):
        return field.get_prep_value
    if isinstance(field, models.JSONField):
        return json_codec.dumps
    if type(field) in (models.CharField, models.TextField):
        return str
    return lambda value: field.get_db_prep_save(value, connections[DEFAULT_DB_ALIAS])


def _convert_to_utc(timestamps: Sequence[datetime | None]) -> list[datetime | None]:
    return [None if timestamp is None else timestamp.astimezone(UTC) for timestamp in timestamps]


def _format_sqlite_datetimes(timestamps: Sequence[datetime | None]) -> list[str | None]:
    """The text that Django's backend stores. The JSON encoder formats it several times faster than `isoformat`."""
    return json_codec.loads(json_codec.dumps(_convert_to_utc(timestamps)).replace("T", " ").replace("Z", ""))
