import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

from django.db import Error, InterfaceError, OperationalError
from django.db.backends.signals import connection_created

from django_jobs.core.envelope import MAX_BYTES
from django_jobs.core.risks import Risk
from django_jobs.db.dialect import ConnectionLimit, Dialect, idle_timeout, old_transaction_risk
from django_jobs.db.sql import execute, query
from django_jobs.exceptions import UnencodableArgument
from django_jobs.models import QueuedJob

_NO_SUCH_TABLE, _NOT_PERMITTED = 1146, 1227
_RECORD_CHANGED, _LOCK_WAIT_TIMEOUT, _DEADLOCK = 1020, 1205, 1213
_PREVENTED_BY_OPTION, _READ_ONLY_TRANSACTION, _READ_ONLY_MODE = 1290, 1792, 1836
_DOWN_CODES = {
    *(1040, 1203, 1226),  # Too many connections, for the server or for the user.
    *(1044, 1045, 1047, 1049, 1129, 1130, 2002, 2003, 2005, 2026),  # The connection was refused.
    *(1053, 1152, 1158, 1159, 1160, 1161, 1927, 2006, 2013, 2055, 4031),  # The connection was lost.
    1021,  # The disk is full.
}

_LARGE = 64 * 1024
_ROOM_FOR_ERRORS = 512 * 1024  # A job's row grows as it fails.


class _Base64Text:
    """Text that is sent as base64. Escaping could double its size, and so take a job past max_allowed_packet."""

    def __init__(self, text: str) -> None:
        self.text = text

    def literal(self, *_: object) -> str:
        return f"CONVERT(FROM_BASE64('{b64encode(self.text.encode()).decode()}') USING utf8mb4)"


def _encode_large(values: Sequence[object]) -> list[object]:
    return [_Base64Text(value) if type(value) is str and len(value) > _LARGE else value for value in values]


def _code(error: Exception) -> object:
    return error.args[0] if error.args else None


def _packet_for(size: int) -> int:
    return (size + _ROOM_FOR_ERRORS) * 4 // 3


class MySQLDialect(Dialect):
    on_conflict = "ON DUPLICATE KEY UPDATE"
    # UNIX_TIMESTAMP(NOW()) would be ambiguous in the hour that daylight saving repeats.
    now = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)"

    connection: Any
    _session: int | None = None

    @contextmanager
    def transaction(self, *, urgent: bool = False, savepoint: bool = False, brief: bool = False) -> Iterator[None]:
        with (
            self._idle_timeout() if brief and self.connection.get_autocommit() else nullcontext(),
            super().transaction(savepoint=savepoint),
            self.connection.execute_wrapper(self.encode_large_text),
        ):
            yield

    @contextmanager
    def _idle_timeout(self) -> Iterator[None]:
        # MySQL has no timeout for idle transactions, but its timeout for idle sessions works as well here.
        name = "idle_transaction_timeout" if self.connection.mysql_is_mariadb else "wait_timeout"
        execute(f"SET @django_jobs_limit = @@{name}, SESSION {name} = {math.ceil(idle_timeout())}", dialect=self)
        try:
            yield
        finally:
            if self.is_connected:  # Django closes a connection that has failed.
                with suppress(Error):
                    execute(f"SET SESSION {name} = @django_jobs_limit", dialect=self)

    def encode_large_text(self, run: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        """A database execute wrapper that sends the large values of this app's inserts as base64."""
        if isinstance(params, list | tuple) and sql.startswith("INSERT INTO") and "django_jobs_" in sql[:30]:
            self.connection.connection.encoders[_Base64Text] = _Base64Text.literal
            params = list(map(_encode_large, params)) if many else _encode_large(params)
        return run(sql, params, many, context)

    def refuse_oversized(self, envelopes: Iterable[str]) -> None:
        size = max(map(len, envelopes), default=0)
        if size > _LARGE and _packet_for(size) > (limit := self._variable("max_allowed_packet")):
            raise UnencodableArgument(
                f"The job takes {size:,} bytes, too many for the database's max_allowed_packet of {limit:,}. "
                "Set that to 16M, or store the data and pass its key."
            )

    def _variable(self, name: str) -> int:
        return int(query(f"SELECT @@{name} AS number", dialect=self)[0].number)

    def select_distinct(self, table: str, column: str, limit: int, *, with_ids: bool = False) -> str:
        # MySQL skips through an index by itself, and cannot seek to a range in a correlated subquery.
        columns = f"{column} AS item" + (", MIN(id) AS first_id, MAX(id) AS last_id" if with_ids else "")
        return f"SELECT {columns} FROM {table} WHERE {column} > '' GROUP BY {column} ORDER BY {column} LIMIT {limit}"

    def is_not_migrated(self, error: Exception) -> bool:
        return _code(error) == _NO_SUCH_TABLE and "django_jobs" in str(error)

    def is_down(self, error: Exception) -> bool:
        return isinstance(error, InterfaceError) or _code(error) in _DOWN_CODES

    def is_read_only(self, error: Exception) -> bool:
        if _code(error) == _PREVENTED_BY_OPTION:
            return "only" in str(error)  # The message names the option, such as --read-only or --super-read-only.
        return _code(error) in (_READ_ONLY_TRANSACTION, _READ_ONLY_MODE)

    def accepts_writes(self) -> bool:
        try:
            # Whether read_only applies depends on the user. The server checks that before it looks for the table.
            execute(f"DELETE FROM {QueuedJob._meta.db_table} WHERE FALSE", dialect=self)
        except Error as error:
            return not (self.is_read_only(error) or self.is_down(error))
        return True

    def connection_limits(self) -> list[ConnectionLimit]:
        [connected] = query("SHOW GLOBAL STATUS WHERE variable_name = 'Threads_connected'", dialect=self)
        [for_user] = query(
            "SELECT 'max_user_connections', @@max_user_connections, COUNT(*) FROM information_schema.processlist "
            "WHERE user = SUBSTRING_INDEX(USER(), '@', 1)",
            row_type=ConnectionLimit,
            dialect=self,
        )
        for_server = ConnectionLimit("max_connections", self._variable("max_connections"), int(connected.Value))
        return [for_server, for_user] if for_user.allowed > 0 else [for_server]

    def is_conflict(self, error: Exception) -> bool:
        return _code(error) in (_RECORD_CHANGED, _DEADLOCK)

    def is_lock_timeout(self, error: Exception) -> bool:
        return _code(error) == _LOCK_WAIT_TIMEOUT

    def supervisor_options(self, options: dict[str, Any], deadline: int) -> dict[str, Any]:
        return _deadlines(deadline) | options | {"isolation_level": "read committed"}

    def prepare_for_jobs(self) -> None:
        connection_created.connect(self._note_session)
        self._note_session(self.connection)

    def _note_session(self, connection: Any, **_: object) -> None:
        # Read the id in advance, because mysqlclient lets no other thread read it while a statement runs.
        if connection is self.connection and connection.connection is not None:
            self._session = connection.connection.thread_id()

    def cancel(self) -> None:
        if self.connection.connection is None or self._session is None:
            return
        database, params = self.connection.Database, self.connection.get_connection_params() | _deadlines(1)
        with suppress(database.Error), closing(database.connect(**params)) as spare:
            spare.query(f"KILL QUERY {self._session}")

    def risks(self) -> list[str]:
        risks: list[str] = []
        if self._variable("innodb_flush_log_at_trx_commit") in (0, 2):
            text = "innodb_flush_log_at_trx_commit is not 1, so a crash can lose jobs. Set it to 1."
            risks.append(Risk("mysql-flush-log", text))
        if (packet := self._variable("max_allowed_packet")) < _packet_for(MAX_BYTES):
            text = f"max_allowed_packet is {packet:,}, so the largest jobs cannot be stored. Set it to 16M."
            risks.append(Risk("mysql-packet-size", text))
        return risks + [
            old_transaction_risk(self.connection.display_name, row.seconds, f"KILL {row.thread}")
            for row in self._oldest_transaction()
            if row.seconds >= self.old_transaction
        ]

    def _oldest_transaction(self) -> list[Any]:
        try:
            # InnoDB reports trx_started in the host's time zone, whatever the session's time_zone is.
            return query(
                "SELECT TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) "
                "AS seconds, trx_mysql_thread_id AS thread "
                "FROM information_schema.innodb_trx WHERE trx_mysql_thread_id NOT IN (0, CONNECTION_ID()) "
                "ORDER BY trx_started LIMIT 1",
                dialect=self,
            )
        except OperationalError as error:
            if error.args[0] != _NOT_PERMITTED:
                raise
            return []  # The user lacks the PROCESS privilege.


def _deadlines(seconds: int) -> dict[str, int]:
    return dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), seconds)
