"""Per-process configuration caches, validated against revision tokens in the database.

A service that changes a subject calls `invalidate_cache` in its transaction. Each read costs one small query.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps

from common.db import bulk
from common.db.greenlet_batch_reader import GreenletBatchReader
from common.event_loop import is_on_event_loop

_revision_snapshot: ContextVar[dict[str, str]] = ContextVar("revisions")
_cache_clearers: list[Callable[[], None]] = []


def invalidate_cache(subject: str) -> None:
    _revision_snapshot.get({}).clear()
    bulk.execute_sql(
        "INSERT INTO workspace_revision (subject, token) VALUES (%s, %s) "
        "ON CONFLICT (subject) DO UPDATE SET token = excluded.token",
        [subject, uuid.uuid4().hex],
    )


def get_revisions(*subjects: str) -> tuple[str | None, ...]:
    if not (revisions := _revision_snapshot.get({})):
        revisions.update(_fetch_revisions())
    return tuple(map(revisions.get, subjects))


def _fetch_revisions() -> dict[str, str]:
    return dict(bulk.fetch_rows("SELECT subject, token FROM workspace_revision"))


_REVISION_READER = GreenletBatchReader[None, dict[str, str]](lambda keys: [_fetch_revisions()] * len(keys))


def load_with_shared_revisions[T](load: Callable[[], T]) -> T:
    """Call the cached loader `load`. The event loop's greenlets share its query, so the caller may be switched out."""
    if not is_on_event_loop():
        return load()
    with snapshot_revisions(_REVISION_READER.read_value(None)):
        return load()


@contextmanager
def snapshot_revisions(revisions: Mapping[str, str] = {}) -> Iterator[None]:
    """Read the revisions at most once inside the block, so that a short transaction uses one configuration."""
    token = _revision_snapshot.set(dict(revisions))
    try:
        yield
    finally:
        _revision_snapshot.reset(token)


def cache_by_revision[T](*subjects: str) -> Callable[[Callable[[], T]], Callable[[], T]]:
    """Cache a loader's result until one of `subjects` is invalidated. Callers must not mutate the result."""

    def decorate_loader(load: Callable[[], T]) -> Callable[[], T]:
        load_for_revision = lru_cache(maxsize=1)(lambda _revision: load())
        _cache_clearers.append(load_for_revision.cache_clear)
        return wraps(load)(lambda: load_for_revision(get_revisions(*subjects)))

    return decorate_loader


def clear_caches() -> None:
    """Required when this process's database is replaced: a subject that was never invalidated has no token."""
    for clear_cache in _cache_clearers:
        clear_cache()
