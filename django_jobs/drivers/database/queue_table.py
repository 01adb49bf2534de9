"""The statements on the queue's table, in portable SQL. Each vendor's subclass replaces those that it does better."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

from django.db.backends.utils import CursorWrapper

from django_jobs.db.dialect import Dialect
from django_jobs.db.sql import execute, query
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.models import QueuedJob
from django_jobs.models.paging import pages

TABLE = QueuedJob._meta.db_table
READY, DELAYED, RESERVED, OVERDUE, SENDING = map(int, QueuedJob.State)
PROMOTIONS_PER_CLAIM = 2000


class ClaimedRow(NamedTuple):
    """The fields are in the order that sorts a claim."""

    position: int  # The position of its queue in the request.
    rank: int  # The negated priority.
    id: int
    starts: int | None
    due_in: int  # Milliseconds.
    envelope: str


class Receipt(NamedTuple):
    token: int  # Identifies the claim. A row has it for as long as that claim's reservation lasts.
    row: ClaimedRow


class NewRows(NamedTuple):
    """Rows that differ only in their envelopes."""

    queue: str
    state: int
    rank: int
    ends_in: int  # Milliseconds until the state ends.
    due_in: int
    envelopes: list[str]
    token: int | None = None  # Set if the rows are written already reserved.

    def columns(self, connection: str, now: int, with_delay: bool) -> tuple[str | int | None, ...]:
        until = now + self.ends_in if self.state == DELAYED else 0
        columns = connection, self.queue, self.state, self.rank, until, self.due_in and now + self.due_in, self.token
        return (*columns, self.due_in) if with_delay else columns


class ClaimRequest(NamedTuple):
    connection: str
    finished: Mapping[int, Sequence[int]]  # Row ids, by the token of their claim.
    queues: Sequence[str]
    limit: int
    token: int
    lease_ms: int
    # Skip the search for delayed rows that are due. A commit callback sets this, because a request is waiting.
    ready_only: bool = False


def id_list(ids: Sequence[int]) -> str:
    return ",".join(map(str, ids))


class QueueTable:
    claim_index: ClassVar[str] = ""  # An index hint, for the vendors that need one.
    by_id: ClassVar[str] = TABLE  # The table, with any hint that a lookup by id needs.
    delete_by_id: ClassVar[str] = f"DELETE FROM {TABLE}"
    poll_interval: ClassVar[float] = 0.1
    queues_per_statement: ClassVar[int] = 10_000  # SQLite allows 32,766 parameters.

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.rank = dialect.connection.ops.quote_name("rank")
        self.in_queue = f"FROM {TABLE}{self.claim_index} WHERE connection = %s AND queue = %s"
        self.order = f"until, {self.rank}, id"  # The claim index's order within one queue and state.

    def target(self, with_delay: bool) -> str:
        """Return the columns to insert. The first migration has no `delay`, and a data migration may depend on it."""
        delay = "delay, " if with_delay else ""
        return f"{TABLE} (connection, queue, state, {self.rank}, until, due_at, token, {delay}envelope)"

    def first(self, column: str, condition: str) -> str:
        """Return a subquery for a column of the queue's first row that meets the condition."""
        return f"(SELECT {column} {self.in_queue} AND {condition} ORDER BY {self.order} LIMIT 1)"

    def read_each(self, connection: str, queues: Sequence[str], subqueries: Sequence[str]) -> dict[str, list[Any]]:
        """Return each queue's values of the subqueries. Each subquery must contain `self.in_queue` once."""
        rows = []
        for start in range(0, len(queues), self.queues_per_statement):
            page = queues[start : start + self.queues_per_statement]
            sql, params = self.select_each(connection, page, subqueries)
            rows += query(sql, *params, row_type=lambda *values: values, on_indexes=True)
        return {queue: values for queue, *values in rows}

    def select_each(self, connection: str, queues: Sequence[str], subqueries: Sequence[str]) -> tuple[str, list[str]]:
        columns = ", ".join(subqueries).replace("queue = %s", "queue = wanted.name")
        sql = f"WITH wanted (name) AS (VALUES {', '.join(['(%s)'] * len(queues))}) SELECT name, {columns} FROM wanted"
        return sql, [*queues, *[connection] * len(subqueries)]

    def queues(self, connection: str) -> list[str]:
        # This takes one index lookup for each queue. DISTINCT would read every row.
        rows = f"FROM {TABLE}{self.claim_index} WHERE connection = %s"
        sql = (
            f"WITH RECURSIVE found (name) AS (SELECT (SELECT queue {rows} ORDER BY queue LIMIT 1) UNION ALL "
            f"SELECT (SELECT queue {rows} AND queue > name ORDER BY queue LIMIT 1) FROM found WHERE name IS NOT NULL) "
            "SELECT name FROM found WHERE name IS NOT NULL"
        )
        return [row.name for row in query(sql, connection, connection, on_indexes=True)]

    def expired(self, connection: str, queues: Sequence[str]) -> list[int]:
        """Return the ids of the rows whose lease or grace period has ended."""
        conditions = [f"state = {state} AND until < {self.dialect.now}" for state in (RESERVED, OVERDUE)]
        firsts = self.read_each(connection, queues, [self.first("id", condition) for condition in conditions])
        sql = " UNION ALL ".join(f"SELECT id {self.in_queue} AND {condition}" for condition in conditions)
        affected = [queue for queue, ids in firsts.items() if ids != [None, None]]
        return [row.id for queue in affected for row in query(sql, *(connection, queue) * 2, on_indexes=True)]

    def update(self, ids: Sequence[int], assignments: str, condition: str = "TRUE") -> None:
        for page in pages(ids):
            rows = f"id IN ({id_list(page)}) AND {condition}"
            execute(f"UPDATE {self.by_id} SET {assignments} WHERE {rows}", on_indexes=True)

    def delete(self, ids: Sequence[int], condition: str = "TRUE") -> None:
        for page in pages(ids):
            execute(f"{self.delete_by_id} WHERE id IN ({id_list(page)}) AND {condition}", on_indexes=True)

    def after(self, until: int, rank: int, row_id: int) -> list[str]:
        """Return conditions that together select every later row, in order. The claim index can seek to each."""
        same_time = f"until = {until} AND {self.rank}"
        return [f"{same_time} = {rank} AND id > {row_id}", f"{same_time} > {rank}", f"until > {until}"]

    def push(self, connection: str, groups: Sequence[NewRows]) -> set[str]:
        """Insert the rows, and return the queues whose workers the caller must wake now."""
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
        due_at, delay = (f"{self.dialect.now} + {due_in}", f"{due_in}, ") if due_in else ("0", "")
        self.dialect.kept_cursor().execute(
            f"INSERT INTO {self.target(bool(due_in))} "
            f"VALUES (%s, %s, {state}, {rank}, {until}, {due_at}, {'%s' if token else 'NULL'}, {delay}%s)",
            [connection, queue, token, envelope] if token else [connection, queue, envelope],
        )

    def insert_many(self, connection: str, groups: Sequence[NewRows]) -> None:
        with self.dialect.transaction():
            self.write_rows(connection, groups)

    def write_rows(self, connection: str, groups: Sequence[NewRows]) -> None:
        now, with_delay = self.dialect.read_clock(), any(group.due_in for group in groups)
        rows = []
        for group in groups:
            columns = group.columns(connection, now, with_delay)
            rows += [(*columns, envelope) for envelope in group.envelopes]
        self.dialect.bulk_insert(self.target(with_delay), rows)

    def claim_transaction(self) -> AbstractContextManager[None]:
        return self.dialect.transaction()

    def exchange(self, request: ClaimRequest) -> tuple[list[ClaimedRow], int | None]:
        """Return the claimed rows in order and, if there are too few, the milliseconds until more are due."""
        if not request.finished:
            # Check for work first, so that an idle worker takes no lock.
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
            # Read this before the commit. An error after it would leave the rows reserved, with no worker.
            next_due = None if len(rows) == request.limit else self._next_due(request.connection, request.queues)
        return rows, next_due

    def _claim(self, cursor: CursorWrapper, request: ClaimRequest, position: int, limit: int) -> list[ClaimedRow]:
        names = [request.connection, request.queues[position]]
        cursor.execute(
            f"SELECT id {self.in_queue} AND state = {DELAYED} AND until <= {self.dialect.now} "
            f"ORDER BY until LIMIT {PROMOTIONS_PER_CLAIM}{self.dialect.skip_locked}",
            names,
        )
        self.update([row_id for (row_id,) in cursor.fetchall()], f"state = {READY}, until = 0")
        cursor.execute(
            f"SELECT id, LENGTH(envelope) {self.in_queue} AND state = {READY} AND until = 0 "
            f"ORDER BY {self.rank}, id LIMIT {limit}{self.dialect.skip_locked}",
            names,
        )
        found = cursor.fetchall()
        if not found:
            return []
        sizes_before = accumulate((size for _, size in found), initial=0)
        ids = [row_id for (row_id, _), size in zip(found, sizes_before, strict=False) if size < CLAIM_BYTES]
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
        return [tuple.__new__(ClaimedRow, row) for row in cursor.fetchall()]  # Faster than _make().

    def _next_due(self, connection: str, queues: Sequence[str]) -> int | None:
        """Return the milliseconds until one of the queues has a row to claim, or None if they are all empty."""
        firsts = self.first("0", f"state = {READY}"), self.first(f"until - {self.dialect.now}", f"state = {DELAYED}")
        waits = (wait for pair in self.read_each(connection, queues, firsts).values() for wait in pair)
        return min((max(0, int(wait)) for wait in waits if wait is not None), default=None)

    def note_return(self) -> None:
        """Called after rows have been put back in their old places in a queue."""

    def wake(self, connection: str, queue: str) -> None:
        """Notify the workers. By default this does nothing, and wait() polls."""

    def wait(self, connection: str, queues: Sequence[str], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, self.poll_interval))
            if self._next_due(connection, queues) == 0:
                return True
        return False
