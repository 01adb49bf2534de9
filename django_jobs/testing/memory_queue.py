"""The in-memory queue behind fake(), and the driver that every connection uses while a fake is active."""

import heapq
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

from django_jobs.conf import ConnectionSettings
from django_jobs.core import envelope
from django_jobs.drivers.base import Outgoing, QueueStats
from django_jobs.drivers.null import NullDriver
from django_jobs.drivers.traits import joins_transactions


class QueuedMessage(NamedTuple):
    id: str
    connection: str
    message: Outgoing


class MemoryQueue:
    """Holds the messages of all connections. Only the test moves its clock, so a slow machine changes no result."""

    def __init__(self) -> None:
        self.id = uuid4().hex
        self.now = int(time.time() * 1000)
        self.seen: set[str] = set()
        self._delayed: list[tuple[int, int, QueuedMessage]] = []
        # A heap for each priority and fairness key. The keys are in the order of their turns.
        self._ready: dict[int, dict[str, list[tuple[int, QueuedMessage]]]] = {}
        self._order = count()
        self._lock = threading.Lock()  # A live server dispatches from its own threads.

    def add(self, connection: str, message: Outgoing, *, in_front: bool = False) -> None:
        waiting = QueuedMessage(envelope.identify(message.body)[0], connection, message)
        with self._lock:
            self.seen.add(waiting.id)
            order = -next(self._order) - 1 if in_front else next(self._order)
            heapq.heappush(self._delayed, (self.now + round(message.delay * 1000), order, waiting))

    def take(self) -> QueuedMessage | None:
        with self._lock:
            while self._delayed and self._delayed[0][0] <= self.now:
                _, order, waiting = heapq.heappop(self._delayed)
                heaps = self._ready.setdefault(waiting.message.priority, {})
                heapq.heappush(heaps.setdefault(envelope.fair_key(waiting.message.body), []), (order, waiting))
            for _, heaps in sorted(self._ready.items(), reverse=True):
                while heaps:
                    if heap := heaps.pop(key := next(iter(heaps))):
                        heaps[key] = heap
                        return heapq.heappop(heap)[1]
            return None

    def next_due(self) -> int | None:
        return self._delayed[0][0] if self._delayed else None

    def messages(self, connection: str) -> list[tuple[bool, Outgoing]]:
        """Return a pair for each of the connection's messages: whether it is due, and the message."""
        ready = [(-each.message.priority, order, each) for heap in self._ready_heaps() for order, each in heap]
        found = [(True, each) for *_, each in sorted(ready)]
        found += [(due <= self.now, each) for due, _, each in sorted(self._delayed)]
        return [(is_due, each.message) for is_due, each in found if each.connection == connection]

    def remove(self, connection: str, queue: str) -> None:
        with self._lock:
            heaps: list[list[Any]] = [*self._ready_heaps(), self._delayed]
            for heap in heaps:
                heap[:] = sorted(it for it in heap if (it[-1].connection, it[-1].message.queue) != (connection, queue))

    def _ready_heaps(self) -> list[list[tuple[int, QueuedMessage]]]:
        return [heap for heaps in self._ready.values() for heap in heaps.values()]


class FakeDriver(NullDriver):
    in_process = True

    def __init__(self, store: MemoryQueue, settings: ConnectionSettings) -> None:
        super().__init__(ConnectionSettings(settings.name, settings.driver, settings.queue, settings.options, {}))
        self._store, self.fake_id = store, store.id
        # As on the database driver, a rollback then drops a job even with after_commit=False.
        self.joins_transactions = joins_transactions(settings)

    def push(self, messages: Sequence[Outgoing]) -> None:
        for message in messages:
            self._store.add(self.name, message)

    def queues(self) -> list[str]:
        return sorted({message.queue for _, message in self._store.messages(self.name)})

    def stats(self, queue: str) -> QueueStats:
        due = [is_due for is_due, message in self._store.messages(self.name) if message.queue == queue]
        return QueueStats(ready=due.count(True), delayed=due.count(False))

    def peek(self, queue: str) -> Iterator[str]:
        return (message.body for _, message in self._store.messages(self.name) if message.queue == queue)

    def clear(self, queue: str) -> int:
        cleared = sum(self.stats(queue))
        self._store.remove(self.name, queue)
        return cleared
