"""The import plan of a file, with any questions to answer first. The preview and the import share it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError

from crm.imports.column_profile import MAX_DISTINCT_VALUES, ColumnProfile
from crm.imports.file_reader import SheetRow, clean_cell
from crm.imports.keys import DuplicateKeyDetector, list_match_keys, normalize_key_value
from crm.imports.mapping import find_column, get_column_names, is_name_part, map_columns, normalize_heading
from crm.imports.options import LAST_NAME, NEW_FIELD, NO_MATCH, RECORD_ID, ImportOptions
from crm.imports.value_parsers import AMBIGUOUS, AMBIGUOUS_YEAR
from crm.imports.worksheets import ImportSheet
from crm.records.builtin import format_label
from crm.records.lookup import is_matchable_field
from crm.records.normalization import ValueNormalizer
from crm.records.schema import FieldInfo, TypeInfo
from crm.records.sort_keys import casefold_text
from crm.services.fields import generate_key

MAX_ROWS = 1_000_000
NO_NAME_NOTE = "No column goes to Name, so new records have no name to sort, filter or export by."
# The field types whose cells an import of an export reads character for character.
VERBATIM_TYPES = ("text", "select", "multi_select", "link", "member")


@dataclass
class ImportColumn:
    name: str
    # Empty if the column is skipped.
    key: str = ""
    type: str = "text"
    is_new: bool = False
    example: str = ""
    # The order of a date's parts, or a number's decimal mark.
    convention: str = ""
    new_options: list[str] = field(default_factory=list)
    new_members: list[str] = field(default_factory=list)
    # On the name column: the index of the last-name column.
    last_name_at: int | None = None
    # On a column that is not in the file: the index of the column that it copies.
    source_index: int | None = None
    # In an export, whose rows are read verbatim: whether to clean this column's cells anyway.
    needs_tidying: bool = False

    @property
    def label(self) -> str:
        """The label for a new field. An identifier-style heading, such as engage_date, is converted to a readable
        label.
        """
        return (format_label(self.name) if self.name.islower() else self.name)[:200]

    def get_cell_text(self, row: SheetRow, index: int) -> str:
        if self.last_name_at is None:
            cell = row.cells[index if self.source_index is None else self.source_index]
            return clean_cell(cell) if self.needs_tidying else cell
        return f"{row.cells[index]} {row.cells[self.last_name_at]}".strip()

    def has_partial_name(self, row: SheetRow, index: int) -> bool:
        if self.last_name_at is None:
            return is_name_part(self.name)
        return not (row.cells[index] and row.cells[self.last_name_at])

    def get_field(self, type_info: TypeInfo) -> FieldInfo:
        return FieldInfo(self.key, self.label, self.type) if self.is_new else type_info.get_field(self.key)


@dataclass
class ImportPlan:
    columns: list[ImportColumn]
    match_on: str = ""
    total: int = 0
    # {"option": the one that answers it, "question": …, "choices": {value: label}}
    questions: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The keys that a row is matched on, in order, if it has no value for `match_on`.
    fallback_keys: list[str] = field(default_factory=list)
    # By fallback key: the normalized values that several rows have. None stands for every value.
    repeated_values: dict[str, list[str] | None] = field(default_factory=dict)
    record_key_index: int | None = None

    @property
    def skipped_columns(self) -> list[str]:
        used_indexes = {
            index for column in self.columns for index in (column.last_name_at, column.source_index)
        }
        used_indexes.add(self.record_key_index)
        return [
            column.name
            for index, column in enumerate(self.columns)
            if not (column.key or index in used_indexes)
        ]

    @property
    def match_keys(self) -> list[str]:
        """The field keys that rows are matched on, in order of preference."""
        return [key for key in (self.match_on, *self.fallback_keys) if key not in (NO_MATCH, RECORD_ID)]

    def get_record_key(self, row: SheetRow) -> str:
        return "" if self.record_key_index is None else row.cells[self.record_key_index].strip()

    def is_repeated(self, key: str, text: str) -> bool:
        values = self.repeated_values[key]
        return values is None or normalize_key_value(text) in values

    def add_question(self, option: str, question: str, choices: dict[str, str]) -> None:
        if all(existing_question["option"] != option for existing_question in self.questions):
            self.questions.append({"option": option, "question": question, "choices": choices})


def build_import_plan(
    sheet: ImportSheet, batches: Iterable[list[SheetRow]], type_info: TypeInfo, options: ImportOptions
) -> ImportPlan:
    targets = map_columns(sheet, type_info, options)
    plan = ImportPlan(
        [ImportColumn(name) for name in get_column_names(sheet)], record_key_index=sheet.record_key_index
    )
    if LAST_NAME in targets:
        last_name_index = plan.columns[targets.index("name")].last_name_at = targets.index(LAST_NAME)
        targets[last_name_index] = ""
    if options.name_column:
        _add_name_column(plan, targets, options.name_column)
    profiles = {index: ColumnProfile(type_info.fields.get(key)) for index, key in enumerate(targets) if key}
    for index, profile in profiles.items():
        plan.columns[index].needs_tidying = sheet.is_export and profile.field_type not in VERBATIM_TYPES
    duplicate_detector = DuplicateKeyDetector()
    key_indexes = {key: targets.index(key) for key in list_match_keys(type_info.key) if key in targets}
    for batch in batches:
        plan.total += len(batch)
        if plan.total > MAX_ROWS:
            raise ValidationError({"file": f"A file may have at most {MAX_ROWS:,} rows. Split it."})
        for index, profile in profiles.items():
            profile.add_cells(
                plan.columns[index].get_cell_text(row, index) for row in batch if not row.problem
            )
        if not options.match_on:
            _collect_match_keys(duplicate_detector, batch, plan, key_indexes)
    decimal_marks = {
        detected_format for profile in profiles.values() for detected_format in profile.decimal_mark_examples
    } & {"point", "comma"}
    for index, profile in profiles.items():
        column = plan.columns[index]
        column.key = targets[index]
        column.type = profile.field_type
        column.example = profile.example
        if column.key.startswith(NEW_FIELD):
            used_keys = {*type_info.fields, *(other.key for other in plan.columns)}
            column.key = generate_key(column.key[1:] or column.name, used_keys)
            column.is_new = True
        if column.type in ("date", "datetime"):
            column.convention = options.date_format or _infer_date_order(plan, column, profile)
        elif column.type in ("number", "currency"):
            column.convention = options.decimal_mark or _infer_decimal_mark(
                plan, column, profile, decimal_marks, sheet
            )
        _collect_unknown_values(column, profile)
    if options.match_on:
        plan.match_on = _resolve_match_key(plan, type_info, options.match_on)
    else:
        _choose_match_keys(plan, type_info, duplicate_detector)
    _add_notes(plan, sheet, options)
    return plan


def _add_name_column(plan: ImportPlan, targets: list[str], name_column: str) -> None:
    names = [column.name for column in plan.columns]
    if "name" in targets:
        message = f"Column “{names[targets.index('name')]}” already goes to the name."
        raise ValidationError({"name_column": message})
    source_name = find_column(name_column, names, "name_column")
    plan.columns.append(ImportColumn(source_name, source_index=names.index(source_name)))
    targets.append("name")


def _collect_match_keys(
    duplicate_detector: DuplicateKeyDetector, batch: list[SheetRow], plan: ImportPlan, indexes: dict[str, int]
) -> None:
    """Add the first key that each row has, which is the one that it is matched on."""
    has_email_fallback = "external_id" in indexes or plan.record_key_index is not None
    for row in batch:
        if row.problem:
            continue
        duplicate_detector.add_record_key(plan.get_record_key(row), row.number)
        for key, index in indexes.items():
            if text := plan.columns[index].get_cell_text(row, index).strip():
                if key == "name" or key == "email" and has_email_fallback:
                    duplicate_detector.add_value(key, text)
                break


def _add_notes(plan: ImportPlan, sheet: ImportSheet, options: ImportOptions) -> None:
    if sheet.footer:
        plan.notes.append(f"{describe_footer(sheet.footer)} The option keep_footer imports it.")
    if all(column.key != "name" for column in plan.columns):
        plan.notes.append(f"{NO_NAME_NOTE} The option name_column copies a column to it.")
    for column in plan.columns:
        if column.new_options and not options.add_options:
            plan.notes.append(
                f"Column “{column.name}” has options that its field lacks, such as "
                f"“{column.new_options[0][:60]}”. The option add_options adds them."
            )


def describe_footer(footer: list[SheetRow]) -> str:
    first_row = footer[0]
    rows = f"rows {first_row.number} to {footer[-1].number}" if footer[1:] else f"row {first_row.number}"
    return f"A footer is left out: {rows}, starting with “{first_row.cells[0][:60]}”."


def _infer_date_order(plan: ImportPlan, column: ImportColumn, profile: ColumnProfile) -> str:
    detected_formats = profile.date_order_examples
    if len(orders := sorted(detected_formats.keys() & {"dmy", "mdy", "ymd"}, key=str)) == 1:
        return str(orders[0])
    if (
        ambiguous_formats := orders
        or [
            detected_format
            for detected_format in (AMBIGUOUS_YEAR, AMBIGUOUS)
            if detected_format in detected_formats
        ][:1]
    ):
        examples = " and ".join(
            f"“{detected_formats[detected_format]}”" for detected_format in ambiguous_formats
        )
        choices = {"dmy": "Day first", "mdy": "Month first"}
        parts = "the day or the month"
        if AMBIGUOUS_YEAR in ambiguous_formats:
            choices = choices | {"ymd": "Year first"}
            parts = "the day, the month or the year"
        plan.add_question(
            "date_format", f"Column “{column.name}” has {examples}. Which comes first, {parts}?", choices
        )
    return ""


def _infer_decimal_mark(
    plan: ImportPlan,
    column: ImportColumn,
    profile: ColumnProfile,
    file_decimal_marks: set[Any],
    sheet: ImportSheet,
) -> str:
    if (
        len(decimal_marks := profile.decimal_mark_examples.keys() & {"point", "comma"} or file_decimal_marks)
        == 1
    ):
        return str(next(iter(decimal_marks)))
    ambiguous_example = profile.decimal_mark_examples.get(AMBIGUOUS)
    # In a comma-delimited file, 1.234 has a decimal point.
    if ambiguous_example and (decimal_marks or "," in ambiguous_example or sheet.delimiter != ","):
        question = f"Column “{column.name}” has “{ambiguous_example}”. Which mark comes before the decimals?"
        plan.add_question(
            "decimal_mark", question, {"point": "A point: 1,234.50", "comma": "A comma: 1.234,50"}
        )
    return "point"


def _collect_unknown_values(column: ImportColumn, profile: ColumnProfile) -> None:
    if profile.target is None or len(profile.distinct_values) > MAX_DISTINCT_VALUES:
        return
    if column.type == "member":
        normalizer = ValueNormalizer()
        column.new_members = [
            text for text in profile.distinct_values.values() if not normalizer.find_usernames(text)
        ]
    elif existing_options := set(map(casefold_text, profile.target.options)):
        resolve_option = profile.target.resolve_option
        column.new_options = [
            text
            for text in profile.distinct_values.values()
            if casefold_text(resolve_option(text)) not in existing_options
        ]


def _resolve_match_key(plan: ImportPlan, type_info: TypeInfo, requested_key: str) -> str:
    if requested_key == NO_MATCH:
        return requested_key
    matchable_columns = [
        column for column in plan.columns if column.key and is_matchable_field(column.get_field(type_info))
    ]
    matching_columns = [column for column in matchable_columns if column.key == requested_key]
    if not (
        matching_columns := matching_columns
        or [
            column
            for column in matchable_columns
            if normalize_heading(column.name) == normalize_heading(requested_key)
        ]
    ):
        raise ValidationError(
            {"match_on": f"No column goes to “{requested_key}”, or records cannot be matched on it."}
        )
    return matching_columns[0].key


def _choose_match_keys(
    plan: ImportPlan, type_info: TypeInfo, duplicate_detector: DuplicateKeyDetector
) -> None:
    nonempty_keys = {column.key for column in plan.columns if column.example}
    keys = [key for key in list_match_keys(type_info.key) if key in nonempty_keys]
    if plan.record_key_index is not None:
        keys.insert(0, RECORD_ID)
    plan.match_on, *plan.fallback_keys = keys or [NO_MATCH]
    plan.repeated_values = {key: duplicate_detector.get_repeated_values(key) for key in plan.fallback_keys}
    if plan.match_on == "name" and (
        repeated_name := next(iter(duplicate_detector.repeated_values["name"].values()), "")
    ):
        question = f"Several rows are named “{repeated_name}”. Are rows with the same name one record?"
        plan.add_question(
            "match_on", question, {"name": "Yes, match on the name", NO_MATCH: "No, add every row"}
        )
