"""Renaming a select field's options in everything that stores them. Callers hold a transaction.

A rename changes a label, not a record: it logs no change, fires no trigger and keeps `updated_at`.
"""

from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import Q, QuerySet, TextField
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast

from common import json_codec
from common.db import bulk
from common.db.batches import iter_id_batches
from crm.models import Change, Field, FieldType, Record, RuleGroup
from crm.records import indexes
from crm.records.rollup_lock import acquire_rollup_lock
from crm.records.schema import load_schema, rename_choices
from crm.records.sort_keys import SORT_KEY_ENCODERS, casefold_text, encode_choices_key, index_by_casefold
from crm.rules.resolver import iter_field_references
from crm.rules.tree import get_rules
from crm.rules.validation import parse_conditions
from crm.signals import option_rename_requested

BATCH_SIZE = 500


def parse_renames(field: Field, requested: Mapping[str, str]) -> dict[str, str]:
    """Validate `requested` (old name to new name), and key it by folded old name."""
    options = index_by_casefold(field.options)
    renames: dict[str, str] = {}
    for old_name, new_name in requested.items():
        old_key = casefold_text(old_name.strip())
        new_name = new_name.strip()
        # A repeated request finds the rename already done.
        if field.former_options.get(old_key) == new_name:
            continue
        if old_key not in options:
            raise _build_error(f"{field} has no option “{old_name}”.")
        if not new_name:
            raise _build_error(f"Enter the new name of “{old_name}”.")
        if casefold_text(new_name) in {*options, *map(casefold_text, renames.values())} - {old_key}:
            raise _build_error(f"“{new_name}” is already an option of {field}.")
        if casefold_text(new_name) != old_key:
            option_rename_requested.send(
                Field, type_key=field.record_type.key, field_key=field.key, option=options[old_key]
            )
        renames[old_key] = new_name
    return renames


def find_implicit_renames(old_options: list[str], new_options: list[str]) -> dict[str, str]:
    """Return the renames implied by options whose letter case or Unicode normal form changed."""
    old_names = index_by_casefold(old_options)
    return {
        casefold_text(option): option
        for option in new_options
        if old_names.get(casefold_text(option), option) != option
    }


def merge_former_options(field: Field, renames: Mapping[str, str]) -> dict[str, str]:
    """The former names after `renames`, without any that is an option again or whose option was removed."""
    options = index_by_casefold(field.options)
    former_options = {key: rename_choices(name, renames) for key, name in field.former_options.items()}
    return {
        key: options[casefold_text(name)]
        for key, name in (former_options | dict(renames)).items()
        if key not in options and casefold_text(name) in options
    }


def find_records_with_option(field: Field, option: str) -> QuerySet[Record]:
    records = Record.objects.filter(type=field.record_type_id)
    records = records.alias(text=RawSQL(indexes.build_sort_key_sql(field.key), [], TextField()))
    if field.type == FieldType.SELECT:
        return records.filter(text=casefold_text(option))
    return records.filter(text__contains=encode_choices_key([option]))


def apply_renames(field: Field, old_options: list[str], renames: Mapping[str, str]) -> None:
    _rename_stored_values(field, old_options, renames)
    # On PostgreSQL, other transactions can store an old name until this one commits.
    if connection.vendor == "postgresql":
        transaction.on_commit(lambda: _rename_stored_values(field, old_options, renames), robust=True)


@transaction.atomic
def _rename_stored_values(field: Field, old_options: list[str], renames: Mapping[str, str]) -> None:
    acquire_rollup_lock(load_schema().rollups)
    for old_name in old_options:
        if casefold_text(old_name) in renames:
            _rename_in_records(field, old_name, renames)
            _rename_in_changes(field, old_name, renames)
    _rename_in_views(field, renames)


def _rename_in_records(field: Field, old_name: str, renames: Mapping[str, str]) -> None:
    for ids in iter_id_batches(find_records_with_option(field, old_name), BATCH_SIZE):
        locked_records = Record.objects.select_for_update().filter(pk__in=ids).order_by("id")
        records = [record for record in locked_records if field.key in record.values]
        for record in records:
            record.values[field.key] = rename_choices(record.values[field.key], renames)
            record.comparable[field.key] = SORT_KEY_ENCODERS[field.type](record.values[field.key])
        bulk.bulk_update(records, ["values", "comparable"])


def _rename_in_changes(field: Field, old_name: str, renames: Mapping[str, str]) -> None:
    """Undo, backtests and triggers that are not yet routed compare the change log with current values."""
    encoded_name = json_codec.dumps(old_name)
    candidates = (
        Change.objects.filter(record_type=field.record_type.key)
        .alias(after_text=Cast("after", TextField()), diff_text=Cast("diff", TextField()))
        .filter(Q(after_text__icontains=encoded_name) | Q(diff_text__icontains=encoded_name))
    )
    for ids in iter_id_batches(candidates, BATCH_SIZE):
        changes = list(Change.objects.filter(pk__in=ids).only("after", "diff"))
        for change in changes:
            _rename_keys(change.after, [field.key], renames)
            _rename_keys(change.diff.get(field.key, {}), ["before", "after"], renames)
        bulk.bulk_update(changes, ["after", "diff"])


def _rename_keys(values: dict[str, Any], keys: list[str], renames: Mapping[str, str]) -> None:
    values |= {key: rename_choices(values[key], renames) for key in keys if key in values}


def _rename_in_views(field: Field, renames: Mapping[str, str]) -> None:
    type_key = field.record_type.key
    schema = load_schema()
    for type_info in schema.types.values():
        paths = {
            reference.path
            for reference in iter_field_references(type_info.fields, schema)
            if reference.field is schema.types[type_key].fields[field.key]
        }
        for view in RuleGroup.objects.select_for_update().filter(record_type=type_info.id) if paths else ():
            conditions = parse_conditions(view.conditions)
            rules = [rule for rule in get_rules(conditions) if rule.field in paths]
            for rule in rules:
                rule.value = rename_choices(rule.value, renames)
            if rules:
                view.conditions = conditions.model_dump(exclude_unset=True)
                view.save(update_fields=["conditions"])


def _build_error(message: str) -> ValidationError:
    return ValidationError({"rename_options": message})
