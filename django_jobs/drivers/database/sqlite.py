import sqlite3
from collections.abc import Sequence
from contextlib import closing

from django.db import OperationalError, connections
from django.db.backends.utils import CursorWrapper

from django_jobs.db.sqlite import SQLiteDialect, error_code
from django_jobs.drivers.database.queue_table import QueueTable
from django_jobs.drivers.database.rows import ClaimedRow, NewRows


class SQLiteQueueTable(QueueTable):
    claim_index = " INDEXED BY django_jobs_claim"
    poll_interval = 0.05

    def insert(self, connection: str, groups: Sequence[NewRows]) -> None:
        try:
            with self.dialect.transaction(urgent=True):
                super().insert(connection, groups)
        except OperationalError as error:
            if error_code(error) != sqlite3.SQLITE_BUSY_SNAPSHOT or not self.dialect.connection.get_autocommit():
                raise
            # In WAL mode, a connection with an open iterator() cannot write after another connection has.
            with closing(connections.create_connection(self.dialect.connection.alias)) as spare:
                spare.set_autocommit(False)
                SQLiteQueueTable(SQLiteDialect(spare)).write_rows(connection, groups)
                spare.commit()

    def readable(self, column: str) -> str:
        return f"CAST({column} AS BLOB)"  # As text, one row of bad UTF-8 would fail every claim.

    def fetch_claimed(self, cursor: CursorWrapper) -> list[ClaimedRow]:
        return [ClaimedRow._make((*numbers, body.decode(errors="replace"))) for *numbers, body in cursor.fetchall()]
