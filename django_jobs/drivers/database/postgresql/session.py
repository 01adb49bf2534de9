"""Prepared statements and notifications. They need a session to themselves, so behind a pooler neither is used."""

import selectors
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError
from django.db.backends.postgresql.psycopg_any import is_psycopg3
from django.db.backends.utils import CursorWrapper

from django_jobs.db.postgresql import is_direct, sqlstate
from django_jobs.drivers.database.postgresql.statements import Call, Statement

PREPARE_AFTER = 12  # A connection that lasts one request would never earn the cost back.
_NO_SUCH_STATEMENT = "26000"
_IDLE = 0


@dataclass
class _Session:
    uses: int = 0
    keeps_statements: bool = False
    prepared: set[Statement] = field(default_factory=set)


# By psycopg connection, which may pass between threads through Django's pool.
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def is_notification_refused(error: Exception) -> bool:
    """A listener that has stopped reading has filled the server's queue of them."""
    return sqlstate(error) == "54000" and "NOTIFY" in str(error)


def is_outside_transaction(cursor: CursorWrapper) -> bool:
    """Django does not know of one that was begun in SQL."""
    return bool(cursor.db.autocommit and cursor.db.connection.info.transaction_status == _IDLE)


def execute(cursor: CursorWrapper, calls: Sequence[Call], params: Sequence[str] | None = None, then: str = "") -> None:
    """Run them in one transaction, and in one round round trip with the SQL of `then`."""
    if not _execute_prepared(cursor, calls, params, then):
        cursor.execute(";".join([statement.spelled_out(values) for statement, values in calls]) + then, params)


def _execute_prepared(cursor: CursorWrapper, calls: Sequence[Call], params: Sequence[str] | None, then: str) -> bool:
    """Run them without parsing and planning, if this session can."""
    if not is_outside_transaction(cursor):
        return False  # A statement that had gone would break the caller's transaction.
    session = _sessions.get(cursor.db.connection) or _sessions.setdefault(cursor.db.connection, _Session())
    session.uses += 1
    if session.uses == PREPARE_AFTER:
        session.keeps_statements = is_direct(cursor)
    if not session.keeps_statements:
        return False
    for statement, _ in calls:
        if statement not in session.prepared:
            session.keeps_statements = False  # If this is cut short, no one knows what the session has.
            cursor.execute(statement.preparation)
            session.prepared.add(statement)
            session.keeps_statements = True
    try:
        cursor.execute(";".join([statement.execution(values) for statement, values in calls]) + then, params)
    except DatabaseError as error:
        if sqlstate(error) != _NO_SUCH_STATEMENT:
            raise
        session.keeps_statements = False  # Something resets this session.
    return session.keeps_statements


class Notifications:
    """Collects a connection's notifications, including those that arrive during its statements."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self._received: list[Any] = [] if is_psycopg3 else raw.notifies
        if is_psycopg3:
            raw.add_notify_handler(self._received.append)

    def wait(self, timeout: float) -> list[str]:
        """Return the payloads that have arrived, waiting up to `timeout` for the first."""
        if not self._received:
            with selectors.DefaultSelector() as selector:
                selector.register(self.raw, selectors.EVENT_READ)
                selector.select(timeout)
            if is_psycopg3:  # Not notifies(), which takes a timeout only from psycopg 3.2.
                self.raw.pgconn.consume_input()
                while notice := self.raw.pgconn.notifies():
                    self.raw.pgconn.notify_handler(notice)
            else:
                self.raw.poll()
        payloads = [notice.payload for notice in self._received]
        self._received.clear()
        return payloads
