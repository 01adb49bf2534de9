"""Tells a database's outage from a job's own error, on any of the project's aliases."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from django.db import Error

from django_jobs.db.access import dialect_of, is_supported
from django_jobs.private_apis import connection_that_raised


class DatabaseHealth(IntEnum):
    """What a supervisor tells its executors about JOBS["DATABASE"]."""

    FINE = 0
    IN_DOUBT = 1  # It has just been down or read-only, or the worker could exceed its connection limit.
    SILENT = 2  # It has just left a statement unanswered past the deadline.


class DatabaseOutage(NamedTuple):
    alias: str
    is_read_only: bool  # Otherwise the database is down, or has no free connection.


def find_outage(error: BaseException) -> DatabaseOutage | None:
    """Return the outage that caused an error, also if a library or the job has wrapped it in another exception."""
    for cause in _causes(error):
        if isinstance(cause, Error) and (connection := connection_that_raised(cause)) and is_supported(connection):
            dialect = dialect_of(connection)
            if dialect.is_down(cause) or dialect.is_read_only(cause):
                return DatabaseOutage(connection.alias, dialect.is_read_only(cause))
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (each := pending.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += (each.__context__, each.__cause__)
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
