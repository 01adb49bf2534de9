"""The recent starts of a rate limit's key.

Each start is a spent hold, numbered in `rank` and expiring at `until`. A job may start once the start `size` numbers
before it has expired. So a check reads two rows, however large the limit is.
"""

from django.db.models import F

from django_jobs.db.access import get_dialect
from django_jobs.db.sql import query
from django_jobs.features.limits import holds
from django_jobs.features.limits.holds import SPENT
from django_jobs.models import Hold

_STARTS = f"SELECT hold.rank, until FROM {holds.TABLE} hold WHERE hold.key = %s AND state = {SPENT}"


class RateWindow:
    """Build it with the key locked."""

    def __init__(self, key: str, size: int, period: int) -> None:
        self._key, self._size, self._period = key, size, period
        self._now = get_dialect().read_clock()
        self._next_number = 1
        for latest in query(f"{_STARTS} ORDER BY hold.rank DESC LIMIT 1", key):
            self._next_number = latest.rank + 1
            # A start cannot be in the future, so the clock was set back. The starts move back with it.
            if (excess := (latest.until or 0) - period - self._now) > 0:
                starts = Hold.objects.filter(key=key, state=SPENT)
                starts.update(until=F("until") - excess, look_at=F("look_at") - excess)

    def waits(self, skipped: int, count: int) -> list[float]:
        """Return the seconds until each of `count` jobs may start, if `skipped` other jobs start before them."""
        first = self._next_number + skipped - self._size
        rows = query(f"{_STARTS} AND hold.rank >= %s AND hold.rank < %s", self._key, first, first + count)
        expiries = {row.rank: row.until or 0 for row in rows}
        return [max(0, expiries.get(first + offset, 0) - self._now) / 1000 for offset in range(count)]

    def add_start(self, hold: Hold) -> None:
        hold.rank, self._next_number = self._next_number, self._next_number + 1
        hold.until = hold.look_at = self._now + self._period
        holds.insert([hold])
