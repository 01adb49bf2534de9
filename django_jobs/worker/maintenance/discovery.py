"""Finds the queues that match the patterns in --queue."""

from collections.abc import Iterable, Sequence
from time import monotonic

from django_jobs import parsing
from django_jobs.db.access import translate_errors
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers.base import Driver
from django_jobs.exceptions import InvalidOption
from django_jobs.lifecycle.resending import queues_with_sent_jobs
from django_jobs.worker.claim_order import entry_for

# Most stores stop listing a queue when it is empty. It stays served this long, so that its next job starts at once.
REMEMBER_FOR = 600


class ServedQueues:
    def __init__(self, driver: Driver, entries: Sequence[str]) -> None:
        self._driver = driver
        self._entries = entries
        self._named = tuple(entry for entry in entries if "*" not in entry)
        self._listed_at: dict[str, float] = {}
        self.has_patterns = len(self._named) < len(entries)
        self.names = self._named

    def look_in_store(self) -> None:
        self._note(self._driver.queues())

    def look_in_outbox(self) -> None:
        if not self._driver.joins_transactions:
            self._note(get_outbox(self._driver.name).rows.queues())

    def look_in_records(self) -> None:
        """A broker that has lost a queue no longer lists it, and only a worker of that queue sends its jobs again."""
        with translate_errors():
            self._note(queues_with_sent_jobs(self._driver.name))

    def _note(self, listed: Iterable[str]) -> None:
        now = monotonic()
        self._listed_at.update({queue: now for queue in listed if queue in self._listed_at or self._is_wanted(queue)})
        self._listed_at = {queue: at for queue, at in self._listed_at.items() if now < at + REMEMBER_FOR}
        self.names = (*self._named, *sorted(self._listed_at))

    def _is_wanted(self, queue: str) -> bool:
        if entry_for(queue, self._entries) in (None, *self._named):
            return False
        try:  # Another program may have made a queue with a name that no job can use.
            self._driver.check_queue(parsing.queue_name(queue))
        except (ValueError, InvalidOption):
            return False
        return True
