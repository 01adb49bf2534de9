"""Finds the jobs whose messages a broker has lost, as after a flush, a restart or a failover, and sends them again.

A broker cannot be asked for one message. But a queue is served in order, so a job that was due before everything that
still waits there has been claimed or lost. Workers report the jobs that they have claimed. The rest are lost.
"""

import logging
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from django.db.models.functions import Substr

from django_jobs.core import envelope
from django_jobs.db.access import translate_errors
from django_jobs.drivers.base import Message
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle.resending import mark_seen, queues_with_jobs_unseen_since, resend_some
from django_jobs.models import QueuedJob
from django_jobs.worker.fetcher import Fetcher
from django_jobs.worker.maintenance.discovery import ServedQueues

logger = logging.getLogger("django_jobs.worker")

# A job is sent again only after this many leases. By then a dead worker's message has been rescued, crashes counted.
_LEASES_TO_WAIT = 2.5
_MOST_IN_OUTBOX = 5000
_HEAD_LENGTH = 400  # This much of an envelope holds its id and name.


class _Observation(NamedTuple):
    began_at: float  # By time.monotonic().
    served_until: int  # Every message that was due before this time had left the queue, at each check since then.


class LostMessages:
    def __init__(self, fetcher: Fetcher, queues: ServedQueues) -> None:
        self._fetcher = fetcher
        self._driver = fetcher.driver
        self._queues = queues
        self._claimed_before: set[Message] = set()
        self._observations: dict[str, _Observation] = {}

    def report_claimed(self) -> None:
        """Report the jobs that this worker also had at the last call. Quick jobs cost nothing."""
        claimed, before = self._fetcher.claimed(), self._claimed_before
        self._claimed_before = claimed
        mark_seen([envelope.identify(message.body)[0] for message in claimed & before])

    def check(self) -> None:
        # After an error the wait begins again, because other workers may have been unable to report their jobs.
        earlier, self._observations = self._observations, {}
        margin = round(self._driver.lease * 500)
        with translate_errors() as dialect:
            now = dialect.read_clock()
            queues = list(queues_with_jobs_unseen_since(self._driver.name, self._queues.names, now - margin))
        observations = {}
        for queue in queues:
            if (served_until := self._served_until(queue, now)) is None:
                continue
            began_at, lowest = earlier.get(queue, _Observation(monotonic(), served_until))
            observations[queue] = _Observation(began_at, min(lowest, served_until))
            is_time = monotonic() > began_at + _LEASES_TO_WAIT * self._driver.lease
            if is_time and not self._resend(queue, observations[queue].served_until - margin):
                del observations[queue]
        self._observations = observations

    def _served_until(self, queue: str, now: int) -> int | None:
        """Return when the oldest waiting message was due, or None if the broker cannot say."""
        if not self._driver.stats(queue).ready:
            return now
        if not self._driver.abilities.shows_messages:
            return None
        due_times = [now]
        for body in self._driver.oldest([queue])[queue]:
            with suppress(UnreadableEnvelope):
                stored = envelope.loads(body)
                due_times.append(stored.get("due_again", stored["due"]))
        return min(due_times)

    def _resend(self, queue: str, unseen_since: int) -> bool:
        """Return whether there may be more to send."""
        outbox = QueuedJob.objects.filter(connection=self._driver.name, queue=queue)
        heads = outbox.exclude(state__in=(QueuedJob.State.DELAYED, QueuedJob.State.SENDING)).values_list(
            Substr("envelope", 1, _HEAD_LENGTH), flat=True
        )
        with translate_errors():
            in_outbox = [envelope.identify(head)[0] for head in heads[:_MOST_IN_OUTBOX]]
        if len(in_outbox) == _MOST_IN_OUTBOX:
            return False
        mark_seen(in_outbox)
        count, stop_at = 0, monotonic() + 1
        while monotonic() < stop_at and (sent := resend_some(self._driver.name, queue, unseen_since)):
            count += sent
        if count:
            logger.warning("Sent %d jobs to the queue %r again, since the broker has lost them.", count, queue)
            self._fetcher.poll_now()
        return bool(count)
