"""How this app uses a database connection: its cursors, transactions, clock and errors. Each vendor has a subclass."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, ClassVar, NamedTuple

from django.db import Error, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

from django_jobs.conf import get_settings
from django_jobs.core import clock
from django_jobs.core.risks import Risk


def longest_silence() -> float:
    """Seconds between two statements of a transaction, after which its process is given up. Allows for overload."""
    return max(get_settings().lease, 3)


def old_transaction_risk(vendor: str, seconds: float, remedy: str) -> Risk:
    return Risk(
        "old-transaction",
        f"A transaction has been open on {vendor} for {seconds / 60:.0f} minutes. Until it ends, finished jobs' rows "
        f"cannot be cleaned up and claims get slower. End it. As a last resort, run {remedy!r}.",
    )


class ConnectionLimit(NamedTuple):
    setting: str  # Its name on the server.
    allowed: int
    used: int


class Dialect:
    now: ClassVar[str]  # Milliseconds since the epoch, on the server's clock.
    skip_locked: ClassVar[str] = " FOR UPDATE SKIP LOCKED"
    shared_lock: ClassVar[str] = " LOCK IN SHARE MODE"  # Keeps a row from being deleted, and no reader out.
    for_update: ClassVar[str] = " FOR UPDATE"
    old_transaction: ClassVar[float] = 600  # Seconds after which an open one is a risk.

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        self._kept: tuple[object, CursorWrapper] | None = None

    def cursor(self) -> CursorWrapper:
        """Never Django's debug cursor, which would keep and log job arguments."""
        return self.connection.make_cursor(self.connection.cursor().cursor)

    def run(self, sql: str, names: Sequence[str] = ()) -> list[Any]:
        """The rows of a statement on the queue table, in a transaction of the driver's. `names` fill its %s."""
        with self.cursor() as cursor:
            cursor.execute(sql, names or None)
            return list(cursor.fetchall()) if cursor.description else []

    def read(self, sql: str, names: Sequence[str] = ()) -> list[Any]:
        """As run(), for a plain SELECT in what may be the caller's transaction."""
        return self.run(sql, names)

    @contextmanager
    def write_transaction(self, *, urgent: bool = False) -> Iterator[None]:
        """An atomic block in which select_for_update() holds on every vendor. `urgent`: a person is waiting."""
        with transaction.atomic(self.connection.alias, savepoint=False):
            yield

    def own_transaction(self, *, urgent: bool = False) -> AbstractContextManager[None]:
        """A write_transaction() that holds only this app's statements, and so can be set up to suit them.

        The server is to end it if its process freezes or is cut off, or its locks would stop other workers.
        """
        return self.write_transaction(urgent=urgent)

    def refuse_oversized(self, envelopes: Iterable[str]) -> None:
        """Raise if the server would drop the connection, and the caller's transaction, over one of these."""

    def kept_cursor(self) -> CursorWrapper:
        """Making a cursor costs a tenth of a dispatch."""
        connection = self.connection
        connection.close_if_health_check_failed()
        if self._kept is None or self._kept[0] is not connection.connection:
            cursor = self.cursor()
            self._kept = connection.connection, cursor
        return self._kept[1]

    def bulk_insert(self, target: str, rows: Sequence[Sequence[Any]]) -> None:
        """`target` is a table with its columns in brackets. Several times faster than bulk_create()."""
        with self.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)

    @contextmanager
    def impatient_savepoint(self) -> Iterator[None]:
        """Where the vendor can, a long wait for a lock ends in a contention error that spares the transaction."""
        with transaction.atomic(self.connection.alias):
            yield

    def read_clock(self) -> int:
        if clock.store_time:
            return clock.store_time
        with self.cursor() as cursor:
            cursor.execute(f"SELECT {self.now}")
            return int(cursor.fetchone()[0])

    def count_up_to(self, rows: str, most: int) -> str:
        """An expression that counts `rows`, which are a FROM and a WHERE, and reads no more than `most` of them."""
        return f"(SELECT COUNT(*) FROM (SELECT 1 AS one {rows} LIMIT {most}) AS counted)"

    def distinct(self, table: str, column: str, most: int) -> list[str]:
        """The first values of a column that begins an index, with one probe for each. Blank is left out."""
        return [row[0] for row in self.read(self._hops(table, column, most, "hop"))]

    def spans(self, table: str, column: str, most: int) -> list[tuple[str, int, int]]:
        """distinct(), with each value's lowest and highest id. The index must be on the column and the id."""
        # By ranges. Given an equality, the planner may walk the primary key in the hope of an early match.
        first = f"(SELECT id FROM {table} WHERE {column} >= hop ORDER BY {column}, id LIMIT 1)"
        last = f"(SELECT id FROM {table} WHERE {column} <= hop ORDER BY {column} DESC, id DESC LIMIT 1)"
        return self.read(self._hops(table, column, most, f"hop, {first}, {last}"))

    def _hops(self, table: str, column: str, most: int, selected: str) -> str:
        after = f"(SELECT {column} FROM {table} WHERE {column} > {{}} ORDER BY {column} LIMIT 1)"
        start, step = after.format("''"), after.format("hop")
        return (
            f"WITH RECURSIVE hops (hop, taken) AS (SELECT {start}, 1 UNION ALL "
            f"SELECT {step}, taken + 1 FROM hops WHERE hop IS NOT NULL AND taken < {most}) "
            f"SELECT {selected} FROM hops WHERE hop IS NOT NULL"
        )

    def is_missing_table(self, error: Exception) -> bool:
        raise NotImplementedError

    def is_down(self, error: Exception) -> bool:
        """Return whether the server is out of reach, ended the session, or lacks a free connection or disk space."""
        raise NotImplementedError

    def is_read_only(self, error: Exception) -> bool:
        """Return whether the server refused a write, as a former primary does after a failover."""
        raise NotImplementedError

    def accepts_writes(self) -> bool:
        """Ask the server whether this connection could write. It changes no data."""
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

    def is_contention(self, error: Exception) -> bool:
        """Whether the same transaction is likely to work if it is simply tried again."""
        return self.is_conflict(error) or self.is_lock_timeout(error)

    def is_conflict(self, error: Exception) -> bool:
        """Whether the server undid this transaction so that another could go on, as in a deadlock."""
        return False

    def is_lock_timeout(self, error: Exception) -> bool:
        raise NotImplementedError

    def supervisor_options(self, options: dict[str, Any], deadline: int) -> dict[str, Any]:
        """The OPTIONS for a supervisor's own connection."""
        return options

    @property
    def is_idle(self) -> bool:
        """Whether the connection is known to be waiting for no reply. Read from another thread."""
        return False

    def cut(self) -> None:
        """Break off an overdue statement, from another thread. Not needed where the OPTIONS set a read timeout."""

    def cancel_abandoned(self) -> None:
        """After a cut(), end the statement on the server too, if the server does not notice by itself."""

    def cancel(self) -> None:
        """From another thread, ask the server to give up the statement of a job that is being stopped."""

    @property
    def is_private(self) -> bool:
        """Whether no other process can see what this connection has written."""
        return self.connection.in_atomic_block

    def preload(self) -> None:
        """A worker is about to fork: fill the backend's caches. It does not connect."""

    def prepare_for_jobs(self) -> None:
        """Adjust an executor's connection, so that the worker's own writes do not make jobs fail."""

    def risks(self) -> list[str]:
        return []
