"""Memory that the supervisor shares with its executors.

It tells the supervisor which jobs have started and succeeded at no cost to the executor, and it stays readable
when the executor is stuck or dead. Times are time.monotonic(), which all processes on a host share.
"""

import math
from multiprocessing.sharedctypes import RawArray
from typing import Any

from django_jobs.worker.config import WorkerConfig

LARGEST_BATCH = 500

# A worker thread's header. The supervisor writes all but the last.
START_BY = 0  # After this time, no more of the batch may start.
LEASED_UNTIL = 1  # Until this time, the batch is certainly ours.
STOPPING = 2
DATABASE_HEALTH = 3
HEARD = 4  # The executor has seen the latest order to interrupt, so it is not frozen.
_HEADER = 5

# Then one cell a job, written by the executor: UNSTARTED, minus its deadline, or the seconds it took to succeed.
UNSTARTED = 0.0
NO_DEADLINE = -math.inf
PREPARING = -(2.0**60)  # In a brief step before its own time begins, such as a look at its record.
TO_BE_RECORDED = 2.0**28  # Added to the seconds of a success that is not in the job's record yet.


class StatusTable:
    def __init__(self, config: WorkerConfig) -> None:
        self._threads = config.threads
        self._memory: Any = RawArray("d", config.max_executors * config.threads * (_HEADER + LARGEST_BATCH))

    def set_database_health(self, health: int) -> None:
        for start in range(0, len(self._memory), _HEADER + LARGEST_BATCH):
            self._memory[start + DATABASE_HEALTH] = health

    def thread(self, process_index: int, thread_index: int) -> tuple[Any, Any]:
        """A worker thread's header and its cells."""
        start = (process_index * self._threads + thread_index) * (_HEADER + LARGEST_BATCH)
        numbers = memoryview(self._memory).cast("B").cast("d")
        return numbers[start : start + _HEADER], numbers[start + _HEADER : start + _HEADER + LARGEST_BATCH]
