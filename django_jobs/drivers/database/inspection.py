"""Looks at one connection's rows without changing them. Each query walks the claim index, in its order."""

from collections.abc import Iterator
from typing import Any

from django_jobs.db.access import get_dialect, translate_errors
from django_jobs.drivers.base import LONGEST_SHOWN, QueueStats, Waiting
from django_jobs.drivers.database.queue_table import DELAYED, OVERDUE, READY, RESERVED, TABLE, id_list
from django_jobs.drivers.database.vendors import get_table

_PEEK_PAGE = 100


class Inspection:
    def __init__(self, connection: str) -> None:
        self.connection = connection

    def queues(self) -> list[str]:
        # One index probe a queue, where DISTINCT would read every row.
        rows = f"FROM {TABLE}{get_table().claim_index} WHERE connection = %s AND queue > %s"
        names = [""]
        while found := self._read(f"SELECT queue {rows} ORDER BY queue LIMIT 1", names[-1]):
            names += found[0]
        return names[1:]

    def expired(self, queue: str) -> list[int]:
        """The ids of rows whose lease, or last chance to renew it, has run out."""
        dialect = get_dialect()
        query = f"SELECT id {get_table(dialect).in_queue} AND until < {dialect.now} AND state ="
        with translate_errors():
            rows = dialect.read(f"{query} {RESERVED} UNION ALL {query} {OVERDUE}", [self.connection, queue] * 2)
        return [row_id for (row_id,) in rows]

    def stats(self, queue: str) -> QueueStats:
        dialect = get_dialect()
        count_due = f"COUNT(CASE WHEN state = {DELAYED} AND until <= {dialect.now} THEN 1 END)"
        rows = self._read(f"SELECT state, COUNT(*), {count_due} {get_table(dialect).in_queue} GROUP BY state", queue)
        counts, due = {row[0]: row[1] for row in rows}, sum(row[2] for row in rows)
        return QueueStats(
            ready=counts.get(READY, 0) + due,
            delayed=counts.get(DELAYED, 0) - due,
            reserved=counts.get(RESERVED, 0) + counts.get(OVERDUE, 0),
        )

    def stats_up_to(self, queue: str, cap: int) -> QueueStats:
        dialect = get_dialect()
        parts = [*self._waiting_states(), f"state = {RESERVED}", f"state = {OVERDUE}"]
        counts = [dialect.count_up_to(f"{get_table(dialect).in_queue} AND {part}", cap + 1) for part in parts]
        [(ready, due, delayed, reserved, overdue)] = self._read(f"SELECT {', '.join(counts)}", queue, len(parts))
        return QueueStats(min(cap + 1, ready + due), delayed, reserved + overdue)

    def waiting(self, queue: str, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        dialect = get_dialect()
        *due, not_due = self._waiting_states()
        ids: list[int] = []
        # Ids first, so that the rows that are skipped are read from the index alone.
        for part in [not_due] if delayed else due:
            rows = f"{get_table(dialect).in_queue} AND {part} ORDER BY until, {get_table(dialect).rank}, id"
            ids += [row[0] for row in self._read(f"SELECT id {rows} LIMIT {skip + limit - len(ids)}", queue)]
        if not (ids := ids[skip:]):
            return []
        due_at = f"CASE WHEN state = {DELAYED} AND until > due_at THEN until ELSE due_at END"
        columns = f"id, SUBSTR(envelope, 1, {LONGEST_SHOWN}), {due_at} - {dialect.now}"
        with translate_errors():
            found = dialect.read(f"SELECT {columns} FROM {get_table(dialect).by_id} WHERE id IN ({id_list(ids)})")
        by_id = {row_id: Waiting(str(row_id), body, max(0, wait) / 1000) for row_id, body, wait in found}
        return [by_id[row_id] for row_id in ids if row_id in by_id]

    def _waiting_states(self) -> list[str]:
        """Ready, due and not yet promoted, and not yet due."""
        delayed, now = f"state = {DELAYED} AND until", get_dialect().now
        return [f"state = {READY}", f"{delayed} <= {now}", f"{delayed} > {now}"]

    def peek(self, queue: str) -> Iterator[str]:
        for state in (READY, DELAYED):
            page = self._first(queue, state, "TRUE", _PEEK_PAGE)
            while page:
                yield from (row[3] for row in page)
                conditions = get_table().after(*page[-1][:3])
                following = (self._first(queue, state, rest, _PEEK_PAGE) for rest in conditions)
                page = next(filter(None, following), [])

    def heads(self, queue: str) -> list[str]:
        rows = self._first(queue, DELAYED, "TRUE", 1)
        condition = "until = 0"
        while head := self._first(queue, READY, condition, 1):
            rows += head
            condition = f"until = 0 AND {get_table().rank} > {head[0][1]}"
        return [row[3] for row in rows]

    def _first(self, queue: str, state: int, condition: str, limit: int) -> list[Any]:
        dialect = get_dialect()
        order = f"until, {get_table(dialect).rank}, id"
        rows = f"{get_table(dialect).in_queue} AND state = {state} AND {condition}"
        return self._read(f"SELECT {order}, envelope {rows} ORDER BY {order} LIMIT {limit}", queue)

    def _read(self, sql: str, queue: str, times: int = 1) -> list[Any]:
        with translate_errors() as dialect:
            return dialect.read(sql, [self.connection, queue] * times)
