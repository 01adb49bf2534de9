import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain

from django.db import DatabaseError

from django_jobs.db.postgresql import PLANNER, PostgreSQLDialect, copy_value, skip_to_last_result
from django_jobs.db.prepared import Call, execute, is_direct, is_outside_transaction
from django_jobs.db.sql import query
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.drivers.database.postgresql import statements
from django_jobs.drivers.database.postgresql.notifications import Notifications, is_notification_refused
from django_jobs.drivers.database.queue_table import QueueTable
from django_jobs.drivers.database.rows import Candidate, Claimed, ClaimedRow, ClaimRequest, NewRows

# A commit that notifies takes a server-wide lock, so a process sends at most one notification for each queue in this
# many seconds. A notified worker claims again after this time, and so finds the jobs that had no notification.
QUIET_PERIOD = 0.005

# While claims are full, each one resumes where the last one ended. That skips the dead index entries at the head of
# the queue, which pile up while any old transaction is open. Only a full scan sees higher priorities, returned jobs
# and newly due ones. It runs this often, or less often if it would take over a tenth of the time.
FULL_SCAN_EVERY = 0.05
_SMALLEST_RESUMED_CLAIM = 16


@dataclass
class Bookmark:
    """Where the last claim ended."""

    names: tuple[str, ...]  # The connection and its queues.
    last: ClaimedRow
    expires_at: float
    returns: int


class PostgreSQLQueueTable(QueueTable):
    dialect: PostgreSQLDialect

    # The process's threads share these two.
    _last_woken: dict[str, float] = {}
    _returns = 0  # How often rows were put back. Such rows may come before a bookmark, so they invalidate it.

    _notifications: Notifications | None = None
    _is_listening = False
    _was_notified = False
    _skips_delayed = False  # The first claim after an idle spell skips delayed rows, to start its job sooner.
    _bookmark: Bookmark | None = None

    def push(self, connection: str, groups: Sequence[NewRows]) -> set[str]:
        cursor, row, now = self.dialect.kept_cursor(), groups[0], time.monotonic()
        if len(groups) > 1 or len(row.envelopes) > 1 or row.needs_new_columns or not is_outside_transaction(cursor):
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
        now, with_new_columns = self.dialect.read_clock(), any(group.needs_new_columns for group in groups)
        chunks = (_copy_chunks(group.columns(connection, now, with_new_columns), group.envelopes) for group in groups)
        self.dialect.copy(self.target(with_new_columns), chain.from_iterable(chunks))

    def exchange(self, request: ClaimRequest) -> Claimed:
        if not request.limit:
            self._exchange(request)
            return Claimed([], None)
        if request.ready_only or self._skips_delayed:
            unsynced = [statements.NO_WAIT_FOR_DISK] if request.ready_only and not request.finished else []
            self._skips_delayed = False
            ready = self._exchange(request, *unsynced, statements.ready_claim(request))
            return _fair_queue_in(ready) or Claimed(ready, 0 if _is_full(ready) else None)
        names, began = (request.connection, *request.queues), time.monotonic()
        mark, self._bookmark, returns = self._bookmark, None, self._returns
        rows: list[ClaimedRow] = []
        is_valid = mark and (mark.names, mark.returns) == (names, returns) and began < mark.expires_at
        if mark and is_valid and request.limit >= _SMALLEST_RESUMED_CLAIM:
            rows = self._exchange(request, statements.resumed_claim(request, mark.last))
            if len(rows) == request.limit:
                self._bookmark = Bookmark(names, rows[-1], mark.expires_at, returns)
            if rows:
                return Claimed(rows, 0)
            request = request._replace(finished={})
        rows = self._exchange(request, *statements.full_scan_claim(request))
        if stopped := _fair_queue_in(rows):
            return stopped
        next_delayed = rows.pop(0)
        if len(rows) == request.limit:
            took = time.monotonic() - began
            self._bookmark = Bookmark(names, rows[-1], began + min(1, max(FULL_SCAN_EVERY, 10 * took)), returns)
        elif _is_full(rows):
            return Claimed(rows, 0)
        return Claimed(rows, next_delayed.due_in)

    def claim_transaction(self) -> AbstractContextManager[None]:
        return self.dialect.transaction(brief=True)

    def first_ids(self, connection: str, queue: str, start: int, end: int, limit: int) -> dict[int, int]:
        names = connection, queue, end
        return dict(query(statements.FIRST_IDS, *names, start, *names, limit, on_indexes=True))

    def lock_firsts(self, connection: str, queue: str, rank: int, shares: Mapping[int, int]) -> list[Candidate]:
        params = statements.array(shares), statements.array(shares.values()), connection, queue, rank, rank
        return query(statements.LOCK_FIRSTS, *params, row_type=Candidate, on_indexes=True)

    def reserve(self, request: ClaimRequest, position: int, ids: Sequence[int]) -> list[ClaimedRow]:
        params = request.token, request.lease_ms, statements.array(ids), position, request.lease_ms
        return query(statements.RESERVE, *params, row_type=ClaimedRow, on_indexes=True)

    def note_return(self) -> None:
        PostgreSQLQueueTable._returns += 1

    def _exchange(self, request: ClaimRequest, *claim: Call) -> list[ClaimedRow]:
        cursor = self.dialect.kept_cursor()
        execute(cursor, [PLANNER, *statements.acknowledgements(request), *claim])
        skip_to_last_result(cursor)
        return sorted(self.fetch_claimed(cursor)) if claim else []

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
        if not self._is_listening:
            return super().wait(connection, queues, timeout)
        topics = {f"{connection} {queue}" for queue in queues}
        was_woken, self._was_notified, self._skips_delayed = self._was_notified, False, False
        deadline = time.monotonic() + (QUIET_PERIOD if was_woken else timeout)
        while (left := deadline - time.monotonic()) > 0:
            with self.dialect.connection.wrap_database_errors:
                self._was_notified = not topics.isdisjoint(self._notifications.wait(left))
            if self._was_notified:
                self._skips_delayed = not was_woken
                return True
        if not was_woken:
            self.dialect.read_clock()  # A silent connection may be a dead one.
        return was_woken

    def _listen(self) -> None:
        with self.dialect.cursor() as cursor:
            raw = self.dialect.connection.connection
            self._is_listening = is_direct(cursor)  # Behind a pooler, LISTEN would affect other clients.
            if self._is_listening:
                cursor.execute(f"LISTEN {statements.CHANNEL}")
        self._notifications, self._was_notified = Notifications(raw), True


def _fair_queue_in(rows: Sequence[ClaimedRow]) -> Claimed | None:
    return Claimed([], 0, rows[0].envelope) if rows and rows[0].position == statements.FAIR_QUEUE else None


def _is_full(rows: Sequence[ClaimedRow]) -> bool:
    """Return whether the claim reached its size limit, and so may have left ready rows behind."""
    return sum([len(row.envelope) for row in rows]) >= CLAIM_BYTES


def _copy_chunks(columns: Sequence[object], envelopes: list[str]) -> Iterator[str]:
    """Yield the rows in chunks, so that the server stores one chunk while the next is built."""
    start = "".join([f"{copy_value(column)}\t" for column in columns])
    for first in range(0, len(envelopes), 250):
        # Escaping the envelopes together is faster. NUL can separate them, because a text column cannot hold one.
        yield start + copy_value("\0".join(envelopes[first : first + 250])).replace("\0", f"\n{start}") + "\n"
