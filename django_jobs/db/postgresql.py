import io
import secrets
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction
from django.db.backends.postgresql import base, psycopg_any
from django.db.backends.postgresql.psycopg_any import is_psycopg3
from django.db.backends.utils import CursorWrapper

from django_jobs.core.risks import Risk
from django_jobs.db.dialect import ConnectionLimit, Dialect, longest_silence, old_transaction_risk
from django_jobs.models import QueuedJob
from django_jobs.models.paging import pages

# The casts spare the parser a search among overloads, which is a tenth of an insert.
NOW = "(date_part('epoch'::text, statement_timestamp()) * '1000'::float8)::bigint"

# A queue's statistics are always stale, and on them the planner sorts the whole backlog for each claim.
# Statements sent together share a transaction, so these end with it and PgBouncer is none the wiser.
PLANNER_SETTINGS = ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
_USE_THE_INDEX = "".join(f"SET LOCAL {name} = off;" for name in PLANNER_SETTINGS)

# Only one with a snapshot or a write holds vacuum back. Other roles' sessions show only to pg_read_all_stats.
OLDEST_TRANSACTION = """
    SELECT date_part('epoch', clock_timestamp() - xact_start), pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        AND xact_start IS NOT NULL AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
    ORDER BY xact_start LIMIT 1"""

_ACTIVE = 1  # libpq's status of a connection that has sent a statement and has no reply yet.

# Connection errors, shutdowns, too many connections, a full disk, and a session ended for idling in a transaction.
_DOWN_STATES = ("08", "57P", "53300", "53100", "25P03")

# An alias whose own OPTIONS make it read-only is not waiting for a failover.
_IS_DEMOTED = """
    SELECT pg_is_in_recovery() OR (setting = 'on' AND source <> 'client')
    FROM pg_settings WHERE name = 'default_transaction_read_only'"""

_CONNECTION_LIMITS = """
    SELECT 'max_connections',
        current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int,
        (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL)
    UNION ALL
    SELECT 'the role''s CONNECTION LIMIT', rolconnlimit,
        (SELECT count(*) FROM pg_stat_activity WHERE usename = session_user)
    FROM pg_roles WHERE rolname = session_user AND rolconnlimit >= 0 AND NOT rolsuper
    UNION ALL
    SELECT 'the database''s CONNECTION LIMIT', datconnlimit,
        (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database())
    FROM pg_database
    WHERE datname = current_database() AND datconnlimit >= 0 AND current_setting('is_superuser') = 'off'"""


def on_the_index(sql: str, names: Sequence[str]) -> str:
    return _USE_THE_INDEX + (sql % tuple(map(literal, names)) if names else sql)


def literal(name: str) -> str:
    return "E'" + name.replace("\\", "\\\\").replace("'", "''") + "'"


def copy_value(value: object) -> str:
    """Return a number, a boolean, a string or None in COPY's text format."""
    if not isinstance(value, str):
        return "\\N" if value is None else str(value)
    return value.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")


def sqlstate(error: Exception) -> str | None:
    return getattr(getattr(error.__cause__, "diag", None), "sqlstate", None)


def is_direct(cursor: CursorWrapper) -> bool:
    """Return False behind a pooler, which makes up its own process id."""
    cursor.execute("SELECT pg_backend_pid()")
    return bool(cursor.fetchone()[0] == cursor.db.connection.info.backend_pid)


def skip_to_last_result(cursor: CursorWrapper) -> None:
    while is_psycopg3 and cursor.cursor.nextset():
        pass


class PostgreSQLDialect(Dialect):
    now = NOW
    shared_lock = " FOR KEY SHARE"

    connection: Any

    def cursor(self) -> CursorWrapper:
        cursor = super().cursor()
        if is_psycopg3 and self.connection.features.uses_server_side_binding:
            # Bound on the server, a query could hold only one statement, and EXECUTE could take no parameters.
            cursor.cursor.close()
            cursor.cursor = base.Cursor(self.connection.connection)  # type: ignore[call-arg]
        return cursor

    def bulk_insert(self, target: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) == 1:
            super().bulk_insert(target, rows)
        else:
            self.copy(
                target, ("".join(["\t".join(map(copy_value, row)) + "\n" for row in page]) for page in pages(rows))
            )

    def copy(self, target: str, chunks: Iterable[str]) -> None:
        """Insert rows that are in COPY's text format. See copy_value()."""
        statement = f"COPY {target} FROM STDIN"
        with self.cursor() as cursor, self.connection.wrap_database_errors:
            if is_psycopg3:
                with cursor.copy(statement) as copy:
                    for chunk in chunks:
                        copy.write(chunk)
            else:
                cursor.copy_expert(statement, io.StringIO("".join(chunks)))

    @contextmanager
    def own_transaction(self, *, urgent: bool = False) -> Iterator[None]:
        with self.write_transaction():
            # run() also holds the planner to the indexes, for the rest of the transaction.
            self.run(f"SET LOCAL idle_in_transaction_session_timeout = {round(longest_silence() * 1000)}")
            yield

    @contextmanager
    def impatient_savepoint(self) -> Iterator[None]:
        with super().impatient_savepoint(), self.cursor() as cursor:
            # Under deadlock_timeout, so that this statement gives way before the server picks a victim.
            cursor.execute("SELECT current_setting('lock_timeout'), set_config('lock_timeout', '400ms', true)")
            usual = cursor.fetchone()[0]
            yield
            cursor.execute("SELECT set_config('lock_timeout', %s, true)", [usual])

    def run(self, sql: str, names: Sequence[str] = ()) -> list[Any]:
        with self.cursor() as cursor:
            cursor.execute(on_the_index(sql, names))
            skip_to_last_result(cursor)
            return cursor.fetchall() if cursor.description else []

    def read(self, sql: str, names: Sequence[str] = ()) -> list[Any]:
        if self.connection.get_autocommit():
            return self.run(sql, names)
        with transaction.atomic(self.connection.alias):
            rows = self.run(sql, names)
            self.connection.set_rollback(True)  # Undoes the planner's settings.
        return rows

    def is_missing_table(self, error: Exception) -> bool:
        return sqlstate(error) == "42P01" and "django_jobs" in str(error)

    def is_down(self, error: Exception) -> bool:
        if state := sqlstate(error):
            return state.startswith(_DOWN_STATES)
        # The client library's own errors have no code. An InterfaceError can also be a misused cursor.
        return isinstance(error, OperationalError) or (isinstance(error, InterfaceError) and "connection" in str(error))

    def is_read_only(self, error: Exception) -> bool:
        return sqlstate(error) == "25006"

    def accepts_writes(self) -> bool:
        with self.cursor() as cursor:
            cursor.execute(_IS_DEMOTED)
            return not cursor.fetchone()[0]

    def connection_limits(self) -> list[ConnectionLimit]:
        with self.cursor() as cursor:
            if not is_direct(cursor):
                return []  # A pooler shares the server's connections out.
            cursor.execute(_CONNECTION_LIMITS)
            return [ConnectionLimit(*row) for row in cursor]

    @property
    def is_connected(self) -> bool:
        return super().is_connected or bool(self.connection.pool and not self.connection.pool.closed)

    def disconnect(self) -> None:
        if self.connection.connection is not None:
            self.connection.connection.close()  # Otherwise a pool would keep it.
        super().disconnect()

    def is_conflict(self, error: Exception) -> bool:
        return sqlstate(error) in ("40001", "40P01")

    def is_lock_timeout(self, error: Exception) -> bool:
        return sqlstate(error) == "55P03"

    def supervisor_options(self, options: dict[str, Any], deadline: int) -> dict[str, Any]:
        for_requests = ("pool", "isolation_level", "server_side_binding", "prepare_threshold")
        kept = {key: options[key] for key in options if key not in for_requests}
        # The unique name lets cancel_abandoned() find this thread's earlier sessions, also behind a pooler.
        name = f"{kept.get('application_name', 'django_jobs')[:48]} {secrets.token_hex(6)}"
        return {"connect_timeout": deadline} | kept | {"application_name": name}

    @property
    def is_idle(self) -> bool:
        with suppress(AttributeError, self.connection.Database.Error):
            return bool(self.connection.connection.info.transaction_status != _ACTIVE)
        return False

    def cancel_abandoned(self) -> None:
        # A backend that waits for a lock does not notice that its client has gone.
        with self.cursor() as cursor:
            cursor.execute(
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE state = 'active' AND usename = session_user "
                "AND right(application_name, 12) = %s AND pid <> pg_backend_pid()",
                [self.connection.settings_dict["OPTIONS"]["application_name"][-12:]],
            )

    def cut(self) -> None:
        # libpq has no read timeout.
        with (
            suppress(OSError, AttributeError, self.connection.Database.Error),
            socket.socket(fileno=socket.dup(self.connection.connection.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    def cancel(self) -> None:
        raw = self.connection.connection
        with suppress(AttributeError, self.connection.Database.Error):
            raw.cancel_safe(timeout=1) if hasattr(raw, "cancel_safe") else raw.cancel()

    def preload(self) -> None:
        if is_psycopg3:
            psycopg_any.get_adapters_template(settings.USE_TZ, self.connection.timezone)
        # For this vendor, compiling a query asks the server nothing.
        QueuedJob.objects.filter(id=0).query.get_compiler(connection=self.connection).as_sql()

    def prepare_for_jobs(self) -> None:
        if pool := self.connection.pool:
            # Django checks a pooled connection only under CONN_HEALTH_CHECKS, and takes no other check.
            pool._check = partial(_check_pooled, pool)

    def risks(self) -> list[str]:
        with self.cursor() as cursor:
            cursor.execute(
                "SELECT name FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"
            )
            risks: list[str] = [
                Risk(
                    f"postgresql-{name.replace('_', '-')}",
                    f"PostgreSQL has {name} off, so a crash can lose jobs. Turn it on.",
                )
                for (name,) in cursor
            ]
            cursor.execute(OLDEST_TRANSACTION)
            return risks + [
                old_transaction_risk("PostgreSQL", seconds, f"SELECT pg_terminate_backend({pid})")
                for seconds, pid in cursor
                if seconds >= self.old_transaction
            ]


def _check_pooled(pool: Any, connection: Any) -> None:
    try:
        pool.check_connection(connection)
    except Exception:
        pool.check()  # The rest are likely dead too, and the pool would pause ever longer between them.
        raise
