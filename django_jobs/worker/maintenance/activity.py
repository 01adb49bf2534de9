"""A snapshot of what a worker is doing, for its row in the workers table."""

from typing import NamedTuple

from django_jobs.core.envelope import identify
from django_jobs.worker.pool.pool import Pool

MOST_LISTED = 100


class Running(NamedTuple):
    id: str
    name: str
    queue: str
    since: float  # From time.monotonic(). This is when the job was assigned, at most 0.1 s before it started.


class Activity(NamedTuple):
    pids: tuple[int, ...] = ()  # The executors' process ids.
    running: tuple[Running, ...] = ()
    is_stopping: bool = False

    @classmethod
    def of(cls, pool: Pool, *, is_stopping: bool) -> "Activity":
        """List the jobs that have run longest. Call this on the main thread, since no other may read the pool."""
        threads = sorted(pool.busy_threads(), key=lambda thread: thread.handed_at)[:MOST_LISTED]
        running = [Running(*identify(job.body), job.queue, each.handed_at) for each in threads if (job := each.running)]
        return cls(tuple(each.pid for each in pool.executors.values() if each.pid), tuple(running), is_stopping)
