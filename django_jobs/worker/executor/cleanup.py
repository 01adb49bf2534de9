"""Gives each job usable database connections, as a request has, without reconnecting for each job."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error, connections
from django.db.backends.signals import connection_created

from django_jobs.db.access import dialect_of, is_supported

# A connection that has not been checked for this long is pinged before its next use.
TRUSTED_FOR = 0.1
# While a thread has no job, its open connections are reviewed this often.
REVIEW_EVERY = 1.0
# A connection that no job has used for this long is closed, whatever CONN_MAX_AGE allows.
IDLE_LIMIT = 5.0

# Statements whose effect lasts as long as the connection: settings, temporary tables, locks and prepared statements.
_CHANGES_SESSION = re.compile(
    r"(?:^|[;'])\s*+(?:--.*+\s*+)*+"  # The start of a statement, and any comments before it.
    r"(?:SET\s++(?!LOCAL|TRANSACTION|CONSTRAINTS)|(?:USE|PRAGMA|ATTACH|PREPARE|LISTEN|LOCK TABLES)\s)"
    r"|\bTEMP(?:ORARY)?\s|\bWITH HOLD\b|advisory_lock|\bGET_LOCK\b|\bset_config\([^;]*?\bfalse\b",
    re.IGNORECASE,
)
# The ORM's statements start like this. They are not searched, because that would slow down every query.
_FROM_THE_ORM = ('SELECT "', "SELECT `", "INSERT INTO ", "UPDATE ", "DELETE FROM ")


def changes_session(sql: object) -> bool:
    text = str(sql)  # psycopg also takes objects, whose repr() contains the SQL.
    return not text.startswith(_FROM_THE_ORM) and "django_jobs_" not in text and bool(_CHANGES_SESSION.search(text))


class ConnectionCleanup:
    """Manages the connections of the thread that creates it."""

    def __init__(self) -> None:
        self._aliases = connections.settings
        self._changed_sessions: set[Any] = set()
        self._find_connections()
        connection_created.connect(self._on_connection_created)
        self._checked_at = self._reviewed_at = 0.0
        self._used_at: dict[str, float] = {}

    def _find_connections(self) -> None:
        self._connections: list[Any] = list(connections.all())
        self._dialects = [dialect_of(connection) for connection in self._connections if is_supported(connection)]
        for dialect in self._dialects:
            dialect.prepare_for_jobs()
        # A pool's connections are returned after every job, or other threads would get none.
        self._pooled = [each for each in self._connections if each.settings_dict["OPTIONS"].get("pool")]
        for connection in self._connections:
            if self._watch_statement not in connection.execute_wrappers:
                connection.execute_wrappers.insert(0, self._watch_statement)

    def _watch_statement(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        if changes_session(sql):
            self._changed_sessions.add(context["connection"])
        return execute(sql, params, many, context)

    def _on_connection_created(self, connection: Any, **kwargs: Any) -> None:
        self._changed_sessions.discard(connection)  # Every connection gets the set-up that has run until now.

    def before_job(self, now: float) -> None:
        if now - self._checked_at < TRUSTED_FOR:
            return
        self._checked_at = now
        if now - self._reviewed_at > IDLE_LIMIT:
            self.review()
        self._require_health_checks(now)

    def _require_health_checks(self, now: float) -> None:
        for connection in self._connections:
            if connection.health_check_done:  # Django sets it when a connection is opened, or used after a check.
                self._used_at[connection.alias] = now
            connection.health_check_enabled, connection.health_check_done = True, False

    def review(self) -> float | None:
        """Close old and idle connections. Return the seconds until the next review, or None if none is left open."""
        now = self._reviewed_at = time.monotonic()
        self._require_health_checks(now)
        for connection in self._connections:
            with suppress(Error):
                connection.close_if_unusable_or_obsolete()
            if now - self._used_at.get(connection.alias, now) >= IDLE_LIMIT:
                _close(connection)
        return REVIEW_EVERY if any(each.connection is not None for each in self._connections) else None

    def after_job(self, was_interrupted: bool) -> bool:
        """Close the connections that the job has changed or broken. Return whether an atomic block was still open."""
        if len(self._aliases) != len(self._connections):
            self._find_connections()
        left_open = False
        for connection in self._connections:
            if connection.queries_log:
                connection.queries_log.clear()
            is_changed, is_pooled = connection in self._changed_sessions, connection in self._pooled
            if is_changed and is_pooled and connection.connection is not None:
                connection.connection.close()  # Otherwise the pool would give the same session to another job.
            if connection.in_atomic_block:
                left_open = True
                _close(connection)
            elif connection.connection is not None and (
                was_interrupted or is_changed or is_pooled or connection.errors_occurred or not connection.autocommit
            ):
                _close(connection)
        return left_open

    def cancel_statements(self) -> None:
        """Ask each server to cancel this thread's running statement. Called from another thread."""
        for dialect in self._dialects:
            dialect.cancel()

    def close(self) -> None:
        for connection in self._connections:
            _close(connection)


def _close(connection: Any) -> None:
    # Inside an atomic block, Django would keep the dead connection until the block exits.
    connection.in_atomic_block = connection.closed_in_transaction = connection.needs_rollback = False
    with suppress(Error):
        connection.close()
