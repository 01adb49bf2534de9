"""The hot statements on the queue's table, in portable SQL. A vendor's subclass replaces what it can do better."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import ClassVar, NamedTuple

from django.db.backends.utils import CursorWrapper

from django_jobs.db.dialect import Dialect
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.models import QueuedJob
from django_jobs.models.paging import pages

TABLE = QueuedJob._meta.db_table
READY, DELAYED, RESERVED, OVERDUE = map(int, QueuedJob.State)
PROMOTIONS_PER_CLAIM = 2000

# the queue's position in the request, rank, id, starts, milliseconds until due, envelope
ClaimedRow = tuple[int, int, int, int | None, int, str]


class NewRows(NamedTuple):
    """Rows that differ only in their envelopes."""

    queue: str
    state: int
    rank: int
    ends_in: int  # Milliseconds until the state ends.
    due_in: int
    envelopes: list[str]
    token: int | None = None  # Set if the rows are written already reserved.

    def columns(self, connection: str, now: int) -> tuple[str | int | None, ...]:
        until = now + self.ends_in if self.state == DELAYED else 0
        return connection, self.queue, self.state, self.rank, until, now + self.due_in, self.due_in, self.token


class ClaimRequest(NamedTuple):
    connection: str
    finished: Mapping[int, Sequence[int]]  # Row ids by the token that holds them.
    queues: Sequence[str]
    limit: int
    token: int
    lease_ms: int
    # A commit hook is relaying the outbox while a request waits. Only ready rows are wanted.
    is_hurried: bool = False


def id_list(ids: Sequence[int]) -> str:
    return ",".join(map(str, ids))


class QueueTable:
    claim_index: ClassVar[str] = ""  # Holds the planner to the index, where that takes a hint.
    by_id: ClassVar[str] = TABLE  # Likewise, for rows that a statement names by id.
    delete_by_id: ClassVar[str] = f"DELETE FROM {TABLE}"
    poll_interval: ClassVar[float] = 0.1

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.rank = dialect.connection.ops.quote_name("rank")
        self.target = f"{TABLE} (connection, queue, state, {self.rank}, until, due_at, delay, token, envelope)"
        self.in_queue = f"FROM {TABLE}{self.claim_index} WHERE connection = %s AND queue = %s"

    def update(self, ids: Sequence[int], assignments: str, condition: str = "TRUE") -> None:
        for page in pages(ids):
            self.dialect.run(f"UPDATE {self.by_id} SET {assignments} WHERE id IN ({id_list(page)}) AND {condition}")

    def delete(self, ids: Sequence[int], condition: str = "TRUE") -> None:
        for page in pages(ids):
            self.dialect.run(f"{self.delete_by_id} WHERE id IN ({id_list(page)}) AND {condition}")

    def after(self, until: int, rank: int, row_id: int) -> list[str]:
        """Conditions that the claim index can seek to, which in turn give every row after this one."""
        same_time = f"until = {until} AND {self.rank}"
        return [f"{same_time} = {rank} AND id > {row_id}", f"{same_time} > {rank}", f"until > {until}"]

    def push(self, connection: str, groups: Sequence[NewRows]) -> set[str]:
        """insert(). Gives the queues whose workers are to be woken now."""
        self.insert(connection, groups)
        return {group.queue for group in groups} if self.dialect.connection.autocommit else set()

    def insert(self, connection: str, groups: Sequence[NewRows]) -> None:
        if len(groups) > 1 or len(groups[0].envelopes) > 1:
            self.insert_many(connection, groups)
        else:
            self.insert_one(connection, groups[0])

    def insert_one(self, connection: str, row: NewRows) -> None:
        queue, state, rank, ends_in, due_in, [envelope], token = row
        until = f"{self.dialect.now} + {ends_in}" if state == DELAYED else 0
        due_at = f"{self.dialect.now} + {due_in}" if due_in else self.dialect.now
        self.dialect.kept_cursor().execute(
            f"INSERT INTO {self.target} "
            f"VALUES (%s, %s, {state}, {rank}, {until}, {due_at}, {due_in}, {token or 'NULL'}, %s)",
            [connection, queue, envelope],
        )

    def insert_many(self, connection: str, groups: Sequence[NewRows]) -> None:
        with self.dialect.write_transaction():
            self.write_rows(connection, groups)

    def write_rows(self, connection: str, groups: Sequence[NewRows]) -> None:
        now = self.dialect.read_clock()
        rows = []
        for group in groups:
            columns = group.columns(connection, now)
            rows += [(*columns, envelope) for envelope in group.envelopes]
        self.dialect.bulk_insert(self.target, rows)

    def claim_transaction(self) -> AbstractContextManager[None]:
        return self.dialect.write_transaction()

    def exchange(self, request: ClaimRequest) -> tuple[list[ClaimedRow], int | None]:
        """The claimed rows in order, and the milliseconds until more are due if the claim came up short."""
        if not request.finished:
            # An idle worker takes no lock.
            next_due = self._next_due(request.connection, request.queues)
            if next_due is None or next_due > 0:
                return [], next_due
        rows: list[ClaimedRow] = []
        with self.claim_transaction(), self.dialect.cursor() as cursor:
            for token, ids in request.finished.items():
                self.delete(ids, f"token = {token}")
            for position in range(len(request.queues)):
                if len(rows) < request.limit:
                    rows += self._claim(cursor, request, position, request.limit - len(rows))
            # Before the commit, since an error after it would leave the rows reserved for no one.
            next_due = None if len(rows) == request.limit else self._next_due(request.connection, request.queues)
        return rows, next_due

    def _claim(self, cursor: CursorWrapper, request: ClaimRequest, position: int, limit: int) -> list[ClaimedRow]:
        names = [request.connection, request.queues[position]]
        cursor.execute(
            f"SELECT id {self.in_queue} AND state = {DELAYED} AND until <= {self.dialect.now} "
            f"ORDER BY until LIMIT {PROMOTIONS_PER_CLAIM}{self.dialect.skip_locked}",
            names,
        )
        self.update([row[0] for row in cursor.fetchall()], f"state = {READY}, until = 0")
        cursor.execute(
            f"SELECT id, LENGTH(envelope) {self.in_queue} AND state = {READY} AND until = 0 "
            f"ORDER BY {self.rank}, id LIMIT {limit}{self.dialect.skip_locked}",
            names,
        )
        found = cursor.fetchall()
        if not found:
            return []
        sizes_before = accumulate((size for _, size in found), initial=0)
        ids = [row[0] for row, size in zip(found, sizes_before, strict=False) if size < CLAIM_BYTES]
        now = self.dialect.read_clock()
        self.update(ids, f"state = {RESERVED}, token = {request.token}, until = {now + request.lease_ms}")
        rows = []
        for page in pages(ids):
            cursor.execute(
                f"SELECT {position}, {self.rank}, id, starts, due_at - {now}, {self.readable('envelope')} "
                f"FROM {self.by_id} WHERE id IN ({id_list(page)})"
            )
            rows += self.fetch_claimed(cursor)
        return sorted(rows)

    def readable(self, column: str) -> str:
        return column

    def fetch_claimed(self, cursor: CursorWrapper) -> list[ClaimedRow]:
        return list(cursor.fetchall())

    def _next_due(self, connection: str, queues: Sequence[str]) -> int | None:
        first = f"{self.in_queue} AND state ="
        per_queue = (
            f"COALESCE((SELECT 0 {first} {READY} ORDER BY until LIMIT 1), "
            f"(SELECT until - {self.dialect.now} {first} {DELAYED} ORDER BY until LIMIT 1))"
        )
        names = [name for queue in queues for name in (connection, queue) * 2]
        [waits] = self.dialect.read(f"SELECT {', '.join([per_queue] * len(queues))}", names)
        return min((max(0, int(wait)) for wait in waits if wait is not None), default=None)

    def note_return(self) -> None:
        """Rows have gone back to their old places."""

    def wake(self, connection: str, queue: str) -> None:
        """Nothing to send where the vendor has no notifications: wait() looks for itself."""

    def wait(self, connection: str, queues: Sequence[str], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, self.poll_interval))
            if self._next_due(connection, queues) == 0:
                return True
        return False
