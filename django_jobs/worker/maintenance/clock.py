"""Repairs delays, leases and heartbeats after the database's clock was set back.

They are stored as times on that clock, so each would last longer by the size of the step. Every repair only shortens
a wait to its full length from now. So it is safe to repeat, and any number of workers may do it at once.
"""

import logging
from functools import partial
from time import monotonic

from django.db.models import BigIntegerField, Case, F, Max, QuerySet, When

from django_jobs.conf import get_settings
from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.models import QueuedJob, Worker
from django_jobs.models.paging import PAGE, pages

logger = logging.getLogger("django_jobs.worker")

SMALLEST_STEP = 2  # Seconds.
_RECENT_ROWS = 10_000


class ClockWatch:
    def __init__(self) -> None:
        self._lead: float | None = None  # The least by which the database's clock was ahead of time.monotonic().
        self._needs_repair = False

    def check(self) -> bool:
        """Return True if there is more to repair."""
        with translate_errors() as dialect:
            asked_at, now, answered_at = monotonic(), dialect.read_clock() / 1000, monotonic()
            if _has_future_times() if self._lead is None else now - asked_at < self._lead - SMALLEST_STEP:
                logger.warning("The database's clock was set back. Delays and leases from before that start again.")
                self._needs_repair = True
            self._lead = now - answered_at
            self._needs_repair = self._needs_repair and _repair_some()
        return self._needs_repair


def _has_future_times() -> bool:
    """Look for signs of a step from before this worker started."""
    newest = QueuedJob.objects.aggregate(id=Max("id"))["id"] or 0
    return _delayed_in_the_future().filter(id__gt=newest - _RECENT_ROWS).exists() or any(
        "lease" in details and left > (details["lease"] + SMALLEST_STEP) * 1000
        for details, left in Worker.objects.values_list("details", F("alive_until") - store_now())
    )


def _delayed_in_the_future() -> QuerySet[QueuedJob]:
    return QueuedJob.objects.filter(due_at__gt=store_now(SMALLEST_STEP) + F("delay"))


def _repair_some() -> bool:
    lease, states = get_settings().lease, QueuedJob.State
    workers = Worker.objects.filter(alive_until__gt=store_now(lease + SMALLEST_STEP))
    transact(partial(workers.update, alive_until=store_now(lease)))
    leased = QueuedJob.objects.filter(
        state__in=(states.RESERVED, states.OVERDUE), until__gt=store_now(lease + SMALLEST_STEP)
    )
    due_at = store_now() + F("delay")
    # `until` comes first, since MySQL would compute it from the new due_at.
    restarted = When(state=states.DELAYED, then=F("until") - F("due_at") + due_at)
    until = Case(restarted, default=F("until"), output_field=BigIntegerField())
    more_leases = _update_some(leased, until=store_now(lease))
    return _update_some(_delayed_in_the_future(), until=until, due_at=due_at) or more_leases


def _update_some(rows: QuerySet[QueuedJob], **changes: object) -> bool:
    """Return True if more rows may be left. Updates by id, since on MySQL an update locks every row that it scans."""
    ids = list(rows.values_list("id", flat=True)[: 20 * PAGE])
    for page in pages(ids):
        transact(partial(rows.filter(id__in=page).update, **changes))
    return len(ids) == 20 * PAGE
