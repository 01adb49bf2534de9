"""Queue rows that are written already reserved by their dispatcher, so that no worker starts them yet.

These rows have no lease (`until` is 0). A worker rescues them unless the dispatcher keeps renewing them.
"""

import math
import secrets
from collections import Counter

from django_jobs.conf import get_settings
from django_jobs.db.access import get_dialect
from django_jobs.db.sql import query
from django_jobs.drivers.database.rows import DELAYED, OVERDUE, READY, RESERVED, UNTIL_WHEN_READY
from django_jobs.drivers.database.vendors import get_table


def dispatcher_grace() -> float:
    """Return the seconds for which a worker waits for a dispatcher to renew its rows."""
    return min(get_settings().lease / 2, 5)


def unreserved(now: int, ready_early: float = 0) -> str:
    """Return the SQL assignments that end a row's reservation. A row that is not due yet keeps its delay."""
    if ready_early == math.inf:
        return f"state = {READY}, until = {UNTIL_WHEN_READY}, token = NULL"
    ready_at = f"due_at - {round(ready_early * 1000)}"
    must_wait = f"delay > 0 AND {ready_at} > {now}"  # Any row's due_at is in the future after the clock is set back.
    return (
        f"state = CASE WHEN {must_wait} THEN {DELAYED} ELSE {READY} END, "
        f"until = CASE WHEN {must_wait} THEN {ready_at} ELSE {UNTIL_WHEN_READY} END, token = NULL"
    )


class ReservedRows:
    """The rows of one connection that were inserted with this object's token. Call the methods in a transaction."""

    def __init__(self, connection: str, ready_early: float) -> None:
        self.token = secrets.randbits(62) + 1
        self.counts: Counter[str] = Counter()  # By queue.
        self._connection = connection
        self._ready_early = ready_early

    def renew(self) -> None:
        self._update(f"state = {RESERVED}, until = 0")

    def release(self) -> bool:
        """Return whether there were any rows."""
        return self._update(unreserved(get_dialect().read_clock(), self._ready_early))

    def delete(self) -> None:
        get_table().delete(self._ids(), f"token = {self.token}")

    def _update(self, assignments: str) -> bool:
        ids = self._ids()
        get_table().update(ids, assignments, f"token = {self.token}")
        return bool(ids)

    def _ids(self) -> list[int]:
        # A separate SELECT takes no locks. On MySQL, an UPDATE that scanned would wait for other dispatchers' rows.
        sql = f"SELECT id {get_table().in_queue} AND state IN ({RESERVED}, {OVERDUE}) AND token = {self.token}"
        return [row.id for queue in list(self.counts) for row in query(sql, self._connection, queue, on_indexes=True)]
