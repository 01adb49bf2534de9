"""Sends queue_wait_exceeded, once for each spell in which a queue's oldest job has waited too long."""

import threading
from contextlib import closing
from functools import partial

from django_jobs import signals
from django_jobs.conf import get_settings
from django_jobs.db.access import transact, translate_errors
from django_jobs.db.sessions import SupervisorSession
from django_jobs.exceptions import StoreUnavailable
from django_jobs.metrics.turns import take_turn
from django_jobs.models import Marker
from django_jobs.operations.queues import queued_connections, stores_of
from django_jobs.operations.status import oldest_waits
from django_jobs.worker.outage import Outage


class WaitWatch:
    """Workers take turns to look at every queue, so one that nobody serves is seen too."""

    def __init__(self) -> None:
        self._thresholds = get_settings().long_wait
        self.every = min(10, max(0.25, min(filter(None, self._thresholds.values())) / 4))
        self._outage = Outage("look for long waits")
        self._thread: threading.Thread | None = None

    def begin_look(self) -> None:
        """On a thread of its own: neither a slow receiver nor another connection's outage may hold up the chores."""
        is_free = not (self._thread and self._thread.is_alive())
        if signals.queue_wait_exceeded.receivers and is_free and transact(partial(take_turn, "waits", self.every)):
            self._thread = threading.Thread(target=self._look, name="jobs-waits", daemon=True)
            self._thread.start()

    def finish(self) -> None:
        if self._thread:
            self._thread.join(2)

    def _look(self) -> None:
        problem = None
        with closing(SupervisorSession()) as session:
            for connection in queued_connections():
                try:
                    self._look_at(connection, session)
                except Exception as error:
                    problem = error
        if problem:
            self._outage.failed(problem)
        else:
            self._outage.ended()

    def _look_at(self, connection: str, session: SupervisorSession) -> None:
        spells = Marker.objects.filter(kind=Marker.Kind.LONG_WAIT)
        with session.round_trip(), translate_errors():
            keys = (key.partition(" ") for key in spells.values_list("key", flat=True))
            signalled = {queue for owner, _, queue in keys if owner == connection}
            waits, outage = _oldest_waits(connection)
        for queue in sorted(waits.keys() | signalled):
            wait, key = waits.get(queue, 0), f"{connection} {queue}"
            threshold = self._thresholds.get(queue, self._thresholds["*"])
            if queue in signalled:
                # Well under, so that a wait that hovers at the threshold is one spell.
                if not outage and (not threshold or wait < threshold / 2):
                    with session.round_trip():
                        transact(spells.filter(key=key).delete)
            elif threshold and wait > threshold:
                with session.round_trip():
                    _, is_news = transact(partial(spells.get_or_create, kind=Marker.Kind.LONG_WAIT, key=key))
                if is_news:
                    signals.queue_wait_exceeded.send_robust(
                        None, connection=connection, queue=queue, wait=wait, threshold=threshold
                    )
        if outage:
            raise outage


def _oldest_waits(connection: str) -> tuple[dict[str, float], StoreUnavailable | None]:
    """With the broker down, the jobs in its outbox still count."""
    waits: dict[str, float] = {}
    try:
        for store in stores_of(connection):
            for queue, wait in oldest_waits(store, store.queues()).items():
                waits[queue] = max(wait, waits.get(queue, 0))
    except StoreUnavailable as error:
        return waits, error
    return waits, None
