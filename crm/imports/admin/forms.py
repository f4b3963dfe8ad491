"""The upload form, and the setup form with its preview."""

from dataclasses import replace
from itertools import islice
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from crm.imports.keys import MATCH_KEYS, list_match_keys
from crm.imports.linked import can_create_linked
from crm.imports.mapping import (
    get_column_names,
    get_importable_fields,
    map_columns,
    normalize_heading,
    open_import_sheet,
)
from crm.imports.models import Import
from crm.imports.options import LAST_NAME, NEW_FIELD, NO_MATCH, NO_SPACE, RECORD_ID, ImportOptions
from crm.imports.plan import NO_NAME_NOTE, ImportColumn, ImportPlan, build_import_plan, describe_footer
from crm.imports.row_converter import ConvertedRow, convert_rows
from crm.imports.services import MAX_FILE_SIZE_MB, get_type_info
from crm.imports.spaces import get_space_choices
from crm.imports.value_parsers import BLANK_MARKERS
from crm.records.lookup import is_matchable_field
from crm.records.normalization import ValueNormalizer
from crm.records.references import RECORD_KEY_LABEL, find_links
from crm.records.schema import load_schema
from crm.records.sort_keys import casefold_text
from crm.records.spaces import get_default_space
from crm.workspace.models import Member

SAMPLE_ROW_COUNT = 10_000
PREVIEW_ROW_COUNT = 5
TEXT_OPTIONS = ("match_on", "date_format", "decimal_mark", "space", "name_column")
BOOLEAN_OPTIONS = (
    "fire_triggers",
    "clear_empty",
    "add_options",
    "add_owners",
    "create_linked",
    "keep_footer",
)


class ImportUploadForm(forms.Form):
    type = forms.ChoiceField(
        label="Each row is a",
        choices=lambda: [
            ("", "Choose…"),
            *((key, type_info.name) for key, type_info in load_schema().types.items()),
        ],
    )
    file = forms.FileField(
        help_text=f"CSV or XLSX, up to {MAX_FILE_SIZE_MB} MB. You see a preview before anything is imported.",
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx"}),
    )


class ImportSetupForm(forms.Form):
    """Contains only the option fields that apply to this file."""

    def __init__(self, job: Import, member: Member, data: Any) -> None:
        super().__init__(data, initial=dict(job.options))
        self.job = job
        self.member = member
        self.type_info = get_type_info(job)
        saved_options = ImportOptions(**job.options)
        if self.is_bound:
            saved_options.keep_footer = "keep_footer" in self.data
        self.keeps_footer = saved_options.keep_footer
        self.sheet = open_import_sheet(job.path, self.type_info, saved_options)
        self.sample = list(islice(self.sheet.iterate_rows(), SAMPLE_ROW_COUNT))
        self.is_sample_complete = len(self.sample) < SAMPLE_ROW_COUNT
        self.column_names = get_column_names(self.sheet)
        # A mapping that was given before the encoding may name columns that the decoded file lacks.
        headings = set(map(normalize_heading, self.column_names))
        saved_options.mapping = {
            name: key for name, key in saved_options.mapping.items() if normalize_heading(name) in headings
        }
        self._add_column_fields(saved_options)
        self._add_name_column_field()
        self.plan, self.plan_error = self._try_build_plan(
            replace(self.get_options(), match_on="", date_format="", decimal_mark="")
        )
        self._add_option_fields()

    def get_options(self) -> ImportOptions:
        def get_value(name: str) -> Any:
            return self[name].value() if name in self.fields else None

        mapping = {name: get_value(f"column_{index}") for index, name in enumerate(self.column_names)}
        text_options = {name: get_value(name) or "" for name in TEXT_OPTIONS}
        boolean_options = {name: bool(get_value(name)) for name in BOOLEAN_OPTIONS}
        return ImportOptions(mapping=mapping, encoding=self.sheet.encoding, **text_options, **boolean_options)  # type: ignore[arg-type]

    def get_column_rows(self) -> list[tuple[str, str, forms.BoundField]]:
        sample_rows = [row for row in self.sample[:50] if not row.problem]
        examples = [
            list(dict.fromkeys(filter(None, (row.cells[index] for row in sample_rows))))
            for index in range(len(self.column_names))
        ]
        return [
            (name, ", ".join(examples[index][:3]), self[f"column_{index}"])
            for index, name in enumerate(self.column_names)
        ]

    def get_option_fields(self) -> list[forms.BoundField]:
        return [field for field in self if not field.name.startswith("column_")]

    def build_preview(self) -> dict[str, Any]:
        options = self.get_options()
        plan, error_message = self._try_build_plan(options)
        if error_message:
            plan, _ = self._try_build_plan(replace(options, match_on=""))
        mapped_columns = [(index, column) for index, column in enumerate(plan.columns) if column.key]
        normalizer = ValueNormalizer(self.member.zone)
        return {
            "labels": [column.get_field(self.type_info).label for _, column in mapped_columns],
            "rows": [
                (
                    entry,
                    [
                        self._preview_cell(entry, index, column, options, normalizer)
                        for index, column in mapped_columns
                    ],
                )
                for entry in convert_rows(
                    self.sample[:PREVIEW_ROW_COUNT], plan, self.type_info, self.member, {}, options
                )
            ],
        }

    def _preview_cell(
        self,
        entry: ConvertedRow,
        index: int,
        column: ImportColumn,
        options: ImportOptions,
        normalizer: ValueNormalizer,
    ) -> tuple[Any, str]:
        """Return the cell's value as it will be stored, and its validation error."""
        text = column.get_cell_text(entry.row, index)
        is_added = options.add_options and column.new_options or options.add_owners and column.new_members
        if column.type == "link" or is_added or entry.row.problem or column.key not in entry.values:
            return text, ""
        try:
            value = normalizer.normalize_value(column.get_field(self.type_info), entry.values[column.key])
        except ValidationError as error:
            return "", error.messages[0]
        if isinstance(value, bool):
            return "Yes" if value else "No", ""
        return ", ".join(value) if isinstance(value, list) else "" if value is None else str(value), ""

    def _try_build_plan(self, options: ImportOptions) -> tuple[ImportPlan, str]:
        try:
            return build_import_plan(self.sheet, [self.sample], self.type_info, options), ""
        except ValidationError as error:
            return ImportPlan([]), " ".join(error.messages)

    def _add_column_fields(self, saved_options: ImportOptions) -> None:
        targets = [
            ("", "Leave out"),
            *((key, field.label) for key, field in get_importable_fields(self.type_info).items()),
        ]
        targets.insert(
            [key for key, _ in targets].index("name") + 1, (LAST_NAME, "Last name, joined to Name")
        )
        if self.member.is_admin:
            targets.insert(1, (NEW_FIELD, "Add as a new field"))
        keys = map_columns(self.sheet, self.type_info, saved_options)
        # If no column identifies the rows, the first column is most likely their name.
        if (
            not saved_options.mapping
            and keys[0] in ("", "owner")
            and set(list_match_keys(self.type_info.key)).isdisjoint(keys)
        ):
            keys[0] = "name"
        for index, key in enumerate(keys):
            choice = forms.ChoiceField(
                choices=targets, required=False, initial=NEW_FIELD if key.startswith(NEW_FIELD) else key
            )
            choice.widget.attrs["aria-label"] = f"Field for {self.column_names[index]}"
            if index == self.sheet.record_key_index:
                choice.choices = [("", "Identifies the exported record")]
            self.fields[f"column_{index}"] = choice

    def _add_name_column_field(self) -> None:
        if {"name", LAST_NAME}.isdisjoint(self.get_options().mapping.values()):
            self.fields["name_column"] = forms.ChoiceField(
                label="Use as Name",
                choices=[("", "No name"), *((name, name) for name in self.column_names)],
                required=False,
                help_text="The column also goes to the field that is chosen for it above.",
            )

    @property
    def name_warning(self) -> str:
        return NO_NAME_NOTE if "name_column" in self.fields and not self["name_column"].value() else ""

    def _add_option_fields(self) -> None:
        questions_by_option = {
            question["option"]: question for question in [*self.plan.questions, *self.job.questions]
        }
        self._add_match_on_field(questions_by_option.pop("match_on", None))
        self._add_space_field()
        for option, question in questions_by_option.items():
            choices = [("", "Choose…"), *question["choices"].items()]
            self.fields[option] = forms.ChoiceField(label=question["question"], choices=choices)
        self._add_admin_checkbox(
            "add_options",
            "Add the new options",
            [text for column in self.plan.columns for text in column.new_options],
        )
        self._add_admin_checkbox(
            "add_owners",
            "Add unknown people as members",
            [text for column in self.plan.columns for text in column.new_members],
        )
        self._add_create_linked_field()
        if self.sheet.footer or self.keeps_footer or not self.is_sample_complete:
            help_text = "Final rows that follow a blank row and fill only their first cell."
            self._add_checkbox("keep_footer", "Import footer rows too", help_text)
        self._add_checkbox(
            "clear_empty", "Blank cells clear fields", "Otherwise a blank cell keeps what is there."
        )
        self._add_checkbox(
            "fire_triggers", "Let agents react", "Otherwise these changes start no record trigger."
        )

    @property
    def footer_note(self) -> str:
        return describe_footer(self.sheet.footer) if self.sheet.footer else ""

    def _add_create_linked_field(self) -> None:
        columns = {index: column for index, column in enumerate(self.plan.columns) if column.type == "link"}
        missing_links = [
            text for index, column in columns.items() for text in self._find_missing_links(index, column)
        ]
        if missing_links or columns and not self.is_sample_complete:
            help_text = f"{_format_examples(missing_links)}. Otherwise their rows are reported as errors."
            self._add_checkbox("create_linked", "Create the linked records that do not exist", help_text)

    def _find_missing_links(self, index: int, column: ImportColumn) -> list[str]:
        cells = (column.get_cell_text(row, index).strip() for row in self.sample if not row.problem)
        texts = [
            text for text in cells if text and text.lower() not in BLANK_MARKERS and can_create_linked(text)
        ]
        target = column.get_field(self.type_info)
        if target.links_to == self.type_info.key:
            row_keys = {
                casefold_text(key_column.get_cell_text(row, key_index))
                for key_index, key_column in enumerate(self.plan.columns)
                if key_column.key in MATCH_KEYS
                for row in self.sample
            }
            texts = [text for text in texts if casefold_text(text) not in row_keys]
        return [text for text, ids in find_links(target, texts, self.member).items() if not ids]

    def _add_match_on_field(self, question: dict[str, Any] | None) -> None:
        fields = {column.key: column.get_field(self.type_info) for column in self.plan.columns if column.key}
        keys = {key: field.label for key, field in fields.items() if is_matchable_field(field)}
        labels = keys | {RECORD_ID: RECORD_KEY_LABEL}
        order = [labels[key] for key in (self.plan.match_on, *self.plan.fallback_keys) if key in labels]
        automatic = "Choose…" if question else f"Automatic: {', else '.join(order) or 'add every row'}"
        self.fields["match_on"] = forms.ChoiceField(
            label="Update existing records that have the same",
            choices=[("", automatic), *keys.items(), (NO_MATCH, "Nothing: add every row")],
            required=bool(question),
            help_text=question["question"] if question else "A row that matches no record becomes a new one.",
        )

    def _add_space_field(self) -> None:
        choices = get_space_choices(self.member)
        if len(choices) == 1:
            return
        default_space = get_default_space(self.member)
        if self.initial.get("space") not in choices:
            self.initial["space"] = default_space.key if default_space else NO_SPACE
        self.fields["space"] = forms.ChoiceField(
            label="Space of new records",
            choices=list(choices.items()),
            required=False,
            help_text="For rows that name no space. Existing records stay in theirs.",
        )

    def _add_admin_checkbox(self, name: str, label: str, texts: list[str]) -> None:
        if (texts or not self.is_sample_complete) and self.member.is_admin:
            self._add_checkbox(name, label, f"{_format_examples(texts)}. Otherwise their rows are refused.")

    def _add_checkbox(self, name: str, label: str, help_text: str) -> None:
        self.fields[name] = forms.BooleanField(label=label, help_text=help_text, required=False)


def _format_examples(texts: list[str]) -> str:
    remainder = f" and {len(texts) - 5} more" if len(texts) > 5 else ""
    return ", ".join(texts[:5]) + remainder or "If later rows have any"
