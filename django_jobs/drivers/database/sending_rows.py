"""Outbox rows whose jobs the dispatcher pushes from memory. No claim or count sees a row in this state."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from django_jobs.db.access import transact, translate_errors
from django_jobs.db.sql import query
from django_jobs.drivers.database.rows import READY, SENDING
from django_jobs.drivers.database.vendors import get_table


class SendingRows:
    """The rows of one connection. The rows that are pushed together have the same token."""

    def __init__(self, connection: str) -> None:
        self._connection = connection

    def queues_among(self, queues: Sequence[str]) -> list[str]:
        """Return the queues that have such rows, in one query."""
        with translate_errors():
            firsts = get_table().read_each(self._connection, queues, [get_table().first("id", f"state = {SENDING}")])
        return [queue for queue, (row_id,) in firsts.items() if row_id is not None]

    def ids_by_token(self, queue: str) -> dict[int, list[int]]:
        ids = defaultdict(list)
        with translate_errors():
            sql = f"SELECT id, token {get_table().in_queue} AND state = {SENDING}"
            for row in query(sql, self._connection, queue, on_indexes=True):
                ids[row.token].append(row.id)
        return dict(ids)

    def delete(self, ids: Sequence[int]) -> None:
        transact(partial(get_table().delete, sorted(ids), f"state = {SENDING}"))

    def release(self, ids: Sequence[int]) -> None:
        """Turn the rows into ordinary outbox rows. They keep their due times."""
        transact(partial(get_table().update, sorted(ids), f"state = {READY}, token = NULL", f"state = {SENDING}"))
