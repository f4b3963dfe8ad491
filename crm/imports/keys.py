"""Finding the match keys that occur in more than one row of a file."""

from django.core.exceptions import ValidationError

from crm.records.references import RECORD_KEY_LABEL
from crm.records.sort_keys import casefold_text

# In order of preference.
MATCH_KEYS = ("external_id", "email", "name")
MAX_REPEATED_VALUES = 1000


def list_match_keys(type_key: str) -> list[str]:
    """A ticket's email is its sender's address, which several tickets may share."""
    return [key for key in MATCH_KEYS if (type_key, key) != ("ticket", "email")]


def normalize_key_value(text: str) -> str:
    return casefold_text(text).strip()


class DuplicateKeyDetector:
    def __init__(self) -> None:
        # By field key, then by normalized value: the value as written. Up to MAX_REPEATED_VALUES + 1 each.
        self.repeated_values: dict[str, dict[str, str]] = {key: {} for key in MATCH_KEYS}
        self._hashes: set[int] = set()

    def add_value(self, key: str, text: str) -> None:
        value = normalize_key_value(text)
        if self._register_value(key, value) and len(self.repeated_values[key]) <= MAX_REPEATED_VALUES:
            self.repeated_values[key].setdefault(value, text)

    def add_record_key(self, record_key: str, row_number: int) -> None:
        if record_key and self._register_value(RECORD_KEY_LABEL, record_key):
            message = (
                f"Row {row_number} repeats the {RECORD_KEY_LABEL} “{record_key[:40]}”. "
                "Clear that cell in a row that is a new record."
            )
            raise ValidationError({"file": message})

    def get_repeated_values(self, key: str) -> list[str] | None:
        """Return the normalized values of `key` that are repeated, or None if there are too many to store."""
        return (
            list(self.repeated_values[key]) if len(self.repeated_values[key]) <= MAX_REPEATED_VALUES else None
        )

    def _register_value(self, key: str, value: str) -> bool:
        """Return whether `value` was registered for `key` before."""
        digest = hash((key, value))
        is_duplicate = digest in self._hashes
        self._hashes.add(digest)
        return is_duplicate
