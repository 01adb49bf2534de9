"""Works out the state of each queue, and the summary at the top of the overview."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django.db.models import Model
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.pages import COUNT_CAP
from django_jobs.conf import get_settings
from django_jobs.features.schedules.overview import MOST_OVERDUE
from django_jobs.models import FailedJob, Hold, QueuedJob, Schedule, Worker
from django_jobs.operations.status import ConnectionStatus, QueueStatus

WAITING, _WORKERS = (QueuedJob, "changelist"), (Worker, "changelist")


class Finding(NamedTuple):
    tone: str  # bad, warn, good or idle
    text: str
    page: tuple[type[Model], str] | None = None  # The model and the view of the page that tells more.
    query: Mapping[str, str] = {}


def _is_too_long(queue: QueueStatus, wait: float | None) -> bool:
    thresholds = get_settings().long_wait
    threshold = thresholds.get(queue.name, thresholds["*"])
    return threshold is not None and (wait or 0) > threshold


def state_of(connection: ConnectionStatus, queue: QueueStatus) -> Finding:
    if not connection.up:
        return Finding("bad", _("Down"))
    if queue.has_jobs and not queue.workers:
        return Finding("bad", _("No worker"))
    if queue.paused:
        return Finding("warn", _("Paused"))
    if not queue.workers:
        return Finding("warn", _("No worker"))
    if _is_too_long(queue, queue.oldest_wait):
        return Finding("warn", _("Behind"))
    if _is_too_long(queue, queue.held_wait):
        return Finding("warn", _("Blocked"))
    return Finding("good", _("Working")) if queue.ready or queue.running else Finding("idle", _("Idle"))


def time_to_clear(queue: QueueStatus, rate: float) -> str:
    """Return how long the ready jobs will take, at the rate of the last minute."""
    if not queue.ready:
        return formats.NOTHING
    if queue.paused or not queue.workers:
        return _("never")
    if not rate:
        return _("unknown")
    words = formats.duration(max(1, round(queue.ready / rate)))
    return _("over %s") % words if 0 < queue.cap < queue.ready else words


def findings(
    statuses: Sequence[ConnectionStatus], recent_failures: int, *, has_workers: bool = True, overdue: Sequence[str] = ()
) -> list[Finding]:
    """Return the problems, worst first. If there are none, return one finding that says so."""
    found = []
    if statuses and not has_workers:
        found.append(Finding("bad", _("No worker is running. Start one with manage.py queue_work."), _WORKERS))
    found += [finding for connection in statuses for finding in _problems(connection, has_workers)]
    if overdue:
        text = ngettext(
            "The schedule “%(name)s” is overdue.", "%(count)s schedules are overdue, such as “%(name)s”.", len(overdue)
        )
        count = formats.number(len(overdue), MOST_OVERDUE)
        found.append(Finding("warn", text % {"name": overdue[0], "count": count}, (Schedule, "changelist")))
    if recent_failures:
        text = ngettext("%s job failed in the last hour.", "%s jobs failed in the last hour.", recent_failures)
        found.append(Finding("warn", text % formats.number(recent_failures, COUNT_CAP), (FailedJob, "groups")))
    if found:
        return sorted(found, key=lambda finding: finding.tone != "bad")
    if not statuses:
        return [Finding("idle", _("No connection has queues, so each job runs at its dispatch."))]
    return [Finding("good", _("All queues are healthy."))]


def _problems(connection: ConnectionStatus, has_workers: bool) -> Iterator[Finding]:
    if not connection.up:
        text = _("The connection “%(name)s” is down. %(error)s")
        yield Finding("bad", text % {"name": connection.name, "error": connection.error})
        return
    for queue in connection.queues:
        place = {"connection": connection.name, "queue": queue.name}
        if queue.has_jobs and not queue.workers:
            yield Finding("bad", _("“%(queue)s” on %(connection)s has jobs and no worker.") % place, WAITING, place)
        elif queue.paused:
            yield Finding("warn", _("“%(queue)s” on %(connection)s is paused.") % place, WAITING, place)
        elif queue.suspended and not queue.workers:
            text = _("Workflows sleep or wait in “%(queue)s” on %(connection)s, and no worker can resume them.")
            yield Finding("warn", text % place, _WORKERS)
        elif not queue.workers:
            if has_workers:  # Otherwise the first finding has said it for all queues.
                yield Finding("warn", _("“%(queue)s” on %(connection)s has no worker.") % place, _WORKERS)
        else:
            yield from _long_waits(queue, place)


def _long_waits(queue: QueueStatus, place: dict[str, str]) -> Iterator[Finding]:
    if _is_too_long(queue, queue.oldest_wait):
        text = _("A job in “%(queue)s” on %(connection)s has waited %(wait)s.")
        yield Finding("warn", text % (place | {"wait": formats.duration(queue.oldest_wait)}), WAITING, place)
    if _is_too_long(queue, queue.held_wait):
        text = _("A job in “%(queue)s” on %(connection)s has waited %(wait)s for a concurrency limit.")
        yield Finding("warn", text % (place | {"wait": formats.duration(queue.held_wait)}), (Hold, "changelist"))
