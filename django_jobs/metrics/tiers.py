"""The sizes of the time buckets, and how long each size is kept."""

from typing import NamedTuple

_HOUR = 3600
_DAY = 24 * _HOUR


class Tier(NamedTuple):
    seconds: int
    kept_for: int  # Seconds after the bucket ends. For TOTAL, seconds after its last change.

    def start(self, at: int) -> int:
        """Return the start of the bucket that contains this time."""
        return at - at % (self.seconds * 1000) if self.seconds else 0


TOTAL = Tier(0, 30 * _DAY)
LAST_MINUTE = Tier(5, 60)
QUEUE_TIERS = {"hour": Tier(60, _HOUR), "day": Tier(900, _DAY), "week": Tier(_HOUR, 7 * _DAY)}
# These buckets are larger, because they are summed and never charted, and job types far outnumber queues.
JOB_TIERS = {"hour": Tier(300, _HOUR), "day": Tier(2 * _HOUR, _DAY), "week": Tier(12 * _HOUR, 7 * _DAY)}
