from collections.abc import Iterable

from django_jobs.worker.ipc.status_table import LARGEST_ASSIGNMENT

# A worker thread gets this much work at once, and the same amount is prefetched for it.
ASSIGNMENT_SECONDS = 0.020
_WEIGHT_OF_PAST = 16  # In the mean run time, all earlier jobs count as this many.


class PrefetchSize:
    """Decides how many jobs to assign to a thread at once, from their recent run times."""

    def __init__(self) -> None:
        self._mean = 0.0
        self._seen = 0
        self.size = 1
        self.ahead = 0  # How many jobs to prefetch for each busy thread. It is 0 when jobs are slow.

    def record(self, count: int, seconds: float) -> None:
        past = min(self._seen, _WEIGHT_OF_PAST)
        self._mean = (self._mean * past + seconds) / (past + count)
        self._seen += count
        # Prefetch no more jobs than have run so far, because one quick job says little about the next ones.
        self.ahead = min(int(ASSIGNMENT_SECONDS / self._mean), self._seen, 2 * LARGEST_ASSIGNMENT)
        self.size = max(1, min(self.ahead, LARGEST_ASSIGNMENT))

    def soon_free(self, busy_for: Iterable[float]) -> int:
        """Estimate how many busy threads are about to finish. Threads that are overdue do not count."""
        if not self._seen or self.ahead:
            return 0
        return int(sum(seconds < 2 * self._mean for seconds in busy_for) * ASSIGNMENT_SECONDS / self._mean)
