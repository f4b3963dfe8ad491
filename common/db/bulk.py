"""Bulk SQL operations for hot paths.

The ORM builds an expression per value and recompiles each query, which costs more than executing it.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.backends.utils import CursorWrapper
from django.db.models.base import ModelState
lazy from psycopg import RawCursor

from common.db.fields import JsonTextField
from common.db.values_clause import iter_values_clauses


def build_instance[Row: models.Model](model: type[Row], **columns: Any) -> Row:
    """A faster `model(**columns)` for bulk creation. Pass a relation as `NAME_id`."""
    defaults, default_factories = _get_defaults(model)
    row = model.__new__(model)
    row.__dict__ = {"_state": ModelState(), **defaults, **columns}
    if len(row.__dict__) > len(defaults) + 1:
        raise TypeError(f"{model.__name__} has no column {', '.join(columns.keys() - defaults.keys())}.")
    for name, default_factory in default_factories.items():
        if name not in columns:
            row.__dict__[name] = default_factory()
    return row


def select_instances[Row: models.Model](
    model: type[Row], where: str, parameters: Sequence[Any] = ()
) -> list[Row]:
    """Return complete model instances. `where` is SQL, and may include an ORDER BY clause."""
    names, select_sql, converters = _build_select_plan(model)
    instances = []
    connection = connections[DEFAULT_DB_ALIAS]
    for values in fetch_rows(f"{select_sql} WHERE {where}", parameters):
        instances.append(row := model.__new__(model))
        row.__dict__ = cells = dict(zip(names, values, strict=True))
        for name, column, convert in converters:
            if cells[name] is not None:
                cells[name] = convert(cells[name], column, connection)
        row._state = ModelState()
        row._state.adding = False
        row._state.db = DEFAULT_DB_ALIAS
    return instances


def bulk_insert(rows: Sequence[models.Model]) -> None:
    """Insert `rows` of one model and set their ids, which ascend in the order of `rows`."""
    if not rows:
        return
    meta = rows[0]._meta
    fields = [field for field in get_writable_fields(type(rows[0])) if not field.primary_key]
    for values_clause in iter_values_clauses(rows, fields):
        insert_sql = f'INSERT INTO "{meta.db_table}" ({_format_column_names(fields)})'
        with _open_bulk_cursor() as cursor:
            cursor.execute(
                f"{values_clause.definition} {insert_sql} SELECT {','.join(values_clause.cells)} FROM v RETURNING id",
                values_clause.parameters,
            )
            ids = sorted(cursor.fetchall())
        for row, (pk,) in zip(values_clause.rows, ids, strict=True):
            row.pk = pk
            row._state.adding = False
            row._state.db = DEFAULT_DB_ALIAS


def bulk_update(rows: Sequence[models.Model], field_names: Sequence[str]) -> None:
    """Save the fields `field_names` of `rows`, which belong to one model."""
    if not rows:
        return
    meta = rows[0]._meta
    fields: list[Any] = [meta.pk, *map(meta.get_field, field_names)]
    for values_clause in iter_values_clauses(rows, fields):
        field_expressions = zip(fields[1:], values_clause.cells[1:], strict=True)
        assignments = ",".join(f'"{field.column}" = {cell}' for field, cell in field_expressions)
        with _open_bulk_cursor() as cursor:
            cursor.execute(
                f'{values_clause.definition} UPDATE "{meta.db_table}" SET {assignments} '
                f'FROM v WHERE "{meta.db_table}".id = v.id',
                values_clause.parameters,
            )


def update_by_ids(model: type[models.Model], ids: Iterable[int], **columns: Any) -> None:
    """Set `columns` on the rows with these `ids`."""
    fields: list[Any] = [model._meta.get_field(name) for name in columns]
    values = [field.get_db_prep_save(columns[field.name], connections[DEFAULT_DB_ALIAS]) for field in fields]
    assignments = ",".join(f'"{field.column}" = %s' for field in fields)
    execute_sql(
        f'UPDATE "{model._meta.db_table}" SET {assignments} WHERE id IN ({format_id_list(ids)})', values
    )


def delete_by_ids(model: type[models.Model], ids: Iterable[int]) -> None:
    """Delete the rows with these `ids`, without cascading. `ids` may exceed the database's parameter limit."""
    execute_sql(f'DELETE FROM "{model._meta.db_table}" WHERE id IN ({format_id_list(ids)})')


def lock_rows(model: type[models.Model], ids: Iterable[int]) -> None:
    if clause := get_lock_clause():
        fetch_rows(f'SELECT 1 FROM "{model._meta.db_table}" WHERE id IN ({format_id_list(ids)}) {clause}')


def get_lock_clause() -> str:
    """Return the SELECT suffix that locks the rows for the transaction. Locking in id order prevents deadlocks."""
    return "ORDER BY id FOR NO KEY UPDATE" if connections[DEFAULT_DB_ALIAS].vendor == "postgresql" else ""


def fetch_rows(sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def execute_sql(sql: str, parameters: Sequence[Any] = ()) -> int:
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.rowcount


def build_placeholders(values: Sequence[Any]) -> str:
    return ",".join(["%s"] * len(values))


def format_id_list(ids: Iterable[int]) -> str:
    """Format `ids` for `IN (…)`. Integers need no quoting, which dominates the cost of a long parameter list."""
    return ",".join(f"{pk:d}" for pk in ids) or "NULL"


def adapt_datetime(timestamp: datetime | None) -> object:
    """Convert `timestamp` to a query parameter."""
    return connections[DEFAULT_DB_ALIAS].ops.adapt_datetimefield_value(timestamp)


def get_writable_fields(model: type[models.Model]) -> list[models.Field]:
    return [field for field in model._meta.concrete_fields if not field.generated]


def _open_bulk_cursor() -> CursorWrapper:
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor != "postgresql":
        return connection.cursor()
    # Django's own cursor parses the statement and quotes each value in Python, at fifteen times the cost.
    with connection.cursor():
        return connection.make_cursor(RawCursor(connection.connection))  # type: ignore[arg-type]


@cache
def _get_defaults(model: type[models.Model]) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
    """Return the default of every column, and the factories that must be called for each instance."""
    fields = get_writable_fields(model)
    default_factories = {
        field.attname: field.get_default
        for field in fields
        if field.has_default() and callable(field.default)
    }
    return {field.attname: field.get_default() for field in fields}, default_factories


@cache
def _build_select_plan(model: type[models.Model]) -> tuple[list[str], str, list[tuple[str, Any, Any]]]:
    """Return the attribute names, the SELECT prefix and Django's value converters."""
    fields = model._meta.concrete_fields
    connection = connections[DEFAULT_DB_ALIAS]
    columns: dict[str, Any] = {field.attname: field.get_col(model._meta.db_table) for field in fields}
    converters = [
        (name, column, convert)
        for name, column in columns.items()
        # Both drivers return a boolean column as `bool`.
        if not isinstance(column.target, models.BooleanField)
        for convert in (
            [column.target.defer_decoding]
            if isinstance(column.target, JsonTextField)
            else connection.ops.get_db_converters(column) + column.get_db_converters(connection)
        )
    ]
    return list(columns), f'SELECT {_format_column_names(fields)} FROM "{model._meta.db_table}"', converters


def _format_column_names(fields: Sequence[models.Field]) -> str:
    return ",".join(f'"{field.column}"' for field in fields)
