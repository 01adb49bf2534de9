"""Works out the state of each queue, and the summary at the top of the overview."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.admin import formats
from django_jobs.admin.pages import COUNT_CAP
from django_jobs.conf import get_settings
from django_jobs.operations.status import ConnectionStatus, QueueStatus


class Finding(NamedTuple):
    tone: str  # bad, warn, good or idle
    text: str
    place: tuple[str, str] | None = None  # The connection and queue that it is about.
    is_about_failures: bool = False


def has_jobs(queue: QueueStatus) -> bool:
    return any((queue.ready, queue.delayed, queue.running, queue.held, queue.outbox))


def _is_behind(queue: QueueStatus) -> bool:
    thresholds = get_settings().long_wait
    threshold = thresholds.get(queue.name, thresholds["*"])
    return threshold is not None and (queue.oldest_wait or 0) > threshold


def state_of(connection: ConnectionStatus, queue: QueueStatus, rate: float) -> Finding:
    if not connection.up:
        return Finding("bad", _("Down"))
    if has_jobs(queue) and not queue.workers:
        return Finding("bad", _("No worker"))
    if queue.paused:
        return Finding("warn", _("Paused"))
    if _is_behind(queue):
        return Finding("warn", _("Behind"))
    return Finding("good", _("Working")) if queue.ready or queue.running or rate else Finding("idle", _("Idle"))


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
    statuses: Sequence[ConnectionStatus], recent_failures: int, *, has_stalled_workflows: bool = False
) -> list[Finding]:
    """Return the problems, worst first. If there are none, return one finding that says so."""
    found = [finding for connection in statuses for finding in _problems(connection)]
    if has_stalled_workflows:
        found.append(Finding("warn", _("Workflows sleep or wait, and no worker is running to resume them.")))
    if recent_failures:
        text = ngettext("%s job failed in the last hour.", "%s jobs failed in the last hour.", recent_failures)
        text += "" if found else " " + _("No queue is behind.")
        found.append(Finding("warn", text % formats.number(recent_failures, COUNT_CAP), is_about_failures=True))
    if found:
        return sorted(found, key=lambda finding: finding.tone != "bad")
    if any(queue.workers for connection in statuses for queue in connection.queues):
        return [Finding("good", _("All queues are healthy."))]
    return [Finding("idle", _("No job is waiting, and no worker is running. Start one with manage.py queue_work."))]


def _problems(connection: ConnectionStatus) -> Iterator[Finding]:
    if not connection.up:
        text = _("The connection “%(name)s” is down. %(error)s")
        yield Finding("bad", text % {"name": connection.name, "error": connection.error})
        return
    for queue in connection.queues:
        place = connection.name, queue.name
        words = {"connection": connection.name, "queue": queue.name, "wait": formats.duration(queue.oldest_wait)}
        if has_jobs(queue) and not queue.workers:
            yield Finding("bad", _("“%(queue)s” on %(connection)s has jobs and no worker.") % words, place)
        elif queue.paused:
            yield Finding("warn", _("“%(queue)s” on %(connection)s is paused.") % words, place)
        elif _is_behind(queue):
            yield Finding("warn", _("A job in “%(queue)s” on %(connection)s has waited %(wait)s.") % words, place)
