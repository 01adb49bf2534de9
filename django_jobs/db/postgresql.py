import io
import secrets
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction
from django.db.backends.postgresql import base, psycopg_any
from django.db.backends.postgresql.psycopg_any import is_psycopg3
from django.db.backends.utils import CursorWrapper

from django_jobs import private_apis
from django_jobs.core.risks import Risk
from django_jobs.db import prepared
from django_jobs.db.dialect import ConnectionLimit, Dialect, idle_timeout, old_transaction_risk
from django_jobs.db.pipeline import Pipeline
from django_jobs.db.prepared import NO_SUCH_STATEMENT, Call, as_call, as_text, is_direct, settings_call, sqlstate
from django_jobs.db.sql import query
from django_jobs.models import QueuedJob
from django_jobs.models.paging import pages

# Without the casts, the parser would spend a tenth of an insert's time on choosing among overloads.
NOW = "(date_part('epoch'::text, statement_timestamp()) * '1000'::float8)::bigint"

# A queue's statistics are always stale, and with them the planner would sort the whole backlog for each claim.
# Statements that are sent together share a transaction. These settings end with it, so they are safe behind a pooler.
_PLANNER_SETTINGS = {
    "plan_cache_mode": "force_generic_plan",
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"), "off"),
}
PLANNER = settings_call("planner", **_PLANNER_SETTINGS)

# Only a transaction with a snapshot or a write delays vacuum. Seeing other roles' sessions needs pg_read_all_stats.
OLDEST_TRANSACTION = """
    SELECT date_part('epoch', clock_timestamp() - xact_start) AS seconds, pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        AND xact_start IS NOT NULL AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
    ORDER BY xact_start LIMIT 1"""

_FEWEST_TO_COPY = 10  # COPY takes two round trips.
_ACTIVE = 1  # libpq's status of a connection that has sent a statement and has no reply yet.

# Connection errors, shutdowns, too many connections, a full disk, and a session ended for idling in a transaction.
_DOWN_STATES = ("08", "57P", "53300", "53100", "25P03")

# An alias whose own OPTIONS make it read-only is not waiting for a failover.
_IS_DEMOTED = """
    SELECT pg_is_in_recovery() OR (setting = 'on' AND source <> 'client') AS is_demoted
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


@cache
def _brief_settings(idle_seconds: float) -> Call:
    timeout = round(idle_seconds * 1000)
    return settings_call(f"brief_{timeout}", idle_in_transaction_session_timeout=str(timeout), **_PLANNER_SETTINGS)


def _call(sql: str, params: Sequence[Any], on_indexes: bool) -> Call:
    # The queue's statements have row ids in their text, so they never recur.
    return as_text(sql, params) if on_indexes else as_call(sql, params)


def copy_value(value: object) -> str:
    """Return a number, a boolean, a string or None in COPY's text format."""
    if not isinstance(value, str):
        return "\\N" if value is None else str(value)
    return value.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")


def skip_to_last_result(cursor: CursorWrapper) -> None:
    while is_psycopg3 and cursor.cursor.nextset():
        pass


class PostgreSQLDialect(Dialect):
    now = NOW
    shared_lock = " FOR KEY SHARE"

    connection: Any
    _pipeline: Pipeline | None = None

    def cursor(self) -> CursorWrapper:
        if self._pipeline:
            self._pipeline.flush()  # The caller may use COPY, which no execute wrapper sees.
        cursor = super().cursor()
        if is_psycopg3 and self.connection.features.uses_server_side_binding:
            # With server-side binding, a query could hold only one statement, and EXECUTE could take no parameters.
            cursor.cursor.close()
            cursor.cursor = base.Cursor(self.connection.connection)  # type: ignore[call-arg]
        return cursor

    def bulk_insert(self, target: str, rows: Sequence[Sequence[object]]) -> None:
        if len(rows) < _FEWEST_TO_COPY:
            values = ", ".join([f"({', '.join(['%s'] * len(rows[0]))})"] * len(rows))
            self.execute_later(f"INSERT INTO {target} VALUES {values}", [value for row in rows for value in row])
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
    def transaction(self, *, urgent: bool = False, savepoint: bool = False, brief: bool = False) -> Iterator[None]:
        is_new = self.connection.get_autocommit()
        with super().transaction(savepoint=savepoint), ExitStack() as stack:
            if brief and is_new:
                self._pipeline = stack.enter_context(Pipeline(self.kept_cursor(), _brief_settings(idle_timeout())))
                stack.callback(setattr, self, "_pipeline", None)
            yield

    def execute(self, sql: str, params: Sequence[Any], on_indexes: bool = False) -> CursorWrapper:
        call = _call(sql, params, on_indexes)
        if self._pipeline:
            cursor = self._pipeline.send(call)
        elif prepared.is_outside_transaction(cursor := self.kept_cursor()):
            # An INSERT searches no table, and the settings would add a tenth to its cost.
            prepared.execute(cursor, [call] if sql.startswith("INSERT") else [PLANNER, call])
        else:
            with self._savepoint_with(_PLANNER_SETTINGS) if on_indexes else nullcontext():
                prepared.execute(cursor, [call])
        skip_to_last_result(cursor)
        return cursor

    def execute_later(self, sql: str, params: Sequence[Any], on_indexes: bool = False) -> None:
        if self._pipeline:
            self._pipeline.add(_call(sql, params, on_indexes))
        else:
            self.execute(sql, params, on_indexes)

    def impatient_savepoint(self) -> AbstractContextManager[None]:
        # This is less than deadlock_timeout, so the statement gives up before the server picks a victim.
        return self._savepoint_with({"lock_timeout": "400ms"})

    @contextmanager
    def _savepoint_with(self, changes: dict[str, str]) -> Iterator[None]:
        """Change settings for a block, and restore them for the rest of the caller's transaction."""
        swap = "SELECT " + ", ".join(f"current_setting('{name}'), set_config('{name}', %s, true)" for name in changes)
        with transaction.atomic(self.connection.alias), self.cursor() as cursor:
            cursor.execute(swap, list(changes.values()))
            previous = cursor.fetchone()[::2]
            yield
            cursor.execute(swap, previous)

    def is_not_migrated(self, error: Exception) -> bool:
        return sqlstate(error) in ("42P01", "42703") and "django_jobs" in str(error)

    def is_down(self, error: Exception) -> bool:
        if state := sqlstate(error):
            return state.startswith(_DOWN_STATES)
        # The client library's own errors have no code. An InterfaceError can also be a misused cursor.
        return isinstance(error, OperationalError) or (isinstance(error, InterfaceError) and "connection" in str(error))

    def is_read_only(self, error: Exception) -> bool:
        return sqlstate(error) == "25006"

    def accepts_writes(self) -> bool:
        return not query(_IS_DEMOTED, dialect=self)[0].is_demoted

    def connection_limits(self) -> list[ConnectionLimit]:
        with self.cursor() as cursor:
            if not is_direct(cursor):
                return []  # A pooler shares the server's connections among its clients.
        return query(_CONNECTION_LIMITS, row_type=ConnectionLimit, dialect=self)

    @property
    def is_connected(self) -> bool:
        return super().is_connected or bool(self.connection.pool and not self.connection.pool.closed)

    def disconnect(self) -> None:
        if self.connection.connection is not None:
            self.connection.connection.close()  # Otherwise a pool would keep it.
        super().disconnect()

    def is_conflict(self, error: Exception) -> bool:
        return sqlstate(error) in ("40001", "40P01", NO_SUCH_STATEMENT)

    def is_lock_timeout(self, error: Exception) -> bool:
        return sqlstate(error) == "55P03"

    def supervisor_options(self, options: dict[str, Any], deadline: int) -> dict[str, Any]:
        for_jobs_only = ("pool", "isolation_level", "server_side_binding", "prepare_threshold")
        kept = {key: options[key] for key in options if key not in for_jobs_only}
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
        # On PostgreSQL, compiling a query needs no connection.
        QueuedJob.objects.filter(id=0).query.get_compiler(connection=self.connection).as_sql()

    def prepare_for_jobs(self) -> None:
        if pool := self.connection.pool:
            private_apis.set_pool_check(pool, partial(_check_pooled, pool))

    def risks(self) -> list[str]:
        unsafe = "SELECT name FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"
        risks: list[str] = []
        for row in query(unsafe, dialect=self):
            text = f"PostgreSQL has {row.name} off, so a crash can lose jobs. Turn it on."
            risks.append(Risk(f"postgresql-{row.name.replace('_', '-')}", text))
        return risks + [
            old_transaction_risk("PostgreSQL", row.seconds, f"SELECT pg_terminate_backend({row.pid})")
            for row in query(OLDEST_TRANSACTION, dialect=self)
            if row.seconds >= self.old_transaction
        ]


def _check_pooled(pool: Any, connection: Any) -> None:
    try:
        pool.check_connection(connection)
    except Exception:
        pool.check()  # The other connections are probably dead too, and the pool would pause after finding each one.
        raise
