"""Which queues have had workers lately, and why a job that was just queued will not start."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from django_jobs.core.envelope import timestamp
from django_jobs.db.access import translate_errors
from django_jobs.metrics.counts import OTHER
from django_jobs.metrics.tiers import QUEUE_TIERS
from django_jobs.models import QueueMetric, Worker
from django_jobs.operations.queues import queued_connections
from django_jobs.operations.status import read_status

Place = tuple[str, str]  # A connection and a queue.
Obstacle = Literal["down", "unserved", "paused"]


def recently_served() -> set[Place]:
    """Return the queues that have run a job in the last hour. Workers that stop leave no other trace of them."""
    tier = QUEUE_TIERS["hour"]
    rows = QueueMetric.objects.filter(seconds=tier.seconds, at__gte=timestamp(-tier.kept_for)).exclude(queue=OTHER)
    with translate_errors():
        return set(rows.values_list("connection", "queue").distinct())


def obstacles(places: Iterable[Place]) -> Iterator[tuple[Place, Obstacle]]:
    queues = defaultdict(list)
    for connection, queue in sorted(set(places)):
        queues[connection].append(queue)
    for connection in (name for name in queued_connections() if name in queues):
        [status] = read_status(connection, queues[connection], at_a_glance=True)
        found = {each.name: each for each in status.queues}
        for queue in queues[connection]:
            if not status.up:
                yield (connection, queue), "down"
            elif queue not in found or not found[queue].workers:
                yield (connection, queue), "unserved"
            elif found[queue].paused:
                yield (connection, queue), "paused"


def is_unserved(connection: str, queue: str, workers: Iterable[Worker]) -> bool:
    """Return whether the queue needs a worker and has none. A job that is marked as running there has lost its own."""
    return connection in queued_connections() and not any(worker.serves(connection, queue) for worker in workers)
