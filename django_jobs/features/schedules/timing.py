"""When a schedule is due. A slot is an instant in milliseconds since the epoch, so no clock change can repeat one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import count, takewhile

from django_jobs import parsing

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNITS = (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000))


def as_slot(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def as_datetime(slot: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=slot)


class Timing(ABC):
    """The run times of a schedule. A subclass raises ValueError if it is given an invalid timing."""

    identity: str  # Workers compare this to tell whether a deploy has changed the timing.

    @property
    @abstractmethod
    def words(self) -> str: ...

    @abstractmethod
    def after(self, start: int) -> Iterator[int]:
        """Yield the slots later than `start`, in order."""

    def next_after(self, start: int) -> int | None:
        return next(self.after(start), None)

    def between(self, start: int, end: int) -> Iterator[int]:
        return takewhile(lambda slot: slot <= end, self.after(start))

    def latest(self, start: int, end: int) -> int | None:
        """Return the last slot after `start`, up to `end`. Search from the end, since the gap may be years long."""
        reach = 1000
        while (slot := max(self.between(max(start, end - reach), end), default=None)) is None and end - reach > start:
            reach *= 4
        return slot


class Interval(Timing):
    """A fixed interval. It is counted from the epoch, so every worker computes the same slots."""

    def __init__(self, every: object) -> None:
        try:
            self.length = round(parsing.seconds(every) * 1000)
        except ValueError:
            self.length = 0
        if self.length < 1000:
            raise ValueError(f"every must be a number of seconds or a timedelta, of 1 second or more, not {every!r}.")
        self.identity = str(self.length)

    @property
    def words(self) -> str:
        unit, size = next((each for each in _UNITS if not self.length % each[1]), _UNITS[-1])
        return f"Every {unit}" if self.length == size else f"Every {self.length / size:.12g} {unit}s"

    def after(self, start: int) -> Iterator[int]:
        return count(start - start % self.length + self.length, self.length)


class Cron(Timing):
    def __init__(self, line: object, zone: tzinfo) -> None:
        from cronsim import CronSim, CronSimError

        fields = _SHORTHANDS.get(str(line).strip().lower(), str(line)).upper().split()
        # A sixth field for seconds is refused, because some crons put it first and others last.
        if len(fields) != 5:
            raise ValueError(
                f"cron={line!r} must have five fields (minute, hour, day of month, month, day of week), "
                f"or be one of {', '.join(_SHORTHANDS)}. For seconds, use every=."
            )
        fields[-1] = re.sub("(?i)(?<!SUN)-SUN", "-7", fields[-1])  # As the end of a range, Sunday is day 7.
        self._line, self._zone = " ".join("*" if field == "?" else field for field in fields), zone
        self._simulate = CronSim
        self.identity = f"{self._line} {zone}"
        # The stored schedules that share a timing ask for the same slots, and cronsim parses the line each time.
        self._next_after = lru_cache(maxsize=4)(super().next_after)
        try:
            CronSim(self._line, _EPOCH)
        except CronSimError as error:
            raise ValueError(
                f"cron={line!r} is not a cron line: {error}. For example, '0 9 * * *' runs every day at 09:00."
            ) from None

    def next_after(self, start: int) -> int | None:
        return self._next_after(start)

    @property
    def words(self) -> str:
        return f"{self._simulate(self._line, _EPOCH).explain()} ({self._zone})"

    def after(self, start: int) -> Iterator[int]:
        for moment in self._simulate(self._line, as_datetime(start).astimezone(self._zone)):
            # Around a daylight saving change, cronsim can return a past time, or the same time twice.
            if (slot := as_slot(moment)) > start:
                yield (start := slot)
