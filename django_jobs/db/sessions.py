"""The database connections of a supervisor's threads, and their deadlines."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from django.db import connections

from django_jobs.conf import get_settings
from django_jobs.db.access import dialect_of
from django_jobs.db.availability import DatabaseHealth, find_outage
from django_jobs.db.cursors import hide_all_statements

DEADLINE = 10
_DOUBT_FOR = DEADLINE + 5  # While the database is silent, a thread fails only once in each DEADLINE.

_in_round_trip: set["SupervisorSession"] = set()
_last_seen = {DatabaseHealth.SILENT: -math.inf, DatabaseHealth.IN_DOUBT: -math.inf}


class SupervisorSession:
    """Gives the thread that creates it a connection of its own, outside any pool and with deadlines."""

    def __init__(self) -> None:
        alias = get_settings().database
        connection = connections[alias] = connections.create_connection(alias)
        hide_all_statements(connection)
        self.dialect = dialect_of(connection)
        options = self.dialect.supervisor_options(connection.settings_dict["OPTIONS"], DEADLINE)
        connection.settings_dict = connection.settings_dict | {"OPTIONS": options, "AUTOCOMMIT": True}
        connection.execute_wrappers.append(self._note_statement)
        self._active_at = self._timeout = 0.0
        self._was_cut = False

    @contextmanager
    def round_trip(self, expected_wait: float = 0) -> Iterator[None]:
        """Give each statement in the block a deadline. After an error, the next round trip reconnects."""
        self._active_at, self._timeout = monotonic(), expected_wait + DEADLINE
        _in_round_trip.add(self)
        try:
            yield
        except Exception as error:
            if find_outage(error):
                is_silent = monotonic() - self._active_at >= DEADLINE - 1
                _last_seen[DatabaseHealth.SILENT if is_silent else DatabaseHealth.IN_DOUBT] = monotonic()
            self.close()
            raise
        finally:
            _in_round_trip.remove(self)
            self.dialect.connection.queries_log.clear()

    def _note_statement(self, execute: Callable[..., Any], *statement: Any) -> Any:
        self._active_at = monotonic()
        if self._was_cut:
            self._was_cut = False
            self.dialect.cancel_abandoned()
        return execute(*statement)

    def cut_if_overdue(self) -> None:
        """Break the connection if its statement is past the deadline. Another thread calls this."""
        if monotonic() > self._active_at + self._timeout:
            if self.dialect.is_idle:
                self._active_at = monotonic()  # The thread is busy with something other than the database.
            else:
                self._was_cut = True
                self.dialect.cut()

    def close(self) -> None:
        self.dialect.disconnect()


def cut_overdue_round_trips() -> None:
    for session in _in_round_trip.copy():
        session.cut_if_overdue()


def database_health() -> DatabaseHealth:
    """Return what the supervisor's threads have recently seen of JOBS["DATABASE"]."""
    recent = (health for health, seen_at in _last_seen.items() if monotonic() < seen_at + _DOUBT_FOR)
    return max(recent, default=DatabaseHealth.FINE)


def close_before_fork() -> None:
    """Close connections and pools. A child that used or closed an inherited connection would break the parent's."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]
