"""Writes jobs in the open transaction on JOBS["DATABASE"], and gets them to the workers once it has committed."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from django_jobs.db.access import get_dialect
from django_jobs.db.transactions import after_commits, is_manual, is_open
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver, Outgoing
from django_jobs.drivers.environments import get_environment
from django_jobs.drivers.push_log import PushLog, PushResult
from django_jobs.exceptions import StoreUnavailable

logger = logging.getLogger("django_jobs.dispatch")

# A transaction keeps this many pushes in memory, each of at most this size. For more, one relay is faster.
_MOST_PUSHES = 8
_MOST_BYTES = 1024 * 1024
# An older push goes through the outbox, so that it cannot arrive after the broker has forgotten its revocation.
_OLDEST_PUSH = 3600


class _Unsent:
    """What one database connection has written since its last commit.

    Django does not report a rollback, so the counts may be too high. That only makes the next commit use a relay.
    """

    def __init__(self) -> None:
        self.rows: Counter[tuple[str, str]] = Counter()  # The rows to announce, by connection and queue.
        self.pushes = 0
        self.unreachable: set[str] = set()  # A commit waits only once for a broker that is down.

    def note_outage(self, connection: str, error: StoreUnavailable) -> None:
        self.unreachable.add(connection)
        logger.warning("Jobs wait in the outbox until a worker can relay them. %s", error)


def _unsent_of(database: Any) -> _Unsent:
    unsent: _Unsent = vars(database).get("_django_jobs_unsent") or _Unsent()
    database._django_jobs_unsent = unsent
    unsent.unreachable.clear()
    return unsent


def write_in_transaction(database: Any, driver: Driver, messages: Sequence[Outgoing]) -> None:
    """Write the messages as rows. `database` is the connection of JOBS["DATABASE"], and has an open transaction."""
    if driver.joins_transactions:
        driver.push(messages)
    elif driver.push_log and _fits_in_memory(database, driver, messages):
        token, unsent = secrets.randbits(62) + 1, _unsent_of(database)
        get_outbox(driver.name).add_as_sending(messages, token)
        unsent.pushes += 1
        after_commits([database], _Push(driver.name, driver.push_log, token, messages, unsent))
        return
    else:
        get_outbox(driver.name).add(messages)
    _announce_after_commit(database, driver.name, [message.queue for message in messages])


def _fits_in_memory(database: Any, driver: Driver, messages: Sequence[Outgoing]) -> bool:
    unsent, queue = _unsent_of(database), messages[0].queue
    return (
        unsent.pushes < _MOST_PUSHES
        and not unsent.rows  # The first relay also sends later rows, and they would overtake this push.
        and len(messages) <= driver.abilities.batch
        and all(message.queue == queue for message in messages)
        and sum([len(message.body) for message in messages]) <= _MOST_BYTES
        and not is_manual(database)
    )


class _Push:
    """A commit callback that pushes one queue's messages from memory. Their rows are left for Outbox.sweep()."""

    def __init__(
        self, connection: str, log: PushLog, token: int, messages: Sequence[Outgoing], unsent: _Unsent
    ) -> None:
        self._connection, self._queue = connection, messages[0].queue
        self._log, self._token, self._unsent = log, token, unsent
        self._messages = get_environment().stamp(messages)
        self._written_at = time.monotonic()
        self._expires_at = time.time() + _OLDEST_PUSH  # The monotonic clock may stop while a process is frozen.

    def __call__(self) -> None:
        self._unsent.pushes = 0
        outbox, result = get_outbox(self._connection), self._push()
        try:
            if result is PushResult.SWEEP_IS_DUE:
                outbox.sweep([self._queue])
            elif not result:
                outbox.release(self._queue, self._token)
                _relay(self._unsent, self._connection, self._queue, len(self._messages))
        except StoreUnavailable as error:
            logger.warning("Rows stay in the outbox until a worker can deal with them. %s", error)

    def _push(self) -> PushResult | None:
        if self._connection in self._unsent.unreachable or time.time() > self._expires_at:
            return None
        waited = time.monotonic() - self._written_at
        messages = [each._replace(delay=max(0, each.delay - waited)) if each.delay else each for each in self._messages]
        try:
            return self._log.push(self._queue, self._token, messages)
        except StoreUnavailable as error:
            self._unsent.note_outage(self._connection, error)
            return None


def announce_after_commit(connection: str, queues: Iterable[str]) -> None:
    """Wake the workers for new rows, or relay them to their broker, once they are committed. Name each row's queue."""
    _announce_after_commit(get_dialect().connection, connection, queues)


def _announce_after_commit(database: Any, connection: str, queues: Iterable[str]) -> None:
    if is_manual(database):
        return  # Django does not report this commit, so the workers find the rows when they next poll.
    unsent = _unsent_of(database)
    for queue in queues:
        unsent.rows[connection, queue] += 1
    if is_open(database):
        after_commits([database], partial(_announce, unsent))
    else:
        _announce(unsent)


def _announce(unsent: _Unsent) -> None:
    """The first call announces the rows of the whole transaction."""
    counts, unsent.rows, unsent.pushes = unsent.rows, Counter(), 0
    for (connection, queue), count in counts.items():
        driver = get_driver(connection)
        if driver.joins_transactions:
            driver.wake(queue)
        else:
            _relay(unsent, connection, queue, count)


def _relay(unsent: _Unsent, connection: str, queue: str, count: int) -> None:
    if connection not in unsent.unreachable:
        try:
            get_outbox(connection).relay([queue], at_least=count, ready_only=True)
        except StoreUnavailable as error:
            unsent.note_outage(connection, error)
