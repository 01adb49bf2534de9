"""The statements on the queue's table, in portable SQL. Each vendor's subclass replaces those that it does better."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, ClassVar

from django.db.backends.utils import CursorWrapper

from django_jobs.db.dialect import Dialect
from django_jobs.db.sql import execute, query
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.drivers.database.rows import (
    DELAYED,
    OVERDUE,
    READY,
    RESERVED,
    UNTIL_WHEN_READY,
    Candidate,
    Claimed,
    ClaimedRow,
    ClaimRequest,
    NewRows,
    lowest_key,
    rank_of_key,
)
from django_jobs.models import QueuedJob
from django_jobs.models.paging import pages

TABLE = QueuedJob._meta.db_table
PROMOTIONS_PER_CLAIM = 2000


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

    def target(self, with_new_columns: bool) -> str:
        """Return the table with the columns to insert."""
        new = "delay, fair_key, " if with_new_columns else ""
        return f"{TABLE} (connection, queue, state, {self.rank}, until, due_at, token, {new}envelope)"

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
        queue, state, rank, ends_in, due_in, [envelope], token, fair_key = row
        until = f"{self.dialect.now} + {ends_in}" if state == DELAYED else row.until_unless_delayed
        due_at = f"{self.dialect.now} + {due_in}" if due_in else 0
        new = f"{due_in}, {fair_key or 'NULL'}, " if row.needs_new_columns else ""
        self.dialect.kept_cursor().execute(
            f"INSERT INTO {self.target(bool(new))} "
            f"VALUES (%s, %s, {state}, {rank}, {until}, {due_at}, {'%s' if token else 'NULL'}, {new}%s)",
            [connection, queue, token, envelope] if token else [connection, queue, envelope],
        )

    def insert_many(self, connection: str, groups: Sequence[NewRows]) -> None:
        with self.dialect.transaction():
            self.write_rows(connection, groups)

    def write_rows(self, connection: str, groups: Sequence[NewRows]) -> None:
        now, with_new_columns = self.dialect.read_clock(), any(group.needs_new_columns for group in groups)
        rows = []
        for group in groups:
            columns = group.columns(connection, now, with_new_columns)
            rows += [(*columns, envelope) for envelope in group.envelopes]
        self.dialect.bulk_insert(self.target(with_new_columns), rows)

    def claim_transaction(self) -> AbstractContextManager[None]:
        return self.dialect.transaction()

    def exchange(self, request: ClaimRequest) -> Claimed:
        # Check for work first, so that an idle worker takes no lock, and an empty queue needs no statement of its own.
        if not request.finished or (request.limit and len(request.queues) > 1):
            waits = self._waits(request.connection, request.queues)
        else:
            waits = dict.fromkeys(request.queues, 0)
        if not request.finished and 0 not in waits.values():
            return Claimed([], min(waits.values(), default=None))
        rows: list[ClaimedRow] = []
        with self.claim_transaction():
            self.acknowledge(request)
            for position, queue in enumerate(request.queues):
                if len(rows) == request.limit:
                    break
                if waits.get(queue) != 0:
                    continue
                self.promote(request.connection, queue)
                found = self._lock_ready(request.connection, queue, "TRUE", request.limit - len(rows))
                if found and found[0].key:
                    return Claimed(rows, 0, queue)
                sizes_before = accumulate((each.size for each in found), initial=0)
                if ids := [each.id for each, size in zip(found, sizes_before, strict=False) if size < CLAIM_BYTES]:
                    rows += sorted(self.reserve(request, position, ids))
            # Read this before the commit. An error after it would leave the rows reserved, with no worker.
            next_due = None if len(rows) == request.limit else self.next_due(request.connection, request.queues)
        return Claimed(rows, next_due)

    def acknowledge(self, request: ClaimRequest) -> None:
        for token, ids in request.finished.items():
            self.delete(ids, f"token = {token}")

    def promote(self, connection: str, queue: str) -> None:
        """Make the delayed rows that are due ready."""
        sql = (
            f"SELECT id {self.in_queue} AND state = {DELAYED} AND until <= {self.dialect.now} "
            f"ORDER BY until LIMIT {PROMOTIONS_PER_CLAIM}{self.dialect.skip_locked}"
        )
        due = query(sql, connection, queue, on_indexes=True)
        self.update([row.id for row in due], f"state = {READY}, until = {UNTIL_WHEN_READY}")

    def _lock_ready(self, connection: str, queue: str, condition: str, limit: int) -> list[Candidate]:
        sql = (
            f"SELECT id, LENGTH(envelope), until {self.in_queue} AND state = {READY} AND {condition} "
            f"ORDER BY {self.order} LIMIT %s{self.dialect.skip_locked}"
        )
        return query(sql, connection, queue, limit, row_type=Candidate)

    def reserve(self, request: ClaimRequest, position: int, ids: Sequence[int]) -> list[ClaimedRow]:
        """Reserve rows that this transaction has locked, and return them in any order."""
        now = self.dialect.read_clock()
        self.update(ids, f"state = {RESERVED}, token = {request.token}, until = {now + request.lease_ms}")
        rows = []
        with self.dialect.cursor() as cursor:
            for page in pages(ids):
                cursor.execute(
                    f"SELECT {position}, {self.rank}, id, starts, due_at - {now}, {self.readable('envelope')} "
                    f"FROM {self.by_id} WHERE id IN ({id_list(page)})"
                )
                rows += self.fetch_claimed(cursor)
        return rows

    def first_ranks(self, connection: str, queue: str, at_least: int) -> tuple[int | None, int | None]:
        """Return the first rank among the ready rows that have a fairness key, and among those that have none."""
        fair = self.first("until", f"state = {READY} AND until >= {lowest_key(at_least)} AND until < 0")
        plain = self.first(self.rank, f"state = {READY} AND until = 0 AND {self.rank} >= {at_least}")
        key, plain_rank = self.read_each(connection, [queue], [fair, plain])[queue]
        return key and rank_of_key(key), plain_rank

    def first_ids(self, connection: str, queue: str, start: int, end: int, limit: int) -> dict[int, int]:
        """Return the first fairness keys in range(start, end), in order, each with the id of its first ready row."""
        # This takes one index lookup for each key. GROUP BY would read every row.
        first, following = (
            self.first("id", f"state = {READY} AND {lower} AND until < {end}")
            for lower in (f"until >= {start}", "until > found.item")
        )
        sql = (
            f"WITH RECURSIVE found (item, first_id, taken) AS (SELECT until, id, 1 FROM {TABLE} WHERE id = {first} "
            f"UNION ALL SELECT job.until, job.id, taken + 1 FROM found, {TABLE} job "
            f"WHERE job.id = {following} AND taken < {limit}) SELECT item, first_id FROM found"
        )
        return dict(query(sql, *(connection, queue) * 2, on_indexes=True))

    def lock_firsts(self, connection: str, queue: str, rank: int, shares: Mapping[int, int]) -> list[Candidate]:
        """Lock the first ready rows of each key, up to its share. The key 0 stands for the rows without a key."""
        rows = []
        for key, share in shares.items():
            rows += self._lock_ready(connection, queue, f"until = {key} AND {self.rank} = {rank}", share)
        return rows

    def readable(self, column: str) -> str:
        return column

    def fetch_claimed(self, cursor: CursorWrapper) -> list[ClaimedRow]:
        return [tuple.__new__(ClaimedRow, row) for row in cursor.fetchall()]  # Faster than _make().

    def next_due(self, connection: str, queues: Sequence[str]) -> int | None:
        """Return the milliseconds until one of the queues has a row to claim, or None if they are all empty."""
        return min(self._waits(connection, queues).values(), default=None)

    def _waits(self, connection: str, queues: Sequence[str]) -> dict[str, int]:
        firsts = self.first("0", f"state = {READY}"), self.first(f"until - {self.dialect.now}", f"state = {DELAYED}")
        return {
            queue: max(0, int(delayed if ready is None else ready))
            for queue, (ready, delayed) in self.read_each(connection, queues, firsts).items()
            if (ready, delayed) != (None, None)
        }

    def note_return(self) -> None:
        """Called after rows have been put back in their old places in a queue."""

    def wake(self, connection: str, queue: str) -> None:
        """Notify the workers. By default this does nothing, and wait() polls."""

    def wait(self, connection: str, queues: Sequence[str], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, self.poll_interval))
            if self.next_due(connection, queues) == 0:
                return True
        return False
