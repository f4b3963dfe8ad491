from operator import attrgetter
from typing import Any


def _set_id(instance: Any, value: int | None) -> None:
    instance.id = value


class FastPrimaryKeyMixin:
    """For a model whose primary key is `id`. Django's `pk` looks up the field in Python on every read."""

    pk: Any = property(attrgetter("id"), _set_id)
