import random
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from django.db import OperationalError, transaction

from django_jobs.core.risks import Risk
from django_jobs.db import prepare_for_a_second_writer
from django_jobs.db.dialect import Dialect
from django_jobs.db.sql import execute, query
from django_jobs.models import QueuedJob

_WRITE_PAUSE = 0.13


def error_code(error: Exception) -> int:
    return getattr(error.__cause__, "sqlite_errorcode", 0)


class SQLiteDialect(Dialect):
    now = "CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
    skip_locked = shared_lock = for_update = ""

    connection: Any

    _busy_until = 0.0  # The process's threads share this.

    @contextmanager
    def transaction(self, *, urgent: bool = False, savepoint: bool = False, brief: bool = False) -> Iterator[None]:
        with ExitStack() as stack:
            if self.connection.get_autocommit():
                if not urgent:
                    self._pause_writing()
                stack.callback(self._count_time_spent, time.monotonic())
                with self.connection.execute_wrapper(partial(self._begin_exclusive, urgent)):
                    stack.enter_context(transaction.atomic(self.connection.alias))
            else:
                execute(f"DELETE FROM {QueuedJob._meta.db_table} WHERE 0", dialect=self)  # This takes the write lock.
                stack.enter_context(super().transaction(savepoint=savepoint))
            yield

    def _count_time_spent(self, began: float) -> None:
        """A process is busy while it spends over a fifth of its time holding the lock or waiting for it."""
        now = time.monotonic()
        SQLiteDialect._busy_until = min(max(SQLiteDialect._busy_until, now - 1) + 5 * (now - began), now + 1)

    def _pause_writing(self) -> None:
        """Let other writers in. They retry only every 100 ms, so workers that write back to back would starve them.

        All busy workers pause for the same part of each second, so they need no coordination.
        """
        if time.monotonic() < SQLiteDialect._busy_until and (left := _WRITE_PAUSE - time.time() % 1) > 0:
            time.sleep(left)

    def _begin_exclusive(
        self, urgent: bool, run: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
    ) -> None:
        """Replace Django's BEGIN with one that takes the whole lock or none of it.

        A writer that waits for readers inside SQLite already holds half the lock. Any of those readers that
        then writes fails at once with "database is locked", whatever its timeout.
        """
        raw = self.connection.connection
        busy_timeout = raw.execute("PRAGMA busy_timeout").fetchone()[0]
        began = time.monotonic()
        raw.execute("PRAGMA busy_timeout = 0")
        try:
            while True:
                try:
                    run("BEGIN EXCLUSIVE", params, many, context)
                    return
                except OperationalError as error:
                    waited = time.monotonic() - began
                    stale = error_code(error) == sqlite3.SQLITE_BUSY_SNAPSHOT
                    if stale or not self.is_lock_timeout(error) or waited > busy_timeout / 1000:
                        raise
                if not urgent:
                    self._count_time_spent(time.monotonic() - 0.005)
                    self._pause_writing()
                elif waited > 0.25:
                    raw.execute("PRAGMA busy_timeout = 250")
                # Do not back off at first, or new writers would keep overtaking those that have waited longest.
                time.sleep(random.uniform(0.0005, 0.004 if waited < 1 else 0.015))
        finally:
            # On Python 3.11 a cursor keeps its failed statement. If another thread's garbage collection freed that
            # statement, it would wait for this connection, which may be waiting for that thread's lock.
            context["cursor"].close()
            raw.execute(f"PRAGMA busy_timeout = {busy_timeout}")

    def is_not_migrated(self, error: Exception) -> bool:
        return bool(re.search(r"no such table: django_jobs|table django_jobs\w+ has no column", str(error)))

    def is_down(self, error: Exception) -> bool:
        # SQLite has one lock for the whole file, so a backup or a migration that holds it is an outage.
        codes = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
        return error_code(error) & 0xFF in codes and error_code(error) != sqlite3.SQLITE_BUSY_SNAPSHOT

    def is_read_only(self, error: Exception) -> bool:
        return error_code(error) & 0xFF == sqlite3.SQLITE_READONLY

    def accepts_writes(self) -> bool:
        with self.transaction():
            execute("PRAGMA user_version = 0", dialect=self)  # Any write would do, since it is rolled back.
            self.connection.set_rollback(True)
        return True

    def is_lock_timeout(self, error: Exception) -> bool:
        return error_code(error) & 0xFF == sqlite3.SQLITE_BUSY

    def supervisor_options(self, options: dict[str, Any], deadline: int) -> dict[str, Any]:
        # A supervisor's statements list hundreds of ids and never recur. Caching the usual 128 would take 15 MB.
        return options | {"cached_statements": 16}

    def cancel(self) -> None:
        with suppress(AttributeError, sqlite3.Error):
            self.connection.connection.interrupt()

    @property
    def is_private(self) -> bool:
        return super().is_private or bool(self.connection.is_in_memory_db())

    def prepare_for_jobs(self) -> None:
        prepare_for_a_second_writer(self.connection.alias)
        # A job that wrote in the middle of a read would fail if the worker had written since the read began.
        self.connection.features.can_use_chunked_reads = False

    def risks(self) -> list[str]:
        if self.connection.is_in_memory_db():
            text = "The SQLite database is in memory, so no other process sees its jobs. Give it a file NAME."
            return [Risk("sqlite-memory", text)]
        if query("PRAGMA synchronous", dialect=self)[0].synchronous == 0:
            text = "SQLite has synchronous=OFF, so a power cut can lose jobs. Remove that PRAGMA."
            return [Risk("sqlite-synchronous", text)]
        return []
