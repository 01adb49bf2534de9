"""How this app uses a database connection: its cursors, transactions, clock and errors. Each vendor has a subclass."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar, NamedTuple

from django.db import Error, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from django_jobs.conf import get_settings
from django_jobs.core import clock
from django_jobs.core.risks import Risk


def idle_timeout() -> float:
    """Return the seconds for which a brief transaction may be idle. The minimum allows for an overloaded machine."""
    return max(get_settings().lease, 3)


def old_transaction_risk(vendor: str, seconds: float, remedy: str) -> Risk:
    return Risk(
        "old-transaction",
        f"A transaction has been open on {vendor} for {seconds / 60:.0f} minutes. Until it ends, finished jobs' rows "
        f"cannot be cleaned up and claims get slower. End it. As a last resort, run {remedy!r}.",
    )


class ConnectionLimit(NamedTuple):
    setting: str  # The limit's name on the server.
    allowed: int
    used: int


class Dialect:
    now: ClassVar[str]  # Milliseconds since the epoch, on the server's clock.
    skip_locked: ClassVar[str] = " FOR UPDATE SKIP LOCKED"
    shared_lock: ClassVar[str] = " LOCK IN SHARE MODE"  # This stops a row from being deleted, and blocks no reader.
    for_update: ClassVar[str] = " FOR UPDATE"
    on_conflict: ClassVar[str] = "ON CONFLICT ({columns}) DO UPDATE SET"  # This turns an INSERT into an upsert.
    old_transaction: ClassVar[float] = 600  # An open transaction is a risk after this many seconds.

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        self._kept: tuple[object, CursorWrapper] | None = None

    def cursor(self) -> CursorWrapper:
        """Return a new cursor. It is never Django's debug cursor, which would log every poll."""
        return self.connection.make_cursor(self.connection.cursor().cursor)

    def kept_cursor(self) -> CursorWrapper:
        """Return a cursor that is reused, because creating one takes a tenth of a dispatch's time."""
        connection = self.connection
        connection.close_if_health_check_failed()
        if self._kept is None or self._kept[0] is not connection.connection:
            cursor = self.cursor()
            self._kept = connection.connection, cursor
        return self._kept[1]

    def execute(self, sql: str, params: Sequence[Any], on_indexes: bool = False) -> CursorWrapper:
        """Run a statement for db/sql.py. Read its result before the next statement."""
        # On SQLite, a kept cursor with unread rows would hold the lock even after its connection was closed.
        cursor = self.cursor()
        cursor.execute(sql, params)
        return cursor

    def execute_later(self, sql: str, params: Sequence[Any], on_indexes: bool = False) -> None:
        """Run a statement whose result is not needed. In a brief transaction, it may share a later round trip."""
        self.execute(sql, params, on_indexes)

    def transaction(
        self, *, urgent: bool = False, savepoint: bool = False, brief: bool = False
    ) -> AbstractContextManager[None]:
        """Begin a transaction, or join the open one. Inside it, select_for_update() locks on every vendor.

        `urgent` means that a person is waiting. With `savepoint`, the open transaction survives an error in the block.
        `brief` promises that the block runs no slow code. The server then ends a new transaction if its process
        freezes or is cut off, so that its locks do not stop other workers.
        """
        return transaction.atomic(self.connection.alias, savepoint=savepoint and self.connection.in_atomic_block)

    def impatient_savepoint(self) -> AbstractContextManager[None]:
        """Return a savepoint in which a long wait for a lock raises a lock timeout, if the vendor supports that."""
        return transaction.atomic(self.connection.alias)

    def refuse_oversized(self, envelopes: Iterable[str]) -> None:
        """Raise if an envelope is so large that the server would drop the connection and the caller's transaction."""

    def bulk_insert(self, target: str, rows: Sequence[Sequence[Any]]) -> None:
        """Insert rows several times faster than bulk_create(). `target` is a table with its columns in brackets."""
        with self.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)

    def read_clock(self) -> int:
        if clock.store_time:
            return clock.store_time
        with self.cursor() as cursor:
            cursor.execute(f"SELECT {self.now}")
            return int(cursor.fetchone()[0])

    def count_up_to(self, rows: str, limit: int) -> str:
        """Return an expression that counts at most `limit` rows. `rows` is a FROM and a WHERE clause."""
        return f"(SELECT COUNT(*) FROM (SELECT 1 AS one {rows} LIMIT {limit}) AS counted)"

    def select_distinct(self, table: str, column: str, limit: int, *, with_ids: bool = False) -> str:
        """Return a SELECT of a column's first non-blank values, as `item`. It takes one index lookup for each value.

        `with_ids` adds each value's `first_id` and `last_id`, and needs an index on the column and the id.
        """
        after = f"(SELECT {column} FROM {table} WHERE {column} > {{}} ORDER BY {column} LIMIT 1)"
        start, step = after.format("''"), after.format("item")
        # These use ranges. Given an equality, the planner may scan the primary key in the hope of an early match.
        ids = (
            f", (SELECT id FROM {table} WHERE {column} >= item ORDER BY {column}, id LIMIT 1) AS first_id"
            f", (SELECT id FROM {table} WHERE {column} <= item ORDER BY {column} DESC, id DESC LIMIT 1) AS last_id"
        )
        return (
            f"WITH RECURSIVE items (item, taken) AS (SELECT {start}, 1 UNION ALL "
            f"SELECT {step}, taken + 1 FROM items WHERE item IS NOT NULL AND taken < {limit}) "
            f"SELECT item{ids if with_ids else ''} FROM items WHERE item IS NOT NULL"
        )

    def is_not_migrated(self, error: Exception) -> bool:
        """Return whether the error says that a table of this app is missing, or lacks a column."""
        raise NotImplementedError

    def is_down(self, error: Exception) -> bool:
        """Return whether the server is out of reach, ended the session, or lacks a free connection or disk space."""
        raise NotImplementedError

    def is_read_only(self, error: Exception) -> bool:
        """Return whether the server refused a write, as a former primary does after a failover."""
        raise NotImplementedError

    def is_conflict(self, error: Exception) -> bool:
        """Return whether the server undid this transaction so that another could go on, as in a deadlock."""
        return False

    def is_lock_timeout(self, error: Exception) -> bool:
        raise NotImplementedError

    def accepts_writes(self) -> bool:
        """Ask the server whether this connection could write. This changes no data."""
        raise NotImplementedError

    def connection_limits(self) -> list[ConnectionLimit]:
        """Return the server's limits on connections that apply to this one."""
        return []

    def is_nearly_full(self) -> bool:
        return any(limit.allowed - limit.used < max(3, limit.allowed // 10) for limit in self.connection_limits())

    @property
    def is_connected(self) -> bool:
        return self.connection.connection is not None

    def disconnect(self) -> None:
        """Close the connection, so that the next query opens a new one. Call it outside any atomic block."""
        with suppress(Error):
            self.connection.close()

    def supervisor_options(self, options: dict[str, Any], deadline: int) -> dict[str, Any]:
        """Return the OPTIONS for a supervisor's own connection."""
        return options

    @property
    def is_idle(self) -> bool:
        """True if the connection is certainly not waiting for a reply. Another thread reads this."""
        return False

    def cut(self) -> None:
        """Break the connection from another thread. A vendor whose OPTIONS set a read timeout does not need this."""

    def cancel_abandoned(self) -> None:
        """After a cut(), end the statement on the server too, if the server does not notice by itself."""

    def cancel(self) -> None:
        """From another thread, ask the server to cancel the statement of a job that is being stopped."""

    @property
    def is_private(self) -> bool:
        """True if no other process can see what this connection has written."""
        return self.connection.in_atomic_block

    def preload(self) -> None:
        """Fill the backend's caches before a worker forks. This does not connect."""

    def prepare_for_jobs(self) -> None:
        """Adjust an executor's connection, so that the worker's own writes do not make jobs fail."""

    def risks(self) -> list[str]:
        return []
