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

PREPARE_AFTER = 12  # Uses of a connection. One that serves a single request would gain nothing.
_NO_SUCH_STATEMENT = "26000"
_IDLE = 0


@dataclass
class _Session:
    uses: int = 0
    keeps_statements: bool = False
    prepared: set[Statement] = field(default_factory=set)


# The key is the psycopg connection, because Django's pool can pass one between threads.
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def is_notification_refused(error: Exception) -> bool:
    """Return whether the server's notification queue is full, as it is after a listener stops reading."""
    return sqlstate(error) == "54000" and "NOTIFY" in str(error)


def is_outside_transaction(cursor: CursorWrapper) -> bool:
    """Ask psycopg too, because Django does not know of a transaction that raw SQL began."""
    return bool(cursor.db.autocommit and cursor.db.connection.info.transaction_status == _IDLE)


def execute(cursor: CursorWrapper, calls: Sequence[Call], params: Sequence[str] | None = None, then: str = "") -> None:
    """Run the calls in one transaction. The SQL in `then` follows them in the same round trip."""
    if not _execute_prepared(cursor, calls, params, then):
        cursor.execute(";".join([statement.inline(values) for statement, values in calls]) + then, params)


def _execute_prepared(cursor: CursorWrapper, calls: Sequence[Call], params: Sequence[str] | None, then: str) -> bool:
    """Run the calls as prepared statements. Returns False, having run nothing, if this session cannot."""
    if not is_outside_transaction(cursor):
        return False  # If a prepared statement were missing, the error would abort the caller's transaction.
    session = _sessions.get(cursor.db.connection) or _sessions.setdefault(cursor.db.connection, _Session())
    session.uses += 1
    if session.uses == PREPARE_AFTER:
        session.keeps_statements = is_direct(cursor)
    if not session.keeps_statements:
        return False
    for statement, _ in calls:
        if statement not in session.prepared:
            session.keeps_statements = False  # If PREPARE is interrupted, the session's state is unknown.
            cursor.execute(statement.preparation)
            session.prepared.add(statement)
            session.keeps_statements = True
    try:
        cursor.execute(";".join([statement.execution(values) for statement, values in calls]) + then, params)
    except DatabaseError as error:
        if sqlstate(error) != _NO_SUCH_STATEMENT:
            raise
        session.keeps_statements = False  # Something, such as DISCARD ALL, drops this session's statements.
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
