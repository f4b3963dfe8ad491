"""YAML loading and dumping. PyYAML's resolvers would parse 9:00 as 540, `no` as False and decimals as floats."""

import re
from decimal import Decimal
from functools import cache
from typing import Any

import yaml
from django.core.exceptions import ValidationError

from common import json_codec

MAX_BYTES = 5 * 2**20
MAX_VALUES = 1_000_000
MAX_EXPANDED_CHARACTERS = 20_000_000

_TAG = "tag:yaml.org,2002:"
_LITERALS = {"true": True, "false": False, "null": None, "~": None, "": None}
# Matches only numbers that round-trip: 007, +420 and 12e3 may be identifiers.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,399})(\.[0-9]{1,400})?")


def load_yaml(content: str | bytes) -> list[Any]:
    """Each document of the file, as JSON-ready data."""
    if len(content) > MAX_BYTES:
        raise ValidationError(f"The file may be at most {MAX_BYTES // 2**20} MB.")
    try:
        converter = _YamlNodeConverter()
        return [
            json_codec.sanitize_value(converter.convert_node(node))
            for node in yaml.compose_all(content, yaml.SafeLoader)
        ]
    except yaml.MarkedYAMLError as error:
        raise _build_line_error(
            error.problem_mark, f"This is not YAML: {error.problem}. {_get_syntax_hint(error)}"
        ) from None
    except yaml.YAMLError:
        raise ValidationError("The file is not plain text. Save it as UTF-8.") from None
    except RecursionError, ValueError:
        raise ValidationError(f"The file may be nested at most {json_codec.MAX_DEPTH} deep.") from None


def _get_syntax_hint(error: Any) -> str:
    """The parser stops at or after the error, so only the consumed text is searched."""
    consumed_text = error.problem_mark.buffer[: error.problem_mark.pointer + 1]
    if consumed_text.endswith("\t"):
        return "Indent with spaces, not tabs."
    if "```" in error.problem_mark.buffer[len(consumed_text) - 1 : len(consumed_text) + 2]:
        return "Take away the lines with ``` around it."
    if nbsp_match := re.search(r"^ *(- )?([\w-]+:|-)?\xa0", consumed_text, re.MULTILINE):
        line = consumed_text.count("\n", 0, nbsp_match.start()) + 1
        return f"Line {line} has a no-break space, as text copied from a page may. Type a plain one."
    return "Text that starts with {, [, * or @, or holds a colon and a space, needs quotes."


class _YamlNodeConverter:
    def __init__(self) -> None:
        self.value_count = 0
        self.character_count = 0

    def _count_characters(self, text: str) -> None:
        self.character_count += len(text)
        if self.character_count > MAX_EXPANDED_CHARACTERS:
            raise ValidationError(
                f"The file may hold at most {MAX_EXPANDED_CHARACTERS:,} characters, aliases spelled out."
            )

    def convert_node(self, node: Any) -> Any:
        self.value_count += 1
        if self.value_count > MAX_VALUES:
            raise ValidationError(f"The file may hold at most {MAX_VALUES:,} values, aliases spelled out.")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return _get_unquoted_placeholder(node) or self._convert_mapping(node)
        self._count_characters(node.value)
        if node.style or node.tag == f"{_TAG}str":
            return node.value
        if number := _NUMBER.fullmatch(node.value):
            return Decimal(node.value) if number[2] else int(node.value)
        return _LITERALS.get(node.value.lower(), node.value)

    def _convert_mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        merged_items: dict[str, Any] = {}
        explicit_items: dict[str, Any] = {}
        for key, value_node in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _build_line_error(
                    key.start_mark, "A key must be text. A placeholder has single braces."
                )
            if key.value in explicit_items:
                raise _build_line_error(key.start_mark, f"“{key.value}” is given twice.")
            self._count_characters(key.value)
            value = self.convert_node(value_node)
            if key.tag != f"{_TAG}merge":
                explicit_items[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _build_line_error(key.start_mark, "<< takes keys and values.")
                merged_items = source | merged_items
        return merged_items | explicit_items


def _get_unquoted_placeholder(node: Any) -> str:
    """YAML parses an unquoted {record.name} as a mapping with one key and no value."""
    if not (node.flow_style and node.value and isinstance((first_pair := node.value[0])[0], yaml.ScalarNode)):
        return ""
    text = node.start_mark.buffer[node.start_mark.pointer : node.end_mark.pointer]
    is_single_key = (
        len(node.value) == 1 and first_pair[1].value == "" and not first_pair[1].style and ":" not in text
    )
    return (
        text
        if text.startswith("{") and not first_pair[0].style and (is_single_key or "|" in first_pair[0].value)
        else ""
    )


def _build_line_error(mark: Any, problem: str) -> ValidationError:
    return ValidationError(f"Line {mark.line + 1}: {problem}")


class _BundleDumper(yaml.SafeDumper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # It scans a scalar character by character, and most scalars are repeated keys.
        self.analyze_scalar = cache(self.analyze_scalar)  # type: ignore[method-assign]

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes keep these line breaks as they are.
        style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
        return self.represent_scalar(f"{_TAG}str", text, style)

    def represent_decimal(self, number: Decimal) -> yaml.ScalarNode:
        text = f"{number:f}"
        return self.represent_scalar(_TAG + ("float" if "." in text else "int"), text)


_BundleDumper.add_representer(str, _BundleDumper.represent_text)
_BundleDumper.add_representer(Decimal, _BundleDumper.represent_decimal)


def dump_yaml(data: Any) -> str:
    json_data = json_codec.loads(json_codec.dumps(data))
    return yaml.dump(json_data, Dumper=_BundleDumper, sort_keys=False, allow_unicode=True, width=10_000)
