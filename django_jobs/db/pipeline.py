"""A PostgreSQL transaction in as few round trips as it has reads."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error
from django.db.backends.utils import CursorWrapper

from django_jobs.db.prepared import Call, execute_prepared

_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"


class Pipeline:
    """Holds back BEGIN and each write, and sends them together with the next read or with COMMIT.

    Enter it inside a new atomic block. psycopg would send BEGIN and COMMIT by themselves, so it is left in autocommit.
    """

    def __init__(self, cursor: CursorWrapper, settings: Call) -> None:
        self._cursor = cursor
        self._connection: Any = cursor.db
        self._unsent: list[Call] = [_BEGIN, settings]

    def __enter__(self) -> "Pipeline":
        self._connection.connection.autocommit = True
        self._connection.execute_wrappers.append(self._flush_first)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._connection.execute_wrappers.remove(self._flush_first)
        is_committed = False
        try:
            if not (error_type or self._connection.needs_rollback):
                self.send("COMMIT")
                is_committed = True
        finally:
            if not is_committed:
                with suppress(Error, self._connection.Database.Error):
                    self._cursor.cursor.execute("ROLLBACK")

    def add(self, call: Call) -> None:
        self._unsent.append(call)

    def send(self, call: Call) -> CursorWrapper:
        self.add(call)
        self.flush()
        return self._cursor

    def flush(self) -> None:
        if calls := self._unsent:
            self._unsent = []
            execute_prepared(self._cursor, calls)

    def _flush_first(self, execute: Callable[..., Any], *statement: Any) -> Any:
        """Any other statement, such as the ORM's, must see the writes before it."""
        self.flush()
        return execute(*statement)
