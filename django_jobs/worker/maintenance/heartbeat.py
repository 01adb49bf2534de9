"""Keeps a worker's row in the workers table up to date, and finds the queues that no worker serves."""

import os
import secrets
import socket
from collections.abc import Iterator
from time import monotonic
from typing import Any

from django_jobs.conf import get_settings
from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.drivers import get_driver
from django_jobs.models import Worker
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.controls import live_workers
from django_jobs.worker.maintenance.activity import Activity
from django_jobs.worker.memory import resident_mib

REFRESH_EVERY = 2


class Heartbeat:
    def __init__(self, config: WorkerConfig) -> None:
        self.id = secrets.token_hex(16)
        self.config = config
        self.activity = Activity()
        self._reported: Activity | None = None

    def refresh(self) -> None:
        """Send an extra heartbeat if the worker is busy or has changed."""
        if self.activity.running or self.activity != self._reported:
            self.beat()

    def beat(self) -> None:
        activity = self.activity
        offset = self._clock_offset() if activity.running else 0
        details = {
            "processes": len(activity.pids),
            "lease": get_settings().lease,
            "threads": self.config.threads,
            "memory": round(sum(map(resident_mib, [os.getpid(), *activity.pids]))),
            "stopping": activity.is_stopping,
            "running": [
                {"id": job.id, "name": job.name, "queue": job.queue, "started_at": round(job.since * 1000 + offset)}
                for job in activity.running
            ],
        }
        transact(lambda: self._write_row(details))
        self._reported = activity

    def _clock_offset(self) -> float:
        """Return the milliseconds from time.monotonic() to the database's clock."""
        with translate_errors() as dialect:
            return dialect.read_clock() - monotonic() * 1000

    def _write_row(self, details: dict[str, Any]) -> None:
        alive_until = store_now(get_settings().lease)
        if not Worker.objects.filter(id=self.id).update(alive_until=alive_until, details=details):
            Worker.objects.filter(alive_until__lt=store_now(-3600)).delete()
            Worker.objects.create(
                id=self.id,
                host=socket.gethostname(),
                pid=os.getpid(),
                connection=self.config.connection,
                queues=list(self.config.queues),
                started_at=store_now(),
                alive_until=alive_until,
                details=details,
            )

    def remove(self) -> None:
        transact(Worker.objects.filter(id=self.id).delete)


def unserved_queues(connection: str) -> Iterator[tuple[str, int]]:
    """Yield each of the connection's queues that has jobs and no worker, with its number of jobs."""
    workers = live_workers()
    driver = get_driver(connection)
    stores = [driver] if driver.joins_transactions else [driver, get_outbox(connection).rows]
    listed = sorted({queue for store in stores for queue in store.queues()})
    queues = [queue for queue in listed if not any(worker.serves(connection, queue) for worker in workers)]
    counts = [store.stats_many(queues) for store in stores]
    for queue in queues:
        if count := sum(sum(stats[queue]) for stats in counts):
            yield queue, count
