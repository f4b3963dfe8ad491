"""The `encoding` option, and the question that asks for it."""

import codecs
import io
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError

DEFAULT_ENCODING = "utf-8"
PREVIEW_BYTES = 30
ENCODING_LABELS = {
    "utf-8": "UTF-8",
    "cp1252": "Western European (Windows-1252)",
    "cp1250": "Central European (Windows-1250)",
    "cp1251": "Cyrillic (Windows-1251)",
    "mac-roman": "Mac Roman",
    "cp932": "Japanese (Shift JIS)",
    "gb18030": "Chinese (GB 18030)",
    "utf-16": "Unicode text (UTF-16)",
}
# Python accepts these in open(), but they are not character encodings of files.
_ESCAPE_CODECS = {"idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7"}


class EncodingError(ValidationError):
    """The file's bytes are not valid in the stated encoding."""

    def __init__(self, encoding: str) -> None:
        super().__init__(
            {"file": f"The file is not {encoding.upper()} text. Save it as “CSV UTF-8” or as XLSX."}
        )


def normalize_encoding(name: str) -> str:
    """Return the canonical name of the character encoding `name`, or raise ValidationError."""
    try:
        canonical_name = codecs.lookup(name).name
        io.TextIOWrapper(io.BytesIO(), encoding=canonical_name)
    except LookupError, ValueError:
        canonical_name = ""
    if not canonical_name or canonical_name in _ESCAPE_CODECS:
        message = f"“{name[:40]}” is not a character encoding. Examples: {', '.join(ENCODING_LABELS)}."
        raise ValidationError({"encoding": message})
    return canonical_name


def get_encoding_choices(path: Path, failed_encoding: str) -> dict[str, str]:
    """Return a label for each encoding but `failed_encoding`, with the same bytes of the file decoded in it."""
    sample = _read_sample(path)
    return {
        encoding: f"{label}: {_format_preview(sample.decode(encoding, errors='replace'))}"
        for encoding, label in ENCODING_LABELS.items()
        if encoding != failed_encoding
    }


def build_encoding_question(path: Path, failed_encoding: str) -> dict[str, Any]:
    question = f"The file is not {failed_encoding.upper()} text. In which encoding is the preview correct?"
    choices = get_encoding_choices(path, failed_encoding)
    return {"option": "encoding", "question": question, "choices": choices}


def _read_sample(path: Path) -> bytes:
    """Return the bytes around the first that is invalid in UTF-8, or else the file's first bytes."""
    with path.open("rb") as file:
        for line in file:
            try:
                line.decode()
            except UnicodeDecodeError as error:
                return line[max(error.start - PREVIEW_BYTES, 0) :][: 2 * PREVIEW_BYTES]
        file.seek(0)
        return file.read(2 * PREVIEW_BYTES)


def _format_preview(text: str) -> str:
    return "".join(character if character.isprintable() else "\ufffd" for character in text.strip())
