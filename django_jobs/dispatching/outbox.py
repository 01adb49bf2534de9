"""Jobs for a broker, written in the transaction that dispatched them and pushed once it has committed."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from time import monotonic

from django_jobs.conf import ConnectionSettings, cached_from_settings
from django_jobs.db.access import get_dialect
from django_jobs.db.transactions import after_commits, is_manual, is_open
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver, Message, Outgoing, PartlyPushed, Return
from django_jobs.drivers.database.driver import DatabaseDriver
from django_jobs.drivers.environments import get_environment
from django_jobs.exceptions import StoreUnavailable

logger = logging.getLogger("django_jobs.dispatch")

_CHUNK = 1000


class Outbox:
    """The queue rows that wait in the database to be pushed to one connection's broker."""

    def __init__(self, connection: str) -> None:
        self.rows = DatabaseDriver(ConnectionSettings(connection, "database", "default", {}, {}))

    @property
    def target(self) -> Driver:
        return get_driver(self.rows.name)

    def add(self, messages: Sequence[Outgoing]) -> None:
        self.rows.insert(messages, ready_early=self.target.abilities.longest_delay)

    def relay(
        self, queues: Sequence[str], at_least: int = 1, *, ready_only: bool = False, within: float = math.inf
    ) -> int:
        """Push the oldest rows until `at_least` are pushed, none are left, or `within` seconds have passed.

        A commit callback passes `ready_only`, with one queue. Rows with long delays are then left to the workers.
        """
        relayed, deadline = 0, monotonic() + within
        chunk = min(_CHUNK, self.target.abilities.batch)  # One call to the broker must end within the lease.
        pushed: list[Message] = []
        more = True
        while more or pushed:
            # Rows are claimed first, so that a commit callback and a worker never both push one.
            claimed, next_due = self.rows.exchange(pushed, queues, chunk if more else 0, ready_only=ready_only)
            pushed = self._push(claimed)
            relayed += len(pushed)
            is_wanted = relayed < at_least and monotonic() < deadline
            more = is_wanted and bool(pushed) and (len(pushed) == chunk or next_due == 0)
        return relayed

    def _push(self, claimed: list[Message]) -> list[Message]:
        try:
            if claimed:
                self.target.push(get_environment().stamp([self.rows.as_outgoing(message) for message in claimed]))
        except PartlyPushed as error:
            results = list(zip(claimed, error.stored, strict=True))
            self.rows.exchange([message for message, is_stored in results if is_stored], [], 0)
            self.rows.put_back([Return(message) for message, is_stored in results if not is_stored])
            raise
        except BaseException:
            self.rows.put_back([Return(message) for message in claimed])
            raise
        return claimed


@cached_from_settings
def get_outbox(connection: str) -> Outbox:
    return Outbox(connection)


def announce_after_commit(connection: str, queues: Iterable[str]) -> None:
    """Wake the workers for new rows, or relay them to their broker, once they are committed. Name each row's queue."""
    database = get_dialect().connection
    if is_manual(database):
        return  # Django does not report this commit, so the workers find the rows when they next poll.
    # The first callback announces the whole transaction. Counts left here by a rollback only cause an empty relay.
    written = vars(database).setdefault("_django_jobs_written", Counter())
    written.update((connection, queue) for queue in queues)
    if is_open(database):
        after_commits([database], partial(_announce, written))
    else:
        _announce(written)


def _announce(written: Counter[tuple[str, str]]) -> None:
    counts = written.copy()
    written.clear()
    unreachable = set()
    for (connection, queue), count in counts.items():
        driver = get_driver(connection)
        if driver.joins_transactions:
            driver.wake(queue)
        elif connection not in unreachable:
            try:
                get_outbox(connection).relay([queue], at_least=count, ready_only=True)
            except StoreUnavailable as error:
                unreachable.add(connection)
                logger.warning("Jobs wait in the outbox until a worker can relay them. %s", error)
