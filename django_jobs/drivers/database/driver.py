import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter

from django.db import Error

from django_jobs.conf import ConnectionSettings
from django_jobs.db.access import get_dialect, retry_on_contention, transact, translate_errors
from django_jobs.db.sql import query
from django_jobs.drivers.base import Abilities, Claim, Driver, Message, Outgoing, Return, delay_in_ms, fair_key
from django_jobs.drivers.database.inspector import DatabaseInspector
from django_jobs.drivers.database.queue_table import id_list
from django_jobs.drivers.database.reserved_rows import dispatcher_grace, unreserved
from django_jobs.drivers.database.rows import (
    DELAYED,
    OVERDUE,
    READY,
    RESERVED,
    UNTIL_WHEN_READY,
    Claimed,
    ClaimRequest,
    NewRows,
    Receipt,
    lowest_key,
)
from django_jobs.drivers.database.turns import Turns
from django_jobs.drivers.database.vendors import get_table
from django_jobs.exceptions import StoreUnavailable
from django_jobs.models.paging import pages

_ALL_BUT_BODY = attrgetter("queue", "priority", "delay")


class DatabaseDriver(DatabaseInspector, Driver):
    """Keeps jobs as QueuedJob rows."""

    abilities = Abilities(fairness=True)
    joins_transactions = True

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        self._lease_ms = round(self.lease * 1000)
        self._turns = Turns()

    def push(self, messages: Sequence[Outgoing]) -> None:
        dialect = get_dialect()
        dialect.refuse_oversized(message.body for message in messages)
        groups = _new_rows(messages)
        for queue in retry_on_contention(lambda dialect: get_table(dialect).push(self.name, groups), dialect):
            self.wake(queue)

    def insert(
        self, messages: Sequence[Outgoing], ready_early: float = 0, token: int | None = None, state: int = RESERVED
    ) -> None:
        """Write the rows, and wake no worker. A delayed row can be claimed `ready_early` seconds before it is due.

        With a `token`, the rows are written in `state`. See ReservedRows and SendingRows.
        """
        dialect = get_dialect()
        dialect.refuse_oversized(message.body for message in messages)
        groups = _new_rows(messages, ready_early)
        if token:
            groups = [group._replace(state=state, token=token) for group in groups]
        retry_on_contention(lambda dialect: get_table(dialect).insert(self.name, groups), dialect)

    def wake(self, queue: str) -> None:
        with suppress(Error):  # The job is stored, and the next poll finds it.
            get_table().wake(self.name, queue)

    def exchange(
        self, finished: Sequence[Message], queues: Sequence[str], limit: int, *, ready_only: bool = False
    ) -> Claim:
        token = secrets.randbits(63)
        request = ClaimRequest(self.name, _ids_by_token(finished), queues, limit, token, self._lease_ms, ready_only)
        if limit and not self._turns.fair_queues.isdisjoint(queues):
            return self._exchange_in_parts(request, [])
        claimed = retry_on_contention(lambda dialect: get_table(dialect).exchange(request))
        messages = _messages(request, claimed)
        if claimed.fair_queue:
            self._turns.fair_queues.add(claimed.fair_queue)
            return self._exchange_in_parts(request._replace(finished={}), messages)
        return Claim(messages, None if claimed.next_due is None else max(0, claimed.next_due) / 1000)

    def _exchange_in_parts(self, request: ClaimRequest, messages: list[Message]) -> Claim:
        """Go through the queues in order. Each fair queue needs a claim of its own."""
        queues, finished, waits = request.queues, request.finished, []
        while queues and (limit := request.limit - len(messages)):
            part = request._replace(finished=finished, queues=self._turns.next_queues(queues), limit=limit)
            try:
                claimed = retry_on_contention(partial(self._turns.exchange, part))
            except StoreUnavailable:
                if not messages:
                    raise
                return Claim(messages, 0)  # These are already reserved. The next claim raises the error.
            messages, finished = messages + _messages(part, claimed), {}
            if claimed.fair_queue:
                self._turns.fair_queues.add(claimed.fair_queue)
                continue
            if claimed.next_due is not None:
                waits.append(max(0, claimed.next_due) / 1000)
            if claimed.rows and claimed.next_due == 0:
                break  # The claim was cut short, and later queues must not overtake the rest of this one.
            queues = queues[len(part.queues) :]
        return Claim(messages, min(waits, default=None))

    @staticmethod
    def as_outgoing(message: Message) -> Outgoing:
        """Return a claimed message as it was pushed, with the rest of its delay."""
        row = message.receipt.row
        return Outgoing(message.queue, row.envelope, -row.rank, max(0, row.due_in) / 1000)

    def put_back(self, returns: Sequence[Return]) -> None:
        for page in pages(returns):
            transact(partial(self._put_back, page))
        if any(back.body is None and not back.delay for back in returns):
            get_table().note_return()
        for queue in {back.message.queue for back in returns}:
            self.wake(queue)

    def _put_back(self, returns: Sequence[Return]) -> None:
        ours = self._lock_ours([back.message for back in returns])
        in_place: dict[tuple[float, int | None], list[int]] = defaultdict(list)
        replaced: dict[int, Outgoing] = {}
        for back in returns:
            if back.message not in ours:
                continue
            if back.body is None:
                in_place[back.delay, back.starts].append(back.message.receipt.row.id)
            else:
                outgoing = self.as_outgoing(back.message)
                replaced[back.message.receipt.row.id] = outgoing._replace(body=back.body, delay=back.delay)
        dialect = get_dialect()
        # A data migration may run before the table has `fair_key`, so the column is read only if a row needs it.
        until = UNTIL_WHEN_READY if any(fair_key(message.receipt.row.envelope) for message in ours) else 0
        for (delay, starts), ids in in_place.items():
            due = f"{dialect.now} + {delay_in_ms(delay)}"
            delayed = f"state = {DELAYED}, until = {due}, due_at = {due}, delay = {delay_in_ms(delay)}"
            state = delayed if delay else f"state = {READY}, until = {until}"
            get_table(dialect).update(ids, f"{state}, token = NULL, starts = {'NULL' if starts is None else starts}")
        if replaced:
            get_table(dialect).delete(list(replaced))
            get_table(dialect).insert(self.name, _new_rows(list(replaced.values())))

    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        lost = []
        for page in pages(messages):
            ours = transact(partial(self._renew, page, starting))
            lost += [message for message in page if message not in ours]
        return lost

    def _renew(self, messages: Sequence[Message], starting: bool) -> set[Message]:
        dialect, ours = get_dialect(), self._lock_ours(messages)
        get_table(dialect).update(_row_ids(ours), f"state = {RESERVED}, until = {dialect.now} + {self._lease_ms}")
        for message in ours if starting else ():
            get_table(dialect).update(_row_ids([message]), f"starts = {(message.starts or 0) + 1}")
        return ours

    def _lock_ours(self, messages: Sequence[Message]) -> set[Message]:
        """Lock the messages' rows, and return the messages that no other worker has reserved since."""
        dialect, ids = get_dialect(), id_list(_row_ids(messages))
        rows = f"{get_table(dialect).by_id} WHERE id IN ({ids}) ORDER BY id"
        locked = query(f"SELECT id, token FROM {rows}{dialect.for_update}", on_indexes=True)
        tokens = {row.id: row.token for row in locked}
        return {message for message in messages if tokens.get(message.receipt.row.id) == message.receipt.token}

    def rescue(self, queues: Sequence[str]) -> int:
        with translate_errors():
            ids = get_table().expired(self.name, queues)
        rescued = sum(transact(partial(self._rescue, page)) for page in pages(ids))
        for queue in queues if rescued else ():
            self.wake(queue)
        return rescued

    def _rescue(self, ids: Sequence[int]) -> int:
        dialect = get_dialect()
        # Skip locked rows: their workers are renewing or acknowledging them.
        rows = query(
            f"SELECT id, state FROM {get_table(dialect).by_id} "
            f"WHERE id IN ({id_list(ids)}) AND until < {dialect.now}{dialect.skip_locked}",
            on_indexes=True,
        )
        expired, overdue = ([row.id for row in rows if row.state == each] for each in (RESERVED, OVERDUE))
        # Rows that their dispatcher reserved have no lease, and get a shorter wait.
        grace = f"CASE WHEN until = 0 THEN {round(dispatcher_grace() * 1000)} ELSE {self._lease_ms // 2} END"
        get_table(dialect).update(expired, f"state = {OVERDUE}, until = {dialect.now} + {grace}")
        if overdue:
            get_table(dialect).update(overdue, f"{unreserved(dialect.read_clock())}, starts = COALESCE(starts, 0)")
        return len(overdue)

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        with translate_errors() as dialect:
            return get_table(dialect).wait(self.name, queues, timeout)


def _new_rows(messages: Sequence[Outgoing], ready_early: float = 0) -> list[NewRows]:
    groups = []
    for (queue, priority, delay), group in groupby(messages, _ALL_BUT_BODY):
        ends_in, due_in = (delay_in_ms(delay - ready_early), delay_in_ms(delay)) if delay else (0, 0)
        state = DELAYED if ends_in else READY
        for key, bodies in groupby([message.body for message in group], fair_key):
            number = lowest_key(-priority) + int(key, 16) if key else None
            groups.append(NewRows(queue, state, -priority, ends_in, due_in, list(bodies), None, number))
    return groups


def _messages(request: ClaimRequest, claimed: Claimed) -> list[Message]:
    queues, token, new = request.queues, request.token, tuple.__new__  # Faster than Receipt().
    return [Message(queues[row.position], row.envelope, new(Receipt, (token, row)), row.starts) for row in claimed.rows]


def _row_ids(messages: Iterable[Message]) -> list[int]:
    return [message.receipt.row.id for message in messages]


def _ids_by_token(messages: Sequence[Message]) -> dict[int, list[int]]:
    ids: dict[int, list[int]] = defaultdict(list)
    for message in messages:
        token, row = message.receipt
        ids[token].append(row.id)
    return ids
