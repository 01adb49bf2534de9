"""Jobs for a broker, written in the transaction that dispatched them and pushed once it has committed."""

import math
from collections.abc import Sequence
from time import monotonic

from django_jobs.conf import ConnectionSettings, cached_from_settings
from django_jobs.db.access import get_dialect
from django_jobs.db.sessions import extend_round_trip
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Message, Outgoing, PartlyPushed, Return
from django_jobs.drivers.database.driver import DatabaseDriver

_CHUNK = 1000


class Outbox:
    """The database driver, holding rows that are addressed to another connection."""

    def __init__(self, connection: str) -> None:
        self.target = get_driver(connection)
        self.rows = DatabaseDriver(ConnectionSettings(connection, "database", "default", {}, {}))

    def add(self, messages: Sequence[Outgoing]) -> None:
        self.rows.insert(messages, ready_early=self.target.abilities.longest_delay)

    def relay(
        self, queues: Sequence[str], at_least: int = 1, *, hurried: bool = False, within: float = math.inf
    ) -> int:
        """Push the oldest rows, whoever wrote them, until `at_least` have gone, none are left or time is up.

        `hurried` is for a commit hook, with one queue. It leaves long delays to the workers.
        """
        relayed, deadline = 0, monotonic() + within
        chunk = min(_CHUNK, self.target.abilities.batch)  # One call, so that a slow broker does not outlast the lease.
        pushed: list[Message] = []
        more = True
        while more or pushed:
            # Rows are claimed first, so that a commit hook and a worker never both push one.
            claimed, next_due = self.rows.exchange(pushed, queues, chunk if more else 0, hurried=hurried)
            pushed = self._push(claimed)
            relayed += len(pushed)
            extend_round_trip(get_dialect())
            is_wanted = relayed < at_least and monotonic() < deadline
            more = is_wanted and bool(pushed) and (len(pushed) == chunk or next_due == 0)
        return relayed

    def _push(self, claimed: list[Message]) -> list[Message]:
        try:
            if claimed:
                self.target.push([self.rows.as_outgoing(message) for message in claimed])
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
