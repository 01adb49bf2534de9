"""What a worker is doing at one moment, for its row in the workers table."""

import os
from typing import Any, NamedTuple

from django_jobs.core.envelope import identify
from django_jobs.worker.memory import total_resident_mib
from django_jobs.worker.pool.pool import Pool

MOST_LISTED = 100


class Running(NamedTuple):
    id: str
    name: str
    queue: str
    since: float  # By time.monotonic().


class Activity(NamedTuple):
    executors: tuple[int, ...] = ()  # Their process ids.
    running: tuple[Running, ...] = ()
    is_stopping: bool = False

    @classmethod
    def of(cls, pool: Pool, *, is_stopping: bool) -> "Activity":
        """Only the supervisor's loop may read the pool. The jobs that have run longest are listed."""
        threads = sorted(pool.busy_threads(), key=lambda thread: thread.handed_at)[:MOST_LISTED]
        # A job starts within a tenth of a second of being handed out, or not at all.
        running = [
            Running(*identify(job.body), job.queue, thread.handed_at) for thread in threads if (job := thread.running)
        ]
        return cls(tuple(each.pid for each in pool.executors.values() if each.pid), tuple(running), is_stopping)

    def memory(self) -> int:
        return round(total_resident_mib([os.getpid(), *self.executors]))

    def listed(self, clock_offset: float) -> list[dict[str, Any]]:
        return [
            {"id": job.id, "name": job.name, "queue": job.queue, "started_at": round(job.since * 1000 + clock_offset)}
            for job in self.running
        ]
