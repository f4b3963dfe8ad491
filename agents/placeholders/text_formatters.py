"""The formatters that transform or parse text."""

from collections.abc import Callable
from datetime import tzinfo
from email.utils import parseaddr
from typing import Any
from xml.parsers.expat import ExpatError

import xmltodict
from django.utils.text import Truncator

from agents.placeholders.values import MAX_TEXT_MIB, quote_text, to_text
from common import json_codec
from common.coercion import parse_number
from crm.connectors.text import get_hostname
lazy from common.html.plain_text import convert_html_to_text


def adapt_text_function(function: Callable[[str], str]) -> Callable[[Any, Any, tzinfo], str]:
    """Return a formatter that takes no argument and applies `function` to the value's text."""
    return lambda value, _argument, _zone: function(to_text(value))


def split_text(value: Any, separator: Any, _zone: tzinfo) -> list[str]:
    """The items are stripped. A `separator` of one space, or none, matches any sequence of whitespace."""
    separator = to_text(separator)
    return [item.strip() for item in to_text(value).split(None if separator in ("", " ") else separator)]


def replace_text(value: Any, arguments: Any, _zone: tzinfo) -> str:
    if not isinstance(arguments, tuple) or not arguments[0]:
        raise ValueError('replace takes the text to find and its replacement, as in replace:"-"," ".')
    text = to_text(value)
    old, new = arguments
    if len(text) + text.count(old) * (len(new) - len(old)) > MAX_TEXT_MIB * 2**20:
        raise ValueError(f"The result of replace may be at most {MAX_TEXT_MIB} MiB.")
    return text.replace(old, new)


def truncate_text(value: Any, max_length: Any, _zone: tzinfo) -> str:
    length = parse_number(max_length)
    if length < 1 or length != int(length):
        raise ValueError("truncate takes a whole number of characters, at least 1.")
    return Truncator(to_text(value)).chars(int(length))


def extract_domain(value: Any, _argument: Any, _zone: tzinfo) -> str:
    text = to_text(value).strip()
    if text.endswith(">"):
        text = parseaddr(text)[1]
    if "@" in text.partition("/")[0]:
        text = text.partition("?")[0].rpartition("@")[2]
    domain = get_hostname(text)
    if "." not in domain or any(character.isspace() for character in domain):
        raise ValueError(f"{quote_text(value)} is not an email address or a URL.")
    return domain


def extract_plain_text(value: Any, _argument: Any, _zone: tzinfo) -> str:
    return convert_html_to_text(to_text(value))


def parse_json_text(value: Any, _argument: Any, _zone: tzinfo) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json_codec.parse_json(value)
    except ValueError as error:
        raise ValueError(f"{quote_text(value)} is not JSON: {error}") from None


def parse_xml_text(value: Any, _argument: Any, _zone: tzinfo) -> Any:
    try:
        return json_codec.sanitize_value(xmltodict.parse(to_text(value).strip()))
    except ExpatError as error:
        raise ValueError(f"{quote_text(value)} is not XML: {error}.") from None
