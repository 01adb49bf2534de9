"""This thread's connection to JOBS["DATABASE"]: its dialect, its transactions, and the translation of its errors."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from django.db import DatabaseError, InterfaceError, OperationalError, connections
from django.db.models import BigIntegerField
from django.db.models.expressions import RawSQL
from django.utils.module_loading import import_string

from django_jobs.conf import get_settings
from django_jobs.core import clock
from django_jobs.db.dialect import Dialect
from django_jobs.db.migration_state import not_migrated
from django_jobs.exceptions import InvalidSetting, StoreUnavailable

T = TypeVar("T")

DIALECTS = {
    "postgresql": "django_jobs.db.postgresql.PostgreSQLDialect",
    "sqlite": "django_jobs.db.sqlite.SQLiteDialect",
    "mysql": "django_jobs.db.mysql.MySQLDialect",
}
_CONTENTION_RETRIES = 5


def get_dialect() -> Dialect:
    return dialect_of(connections[get_settings().database])


def is_supported(connection: Any) -> bool:
    """Return whether this app has a dialect for a connection. A project's other aliases may be of any kind."""
    return connection.vendor in DIALECTS and not connection.Database.__name__.startswith("mysql.connector")


def dialect_of(connection: Any) -> Dialect:
    try:
        return connection._django_jobs_dialect  # type: ignore[no-any-return]
    except AttributeError:
        if not is_supported(connection):
            raise InvalidSetting(
                f"The database {connection.alias!r} uses {connection.settings_dict['ENGINE']}, which django_jobs does "
                "not support. Point JOBS['DATABASE'] at an alias with Django's own postgresql, mysql or sqlite3 ENGINE."
            ) from None
        connection._django_jobs_dialect = import_string(DIALECTS[connection.vendor])(connection)
        return dialect_of(connection)


def now_sql() -> str:
    """Return SQL for the database's clock, in milliseconds since the epoch."""
    return str(clock.store_time or get_dialect().now)


def store_now(plus_seconds: float = 0) -> RawSQL:
    """Return now_sql() as an expression for the ORM."""
    return RawSQL(f"{now_sql()} + {round(plus_seconds * 1000)}", (), BigIntegerField())


def translate_error(error: Exception, dialect: Dialect) -> Exception:
    """Return this app's exception for a database error, or the error itself if there is none."""
    alias = dialect.connection.alias
    if dialect.is_not_migrated(error):
        return not_migrated()
    # Inside a transaction the error is left as it is, because the caller may retry on deadlocks.
    is_outage = dialect.is_down(error) or dialect.is_read_only(error)
    if (is_outage or isinstance(error, OperationalError | InterfaceError)) and not dialect.connection.in_atomic_block:
        reason = str(error).strip().partition("\n")[0]
        return StoreUnavailable(f"The database {alias!r} failed: {reason}")
    return error


@contextmanager
def translate_errors() -> Iterator[Dialect]:
    dialect = get_dialect()
    try:
        yield dialect
    except (DatabaseError, InterfaceError) as error:
        _raise_translated(error, dialect)


def _raise_translated(error: Exception, dialect: Dialect) -> NoReturn:
    if (translated := translate_error(error, dialect)) is error:
        raise error
    if dialect.is_read_only(error) and dialect.connection.autocommit:
        dialect.disconnect()
    raise translated from error


def transact(work: Callable[[], T], *, urgent: bool = False, savepoint: bool = False) -> T:
    """Run `work` in a brief transaction, or in the caller's. See Dialect.transaction() for the options.

    `work` runs again after a deadlock, unless that has broken the caller's transaction.
    """

    def attempt(dialect: Dialect) -> T:
        with dialect.transaction(urgent=urgent, savepoint=savepoint, brief=True):
            return work()

    return retry_on_contention(attempt, has_savepoint=savepoint)


def retry_on_contention(
    work: Callable[[Dialect], T], dialect: Dialect | None = None, *, has_savepoint: bool = False
) -> T:
    """Run `work`, and again after a deadlock or a short lock timeout. This opens no transaction."""
    dialect = dialect or get_dialect()
    connection, began, tries = dialect.connection, time.monotonic(), 0
    while True:
        try:
            return work(dialect)
        except (DatabaseError, InterfaceError) as error:
            tries += 1
            if not connection.autocommit:
                may_retry = has_savepoint and dialect.is_conflict(error) and not connection.needs_rollback
            elif tries == 1 and dialect.is_read_only(error):
                dialect.disconnect()  # After a failover, a new connection finds the new primary.
                may_retry = True
            else:
                is_short_wait = dialect.is_lock_timeout(error) and time.monotonic() < began + 2
                may_retry = dialect.is_conflict(error) or is_short_wait
            if not may_retry or tries > _CONTENTION_RETRIES:
                _raise_translated(error, dialect)
        time.sleep(random.uniform(0, 0.01))
