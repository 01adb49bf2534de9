import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from django.db import Error, InterfaceError, OperationalError
from django.db.backends.signals import connection_created

from django_jobs.core.envelope import MAX_BYTES
from django_jobs.core.risks import Risk
from django_jobs.db.dialect import ConnectionLimit, Dialect, longest_silence, old_transaction_risk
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


class _Packed:
    """Text that travels as base64. Escaping can double its size, and so take a job past max_allowed_packet."""

    def __init__(self, text: str) -> None:
        self.text = text

    def literal(self, *_: object) -> str:
        return f"CONVERT(FROM_BASE64('{b64encode(self.text.encode()).decode()}') USING utf8mb4)"


def _pack(values: Sequence[object]) -> list[object]:
    return [_Packed(value) if type(value) is str and len(value) > _LARGE else value for value in values]


def _code(error: Exception) -> object:
    return error.args[0] if error.args else None


def _packet_for(size: int) -> int:
    return (size + _ROOM_FOR_ERRORS) * 4 // 3


class MySQLDialect(Dialect):
    # Not UNIX_TIMESTAMP(NOW()), which is ambiguous in the hour that daylight saving repeats.
    now = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)"

    connection: Any
    _session: int | None = None

    @contextmanager
    def write_transaction(self, *, urgent: bool = False) -> Iterator[None]:
        with super().write_transaction(), self.connection.execute_wrapper(self.packing):
            yield

    @contextmanager
    def own_transaction(self, *, urgent: bool = False) -> Iterator[None]:
        # MySQL has no limit for transactions alone, but its limit on any silence does as well for this long.
        limit = "idle_transaction_timeout" if self.connection.mysql_is_mariadb else "wait_timeout"
        self.run(f"SET @django_jobs_limit = @@{limit}, SESSION {limit} = {math.ceil(longest_silence())}")
        try:
            with self.write_transaction():
                yield
        finally:
            if self.connection.connection is not None:  # Django closes one that has failed.
                with suppress(Error):
                    self.run(f"SET SESSION {limit} = @django_jobs_limit")

    def packing(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        if isinstance(params, list | tuple) and sql.startswith("INSERT INTO") and "django_jobs_" in sql[:30]:
            self.connection.connection.encoders[_Packed] = _Packed.literal
            params = list(map(_pack, params)) if many else _pack(params)
        return execute(sql, params, many, context)

    def refuse_oversized(self, envelopes: Iterable[str]) -> None:
        size = max(map(len, envelopes), default=0)
        if size > _LARGE and _packet_for(size) > (limit := self.read("SELECT @@max_allowed_packet")[0][0]):
            raise UnencodableArgument(
                f"The job takes {size:,} bytes, too many for the database's max_allowed_packet of {limit:,}. "
                "Set that to 16M, or store the data and pass its key."
            )

    def _hops(self, table: str, column: str, most: int, selected: str) -> str:
        # It hops through an index by itself, and cannot seek to a range in a correlated subquery.
        columns = column if selected == "hop" else f"{column}, MIN(id), MAX(id)"
        return f"SELECT {columns} FROM {table} WHERE {column} > '' GROUP BY {column} ORDER BY {column} LIMIT {most}"

    def is_missing_table(self, error: Exception) -> bool:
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
            self.run(f"DELETE FROM {QueuedJob._meta.db_table} WHERE FALSE")
        except Error as error:
            return not (self.is_read_only(error) or self.is_down(error))
        return True

    def connection_limits(self) -> list[ConnectionLimit]:
        [(_, connected)] = self.read("SHOW GLOBAL STATUS WHERE variable_name = 'Threads_connected'")
        [(for_server, for_user, by_user)] = self.read(
            "SELECT @@max_connections, @@max_user_connections, COUNT(*) FROM information_schema.processlist "
            "WHERE user = SUBSTRING_INDEX(USER(), '@', 1)"
        )
        limits = [ConnectionLimit("max_connections", for_server, int(connected))]
        return [*limits, ConnectionLimit("max_user_connections", for_user, by_user)] if for_user > 0 else limits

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
        # Now, since mysqlclient lets no other thread ask while a statement runs.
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
        [(flush, packet)] = self.read("SELECT @@innodb_flush_log_at_trx_commit, @@max_allowed_packet")
        if flush in (0, 2):
            risks.append(
                Risk(
                    "mysql-flush-log", "innodb_flush_log_at_trx_commit is not 1, so a crash can lose jobs. Set it to 1."
                )
            )
        if packet < _packet_for(MAX_BYTES):
            risks.append(
                Risk(
                    "mysql-packet-size",
                    f"max_allowed_packet is {packet:,}, so the largest jobs cannot be stored. Set it to 16M.",
                )
            )
        return risks + [
            old_transaction_risk(self.connection.display_name, seconds, f"KILL {thread}")
            for seconds, thread in self._oldest_transaction()
            if seconds >= self.old_transaction
        ]

    def _oldest_transaction(self) -> list[Any]:
        try:
            # InnoDB reports trx_started in the host's time zone, whatever the session's time_zone is.
            return self.read(
                "SELECT TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')), "
                "trx_mysql_thread_id "
                "FROM information_schema.innodb_trx WHERE trx_mysql_thread_id NOT IN (0, CONNECTION_ID()) "
                "ORDER BY trx_started LIMIT 1"
            )
        except OperationalError as error:
            if error.args[0] != _NOT_PERMITTED:
                raise
            return []  # Hidden, which is not the same as unsafe.


def _deadlines(seconds: int) -> dict[str, int]:
    return dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), seconds)
