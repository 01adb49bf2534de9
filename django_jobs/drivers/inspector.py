"""The interface for listing, counting and removing waiting messages. Commands and the admin use it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from django_jobs.drivers.base import Message

LONGEST_SHOWN = 256 * 1024
HEAD_LENGTH = 120  # scan() looks for text in this many characters of a body.


class QueueStats(NamedTuple):
    ready: int = 0
    delayed: int = 0
    reserved: int = 0

    @property
    def waiting(self) -> int:
        return self.ready + self.delayed


class Waiting(NamedTuple):
    """A message, as the admin lists it."""

    handle: str  # The argument for take(). Empty if the store cannot address one message.
    body: str  # waiting() truncates it to LONGEST_SHOWN.
    due_in: float = 0.0
    is_reserved: bool = False  # Only scan() returns reserved messages.


class KeySize(NamedTuple):
    """How many ready messages have one fairness key."""

    ready: int
    body: str  # The body of one of them.


class Inspector(ABC):
    """Four methods are required. The others have defaults, which a store that can do better overrides."""

    @abstractmethod
    def queues(self) -> list[str]:
        """Return the names of the queues that may hold messages."""

    @abstractmethod
    def stats(self, queue: str) -> QueueStats:
        """Count a queue's messages."""

    @abstractmethod
    def peek(self, queue: str) -> Iterator[str]:
        """Yield the bodies of the waiting messages that the store can show, ready ones first."""

    @abstractmethod
    def clear(self, queue: str) -> int:
        """Delete the messages that are not reserved, and return how many there were."""

    def stats_up_to(self, queue: str, cap: int) -> tuple[QueueStats, bool]:
        """Like stats(), but each count may stop at `cap` + 1. Also returns whether this store's counts stop."""
        return self.stats(queue), False

    def stats_many(self, queues: Sequence[str], cap: int | None = None) -> dict[str, QueueStats]:
        """Return stats(), or with a `cap` stats_up_to(), for each queue. Override it to share round trips."""
        return {queue: self.stats(queue) if cap is None else self.stats_up_to(queue, cap)[0] for queue in queues}

    def oldest(self, queues: Sequence[str]) -> dict[str, list[str]]:
        """Return a few bodies for each queue, including that of the message that has been ready longest."""
        return {queue: list(islice(self.peek(queue), 1)) for queue in queues}

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        """Return a page of the ready messages, or of the delayed ones, if the store can list them."""
        return []

    def largest_keys(self, queue: str, limit: int) -> list[KeySize]:
        """Return the fairness keys with the most ready messages, largest first, if the store can count them."""
        return []

    def scan(self, queue: str, depth: int, head: str = "") -> Iterator[Waiting]:
        """Yield the messages that have `head` near their start, among the first `depth` of each state.

        A store that can show its reserved messages yields them too. A message may be yielded twice.
        """
        return (Waiting("", body) for body in islice(self.peek(queue), depth) if head in body[:HEAD_LENGTH])

    def take(self, queue: str, handle: str) -> "Message | None":
        """Reserve one message that waiting() listed, even if it is delayed. Returns None if it no longer waits."""
        return None

    def clear_showing(self, queue: str, show: Callable[[str], object]) -> int:
        """Like clear(), but pass each body to `show`. Override it if peek() cannot yield them all."""
        for body in self.peek(queue):
            show(body)
        return self.clear(queue)

    def risks(self) -> list[str]:
        """Return the ways in which the store is set up to lose messages. Each is a `core.risks.Risk`."""
        return []
