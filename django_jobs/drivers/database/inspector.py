"""Lists, counts and clears one connection's rows. Every query reads the claim index, in its order."""

import re
import secrets
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from django_jobs.core.envelope import MAX_PRIORITY
from django_jobs.db.access import get_dialect, transact, translate_errors
from django_jobs.db.sql import query
from django_jobs.drivers.base import LONGEST_SHOWN, Inspector, Message, QueueStats, Waiting
from django_jobs.drivers.database.queue_table import id_list
from django_jobs.drivers.database.rows import (
    DELAYED,
    KEYS_PER_RANK,
    OVERDUE,
    READY,
    RESERVED,
    ClaimedRow,
    Receipt,
    lowest_key,
)
from django_jobs.drivers.database.vendors import get_table
from django_jobs.drivers.inspector import HEAD_LENGTH, KeySize
from django_jobs.models.paging import PAGE

_PEEK_PAGE = 100
_MOST_KEYS = 2000  # oldest() compares the first rows of this many fairness keys.


class DatabaseInspector(Inspector):
    # DatabaseDriver sets these.
    name: str
    _lease_ms: int

    def queues(self) -> list[str]:
        with translate_errors():
            return get_table().queues(self.name)

    def stats(self, queue: str) -> QueueStats:
        return self.stats_many([queue])[queue]

    def stats_up_to(self, queue: str, cap: int) -> tuple[QueueStats, bool]:
        return self.stats_many([queue], cap)[queue], True

    def stats_many(self, queues: Sequence[str], cap: int | None = None) -> dict[str, QueueStats]:
        states = [*_waiting_states(), f"state = {RESERVED}", f"state = {OVERDUE}"]
        parts = [f"{get_table().in_queue} AND {state}" for state in states]
        counts = [f"(SELECT COUNT(*) {p})" if cap is None else get_dialect().count_up_to(p, cap + 1) for p in parts]
        stats = {}
        for queue, (ready, due, delayed, reserved, overdue) in self._read_each(queues, *counts).items():
            totals = ready + due, delayed, reserved + overdue
            stats[queue] = QueueStats(*(total if cap is None else min(total, cap + 1) for total in totals))
        return stats

    def oldest(self, queues: Sequence[str]) -> dict[str, list[str]]:
        """Return the first delayed body if it is due, and the first ready one of each priority, in a query each."""
        first, rank = get_table().first, get_table().rank
        ready = f"state = {READY} AND until = 0"
        bodies: dict[str, list[str]] = {queue: [] for queue in queues}
        next_ranks: dict[str, int] = {}
        fair_queues: set[str] = set()
        wanted, later = _waiting_states()[1], ready
        while True:
            found = self._read_each(
                queues, first("envelope", wanted), first(rank, later), first("until", f"state = {READY}")
            )
            for queue, (body, next_rank, key) in found.items():
                if key:
                    fair_queues.add(queue)
                if body is not None:
                    bodies[queue].append(body)
                if next_rank is not None:
                    next_ranks[queue] = next_rank
            if not next_ranks:
                for queue in fair_queues:
                    bodies[queue] += self._oldest_with_a_key(queue)
                return bodies
            lowest = min(next_ranks.values())
            queues = [queue for queue, next_rank in next_ranks.items() if next_rank == lowest]
            next_ranks = {queue: next_rank for queue, next_rank in next_ranks.items() if next_rank != lowest}
            wanted, later = f"{ready} AND {rank} >= {lowest}", f"{ready} AND {rank} > {lowest}"

    def _oldest_with_a_key(self, queue: str) -> list[str]:
        with translate_errors():
            ids = get_table().first_ids(self.name, queue, lowest_key(-MAX_PRIORITY), 0, _MOST_KEYS)
        return [each.body for each in self._read(sorted(ids.values())[:1], "envelope")]

    def largest_keys(self, queue: str, limit: int) -> list[KeySize]:
        ready = f"{get_table().in_queue} AND state = {READY} AND until < 0"
        sql = (
            "SELECT SUM(jobs) AS total, MIN(first_id) AS first_id "
            f"FROM (SELECT until, COUNT(*) AS jobs, MIN(id) AS first_id {ready} GROUP BY until) by_priority "
            f"GROUP BY until & {KEYS_PER_RANK - 1} ORDER BY 1 DESC, 2 LIMIT {limit}"
        )
        with translate_errors():
            sizes = {row.first_id: int(row.total) for row in query(sql, self.name, queue, on_indexes=True)}
        return [KeySize(sizes[int(each.handle)], each.body) for each in self._read(list(sizes), "envelope")]

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        *due, not_due = _waiting_states()
        ids: list[int] = []
        # Select the ids first, so that the skipped rows are read from the index alone.
        for state in [not_due] if delayed else due:
            ids += [row.id for row in self._select("id", queue, state, skip + limit - len(ids))]
        return self._read(ids[skip:], f"SUBSTR(envelope, 1, {LONGEST_SHOWN})")

    def scan(self, queue: str, depth: int, head: str = "") -> Iterator[Waiting]:
        # Rows move through the states in this order, so a row that moves meanwhile is still seen.
        states = (f"state = {state}" for state in (DELAYED, READY, RESERVED, OVERDUE))
        delayed, *others = ([row.id for row in self._select("id", queue, state, depth)] for state in states)
        ids = list(dict.fromkeys(chain(*reversed(others), delayed)))
        size = PAGE if head else _PEEK_PAGE
        for start in range(0, len(ids), size):
            yield from self._read(ids[start : start + size], "envelope", head)

    def _read(self, ids: Sequence[int], body: str, head: str = "") -> list[Waiting]:
        if not ids:
            return []
        due_at = f"CASE WHEN state = {DELAYED} AND until > due_at THEN until ELSE due_at END"
        rows = f"{get_table().by_id} WHERE id IN ({id_list(ids)}) AND SUBSTR(envelope, 1, {HEAD_LENGTH}) LIKE %s"
        with translate_errors() as dialect:
            columns = f"id, state, {body} AS body, {due_at} - {dialect.now} AS due_in"
            found = query(f"SELECT {columns} FROM {rows}", f"%{head}%", on_indexes=True)
        by_id = {
            row.id: Waiting(str(row.id), row.body, max(0, row.due_in) / 1000, row.state in (RESERVED, OVERDUE))
            for row in found
        }
        return [by_id[row_id] for row_id in ids if row_id in by_id]

    def peek(self, queue: str) -> Iterator[str]:
        columns = f"envelope, {get_table().order}"
        for state in (READY, DELAYED):
            conditions = ["TRUE"]
            while conditions:
                if page := self._select(columns, queue, f"state = {state} AND {conditions.pop(0)}", _PEEK_PAGE):
                    yield from (row.envelope for row in page)
                    conditions = get_table().after(page[-1].until, page[-1].rank, page[-1].id)

    def take(self, queue: str, handle: str) -> Message | None:
        return transact(partial(self._take, queue, int(handle))) if re.fullmatch("[0-9]{1,18}", handle) else None

    def _take(self, queue: str, row_id: int) -> Message | None:
        dialect, table, token = get_dialect(), get_table(), secrets.randbits(63)
        found = query(
            f"SELECT connection, queue, state, {table.rank}, starts, due_at - {dialect.now} AS due_in, envelope "
            f"FROM {table.by_id} WHERE id = {row_id}{dialect.for_update}",
            on_indexes=True,
        )
        for each in found:
            if (each.connection, each.queue) == (self.name, queue) and each.state in (READY, DELAYED):
                row = ClaimedRow(0, each.rank, row_id, each.starts, each.due_in, each.envelope)
                table.update([row_id], f"state = {RESERVED}, token = {token}, until = {dialect.now} + {self._lease_ms}")
                return Message(queue, row.envelope, Receipt(token, row), row.starts)
        return None

    def clear(self, queue: str) -> int:
        count = 0
        for state in (DELAYED, READY):  # Delayed rows go first, because they may become ready in the meantime.
            while deleted := transact(partial(self._clear_page, queue, state)):
                count += deleted
        return count

    def _clear_page(self, queue: str, state: int) -> int:
        dialect, table = get_dialect(), get_table()
        rows = query(
            f"SELECT id {table.in_queue} AND state = {state} ORDER BY until LIMIT {PAGE}{dialect.skip_locked}",
            *(self.name, queue),
            on_indexes=True,
        )
        table.delete([row.id for row in rows])
        return len(rows)

    def risks(self) -> list[str]:
        with translate_errors() as dialect:
            return dialect.risks()

    def _select(self, columns: str, queue: str, condition: str, limit: int) -> list[Any]:
        with translate_errors() as dialect:
            table = get_table(dialect)
            sql = f"SELECT {columns} {table.in_queue} AND {condition} ORDER BY {table.order} LIMIT {limit}"
            return query(sql, self.name, queue, on_indexes=True)

    def _read_each(self, queues: Sequence[str], *subqueries: str) -> dict[str, list[Any]]:
        with translate_errors():
            return get_table().read_each(self.name, queues, subqueries)


def _waiting_states() -> list[str]:
    """Return the conditions for rows that are ready, that are delayed but due, and that are not due yet."""
    delayed, now = f"state = {DELAYED} AND until", get_dialect().now
    return [f"state = {READY}", f"{delayed} <= {now}", f"{delayed} > {now}"]
