"""Counts one worker's runs in memory, and writes the counts to the database every few seconds."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from time import time

from django_jobs.drivers.base import Message
from django_jobs.lifecycle.outcome import Ending, Outcome
from django_jobs.metrics import histogram, rollup
from django_jobs.metrics.counts import JobCounts, QueueCounts, Report, entry
from django_jobs.metrics.header_scan import due_of, group_by_name, name_of

FLUSH_EVERY = 5

_COLUMNS = {
    Ending.SUCCEEDED: "succeeded",
    Ending.RETRYING: "retried",
    Ending.FAILED: "failed",
    Ending.EXPIRED: "expired",
}
# Jobs that were fetched together waited about equally long, so the wait of only one in this many is read.
_SAMPLE_EVERY = 64
_MOST_UNBINNED = 10_000


class Recorder:
    """The supervisor's loop records runs, and another thread calls flush()."""

    def __init__(self, connection: str) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._report = Report()
        self._times: defaultdict[str, list[float]] = defaultdict(list)  # Run times that are not in a histogram yet.
        self._unbinned = 0
        self._needs_rollup = False

    def succeeded(self, messages: Sequence[Message], seconds: Sequence[float]) -> None:
        bodies, queues = [message.body for message in messages], [message.queue for message in messages]
        with self._lock:
            for name, times in group_by_name(bodies, seconds).items():
                entry(self._report.jobs, name, JobCounts).succeeded += len(times)
                self._keep(name, times)
            if queues.count(queues[0]) == len(queues):
                self._count_queue(queues[0], "succeeded", bodies, seconds)
                return
            for queue in set(queues):
                places = [place for place, each in enumerate(queues) if each == queue]
                self._count_queue(queue, "succeeded", [bodies[n] for n in places], [seconds[n] for n in places])

    def ended(self, message: Message, outcome: Outcome, seconds: float) -> None:
        if column := _COLUMNS.get(outcome.ending):
            name = name_of(message.body)
            with self._lock:
                entry(self._report.jobs, name, JobCounts).add(JobCounts(**{column: 1}))
                self._keep(name, [] if outcome.ending is Ending.EXPIRED else [seconds])
                self._count_queue(message.queue, column, [message.body], [seconds])

    def _count_queue(self, queue: str, column: str, bodies: Sequence[str], seconds: Sequence[float]) -> None:
        counts, now = entry(self._report.queues, queue, QueueCounts), time()
        setattr(counts, column, getattr(counts, column) + len(bodies))
        for place in range(0, len(bodies), _SAMPLE_EVERY):
            if (due := due_of(bodies[place])) is not None:
                wait, weight = max(0, now - seconds[place] - due / 1000), min(_SAMPLE_EVERY, len(bodies) - place)
                counts.waits += weight
                counts.wait_sum += wait * weight
                counts.wait_max = max(counts.wait_max, wait)

    def _keep(self, name: str, times: Sequence[float]) -> None:
        self._times[name] += times
        self._unbinned += len(times)
        if self._unbinned > _MOST_UNBINNED:
            self._bin()

    def _bin(self) -> None:
        for name, times in self._times.items():
            counts = entry(self._report.jobs, name, JobCounts)
            counts.run_sum += sum(times)
            counts.histogram += histogram.of(times)
        self._times.clear()
        self._unbinned = 0

    def flush(self, *, is_last: bool = False) -> None:
        """Store the counts, or keep them for the next flush if that fails. Makes no query if no job has run."""
        with self._lock:
            self._bin()
            report, self._report = self._report, Report()
        if report.jobs:
            try:
                rollup.submit(self._connection, report)
            except Exception:
                with self._lock:
                    self._bin()
                    self._report.add(report)
                raise
            self._needs_rollup = True
        if self._needs_rollup:
            self._needs_rollup = not rollup.roll_up(at_once=is_last)
