"""This thread's way into JOBS["DATABASE"], for the driver and for every other table of this app."""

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


def store_now(plus_seconds: float = 0) -> RawSQL:
    """An expression for the database's clock, in milliseconds since the epoch."""
    return RawSQL(f"{clock.store_time or get_dialect().now} + {round(plus_seconds * 1000)}", (), BigIntegerField())


def translate_error(error: Exception, dialect: Dialect) -> Exception:
    """This app's own exception for a database error, where it has one."""
    alias = dialect.connection.alias
    if dialect.is_missing_table(error):
        return not_migrated()
    # In a transaction the error is the caller's own, who may be retrying on deadlocks.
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
    if (explanation := translate_error(error, dialect)) is error:
        raise error
    if dialect.is_read_only(error) and dialect.connection.autocommit:
        dialect.disconnect()
    raise explanation from error


def transact(work: Callable[[], T], *, urgent: bool = False) -> T:
    """Run `work` in a transaction that may lock rows. If the transaction is ours, a deadlock runs it again."""
    return retry_on_contention(lambda dialect: _in_transaction(dialect, work, urgent))


def _in_transaction(dialect: Dialect, work: Callable[[], T], urgent: bool) -> T:
    begin = dialect.own_transaction if dialect.connection.get_autocommit() else dialect.write_transaction
    with begin(urgent=urgent):
        return work()


def retry_on_contention(work: Callable[[Dialect], T], dialect: Dialect | None = None) -> T:
    """Run `work`, and again if it met contention outside any transaction of the caller's."""
    dialect = dialect or get_dialect()
    began, tries = time.monotonic(), 0
    while True:
        try:
            return work(dialect)
        except (DatabaseError, InterfaceError) as error:
            tries += 1
            # A wait that has timed out is not sat through again. A deadlock may come after a wait of any length.
            is_passing = dialect.is_conflict(error) or (dialect.is_lock_timeout(error) and time.monotonic() < began + 2)
            if tries == 1 and dialect.is_read_only(error) and dialect.connection.autocommit:
                dialect.disconnect()  # After a failover, a new connection finds the new primary.
            elif not (is_passing and tries <= _CONTENTION_RETRIES and dialect.connection.autocommit):
                _raise_translated(error, dialect)
        time.sleep(random.uniform(0, 0.01))
