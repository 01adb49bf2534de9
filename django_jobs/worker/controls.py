"""Lets other processes list the live workers, and leave orders for them: pause, resume, restart and cancel."""

import math
from typing import NamedTuple

from django.db.models import F

from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.models import Marker, Worker


class Orders(NamedTuple):
    restart: int  # When the latest request was made, by the database's clock. 0 if none was.
    paused: frozenset[tuple[str, str]]  # Connection and queue.
    cancelled: frozenset[str]  # The ids of running jobs.
    restarting: frozenset[str] = frozenset()  # The ids of workers that were asked to restart individually.


def live_workers() -> list[Worker]:
    with translate_errors():
        return list(Worker.objects.filter(alive_until__gt=store_now()).order_by("started_at"))


def read_orders() -> Orders:
    markers: dict[str, dict[str, int]] = {Marker.Kind.RESTART: {}, Marker.Kind.PAUSE: {}, Marker.Kind.CANCEL: {}}
    with translate_errors():
        for kind, key, value in Marker.objects.filter(kind__in=markers).values_list("kind", "key", "value"):
            markers[kind][key] = value
    restarts, pauses, cancels = markers.values()
    paused = frozenset(key.partition(" ")[::2] for key in pauses)
    interrupted = frozenset(job_id for job_id, is_left_to_job in cancels.items() if not is_left_to_job)
    return Orders(restarts.pop("", 0), paused, interrupted, frozenset(restarts))


def request_restart(worker_id: str | None = None) -> None:
    """Ask one worker to restart, or all of them. A restarted worker has a new id, so it restarts only once."""

    def write() -> None:
        individual = Marker.objects.filter(kind=Marker.Kind.RESTART).exclude(key="")
        individual.exclude(key__in=list(Worker.objects.values_list("id", flat=True))).delete()
        if worker_id is None or Worker.objects.filter(id=worker_id).exists():
            Marker.objects.update_or_create({"value": store_now()}, kind=Marker.Kind.RESTART, key=worker_id or "")

    transact(write, urgent=True)


def restart_age() -> float:
    """Return the seconds since all workers were last asked to restart."""
    with translate_errors():
        ages = Marker.objects.filter(kind=Marker.Kind.RESTART, key="").values_list(store_now() - F("value"), flat=True)
        return float(min(ages, default=math.inf)) / 1000


def pause(connection: str, queue: str) -> bool:
    """Return False if the queue was already paused."""
    key = f"{connection} {queue}"
    return transact(lambda: Marker.objects.get_or_create(kind=Marker.Kind.PAUSE, key=key)[1], urgent=True)


def resume(connection: str, queue: str) -> bool:
    """Return False if the queue was not paused."""
    marker = Marker.objects.filter(kind=Marker.Kind.PAUSE, key=f"{connection} {queue}")
    return bool(transact(marker.delete, urgent=True)[0])
