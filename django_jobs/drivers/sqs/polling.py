"""Runs long polls on background threads. While a poll is open, its queue is empty and claims make no call."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic

from django_jobs.drivers.broker.driver import Arrivals, Delivery
from django_jobs.drivers.sqs.api import BATCH, LONGEST_POLL
from django_jobs.exceptions import StoreUnavailable

logger = logging.getLogger("django_jobs.worker")

_RELEASE_AFTER = 0.25
BRIEF_POLL = 1


@dataclass
class _Queue:
    arrived: list[Delivery] = field(default_factory=list)
    is_reachable: bool = False
    is_polled: bool = False
    is_idle: bool = False  # Its last poll found nothing, so the next is a long one.
    empty_at: float = 0.0  # If the open poll has not returned by this time, the queue is empty.


class Poller:
    """A poll opens only when a claim finds too few messages, so a busy or paused worker receives nothing."""

    def __init__(
        self,
        fetch: Callable[[str, int, int], list[Delivery]],
        release: Callable[[Sequence[Delivery]], None],
        round_trip: Callable[[], float],
    ) -> None:
        self._fetch, self._release, self._round_trip = fetch, release, round_trip
        self._changed = threading.Condition()
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        self._watched: Sequence[str] = ()
        self._has_result = self._is_closed = False
        self._unfinished = 0  # The number of short polls and unclaimed batches, which close() waits for.

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        with self._changed:
            self._watched = queues
            has_result, self._has_result = self._changed.wait_for(lambda: self._has_result, timeout), False
            return has_result

    def take(self, name: str, limit: int) -> Arrivals:
        with self._changed:
            queue, is_watched = self._queues[name], name in self._watched and not self._is_closed
            if is_watched and queue.is_reachable:
                return self._take_arrived(name, queue, limit)
        # Receive on the caller's thread, so that it sees any error. A poll of 0 seconds may miss messages.
        count = min(limit, BATCH)
        found = self._fetch(name, count, 0 if is_watched else BRIEF_POLL)
        queue.is_reachable, queue.is_idle = True, not found
        return Arrivals(found, 0 if len(found) == count or is_watched else None)

    def _take_arrived(self, name: str, queue: _Queue, limit: int) -> Arrivals:
        taken, queue.arrived = queue.arrived[:limit], queue.arrived[limit:]
        self._changed.notify_all()
        if len(taken) == limit:
            return Arrivals(taken, 0)
        if not queue.is_polled:
            queue.is_polled = True
            queue.empty_at = 0 if queue.is_idle else monotonic() + 3 * self._round_trip()
            self._unfinished += not queue.is_idle
            arguments = name, queue, min(limit - len(taken), BATCH), queue.is_idle
            threading.Thread(target=self._poll, args=arguments, name="jobs-sqs-poll", daemon=True).start()
        unsure_for = queue.empty_at - monotonic()
        return Arrivals(taken, unsure_for if unsure_for > 0 else None)

    def _poll(self, name: str, queue: _Queue, count: int, is_long: bool) -> None:
        found: list[Delivery] = []
        try:
            found = self._fetch(name, count, LONGEST_POLL if is_long else BRIEF_POLL)
        except Exception as error:
            logger.debug("A poll of the SQS queue %r failed. %s", name, error)
            queue.is_reachable = False  # The next claim makes its own call, and raises the error.
        with self._changed:
            self._unfinished += is_long
            queue.arrived += found
            queue.is_polled, queue.is_idle, self._has_result = False, not found, True
            self._changed.notify_all()
            timeout = max(_RELEASE_AFTER, 3 * self._round_trip())
            self._changed.wait_for(lambda: self._is_closed or not set(found) & set(queue.arrived), timeout)
            unwanted = [delivery for delivery in found if delivery in queue.arrived]
            queue.arrived = [delivery for delivery in queue.arrived if delivery not in unwanted]
        try:
            self._release(unwanted)
        except StoreUnavailable as error:
            logger.warning("%d jobs that were not started wait for their leases to expire. %s", len(unwanted), error)
        finally:
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()

    def close(self, timeout: float) -> None:
        """Release the messages that have arrived. A long poll cannot be cancelled, so it is abandoned."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._unfinished, timeout)
