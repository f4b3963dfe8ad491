"""Converts an action's arguments to the types of its schema, and to an HTTP request."""

import html
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote, urlencode

from django.core.exceptions import ValidationError

from agents.placeholders import to_text
from common import json_codec
from common.coercion import is_empty
from crm.files.values import is_file_value
from crm.integrations.models import Operation
from crm.integrations.openapi import FORM_MEDIA_TYPES, TEMPLATE_VARIABLE
from crm.integrations.schemas import Schema, list_types
from crm.records.proxies import EntityProxy, serialize_proxies
from runs.steps.http_encoding import MODIFYING_METHODS

_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")
_BOOLEANS = {"true": True, "false": False}
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def coerce_value(value: Any, schema: Schema) -> Any:
    """Convert `value` where that is lossless, as "42" to 42. Any other value is left for the service to validate."""
    types = list_types(schema)
    if value is None or is_file_value(value):
        return value
    if isinstance(value, dict) and (not types or "object" in types):
        properties = schema.get("properties", {})
        return {key: coerce_value(item, properties.get(key, {})) for key, item in value.items()}
    if isinstance(value, list) and (not types or "array" in types):
        return [coerce_value(item, schema.get("items", {})) for item in value]
    if not types or (isinstance(value, EntityProxy) and "string" not in types):
        return serialize_proxies(value)
    if isinstance(value, bool):
        is_allowed = "boolean" in types
    else:
        is_allowed = isinstance(value, int | Decimal) and not {"integer", "number"}.isdisjoint(types)
    if is_allowed:
        return int(value) if types == ["integer"] and value == int(value) else value
    if "string" in types:
        return (
            html.escape(to_text(value), quote=False) if schema.get("x-escape") == "html" else to_text(value)
        )
    if isinstance(value, str) and _NUMBER.fullmatch(value) and not {"integer", "number"}.isdisjoint(types):
        return Decimal(value) if "." in value else int(value)
    if isinstance(value, str) and "boolean" in types:
        return _BOOLEANS.get(value.lower(), value)
    return serialize_proxies(value)


def build_request(operation: Operation, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the request without its authentication, in the format of the HTTP step."""
    path_values = {}
    query: list[tuple[str, str]] = []
    headers = {}
    for name, encoding in operation.encoding["parameters"].items():
        value = encoding.get("value", arguments.get(name))
        if encoding["in"] == "path":
            path_values[name] = _join_value(value, encoding)
        elif is_empty(value):
            # Omitting a filter could modify a whole collection.
            if name in arguments and encoding["in"] == "query" and operation.method in MODIFYING_METHODS:
                raise ValidationError(
                    f"The argument “{name}” is empty in the query of a {operation.method} request."
                )
            if name in operation.input_schema["required"]:
                raise ValidationError(f"The argument “{name}” is required, and is empty.")
        elif encoding["in"] == "query":
            query += _iter_query_pairs(name, value, encoding)
        else:
            headers[name.lower()] = _join_value(value, encoding)
    url = operation.integration.base_url.rstrip("/") + _build_path(operation.path, path_values)
    if query:
        url += ("&" if "?" in url else "?") + urlencode(query, quote_via=quote)
    request = {"method": operation.method, "url": url, "headers": headers}
    if (body := arguments.get("body")) is not None and (media_type := operation.encoding.get("media_type")):
        headers["content-type"] = media_type
        request |= {"form": _build_form(body)} if media_type in FORM_MEDIA_TYPES else {"json": body}
    return request


def _build_path(template: str, values: dict[str, str]) -> str:
    for name, text in values.items():
        if not text.strip():
            raise ValidationError(
                f"The argument “{name}” is empty, so the URL would address a different resource."
            )
    path = TEMPLATE_VARIABLE.sub(lambda match: quote(values[match[1]], safe=","), template).partition("#")[0]
    # Servers resolve dot segments even when they are percent-encoded.
    if not {".", ".."}.isdisjoint(map(unquote, path.split("/"))):
        raise ValidationError(f"The path {path} has a dot segment, so it would address a different resource.")
    return path


def _join_value(value: Any, encoding: dict[str, Any]) -> str:
    if encoding["style"] == "json":
        return json_codec.dumps(value)
    if isinstance(value, dict):
        separator = "=" if encoding["explode"] else ","
        value = [f"{key}{separator}{to_text(item)}" for key, item in value.items()]
    if isinstance(value, list):
        return _DELIMITERS.get(encoding["style"], ",").join(map(to_text, value))
    return to_text(value)


def _iter_query_pairs(name: str, value: Any, encoding: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if encoding["style"] == "deepObject":
        yield from ((key, to_text(item)) for key, item in _flatten_value(name, value))
    elif encoding["explode"] and isinstance(value, list):
        yield from ((name, to_text(item)) for item in value)
    elif encoding["explode"] and isinstance(value, dict):
        yield from ((key, to_text(item)) for key, item in value.items())
    else:
        yield name, _join_value(value, encoding)


def _flatten_value(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the scalars and files of `value`, with names such as `metadata[plan]`. A list repeats its name."""
    if isinstance(value, dict) and not is_file_value(value):
        for key, item in value.items():
            yield from _flatten_value(f"{name}[{key}]" if name else key, item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            is_nested = isinstance(item, dict | list) and not is_file_value(item)
            yield from _flatten_value(f"{name}[{index}]" if is_nested else name, item)
    else:
        yield name, value


def _build_form(body: Any) -> dict[str, list[Any]]:
    if not isinstance(body, dict):
        raise ValidationError("The argument “body” is sent as a form, so it must be an object.")
    form: dict[str, list[Any]] = {}
    for name, value in _flatten_value("", body):
        form.setdefault(name, []).append(value if is_file_value(value) else to_text(value))
    return form
