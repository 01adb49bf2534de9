"""How deep each queue is, how long its jobs have waited, and who serves it."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from django.db import connections
from django.db.models import Count

from django_jobs.conf import get_settings
from django_jobs.core import envelope
from django_jobs.db.access import translate_errors
from django_jobs.db.sql import query
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Inspector, QueueStats
from django_jobs.exceptions import StoreUnavailable, UnreadableEnvelope
from django_jobs.lifecycle.states import BLOCKED
from django_jobs.models import BulkItem, FailedJob, Hold, JobRecord, Worker, WorkflowStep
from django_jobs.operations.queues import outbox_of, queued_connections, reveal_unsent
from django_jobs.worker.claim_order import entry_for
from django_jobs.worker.controls import live_workers, read_orders

# The dashboard counts each queue up to LOW_CAP. It counts larger queues up to HIGH_CAP, until it has counted that
# many rows of the connection.
HIGH_CAP, LOW_CAP = 100_000, 10_000

_SUSPENDED = f"SELECT DISTINCT waiter_id AS job_id FROM {WorkflowStep._meta.db_table} WHERE waiter_id > ''"
_GATHERED = f"SELECT job_id FROM {BulkItem._meta.db_table} WHERE leads_at IS NULL"


@dataclass
class QueueStatus:
    """The fields that come from the store are None while it is down."""

    name: str
    ready: int | None = None
    delayed: int | None = None
    running: int | None = None
    held: int = 0  # Jobs that a limit blocks. They are not in the queue.
    held_wait: float | None = None  # Seconds. The longest wait of a job that a concurrency limit blocks.
    suspended: int = 0  # Workflows that sleep, or wait for an event or a child. They are not in the queue either.
    gathered: int = 0  # Items of bulk jobs that wait for a call. Only the leader of a call is in the queue.
    outbox: int = 0
    failed: int = 0
    oldest_wait: float | None = None  # Seconds. None if no job is due.
    paused: bool = False
    workers: int = 0
    needs_workers: bool = True  # False for a queue that has only failed jobs, and may have been retired.
    cap = 0  # A count above the cap means "more than the cap". 0 if all the counts are exact.

    @property
    def has_jobs(self) -> bool:
        return any((self.ready, self.delayed, self.running, self.held, self.gathered, self.outbox))

    @property
    def is_in_use(self) -> bool:
        return any((self.has_jobs, self.suspended, self.paused, self.workers))


@dataclass
class ConnectionStatus:
    name: str
    up: bool = True
    error: str | None = None
    queues: list[QueueStatus] = field(default_factory=list)


@dataclass(frozen=True)
class Thresholds:
    """Each threshold applies to every queue separately."""

    max_ready: int | None = None
    max_wait: float | None = None
    max_failed: int | None = None
    min_workers: int | None = None

    def breaches(self, statuses: Sequence[ConnectionStatus]) -> list[str]:
        return [
            f"{connection.name}/{envelope.printable(queue.name)}: {breach}"
            for connection in statuses
            for queue in connection.queues
            for breach in self._breaches(queue)
        ]

    def _breaches(self, queue: QueueStatus) -> Iterator[str]:
        for what, value, most in (
            ("ready jobs", queue.ready, self.max_ready),
            ("oldest wait in seconds", queue.oldest_wait, self.max_wait),
            ("oldest wait for a concurrency limit in seconds", queue.held_wait, self.max_wait),
            ("failed jobs", queue.failed, self.max_failed),
        ):
            if value is not None and most is not None and value > most:
                yield f"{what}: {value}, above the limit of {most}."
        if self.min_workers and queue.workers < self.min_workers and queue.needs_workers:
            yield f"workers: {queue.workers}, below the minimum of {self.min_workers}."


def read_status(
    connection: str | None = None,
    queues: Sequence[str] = (),
    *,
    at_a_glance: bool = False,
    also: Collection[tuple[str, str]] = (),
) -> list[ConnectionStatus]:
    """Return the status of the named connection and queues. The defaults are all connections, and all queues in use.

    A pattern in `queues` selects among the queues in use.
    `at_a_glance` caps the counts in the database and omits failed jobs, so that it stays fast as the tables grow.
    `also` names connections and queues to list even if they are not in use.
    """
    main = get_settings().connection(connection)
    if any("*" in entry for entry in queues):
        statuses = read_status(connection, also=[(main.name, entry) for entry in queues if "*" not in entry])
        for status in statuses:
            status.queues = [queue for queue in status.queues if entry_for(queue.name, queues)]
        return statuses
    readers = [
        _Reader(name, queues, (queues or [main.queue]) if name == main.name else (), at_a_glance)
        for name in queued_connections(connection)
    ]
    for reader in readers:
        reader.expected = [*reader.expected, *(queue for name, queue in also if name == reader.status.name)]
    # Read the brokers in parallel, so that the timeouts of those that are down do not add up.
    with ThreadPoolExecutor(len(readers) or 1) as threads:
        asked = []
        for reader in readers:
            with reader.noting_outage(), translate_errors():
                reader.read_tables()
                if reader.driver.joins_transactions:
                    reader.read_store()
                else:
                    asked.append(threads.submit(reader.read_store_in_thread))
        for future in asked:
            future.result()
    for reader in readers:
        if reader.status.up and reveal_unsent(reader.status.name):
            with reader.noting_outage():
                reader.read_outbox()
                reader.read_store()
    if queues:  # List a named queue under the default connection only if no connection is using it.
        in_use = {queue.name for reader in readers for queue in reader.queues.values() if queue.is_in_use}
        for reader in readers:
            reader.expected = [name for name in reader.expected if name not in in_use]
    return [reader.finish() for reader in readers]


class _Reader:
    def __init__(self, connection: str, only: Sequence[str], expected: Sequence[str], at_a_glance: bool) -> None:
        self.status = ConnectionStatus(connection)
        self.driver = get_driver(connection)
        self.only, self.expected, self.at_a_glance = only, expected, at_a_glance
        self.queues: dict[str, QueueStatus] = {}  # Stays empty if the database is down.
        self._counted = 0
        self._workers: list[Worker] = []

    @contextmanager
    def noting_outage(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            self.status.up, self.status.error = False, str(error)

    def _queue(self, name: str) -> QueueStatus:
        if name not in self.queues:
            serving = sum(worker.serves(self.status.name, name) for worker in self._workers)
            self.queues[name] = QueueStatus(name, workers=serving)
        return self.queues[name]

    def read_tables(self) -> None:
        connection = self.status.name
        self._workers = [worker for worker in live_workers() if worker.connection == connection]
        for name in (name for worker in self._workers for name in worker.named_queues):
            self._queue(name)
        for name in (queue for owner, queue in read_orders().paused if owner == connection):
            self._queue(name).paused = True
        if not self.at_a_glance:
            failures = FailedJob.objects.filter(connection=connection).values_list("queue")
            for name, count in failures.annotate(Count("id")).order_by():
                self._queue(name).failed = count
        most = LOW_CAP + 1 if self.at_a_glance else None
        for name, count, due_at in _held_by_queue(connection, most):
            self._queue(name).held = count
            self._queue(name).held_wait = None if due_at is None else max(0, envelope.timestamp() - due_at) / 1000
        for name, count in _blocked_by_queue(_SUSPENDED, connection, most):
            self._queue(name).suspended = count
        for name, count in _blocked_by_queue(_GATHERED, connection, most):
            self._queue(name).gathered = count
        for name in (*self.only, *self.expected):
            self._queue(name)
        self.read_outbox()

    def read_outbox(self) -> None:
        if outbox := outbox_of(self.status.name):
            for name, stats in self._measure(outbox, self.only or outbox.queues()).items():
                self._queue(name).outbox = sum(stats)

    def read_store(self) -> None:
        with self.noting_outage():
            names = self.only or sorted({*self.driver.queues(), *self.queues})
            for name, stats in self._measure(self.driver, names).items():
                queue = self._queue(name)
                queue.ready, queue.delayed, queue.running = stats

    def read_store_in_thread(self) -> None:
        try:
            self.read_store()
        finally:
            connections.close_all()

    def _measure(self, store: Inspector, names: Sequence[str]) -> dict[str, QueueStats]:
        """Count the queues' messages and note their oldest waits, in a fixed number of queries."""
        stats = self._count_capped(store, names) if self.at_a_glance else store.stats_many(names)
        for name, wait in oldest_waits(store, [name for name in names if stats[name].ready]).items():
            self._queue(name).oldest_wait = max(wait, self._queue(name).oldest_wait or 0)
        return stats

    def _count_capped(self, store: Inspector, names: Sequence[str]) -> dict[str, QueueStats]:
        stats = store.stats_many(names, LOW_CAP)
        for name in names:
            cap = LOW_CAP
            if max(stats[name]) == cap + 1 and self._counted < HIGH_CAP:
                cap = HIGH_CAP
                stats[name], _ = store.stats_up_to(name, cap)
                self._counted += sum(stats[name])
            if max(stats[name]) == cap + 1:
                self._queue(name).cap = cap
        return stats

    def finish(self) -> ConnectionStatus:
        for queue in map(self._queue, (self.only or sorted(self.queues)) if self.queues else ()):
            queue.needs_workers = queue.name in self.expected or queue.is_in_use
            if queue.needs_workers or queue.failed:
                self.status.queues.append(queue)
        return self.status


def _held_by_queue(connection: str, most: int | None) -> list[tuple[str, int, int | None]]:
    """Count the jobs that limits block, and find the earliest due time of those that a concurrency limit blocks.

    The query starts from the holds, because finished jobs have none.
    """
    columns = "job_id, CASE WHEN period = 0 THEN due_at END AS since"
    holds = f"SELECT {columns} FROM {Hold._meta.db_table} WHERE state = {Hold.State.WAITING} AND kind <> %s"
    return query(
        f"SELECT queue, COUNT(*), MIN(since) FROM ({holds}{f' LIMIT {most}' if most else ''}) AS held "
        f"JOIN {JobRecord._meta.db_table} ON id = job_id WHERE connection = %s GROUP BY queue",
        Hold.Kind.UNIQUE.value,
        connection,
    )


def _blocked_by_queue(ids: str, connection: str, most: int | None) -> list[tuple[str, int]]:
    """Count the blocked jobs among those that the query `ids` selects."""
    return query(
        f"SELECT queue, COUNT(*) FROM ({ids}{f' LIMIT {most}' if most else ''}) AS chosen "
        f"JOIN {JobRecord._meta.db_table} ON id = job_id WHERE connection = %s AND state = {BLOCKED} GROUP BY queue",
        connection,
    )


def oldest_waits(store: Inspector, queues: Sequence[str]) -> dict[str, float]:
    """Return the seconds that each queue's oldest due job has waited. Omits queues in which none can be seen."""
    waits: dict[str, float] = {}
    for queue, bodies in store.oldest(queues).items():
        for body in bodies:
            with suppress(UnreadableEnvelope):
                stored = envelope.loads(body)
                wait = (envelope.timestamp() - stored.get("due_again", stored["due"])) / 1000
                if wait >= waits.get(queue, 0):
                    waits[queue] = wait
    return waits
