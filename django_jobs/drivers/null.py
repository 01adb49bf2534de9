"""Drivers that store nothing."""

from collections.abc import Iterator, Sequence

from django_jobs.conf import ConnectionSettings
from django_jobs.drivers.base import Claim, Driver, Message, Outgoing, QueueStats, Return
from django_jobs.exceptions import JobsError


class NullDriver(Driver):
    """Discards every message, so its queues are always empty."""

    def push(self, messages: Sequence[Outgoing]) -> None:
        pass

    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        return Claim([])

    def put_back(self, returns: Sequence[Return]) -> None:
        pass

    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        return list(messages)

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        return False

    def queues(self) -> list[str]:
        return []

    def stats(self, queue: str) -> QueueStats:
        return QueueStats()

    def peek(self, queue: str) -> Iterator[str]:
        return iter(())

    def clear(self, queue: str) -> int:
        return 0


class DisconnectedBroker(NullDriver):
    """Replaces a broker's driver during a test run. It refuses the same jobs, and never connects."""

    def __init__(self, broker: Driver) -> None:
        super().__init__(ConnectionSettings(broker.name, "", "", {}, {}))
        self.abilities, self.place = broker.abilities, broker.place
        self._broker = broker

    def check_queue(self, queue: str) -> None:
        self._broker.check_queue(queue)

    def preload(self) -> None:
        raise JobsError(
            f"A worker cannot serve the connection {self.name!r} during a test run, because it would take real jobs. "
            "Run jobs with django_jobs.testing.fake(), or set 'USE_IN_TESTS': True on a connection that only tests use."
        )
