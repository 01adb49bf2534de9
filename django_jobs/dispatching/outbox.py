"""Jobs for a broker, written in the transaction that dispatched them and pushed once it has committed."""

import math
from collections.abc import Sequence
from time import monotonic

from django_jobs.conf import ConnectionSettings, cached_from_settings
from django_jobs.db.access import get_dialect
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Driver, Message, Outgoing, PartlyPushed, Return
from django_jobs.drivers.database.driver import DatabaseDriver
from django_jobs.drivers.database.rows import SENDING
from django_jobs.drivers.database.sending_rows import SendingRows
from django_jobs.drivers.environments import get_environment
from django_jobs.drivers.push_log import PushLog

_CHUNK = 1000


class Outbox:
    """The queue rows that wait in the database to be pushed to one connection's broker."""

    def __init__(self, connection: str) -> None:
        self.rows = DatabaseDriver(ConnectionSettings(connection, "database", "default", {}, {}))
        self._sending = SendingRows(connection)

    @property
    def target(self) -> Driver:
        return get_driver(self.rows.name)

    def add(self, messages: Sequence[Outgoing]) -> None:
        self.rows.insert(messages, ready_early=self.target.abilities.longest_delay)

    def add_as_sending(self, messages: Sequence[Outgoing], token: int) -> None:
        """Write rows that no relay takes, because the caller will push their messages to the target's push log."""
        self.rows.insert(messages, token=token, state=SENDING)

    def release(self, queue: str, token: int) -> None:
        """Leave a token's rows to a relay, because their dispatcher has not pushed them."""
        self._sending.release(self._sending.ids_by_token(queue).get(token, []))

    def sweep(self, queues: Sequence[str]) -> int:
        """Delete the rows that their dispatchers have pushed. Leave the others to a relay, and return their number.

        A dispatcher that has not pushed yet may be dead or only slow. Revoking its token is safe in both cases.
        """
        if not (log := self.target.push_log):
            return 0
        return sum(self._sweep(log, queue) for queue in self._sending.queues_among(queues))

    def _sweep(self, log: PushLog, queue: str) -> int:
        ids = self._sending.ids_by_token(queue)
        pushed = log.pushed(queue, list(ids))
        # If a caller's transaction rolled back, the rows would return without their tokens, and be pushed again.
        if pushed and get_dialect().connection.get_autocommit():
            self._sending.delete([row_id for token in pushed for row_id in ids[token]])
            log.forget(queue, list(pushed))
        if not (unknown := ids.keys() - pushed):
            return 0
        # Read the rows again. A token is also unknown if another sweep has just deleted its rows.
        revoked = log.revoke(queue, list(unknown & self._sending.ids_by_token(queue).keys()))
        if released := [row_id for token in revoked for row_id in ids[token]]:
            self._sending.release(released)
        return len(released)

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
