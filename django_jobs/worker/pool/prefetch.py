from collections.abc import Iterable

from django_jobs.worker.ipc.status_table import LARGEST_BATCH

# A worker thread gets this much work at once, and as much again is claimed ahead for it.
BATCH_SECONDS = 0.020
_MEMORY = 16  # The past weighs as much as this many jobs.


class PrefetchSize:
    """How many jobs make a batch, judged from how long they have been taking."""

    def __init__(self) -> None:
        self._mean = 0.0
        self._seen = 0
        self.batch_size = 1
        self.ahead = 0  # For each busy worker thread. Nothing, when jobs are slow.

    def record(self, count: int, seconds: float) -> None:
        past = min(self._seen, _MEMORY)
        self._mean = (self._mean * past + seconds) / (past + count)
        self._seen += count
        # Never more than have been seen: one quick job says little about the next five hundred.
        self.ahead = min(int(BATCH_SECONDS / self._mean), self._seen, 2 * LARGEST_BATCH)
        self.batch_size = max(1, min(self.ahead, LARGEST_BATCH))

    def soon_free(self, busy_for: Iterable[float]) -> int:
        """Estimate how many busy threads are about to finish. Threads that are overdue do not count."""
        if not self._seen or self.ahead:
            return 0
        return int(sum(seconds < 2 * self._mean for seconds in busy_for) * BATCH_SECONDS / self._mean)
