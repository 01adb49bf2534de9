"""Gives each job usable database connections, as a request has, without reconnecting for each job."""

import time
from contextlib import suppress
from typing import Any

from django.db import Error, connections

from django_jobs.db.access import dialect_of, is_supported

# A connection that has not been checked for this long is pinged before its next use.
TRUSTED_FOR = 0.1
# While a thread has no job, its open connections are reviewed this often.
REVIEW_EVERY = 1.0
# A connection that no job has used for this long is closed, whatever CONN_MAX_AGE allows.
IDLE_LIMIT = 5.0


class ConnectionCleanup:
    """Looks after the connections of the thread that creates it."""

    def __init__(self) -> None:
        self._aliases = connections.settings
        self._find_connections()
        self._checked_at = self._reviewed_at = 0.0
        self._used_at: dict[str, float] = {}

    def _find_connections(self) -> None:
        self._connections: list[Any] = list(connections.all())
        self._dialects = [dialect_of(connection) for connection in self._connections if is_supported(connection)]
        for dialect in self._dialects:
            dialect.prepare_for_jobs()
        # A pool's connections go back after every job, or other threads would starve.
        self._pooled = [each for each in self._connections if each.settings_dict["OPTIONS"].get("pool")]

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
        """Close the connections that the job may have left unusable. Return whether an atomic block was still open."""
        if len(self._aliases) != len(self._connections):
            self._find_connections()
        left_open = False
        for connection in self._connections:
            if connection.queries_log:
                connection.queries_log.clear()
            if connection.in_atomic_block:
                left_open = True
                _close(connection)
            elif connection.connection is not None and (
                was_interrupted or connection.errors_occurred or not connection.autocommit or connection in self._pooled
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
