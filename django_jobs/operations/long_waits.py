"""A worker's two checks on the queues of every connection: for long waits, and for queues that have no worker."""

import logging
import threading
from abc import ABC, abstractmethod
from contextlib import closing
from functools import partial
from time import monotonic

from django_jobs import signals
from django_jobs.conf import get_settings
from django_jobs.core.envelope import printable
from django_jobs.db.access import transact, translate_errors
from django_jobs.db.sessions import SupervisorSession
from django_jobs.exceptions import StoreUnavailable
from django_jobs.metrics.turns import take_turn
from django_jobs.models import Marker
from django_jobs.operations.queues import queued_connections, stores_of
from django_jobs.operations.status import oldest_waits
from django_jobs.worker.controls import live_workers, read_orders
from django_jobs.worker.outage import Outage

logger = logging.getLogger("django_jobs.worker")


class QueueWatch(ABC):
    """Each check runs on its own thread, so that a slow receiver or another broker's outage delays no maintenance."""

    def __init__(self, activity: str, longest_interval: float) -> None:
        self.activity = activity
        self._thresholds = get_settings().long_wait
        self.every = min(longest_interval, max(0.25, min(filter(None, self._thresholds.values())) / 4))
        self._outage = Outage(activity)
        self._thread: threading.Thread | None = None

    @abstractmethod
    def _is_wanted(self) -> bool: ...

    @abstractmethod
    def _check(self, connection: str, session: SupervisorSession) -> None: ...

    def start_check(self) -> None:
        if not (self._thread and self._thread.is_alive()) and self._is_wanted():
            self._thread = threading.Thread(target=self._check_all, name="jobs-waits", daemon=True)
            self._thread.start()

    def finish(self) -> None:
        if self._thread:
            self._thread.join(2)

    def _threshold(self, queue: str) -> float | None:
        return self._thresholds.get(queue, self._thresholds["*"])

    def _check_all(self) -> None:
        problem = None
        with closing(SupervisorSession()) as session:
            for connection in queued_connections():
                try:
                    self._check(connection, session)
                except Exception as error:
                    problem = error
        if problem:
            self._outage.failed(problem)
        else:
            self._outage.ended()


class WaitWatch(QueueWatch):
    """Sends queue_wait_exceeded once each time that a queue falls behind. Workers take turns to check."""

    def __init__(self) -> None:
        super().__init__("look for long waits", 10)

    def _is_wanted(self) -> bool:
        return bool(signals.queue_wait_exceeded.receivers) and transact(partial(take_turn, "waits", self.every))

    def _check(self, connection: str, session: SupervisorSession) -> None:
        markers = Marker.objects.filter(kind=Marker.Kind.LONG_WAIT)
        with session.round_trip(), translate_errors():
            keys = (key.partition(" ") for key in markers.values_list("key", flat=True))
            signalled = {queue for owner, _, queue in keys if owner == connection}
            waits, outage = _oldest_waits(connection)
        for queue in sorted(waits.keys() | signalled):
            wait, key, threshold = waits.get(queue, 0), f"{connection} {queue}", self._threshold(queue)
            if queue in signalled:
                # Reset only at half the threshold, so that a wait that stays near it sends one signal.
                if not outage and (not threshold or wait < threshold / 2):
                    with session.round_trip():
                        transact(markers.filter(key=key).delete)
            elif threshold and wait > threshold:
                with session.round_trip():
                    _, is_new = transact(partial(markers.get_or_create, kind=Marker.Kind.LONG_WAIT, key=key))
                if is_new:
                    signals.queue_wait_exceeded.send_robust(
                        None, connection=connection, queue=queue, wait=wait, threshold=threshold
                    )
        if outage:
            raise outage


def _oldest_waits(connection: str) -> tuple[dict[str, float], StoreUnavailable | None]:
    """Return each queue's longest wait, and any error. If the broker is down, the jobs in its outbox still count."""
    waits: dict[str, float] = {}
    try:
        for store in stores_of(connection):
            for queue, wait in oldest_waits(store, store.queues()).items():
                waits[queue] = max(wait, waits.get(queue, 0))
    except StoreUnavailable as error:
        return waits, error
    return waits, None


class UnservedWatch(QueueWatch):
    """Logs one warning when a queue has had ready jobs and no worker for LONG_WAIT.

    It goes by counts, because SQS cannot tell how long a message has waited.
    """

    def __init__(self) -> None:
        super().__init__("look for queues that have no worker", 15)
        self._first_check_at = monotonic() + self.every  # The worker reports unserved queues itself as it starts.
        self._warn_at: dict[str, dict[str, float | None]] = {}  # By connection and queue. None after the warning.

    def _is_wanted(self) -> bool:
        return monotonic() >= self._first_check_at

    def _check(self, connection: str, session: SupervisorSession) -> None:
        with session.round_trip():
            unserved = self._unserved(connection)
        now, before = monotonic(), self._warn_at.get(connection, {})
        self._warn_at[connection] = warn_at = {}
        for queue in sorted(unserved):
            warn_at[queue] = deadline = before.get(queue, now + (self._threshold(queue) or 0))
            if deadline is not None and now >= deadline:
                warn_at[queue] = None
                logger.warning(
                    "No worker serves the queue %r on %r, and its jobs are waiting. "
                    "Run: manage.py queue_work %s --queue %s",
                    *(queue, connection, connection, printable(queue)),
                )

    def _unserved(self, connection: str) -> set[str]:
        workers = live_workers()
        skipped = {queue for owner, queue in read_orders().paused if owner == connection}
        unserved = set()
        for store in stores_of(connection):
            names = [queue for queue in store.queues() if queue not in skipped and self._threshold(queue)]
            names = [queue for queue in names if not any(worker.serves(connection, queue) for worker in workers)]
            unserved |= {queue for queue, stats in store.stats_many(names, cap=1).items() if stats.ready}
        return unserved
