"""An import's rejected rows, as a CSV file to correct and import again."""

from collections.abc import Iterator
from itertools import batched

from django.http import StreamingHttpResponse

from crm.imports.models import Import, RowError
from crm.imports.plan import ImportColumn
from crm.imports.row_converter import normalize_cell
from crm.services.export import CHUNK_SIZE, escape_formula, format_csv_rows


def build_error_report(job: Import) -> StreamingHttpResponse:
    disposition = f'attachment; filename="import-{job.pk}-errors.csv"'
    return StreamingHttpResponse(
        _generate_csv_lines(job),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": disposition},
    )


def _generate_csv_lines(job: Import) -> Iterator[str]:
    columns = [column for column in job.get_plan().columns if column.source_index is None]
    yield "\ufeff" + format_csv_rows(
        [["Row", "Problem", *(escape_formula(column.name) for column in columns)]]
    )
    for ids in batched(list(job.errors.values_list("pk", flat=True)), CHUNK_SIZE):
        yield format_csv_rows(_format_error_row(error, columns) for error in job.errors.filter(pk__in=ids))


def _format_error_row(error: RowError, columns: list[ImportColumn]) -> list[str]:
    # Normalized, because the report lacks the rows that determined the decimal mark, so 1.234 could be misread on
    # reimport.
    cells = [*map(normalize_cell, error.cells, columns, strict=False), *error.cells[len(columns) :]]
    return [str(error.row), *map(escape_formula, [error.message, *cells])]
