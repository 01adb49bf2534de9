"""The driver interface. A Driver is a Transport, which moves messages, and an Inspector, which lists them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from django_jobs.conf import ConnectionSettings, get_settings, refuse_unknown_keys
from django_jobs.core.envelope import fair_key as fair_key
from django_jobs.drivers.inspector import LONGEST_SHOWN as LONGEST_SHOWN
from django_jobs.drivers.inspector import Inspector as Inspector
from django_jobs.drivers.inspector import KeySize as KeySize
from django_jobs.drivers.inspector import QueueStats as QueueStats
from django_jobs.drivers.inspector import Waiting as Waiting
from django_jobs.drivers.push_log import PushLog
from django_jobs.exceptions import InvalidOption, StoreUnavailable

# A claim stops taking messages once their total size passes this.
CLAIM_BYTES = 4 * 1024 * 1024


def delay_in_ms(delay: float) -> int:
    """Round up, and add a millisecond because the store's clock rounds too. A job must never run early."""
    return math.ceil(delay * 1000) + 1 if delay > 0 else 0


class Outgoing(NamedTuple):
    """A message to push."""

    queue: str
    body: str
    priority: int = 0
    delay: float = 0.0


@dataclass(slots=True, eq=False, weakref_slot=True)
class Message:
    """A message that this worker has reserved."""

    queue: str
    body: str
    receipt: Any  # Whatever the driver needs to identify the reservation.
    # None on a first delivery. On a redelivery, the number of recorded starts that never finished.
    starts: int | None = None


class Claim(NamedTuple):
    messages: list[Message]
    next_due: float | None = None  # Seconds until more messages can be claimed, if the driver knows.


class Return(NamedTuple):
    """A request to put a reserved message back in its queue.

    With a new `body`, the message goes to the back of the queue as a first delivery. Without one, it keeps its
    place, and the driver stores `starts` with it.
    """

    message: Message
    body: str | None = None
    delay: float = 0.0
    isolated: bool = False  # Mark it as a redelivery, so that the next worker runs it alone in an executor.

    @property
    def starts(self) -> int | None:
        """The value of Message.starts at the next claim."""
        if self.isolated and self.message.starts is None:
            return 0
        return self.message.starts


class Abilities(NamedTuple):
    """What a store can do. The core refuses or emulates the rest, and DriverContract skips it."""

    priorities: bool = True
    longest_delay: float = math.inf  # A job with a longer delay waits in the outbox first.
    longest_run: float = math.inf  # The longest timeout that a reservation can cover.
    retention: float = math.inf  # Seconds until the store deletes a waiting message.
    batch: int = 1000  # Messages in one call.
    keeps_order: bool = True
    shows_messages: bool = True  # peek() yields every waiting message.
    clears_delayed: bool = True
    rescues: bool = True  # An expired lease lasts until rescue() ends it.
    outwaits_silence: bool = True  # A lease expires even if its holder's connection stays open.
    survives_reconnect: bool = True  # A lease outlasts the connection that took it.
    fairness: bool = False  # The messages of different fairness keys take turns. See fair_key().


class PartlyPushed(StoreUnavailable):
    """A push failed after the store had confirmed some of its messages. `stored` says which."""

    def __init__(self, reason: str, stored: Sequence[bool] = ()) -> None:
        super().__init__(reason)
        self.stored = list(stored)


class Transport(ABC):
    """The eight verbs that move messages.

    Every verb has a deadline, and raises StoreUnavailable if the store fails. A verb ignores a message whose
    reservation now belongs to another worker.
    """

    @abstractmethod
    def push(self, messages: Sequence[Outgoing]) -> None:
        """Store the messages, and wake workers unless a transaction is open."""

    @abstractmethod
    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        """Delete the finished messages, and reserve up to `limit` more from the queues in order."""

    @abstractmethod
    def put_back(self, returns: Sequence[Return]) -> None:
        """End the reservations, and leave the messages in their queues."""

    @abstractmethod
    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        """Extend the leases, and return the messages that were lost. With `starting`, also record a start."""

    @abstractmethod
    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        """Block until there may be work, or for `timeout`. Only one thread calls it, and takes its result as a hint."""

    def rescue(self, queues: Sequence[str]) -> int:
        """Requeue the messages of dead workers and return their number, unless the store requeues them itself.

        First mark an expired lease as overdue, and requeue its message only if it is still overdue half a lease
        later. After an outage every lease has expired, and live workers need time to renew theirs.
        """
        return 0

    def wake(self, queue: str) -> None:  # noqa: B027
        """Notify workers of messages that were pushed in a transaction, now that it has committed."""

    def close(self) -> None:  # noqa: B027
        """Release any message that the driver has reserved but not returned. A worker calls it as it stops."""


class Driver(Transport, Inspector):
    """One connection's store. One instance serves all of a process's threads, and must work after a fork."""

    PARAMS: ClassVar[tuple[str, ...]] = ()  # The keys that the driver accepts in its connection's settings.

    abilities = Abilities()
    joins_transactions = False  # push() writes in the caller's transaction on JOBS["DATABASE"].
    in_process = False  # Nothing is stored, so a dispatch waits for the commit without using the outbox.
    fake_id = ""  # Tells the in-memory queue of one fake() from the real store, and from the queues of other fakes.
    runs_inline = False  # push() runs the job, so no worker is needed.
    list_every = 0.0  # A worker with patterns calls queues() at most this often, in seconds.
    push_log: PushLog | None = None  # With one, a commit pushes its jobs from memory.
    place: Hashable = None  # The server and prefix. Two connections with one place would run each other's jobs.

    def __init__(self, settings: ConnectionSettings) -> None:
        refuse_unknown_keys(settings.label, settings.params, ("DRIVER", "QUEUE", "OPTIONS", *self.PARAMS))
        self.name = settings.name
        self.lease = get_settings().lease
        self.renew_every = self.lease / 4

    def check_queue(self, queue: str) -> None:
        """Raise InvalidOption if the store cannot have a queue of this name. Does no I/O."""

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

    def check_fairness(self) -> None:
        if not (self.abilities.fairness or self.in_process):
            raise InvalidOption(
                f"The connection {self.name!r} cannot let keys take turns, as fair_by or a CONTEXT carrier with "
                "fair = True asks. Use a database, Redis or SQS connection, or set fair_by=False for the job or in "
                "the connection's 'OPTIONS'."
            )

    def prune(self, queues: Sequence[str]) -> int:
        """Delete some data that finished messages left behind, and return how many items. Workers call it hourly."""
        return 0

    def preload(self) -> None:
        """Fill the client library's caches before a worker forks. Does no I/O."""
