from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from django.db import OperationalError

from django_jobs.db.migration_state import not_migrated
from django_jobs.db.mysql import MySQLDialect
from django_jobs.db.sql import execute, query
from django_jobs.drivers.database.queue_table import TABLE, QueueTable
from django_jobs.drivers.database.rows import READY, NewRows
from django_jobs.exceptions import InvalidSetting
from django_jobs.models.paging import PAGE

_NO_SUCH_COLUMN = 1054
_ROWS_PER_SEEK = 50  # Reading this many index entries costs about as much as another statement.


class MySQLQueueTable(QueueTable):
    # InnoDB locks every row that it scans. Without these hints, a statement could lock the whole queue, or wait for
    # a row that a request has not committed.
    claim_index = " FORCE INDEX (django_jobs_claim)"
    by_id = f"{TABLE} FORCE INDEX (PRIMARY)"
    delete_by_id = f"DELETE {TABLE} FROM {by_id}"
    queues_per_statement = 250  # The server opens the table once for each subquery.

    dialect: MySQLDialect

    def select_each(self, connection: str, queues: Sequence[str], subqueries: Sequence[str]) -> tuple[str, list[str]]:
        # MySQL cannot seek to a range in a correlated subquery, so each queue gets its own SELECT.
        sql = " UNION ALL ".join([f"SELECT %s, {', '.join(subqueries)}"] * len(queues))
        return sql, [name for queue in queues for name in (queue, *(connection, queue) * len(subqueries))]

    def queues(self, connection: str) -> list[str]:
        # A GROUP BY may read every row. So read a page of the index, and then skip the rest of its last queue.
        sql = f"SELECT queue FROM {TABLE}{self.claim_index} WHERE connection = %s AND queue > %s ORDER BY queue"
        names = [""]
        while page := query(f"{sql} LIMIT {PAGE}", connection, names[-1]):
            names += dict.fromkeys(row.queue for row in page)
        return names[1:]

    def first_ids(self, connection: str, queue: str, start: int, end: int, limit: int) -> dict[int, int]:
        # As in queues(), read a page of the index, and then skip the rest of its last key.
        sql = f"SELECT until, id {self.in_queue} AND state = {READY} AND until >= %s AND until < %s"
        sql += f" ORDER BY {self.order} LIMIT {_ROWS_PER_SEEK}"
        ids: dict[int, int] = {}
        while len(ids) < limit and (page := query(sql, connection, queue, start, end)):
            for key, row_id in page:
                ids.setdefault(key, row_id)
            start = page[-1].until + 1
        return dict(islice(ids.items(), limit))

    @contextmanager
    def claim_transaction(self) -> Iterator[None]:
        if not self.dialect.connection.features.has_select_for_update_skip_locked:
            raise InvalidSetting("This MariaDB has no SKIP LOCKED, which the queue needs. Upgrade it to 10.6 or later.")
        if self.dialect.connection.isolation_level != "read committed" and self.dialect.connection.get_autocommit():
            # This applies to one transaction. It avoids gap locks, which would block dispatches or deadlock with them.
            execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        with self.dialect.transaction(brief=True):
            yield

    def insert(self, connection: str, groups: Sequence[NewRows]) -> None:
        try:
            with self.dialect.connection.execute_wrapper(self.dialect.encode_large_text):
                super().insert(connection, groups)
        except OperationalError as error:
            # This error names no table, so the dialect cannot tell it from an error in the project's own SQL.
            if error.args[0] == _NO_SUCH_COLUMN:
                raise not_migrated() from error
            raise
