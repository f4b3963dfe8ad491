"""PostgreSQL backend that accepts every UTC offset, recovers its pool after a restart, and works behind PgBouncer."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from typing import Any

import psycopg
from django.db.backends.postgresql import base, operations

# The timeout releases the locks of a hung process. JIT compilation costs more than it saves. The default page cost
# is for spinning disks, and makes the planner scan the runs table where an index has every column. These are not startup
# parameters, because PgBouncer rejects those.
_SERVER_SETTINGS = ("idle_in_transaction_session_timeout = '15s'", "jit = off", "random_page_cost = 1.1")
_SET_FOR_SESSION = "; ".join(f"SET {setting}" for setting in _SERVER_SETTINGS)
_SET_FOR_TRANSACTION = "; ".join(f"SET LOCAL {setting}" for setting in _SERVER_SETTINGS)
_POOLING_SAMPLE_COUNT = 10


def _fetch_backend_pid(connection: psycopg.Connection[Any]) -> int:
    return connection.execute("SELECT pg_backend_pid()").fetchall()[0][0]


class DatabaseOperations(operations.DatabaseOperations):
    def adapt_datetimefield_value(self, value: Any) -> Any:
        # PostgreSQL refuses an offset of 16 hours or more.
        return value and value.astimezone(UTC)


class DatabaseWrapper(base.DatabaseWrapper):
    ops_class = DatabaseOperations
    # Shared by all threads, because the pool configures connections in threads of its own.
    is_behind_pooler = False

    def get_new_connection(self, conn_params: Any) -> Any:
        """Drain the pool on a dead connection. A restart breaks all of them, and the pool's check backs off after
        each.
        """
        connection = super().get_new_connection(conn_params)
        if not (pool := self.pool):
            return connection
        try:
            pool.check_connection(connection)
        except psycopg.OperationalError:
            pool.drain()
            pool.putconn(connection)
            return super().get_new_connection(conn_params)
        return connection

    def chunked_cursor(self) -> Any:
        """A server-side cursor belongs to one server connection, which a pooler may change between fetches."""
        self.ensure_connection()
        return self.cursor() if self.is_behind_pooler else super().chunked_cursor()

    @contextmanager
    def hold_advisory_lock(self, key: int) -> Iterator[None]:
        """Hold the lock `key` across transactions.

        Transaction pooling does not preserve a session-level lock, so a second connection keeps a transaction open.
        """
        with self._connect_unpooled() as connection, connection.transaction():
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [key])
            yield

    def detect_transaction_pooling(self) -> bool:
        """Whether two open client connections share or switch server processes."""
        with self._connect_unpooled() as first, self._connect_unpooled() as second:
            pairs = {
                (_fetch_backend_pid(first), _fetch_backend_pid(second)) for _ in range(_POOLING_SAMPLE_COUNT)
            }
        return len(pairs) > 1 or any(first_pid == second_pid for first_pid, second_pid in pairs)

    @property
    def _applies_server_settings(self) -> bool:
        """`options` in DATABASE_URL replaces _SERVER_SETTINGS."""
        return "options" not in self.settings_dict["OPTIONS"]

    def _connect_unpooled(self) -> psycopg.Connection[Any]:
        with self.wrap_database_errors:
            return psycopg.connect(**self.get_connection_params(), autocommit=True)

    def _configure_connection(self, connection: psycopg.Connection[Any]) -> bool:
        needs_commit = super()._configure_connection(connection)  # type: ignore[misc]
        # At startup a pooler reports a synthetic process ID, not that of a server process.
        DatabaseWrapper.is_behind_pooler = _fetch_backend_pid(connection) != connection.info.backend_pid
        if self._applies_server_settings:
            connection.execute(_SET_FOR_SESSION)
        return needs_commit or self._applies_server_settings

    def _set_autocommit(self, autocommit: bool) -> None:
        super()._set_autocommit(autocommit)  # type: ignore[misc]
        if not autocommit and self.is_behind_pooler and self._applies_server_settings:
            # Transaction pooling may assign a server connection that has not run _SET_FOR_SESSION.
            with self.wrap_database_errors:
                self.connection.execute(_SET_FOR_TRANSACTION)
