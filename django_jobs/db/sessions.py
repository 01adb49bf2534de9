"""The database connections of a worker's threads."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.conf import get_settings
from django_jobs.db.access import DIALECTS, dialect_of
from django_jobs.db.cursors import hide_all_statements
from django_jobs.db.dialect import Dialect

DEADLINE = 10

_in_use: dict[Dialect, float] = {}


class SupervisorSession:
    """Gives the thread that builds it a connection of its own, outside any pool and with deadlines."""

    def __init__(self) -> None:
        alias = get_settings().database
        connection = connections[alias] = connections.create_connection(alias)
        hide_all_statements(connection)
        self.dialect = dialect_of(connection)
        options = self.dialect.supervisor_options(connection.settings_dict["OPTIONS"], DEADLINE)
        connection.settings_dict = connection.settings_dict | {"OPTIONS": options, "AUTOCOMMIT": True}

    @contextmanager
    def round_trip(self, expected_wait: float = 0) -> Iterator[None]:
        """Bound the time that the block spends on the database. After an error, the next round trip reconnects."""
        _in_use[self.dialect] = time.monotonic() + expected_wait + DEADLINE
        try:
            yield
        except Exception:
            self.close()
            raise
        finally:
            del _in_use[self.dialect]
            self.dialect.connection.queries_log.clear()

    def close(self) -> None:
        with suppress(Error):
            self.dialect.connection.close()


def extend_round_trip(dialect: Dialect) -> None:
    """The time so far went to something other than the database."""
    if dialect in _in_use:
        _in_use[dialect] = max(_in_use[dialect], time.monotonic() + DEADLINE)


def cut_overdue_round_trips() -> None:
    now = time.monotonic()
    for dialect, deadline in list(_in_use.items()):
        if now > deadline:
            dialect.cut()


def known_dialects(among: Iterable[BaseDatabaseWrapper]) -> list[Dialect]:
    """A project's other databases may be of any vendor."""
    return [dialect_of(connection) for connection in among if connection.vendor in DIALECTS]


def close_before_fork() -> None:
    """A child that used or closed an inherited connection would break the parent's."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]
