"""Applies pending migrations, in one process of a cluster at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

_MIGRATION_LOCK = 0x6E69676874


def apply_migrations() -> None:
    with _hold_migration_lock():
        executor = MigrationExecutor(connection)
        # Even with nothing to apply, the command builds every model's state, which takes a second.
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", interactive=False, verbosity=0)


@contextmanager
def _hold_migration_lock() -> Iterator[None]:
    if connection.vendor != "postgresql":
        yield
        return
    with connection.hold_advisory_lock(_MIGRATION_LOCK):  # type: ignore[attr-defined]
        yield
