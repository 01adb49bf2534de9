import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from django_jobs.conf import ConnectionSettings, get_settings, refuse_unknown_keys
from django_jobs.exceptions import InvalidOption, StoreUnavailable

# One claim ends with the message that takes it past this size.
CLAIM_BYTES = 4 * 1024 * 1024
LONGEST_SHOWN = 256 * 1024


def delay_in_ms(delay: float) -> int:
    """Rounded up, and one more for the rounding of the store's clock: a job must never run early."""
    return math.ceil(delay * 1000) + 1 if delay > 0 else 0


class Outgoing(NamedTuple):
    queue: str
    body: str
    priority: int = 0
    delay: float = 0.0


@dataclass(slots=True, eq=False)
class Message:
    """An envelope that this worker has reserved."""

    queue: str
    body: str
    receipt: Any  # The driver's proof that the reservation is ours.
    # None unless it is a redelivery. Then, how many recorded starts never ended.
    starts: int | None = None


class Claim(NamedTuple):
    messages: list[Message]
    next_due: float | None = None  # Seconds until a delayed message is due, where the driver knows.


class Return(NamedTuple):
    """A reserved message on its way back to the queue.

    With a `body` it goes to the back, as a first delivery. Without, it keeps its place and the `starts` that it
    was claimed with; `isolated` makes it a redelivery if it was not one.
    """

    message: Message
    body: str | None = None
    delay: float = 0.0
    isolated: bool = False

    @property
    def starts(self) -> int | None:
        return self.message.starts or 0 if self.isolated else self.message.starts


class QueueStats(NamedTuple):
    ready: int = 0
    delayed: int = 0
    reserved: int = 0


class Waiting(NamedTuple):
    """A message that no worker has, for people to look at."""

    handle: str  # For take(). Empty if the store cannot single a message out.
    body: str  # Cut off at LONGEST_SHOWN.
    due_in: float = 0.0


class Abilities(NamedTuple):
    """What a store can do. The core refuses or makes up for the rest, and the contract suite asks for no more."""

    priorities: bool = True
    longest_delay: float = math.inf  # A job waits in the outbox until its delay fits.
    longest_run: float = math.inf  # The longest timeout that a reservation can cover.
    retention: float = math.inf  # When the store deletes a waiting message by itself.
    batch: int = 1000  # Messages in one call.
    keeps_order: bool = True
    shows_messages: bool = True  # peek() gives them all.
    clears_delayed: bool = True
    rescues: bool = True  # An expired lease lasts until rescue() ends it.
    outwaits_silence: bool = True  # A lease always expires, even while its holder's connection stays open.
    survives_reconnect: bool = True  # A lease outlasts the connection that took it.


class PartlyPushed(StoreUnavailable):
    """A push failed after the store had confirmed some of its messages. `stored` says which."""

    def __init__(self, reason: str, stored: Sequence[bool] = ()) -> None:
        super().__init__(reason)
        self.stored = list(stored)


class Driver(ABC):
    """One instance serves all of a process's threads, and survives a fork.

    Every verb has a deadline, and raises StoreUnavailable when the store fails it. A write that names a
    message whose reservation has passed to someone else changes nothing.
    """

    PARAMS: ClassVar[tuple[str, ...]] = ()  # The keys that it accepts in its connection's settings.

    abilities = Abilities()
    joins_transactions = False  # push() writes in the caller's transaction on JOBS["DATABASE"].
    in_process = False  # It stores nothing, so push() waits for the commit with no outbox.
    runs_inline = False  # push() runs the job, and there is nothing for a worker to do.
    place: Hashable = None  # Its server and prefix. Two connections with one place would run each other's jobs.

    def __init__(self, settings: ConnectionSettings) -> None:
        refuse_unknown_keys(settings.label, settings.params, ("DRIVER", "QUEUE", "OPTIONS", *self.PARAMS))
        self.name = settings.name
        self.lease = get_settings().lease
        self.renew_every = self.lease / 4

    def check_queue(self, queue: str) -> None:  # noqa: B027
        """Raise InvalidOption if the store cannot have a queue of this name. It does no I/O."""

    def check_job(self, queue: str, priority: int = 0, timeout: float | None = None) -> None:
        self.check_queue(queue)
        if priority and not self.abilities.priorities:
            raise InvalidOption(
                f"The connection {self.name!r} has no priorities. "
                "Use a queue for urgent jobs, and name it first: queue_work --queue high,default"
            )
        if timeout and timeout > self.abilities.longest_run:
            raise InvalidOption(
                f"The connection {self.name!r} can hold a running job for {self.abilities.longest_run:.0f} seconds, "
                f"and the timeout is {timeout:.0f}. Split the job, or send it to another connection."
            )

    @abstractmethod
    def push(self, messages: Sequence[Outgoing]) -> None:
        """Store the messages, and wake workers unless a transaction is open."""

    @abstractmethod
    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        """Delete the finished messages and reserve up to `limit` more, from the queues in order."""

    @abstractmethod
    def put_back(self, returns: Sequence[Return]) -> None:
        """End reservations, leaving the messages in their queues."""

    @abstractmethod
    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        """Extend leases, and give the messages that are no longer ours. `starting` also records a start."""

    @abstractmethod
    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        """Block until there may be work, or for `timeout`. Only one thread calls this. It is a hint."""

    @abstractmethod
    def queues(self) -> list[str]:
        """The queues that may hold messages."""

    @abstractmethod
    def stats(self, queue: str) -> QueueStats: ...

    @abstractmethod
    def peek(self, queue: str) -> Iterator[str]:
        """The bodies of the waiting messages, ready ones first, as far as the store can show them."""

    @abstractmethod
    def clear(self, queue: str) -> int:
        """Delete the messages that are not reserved, and count them."""

    def clear_showing(self, queue: str, show: Callable[[str], object]) -> int:
        """clear(), passing the bodies to `show`. For a driver to replace, if peek() does not give them all."""
        for body in self.peek(queue):
            show(body)
        return self.clear(queue)

    def heads(self, queue: str) -> list[str]:
        """A few bodies, among them the one that has been ready longest."""
        return list(islice(self.peek(queue), 1))

    def stats_up_to(self, queue: str, cap: int) -> tuple[QueueStats, bool]:
        """stats(), and whether counts stop at `cap` + 1, as they do in a store that must read what it counts."""
        return self.stats(queue), False

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        """A page of the messages that are due, or of those that are not yet, as far as the store can show them."""
        return []

    def take(self, queue: str, handle: str) -> Message | None:
        """Reserve one message that waiting() showed, due or not. None if it no longer waits."""
        return None

    def rescue(self, queues: Sequence[str]) -> int:
        """Requeue and count the messages of dead workers, unless the store does that itself.

        An expired lease is marked first, and taken only if it is still unrenewed half a lease later. After an
        outage every lease has expired, and their owners need a moment to renew them.
        """
        return 0

    def prune(self, queues: Sequence[str]) -> int:
        """Delete and count some of what messages have left behind. Workers call it now and then."""
        return 0

    def preload(self) -> None:  # noqa: B027
        """A worker is about to fork: fill the client library's caches. It does no I/O."""

    def close(self) -> None:  # noqa: B027
        """A worker is stopping: give back whatever the driver has reserved and not handed out."""

    def wake(self, queue: str) -> None:  # noqa: B027
        """Tell workers about messages that were pushed in a transaction, now that it has committed."""

    def risks(self) -> list[str]:
        """The ways in which the store is set up to lose messages, each with its fix."""
        return []
