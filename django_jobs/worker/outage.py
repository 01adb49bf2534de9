import logging
import time

from django_jobs.exceptions import JobsError

logger = logging.getLogger("django_jobs.worker")

_LONGEST_PAUSE = 1.0
_REMINDER_EVERY = 60


class Outage:
    """Logs when an activity starts to fail, once a minute while it fails, and when it works again."""

    def __init__(self, activity: str) -> None:
        self.activity = activity
        self.since: float | None = None
        self._logged_at = 0.0

    @property
    def length(self) -> float:
        return 0.0 if self.since is None else time.monotonic() - self.since

    def failed(self, error: Exception) -> float:
        """Record a failure. Return the seconds to pause before the next try."""
        now = time.monotonic()
        if self.since is None or now - self._logged_at > _REMINDER_EVERY:
            self._logged_at = now
            is_expected = isinstance(error, JobsError)
            logger.error("Cannot %s, and will keep trying. %s", self.activity, error, exc_info=not is_expected)
        self.since = self.since or now
        return min(_LONGEST_PAUSE, 0.02 + (now - self.since) / 2)

    def ended(self) -> None:
        if self.since is not None:
            logger.warning("Can %s again, after %.1f s.", self.activity, time.monotonic() - self.since)
            self.since = None
