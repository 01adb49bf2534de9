"""Gives each job usable database connections, as a request has, without reconnecting for each."""

import time
from contextlib import suppress
from typing import Any

from django.db import Error, connections

from django_jobs.db.sessions import known_dialects

# A connection that has not been checked for this long is pinged before its next use.
TRUSTED_FOR = 0.1
# CONN_MAX_AGE is applied this often, and after this long with no job.
REVIEW_EVERY = 1.0


class ConnectionCleanup:
    """Belongs to one thread."""

    def __init__(self) -> None:
        self._aliases = connections.settings
        self._adopt()
        self._checked_at = self._reviewed_at = 0.0

    def _adopt(self) -> None:
        self._connections: list[Any] = list(connections.all())
        self._dialects = known_dialects(self._connections)
        for dialect in self._dialects:
            dialect.prepare_for_jobs()
        # A pool's connections go back after every job, or other threads would starve.
        self._pooled = [each for each in self._connections if each.settings_dict["OPTIONS"].get("pool")]

    def before_job(self, now: float) -> None:
        if now - self._checked_at < TRUSTED_FOR:
            return
        self._checked_at = now
        if now - self._reviewed_at > 5 * REVIEW_EVERY:
            self.review()
        for connection in self._connections:
            connection.health_check_enabled, connection.health_check_done = True, False

    def review(self) -> None:
        self._reviewed_at = time.monotonic()
        for connection in self._connections:
            with suppress(Error):
                connection.close_if_unusable_or_obsolete()

    def after_job(self, was_interrupted: bool) -> bool:
        """True if an atomic block was still open."""
        if len(self._aliases) != len(self._connections):
            self._adopt()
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
        """From another thread."""
        for dialect in self._dialects:
            dialect.cancel()

    def close(self) -> None:
        for connection in self._connections:
            _close(connection)


def _close(connection: Any) -> None:
    # Inside an atomic block, Django would keep the dead connection for the block's exit to find.
    connection.in_atomic_block = connection.closed_in_transaction = connection.needs_rollback = False
    with suppress(Error):
        connection.close()
