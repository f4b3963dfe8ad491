"""The shared JSON codec. Fractions are Decimals and integers keep every digit, so ids and amounts stay exact."""

import json
import re
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec

MAX_DEPTH = 100
MAX_EXPONENT = 400

_UNSTORABLE_CHARACTER = re.compile("[\x00\ud800-\udfff]")
_MAX_DEPTH_MESSAGE = f"JSON may be nested at most {MAX_DEPTH} deep."
# NUL and surrogates, as JSON escapes.
_UNSTORABLE_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
_OPTIONAL_ESCAPE = re.compile(rb"\\[u/]")
_NORMALIZE_NUMBERS = bytes.maketrans(b"123456789+-E", b"00000000000e")
# In normalized text. A number with neither a three-digit exponent nor 200 digits in a row is within MAX_EXPONENT.
_LONG_EXPONENT = re.compile(rb"0e000++(?:[\s,\]}]|\Z)")
_LONG_DIGIT_SEQUENCE = b"0" * 200
# A larger text usually has more than MAX_DEPTH brackets, so counting them would only add a pass.
_SMALL_TEXT_BYTES = 4096
_NORMALIZE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


class EncodedJson:
    """Storable JSON `text` that is decoded when `value` is first read."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def value(self) -> Any:
        return loads(self.text)


def _encode_str_subclass(value: Any) -> Any:
    # msgspec does not encode subclasses of str, such as DRF's ErrorDetail and Django's SafeString.
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON.")


_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=_encode_str_subclass)
_decoder = msgspec.json.Decoder(float_hook=Decimal)
_syntax_checker = msgspec.json.Decoder(msgspec.Raw)


def dumps(value: Any, *, indent: int = 0) -> str:
    encoded = _encoder.encode(value)
    return (msgspec.json.format(encoded, indent=indent) if indent else encoded).decode()


def loads(text: str | bytes) -> Any:
    """Decode JSON that `dumps` encoded. Use `parse_json` for untrusted input."""
    return _decoder.decode(text)


def parse_json(text: str) -> Any:
    """Decode untrusted JSON and sanitize it for storage in any database. Raises ValueError."""
    try:
        value = _untrusted_decoder.decode(text)
        # Traversing a value costs more than decoding it, and most inputs need no sanitizing.
        is_clean = "\\u" not in text and (text.isascii() or not _UNSTORABLE_CHARACTER.search(text))
        return value if is_clean and _is_within_max_depth(text.encode()) else sanitize_value(value)
    except RecursionError:
        raise ValueError(_MAX_DEPTH_MESSAGE) from None


def scan_json(data: bytes) -> EncodedJson | None:
    """Validate untrusted JSON without decoding it. Return None if `parse_json` might reject or sanitize it."""
    try:
        _syntax_checker.decode(data)
        text = data.decode()
    except ValueError, RecursionError:
        return None
    numbers = data.translate(_NORMALIZE_NUMBERS)
    if _LONG_DIGIT_SEQUENCE in numbers or _LONG_EXPONENT.search(numbers) or not _is_within_max_depth(data):
        return None
    if b"\\" not in data:
        return EncodedJson(text)
    if _UNSTORABLE_ESCAPE.search(data):
        return None
    # A search of stored text expects the escapes that `dumps` writes.
    return EncodedJson(dumps(loads(data)) if _OPTIONAL_ESCAPE.search(data) else text)


def sanitize_value(value: Any, depth: int = 1) -> Any:
    """Replace NUL and lone surrogates with U+FFFD, and floats with Decimals. Raises ValueError."""
    if isinstance(value, str):
        return (
            value if value.isascii() and "\x00" not in value else _UNSTORABLE_CHARACTER.sub("\ufffd", value)
        )
    if isinstance(value, float):
        return _parse_decimal(repr(value))
    if not isinstance(value, (dict, list, tuple)):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_MAX_DEPTH_MESSAGE)
    if isinstance(value, dict):
        return {sanitize_value(key): sanitize_value(item, depth + 1) for key, item in value.items()}
    return [sanitize_value(item, depth + 1) for item in value]


def _is_within_max_depth(data: bytes) -> bool:
    """`data` is valid JSON."""
    if len(data) <= _SMALL_TEXT_BYTES and data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return True
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Removing adjacent quotes keeps each bracket inside or outside its string, and leaves few strings to split at.
    structure = data.translate(_NORMALIZE_BRACKETS, _NON_STRUCTURAL_BYTES).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    # Each pass removes the innermost level.
    for _ in range(min(MAX_DEPTH, len(brackets) // 2)):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _parse_decimal(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > MAX_EXPONENT:
        raise ValueError(f"{text[:40]} is not a usable number.")
    return number


_untrusted_decoder = json.JSONDecoder(parse_float=_parse_decimal, parse_constant=_parse_decimal)
