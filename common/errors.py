"""Service exceptions and their formatting."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import NON_FIELD_ERRORS, ObjectDoesNotExist, PermissionDenied, ValidationError


class ConflictError(ValidationError):
    """The request is based on a stale version of its target. The API answers 409."""


def get_messages_by_path(error: ValidationError) -> dict[str, list[str]]:
    """Return the messages by dotted path. Non-field errors have the empty path."""
    if not hasattr(error, "error_dict"):
        return {"": error.messages}
    return {
        "" if path == NON_FIELD_ERRORS else path: messages for path, messages in error.message_dict.items()
    }


@contextmanager
def assign_errors_to_field(field_name: str) -> Iterator[None]:
    """Raise the messages of a ValidationError in the block as errors of `field_name`."""
    try:
        yield
    except ValidationError as error:
        raise ValidationError({field_name: error.messages}) from None


def format_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return " ".join(
            f"{path}: {message}" if path else message
            for path, messages in get_messages_by_path(error).items()
            for message in messages
        )
    if isinstance(error, PermissionDenied):
        return str(error) or "You do not have permission to do that."
    if isinstance(error, ObjectDoesNotExist) and (not str(error) or "matching query" in str(error)):
        return "That does not exist, or you cannot see it."
    return str(error) or type(error).__name__
