import io
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import DatabaseError
from django.db.backends.postgresql.psycopg_any import is_psycopg3

from django_jobs.db.postgresql import PostgreSQLDialect, is_direct, skip_to_last_result
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.drivers.database.postgresql import statements
from django_jobs.drivers.database.postgresql.session import (
    Notifications,
    execute,
    is_notification_refused,
    is_outside_transaction,
)
from django_jobs.drivers.database.queue_table import ClaimedRow, ClaimRequest, NewRows, QueueTable

# Notifying commits take a server-wide lock, so a process sends one a queue in this time at most. A worker that
# hears one looks again after it, and so finds the jobs that went unannounced.
QUIET_PERIOD = 0.005

# While claims come back full and fast, each goes on from where the last one ended. That skips the dead index
# entries at the queue's head, which pile up while any old transaction is open. A thorough claim, which also sees
# new priorities, returned jobs and due ones, comes this often, or less if it would take a tenth of the time.
THOROUGH_EVERY = 0.05
_SMALLEST_RESUMED_CLAIM = 16


@dataclass
class Bookmark:
    names: tuple[str, ...]  # The connection and its queues.
    last: ClaimedRow
    expires_at: float
    returns: int


class PostgreSQLQueueTable(QueueTable):
    dialect: PostgreSQLDialect

    _last_woken: dict[str, float] = {}  # Shared by the process's threads.
    _returns = 0  # Likewise: how often they have given rows back, which may then be ahead of any bookmark.
    _notifications: Notifications | None = None
    _hears = _look_again = False
    _is_first_look = False  # Since a wake-up ended a silence. Delayed jobs can be left to the second.
    _bookmark: Bookmark | None = None

    def push(self, connection: str, groups: Sequence[NewRows]) -> set[str]:
        cursor, row, now = self.dialect.kept_cursor(), groups[0], time.monotonic()
        if len(groups) > 1 or len(row.envelopes) > 1 or row.due_in or not is_outside_transaction(cursor):
            return super().push(connection, groups)
        topic, push = f"{connection} {row.queue}", [statements.push(connection, row)]
        if self._was_just_woken(topic, now):
            execute(cursor, push, row.envelopes)
            return set() if self._was_just_woken(topic, time.monotonic()) else {row.queue}
        try:
            execute(cursor, push, row.envelopes, then=statements.COMMIT + statements.notify(topic))
        except DatabaseError as error:
            if not is_notification_refused(error):
                raise
        self._note_wake_up(topic, now)
        return set()

    def insert_many(self, connection: str, groups: Sequence[NewRows]) -> None:
        now = self.dialect.read_clock()
        pieces = (piece for group in groups for piece in _copy_lines(group.columns(connection, now), group.envelopes))
        statement = f"COPY {self.target} FROM STDIN"
        with self.dialect.cursor() as cursor, self.dialect.connection.wrap_database_errors:
            if is_psycopg3:
                with cursor.copy(statement) as copy:
                    for piece in pieces:
                        copy.write(piece)
            else:
                cursor.copy_expert(statement, io.StringIO("".join(pieces)))

    def exchange(self, request: ClaimRequest) -> tuple[list[ClaimedRow], int | None]:
        if not request.limit:
            self._exchange(request)
            return [], None
        if request.is_hurried or self._is_first_look:
            haste = [statements.NO_WAIT_FOR_DISK] if request.is_hurried and not request.finished else []
            self._is_first_look = False
            ready = self._exchange(request, *haste, statements.ready_claim(request))
            return ready, 0 if _is_full(ready) else None
        names, began = (request.connection, *request.queues), time.monotonic()
        mark, self._bookmark, returns = self._bookmark, None, self._returns
        rows: list[ClaimedRow] = []
        is_valid = mark and (mark.names, mark.returns) == (names, returns) and began < mark.expires_at
        if mark and is_valid and request.limit >= _SMALLEST_RESUMED_CLAIM:
            rows = self._exchange(request, statements.resumed_claim(request, mark.last))
            if len(rows) == request.limit:
                self._bookmark = Bookmark(names, rows[-1], mark.expires_at, returns)
            if rows:
                return rows, 0
            request = request._replace(finished={})
        next_due, *rows = self._exchange(request, *statements.thorough_claim(request))
        if len(rows) == request.limit:
            took = time.monotonic() - began
            self._bookmark = Bookmark(names, rows[-1], began + min(1, max(THOROUGH_EVERY, 10 * took)), returns)
        elif _is_full(rows):
            return rows, 0
        return rows, next_due[4]

    def note_return(self) -> None:
        PostgreSQLQueueTable._returns += 1

    def _exchange(self, request: ClaimRequest, *claim: statements.Call) -> list[Any]:
        cursor = self.dialect.kept_cursor()
        execute(cursor, [statements.PLANNER, *statements.acknowledgements(request), *claim])
        skip_to_last_result(cursor)
        return sorted(cursor.fetchall()) if claim else []

    def after(self, until: int, rank: int, row_id: int) -> list[str]:
        # With `id >` on its own, the planner may walk the primary key through other queues' rows.
        return [f"(until, rank, id) > ({until}, {rank}, {row_id})"]

    def wake(self, connection: str, queue: str) -> None:
        topic, now = f"{connection} {queue}", time.monotonic()
        if not self._was_just_woken(topic, now):
            self.dialect.kept_cursor().execute(statements.notify(topic))
            self._note_wake_up(topic, now)

    def _was_just_woken(self, topic: str, now: float) -> bool:
        return now - self._last_woken.get(topic, -QUIET_PERIOD) < QUIET_PERIOD

    def _note_wake_up(self, topic: str, began: float) -> None:
        if len(self._last_woken) > 1000:
            self._last_woken.clear()
        self._last_woken[topic] = began

    def wait(self, connection: str, queues: Sequence[str], timeout: float) -> bool:
        if self._notifications is None or self._notifications.raw is not self.dialect.connection.connection:
            self._listen()
            return True
        if not self._hears:
            return super().wait(connection, queues, timeout)
        topics = {f"{connection} {queue}" for queue in queues}
        was_woken, self._look_again, self._is_first_look = self._look_again, False, False
        deadline = time.monotonic() + (QUIET_PERIOD if was_woken else timeout)
        while (left := deadline - time.monotonic()) > 0:
            with self.dialect.connection.wrap_database_errors:
                self._look_again = not topics.isdisjoint(self._notifications.wait(left))
            if self._look_again:
                self._is_first_look = not was_woken
                return True
        if not was_woken:
            self.dialect.read_clock()  # A silent connection may be a dead one.
        return was_woken

    def _listen(self) -> None:
        with self.dialect.cursor() as cursor:
            raw = self.dialect.connection.connection
            self._hears = is_direct(cursor)  # Through a pooler, LISTEN would land on other clients' sessions.
            if self._hears:
                cursor.execute(f"LISTEN {statements.CHANNEL}")
        self._notifications, self._look_again = Notifications(raw), True


def _is_full(rows: Sequence[ClaimedRow]) -> bool:
    """Rows may have been left behind for their size."""
    return sum([len(row[5]) for row in rows]) >= CLAIM_BYTES


def _copy_lines(columns: Sequence[object], envelopes: list[str]) -> Iterator[str]:
    """In pieces, so that the server works on one while the next is made."""
    start = "".join(["\\N\t" if column is None else f"{column}\t" for column in columns])
    for first in range(0, len(envelopes), 250):
        text = "\0".join(envelopes[first : first + 250])  # No envelope has a NUL: text columns refuse it.
        for special, escaped in (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"), ("\0", f"\n{start}")):
            text = text.replace(special, escaped)
        yield f"{start}{text}\n"
