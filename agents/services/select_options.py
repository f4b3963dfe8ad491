"""Keeping agents consistent with a select field whose options are renamed or removed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError

from agents.document import AgentDocument
from agents.document.field_references import iter_field_usages, resolve_used_fields
from agents.document.parser import parse_document
from agents.document.scopes import FieldKey, iter_document_nodes
from agents.document.steps import BaseStep, CodeStep
from agents.document.unvalidated import remove_blank_rows
from agents.document_cache import attach_documents, to_version_data
from agents.models import Agent, Draft
from agents.placeholders import compile_text
from agents.services import agents
from agents.services.renames import save_rewritten_version
from common.dotted_paths import get_by_path, replace_at_path
from crm.records.normalization import index_options, split_choices
from crm.records.schema import FieldInfo, RecordSchema, load_schema, rename_choices
from crm.records.sort_keys import casefold_text
from crm.rules.operators import OPERATORS, TEXT_TYPES
from crm.workspace.models import Member


@dataclass(frozen=True)
class OptionReference:
    """A rule's operand, or a written value, at `path` in the document."""

    path: str
    value: Any
    # The rule's operator, or None for a written value.
    operator: str | None
    # The path may also read a field with the same key on another record type.
    is_shared: bool

    @property
    def is_substring_rule(self) -> bool:
        return self.operator in OPERATORS and OPERATORS[self.operator].field_types == TEXT_TYPES


def apply_option_changes(
    *, type_key: str, previous: FieldInfo, renames: Mapping[str, str], member: Member | None
) -> None:
    """Save a new version of each agent that names a renamed option. `renames` is keyed by folded old name.

    Raises ValidationError that names the agents that the change would break.
    """
    agents.lock_agent_saves(None)
    schema = load_schema()
    current = schema.get_type(type_key).get_field(previous.key)
    problems = []
    for agent, document in attach_documents(Agent.objects.order_by("name")):
        references = list(_find_references(document, (type_key, previous.key), schema))
        problems += [
            f"The agent “{agent}” {problem}"
            for problem in (
                *_check_first_options(references, previous, current),
                *_check_substring_rules(references, previous, renames),
                *_check_code(document, previous, current),
            )
        ]
        original = to_version_data(document)
        version_data = _rewrite_references(original, references, previous, renames)
        if version_data is not original:
            reason = f"renamed an option of {previous.label}"
            save_rewritten_version(agent=agent, version_data=version_data, member=member, reason=reason)
    if problems:
        raise ValidationError({"options": list(dict.fromkeys(problems))})
    for draft in Draft.objects.select_for_update() if renames else ():
        _rewrite_draft(draft, type_key, previous, renames)


def list_named_options(document: AgentDocument) -> dict[str, tuple[str, ...]]:
    """Return the current names of the select options that `document` names, keyed by `type.field`."""
    analysis = document.analyze_steps()
    named_options = {}
    for type_key, field_key in analysis.read_fields | analysis.written_fields:
        field = analysis.schema.types[type_key].fields.get(field_key)
        if field and field.options:
            references = _find_references(document, (type_key, field_key), analysis.schema)
            keys = {casefold_text(name) for reference in references for name in _list_names(reference, field)}
            options = {option for key, option in index_options(field).items() if key in keys}
            named_options[f"{type_key}.{field_key}"] = tuple(sorted(options))
    return named_options


def _find_references(
    document: AgentDocument, field: FieldKey, schema: RecordSchema
) -> Iterator[OptionReference]:
    data = document.to_json()
    for node in iter_document_nodes(document.triggers, document.steps, schema, exit_when=document.exit_when):
        for usage in iter_field_usages(node, schema):
            fields = resolve_used_fields(usage, node, schema)
            if field not in fields:
                continue
            is_shared = any(key == field[1] and type_key != field[0] for type_key, key in fields)
            rule_path = usage.path.removesuffix(".field")
            if usage.is_write and isinstance(node.model, BaseStep):
                yield OptionReference(usage.path, get_by_path(data, usage.path), None, is_shared)
            elif (
                isinstance(rule := get_by_path(data, rule_path), dict)
                and rule.get("field") == usage.referenced_path
                and rule.get("op") != "unchanged_for"
            ):
                yield OptionReference(f"{rule_path}.value", rule.get("value"), rule.get("op"), is_shared)


def _list_names(reference: OptionReference, field: FieldInfo) -> Iterator[str]:
    """The option names in the reference's literal text and `default` arguments."""
    is_choice_list = reference.operator is None and field.type == "multi_select"
    for item in reference.value if isinstance(reference.value, list) else [reference.value]:
        template = compile_text(str(item))
        literals = [token for token in template.tokens if isinstance(token, str)]
        pipes = [pipe for placeholder in template.placeholders for pipe in placeholder.pipes]
        literals += [str(pipe.argument) for pipe in pipes if pipe.name == "default" and pipe.argument]
        for literal in literals if item is not None else ():
            yield from split_choices(literal, index_options(field)) if is_choice_list else [literal.strip()]


def _check_first_options(
    references: list[OptionReference], previous: FieldInfo, current: FieldInfo
) -> Iterator[str]:
    """A field without options accepts any text. The dependency index covers the removal of an option."""
    for reference in () if previous.options else references:
        for name in () if reference.is_substring_rule else _list_names(reference, previous):
            if name and casefold_text(name) not in index_options(current):
                yield f"uses the option “{name}”. Add it to the list, or edit the agent first."


def _check_substring_rules(
    references: list[OptionReference], previous: FieldInfo, renames: Mapping[str, str]
) -> Iterator[str]:
    for reference in references:
        if not reference.is_substring_rule:
            continue
        operator = OPERATORS[reference.operator or ""]
        primitive = operator.build_primitive(casefold_text(str(reference.value)), None)
        for old_key, new_name in renames.items():
            if primitive.matches_value(old_key) != primitive.matches_value(casefold_text(new_name)):
                yield (
                    f"has the rule “{previous.label} {operator.label} {reference.value}”, whose result the "
                    f"name “{new_name}” would change. Change the rule to “is” or “is one of” first."
                )


def _check_code(document: AgentDocument, previous: FieldInfo, current: FieldInfo) -> Iterator[str]:
    """Source code cannot be rewritten safely, so it must already contain the new name."""
    for step in document.list_steps(CodeStep):
        if previous.key not in step.source:
            continue
        for option in previous.options:
            new_name = index_options(current).get(casefold_text(option))
            if not _has_string_literal(step.source, option):
                continue
            if new_name is None:
                yield f"uses the option “{option}” in the code step “{step.id}”. Edit the code first."
            elif not _has_string_literal(step.source, new_name):
                yield f"has “{option}” in the code step “{step.id}”. Make it accept “{new_name}” too first."


def _has_string_literal(source: str, text: str) -> bool:
    return f'"{text}"' in source or f"'{text}'" in source


def _rename_value(reference: OptionReference, field: FieldInfo, renames: Mapping[str, str]) -> Any:
    value = reference.value
    is_choice_list = reference.operator is None and field.type == "multi_select"
    if not (is_choice_list and isinstance(value, str) and "{" not in value):
        return rename_choices(value, renames)
    choices = split_choices(value, index_options(field))
    renamed_choices = rename_choices(choices, renames)
    return value if renamed_choices == choices else renamed_choices


def _rewrite_references(
    data: dict[str, Any], references: list[OptionReference], previous: FieldInfo, renames: Mapping[str, str]
) -> dict[str, Any]:
    """Return `data` itself if nothing changes. A reference that is left keeps working through former names."""
    # A name with a brace would be parsed as a placeholder.
    renames = {key: name for key, name in renames.items() if "{" not in name}
    for reference in references:
        value = _rename_value(reference, previous, renames)
        if value != reference.value and not (reference.is_shared or reference.is_substring_rule):
            data = replace_at_path(data, reference.path, value)
    return data


def _rewrite_draft(draft: Draft, type_key: str, previous: FieldInfo, renames: Mapping[str, str]) -> None:
    """A draft that cannot be parsed is left as it is: the field still accepts its former option names."""
    try:
        document = parse_document(remove_blank_rows(draft.document) | {"name": "Draft"}, None)
    except ValidationError:
        return
    references = [
        reference
        for reference in _find_references(document, (type_key, previous.key), load_schema())
        # Parsing normalizes shorthand forms, whose paths differ in the draft.
        if get_by_path(draft.document, reference.path) == reference.value
    ]
    data = _rewrite_references(draft.document, references, previous, renames)
    if data is not draft.document:
        draft.document = data
        draft.save(update_fields=["document"])
