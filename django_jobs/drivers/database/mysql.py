from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django_jobs.db.mysql import MySQLDialect
from django_jobs.drivers.database.queue_table import TABLE, NewRows, QueueTable
from django_jobs.exceptions import InvalidSetting


class MySQLQueueTable(QueueTable):
    # InnoDB locks what it scans, so any other plan would hide the whole queue from other workers, or wait for
    # a row that a request has not committed.
    claim_index = " FORCE INDEX (django_jobs_claim)"
    by_id = f"{TABLE} FORCE INDEX (PRIMARY)"
    delete_by_id = f"DELETE {TABLE} FROM {by_id}"

    dialect: MySQLDialect

    @contextmanager
    def claim_transaction(self) -> Iterator[None]:
        if not self.dialect.connection.features.has_select_for_update_skip_locked:
            raise InvalidSetting("This MariaDB has no SKIP LOCKED, which the queue needs. Upgrade it to 10.6 or later.")
        is_ours = self.dialect.connection.get_autocommit()
        if self.dialect.connection.isolation_level != "read committed" and is_ours:
            # For this transaction only. Gap locks would block dispatches, and deadlock with them.
            self.dialect.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        with self.dialect.own_transaction() if is_ours else self.dialect.write_transaction():
            yield

    def insert(self, connection: str, groups: Sequence[NewRows]) -> None:
        with self.dialect.connection.execute_wrapper(self.dialect.packing):
            super().insert(connection, groups)
