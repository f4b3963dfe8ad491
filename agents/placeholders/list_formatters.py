"""The formatters that take a list: its length, its ends, a changed copy, and its items as lines, a table or CSV."""

import re
from collections.abc import Callable, Mapping
from datetime import tzinfo
from decimal import Decimal
from typing import Any

from agents.placeholders.values import quote_text, to_text
from common.coercion import parse_number, to_list
from common.dotted_paths import MISSING, QUOTED_SUBSCRIPT, get_by_path, split_path
from common.markdown import escape_inline_markdown
from crm.records.builtin import format_label
from crm.records.proxies import RecordProxy
from crm.services.export import escape_formula, format_csv_rows

ItemFormatter = Callable[[Any], str]

_COLUMN_PATH = re.compile(rf"(?:{QUOTED_SUBSCRIPT}|[^,])+")
# A thousands separator would corrupt these numbers.
_UNGROUPED_COLUMN = re.compile(r"(?:^|[._])(?:id|year)$", re.IGNORECASE)


def count_items(value: Any, _argument: Any, _zone: tzinfo) -> int:
    return len(value if isinstance(value, dict) else to_list(value))


def get_first_item(value: Any, _argument: Any, _zone: tzinfo) -> Any:
    return to_list(value)[0]


def get_last_item(value: Any, _argument: Any, _zone: tzinfo) -> Any:
    return to_list(value)[-1]


def append_item(value: Any, new_item: Any, _zone: tzinfo) -> list[Any]:
    return [*to_list(value), new_item]


def exclude_item(value: Any, excluded_item: Any, _zone: tzinfo) -> list[Any]:
    """Items are compared as text, so that the ID 7 equals the ID "7"."""
    excluded_text = to_text(excluded_item)
    return [item for item in to_list(value) if to_text(item) != excluded_text]


def keep_last_items(value: Any, count: Any, _zone: tzinfo) -> list[Any]:
    item_count = parse_number(count)
    if item_count < 1 or item_count != int(item_count):
        raise ValueError(f"keep_last takes a whole number of at least 1, not {quote_text(count)}.")
    return to_list(value)[-int(item_count) :]


def join_items(value: Any, separator: Any, _zone: tzinfo, format_item: ItemFormatter = to_text) -> str:
    return (", " if separator is None else to_text(separator)).join(map(format_item, to_list(value)))


def format_lines(value: Any, paths: Any, _zone: tzinfo, format_item: ItemFormatter = to_text) -> str:
    items = to_list(value)
    columns = [_get_column(items, path) for path in _split_paths(paths)] or [items]
    lines = (" · ".join(filter(None, map(format_item, cells))) for cells in zip(*columns, strict=True))
    return "\n".join(" ".join(line.splitlines()) for line in lines)


def format_table(value: Any, paths: Any, _zone: tzinfo, format_item: ItemFormatter = to_text) -> str:
    items = to_list(value)
    columns = []
    for path in _split_paths(paths):
        cells = _get_column(items, path)
        is_numeric = not _UNGROUPED_COLUMN.search(path) and all(map(_is_number_or_none, cells))
        texts = (
            _format_numbers(cells)
            if is_numeric
            else [escape_inline_markdown(format_item(cell)) for cell in cells]
        )
        heading = _find_field_label(items, path) or " ".join(map(format_label, split_path(path)))
        columns.append([escape_inline_markdown(heading), "---:" if is_numeric else "---", *texts])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def format_csv(value: Any, paths: Any, _zone: tzinfo) -> str:
    """Without `paths`, the columns are the items' keys. A list of lists or of scalars has no header."""
    items = to_list(value)
    if column_paths := _split_paths(paths):
        columns = {path: _get_column(items, path) for path in column_paths}
    elif all(isinstance(item, Mapping) for item in items):
        keys = dict.fromkeys(key for item in items for key in _list_keys(item))
        columns = {key: [item.get(key) for item in items] for key in keys}
    else:
        return format_csv_rows([_format_csv_cell(cell) for cell in to_list(item)] for item in items)
    header = [_find_field_label(items, path) or path for path in columns]
    rows = [header, *zip(*columns.values(), strict=True)] if columns else []
    return format_csv_rows([_format_csv_cell(cell) for cell in row] for row in rows)


def _split_paths(paths: Any) -> list[str]:
    return [path.strip() for path in _COLUMN_PATH.findall(to_text(paths))]


def _get_column(items: list[Any], path: str) -> list[Any]:
    cells = [get_by_path(item, path) for item in items]
    if cells and all(cell is MISSING for cell in cells):
        raise ValueError(f"No item has {quote_text(path)}.")
    return [None if cell is MISSING else cell for cell in cells]


def _list_keys(item: Mapping[str, Any]) -> list[str]:
    return list(item.fields if isinstance(item, RecordProxy) else item)


def _find_field_label(items: list[Any], path: str) -> str | None:
    first_item = next(iter(items), None)
    field = first_item.fields.get(path) if isinstance(first_item, RecordProxy) else None
    return field.label if field else None


def _is_number_or_none(value: Any) -> bool:
    return value is None or type(value) in (int, Decimal)


def _format_numbers(numbers: list[int | Decimal | None]) -> list[str]:
    """All numbers get the same count of decimal places: none, or at least two."""
    exponents = [
        int(number.as_tuple().exponent)
        for number in numbers
        if isinstance(number, Decimal) and number != int(number)
    ]
    decimal_places = max(2, -min(exponents)) if exponents else 0
    return ["" if number is None else f"{Decimal(number):,.{decimal_places}f}" for number in numbers]


def _format_csv_cell(value: Any) -> str:
    if _is_number_or_none(value):
        return to_text(value)
    is_text_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return escape_formula("; ".join(value) if is_text_list else to_text(value))
