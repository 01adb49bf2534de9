"""Memory that the supervisor shares with its executors.

The supervisor reads from it which jobs have started and succeeded. That saves a message for each job, and still works
when the executor is stuck or dead. Times come from time.monotonic(), which all processes on a host share.
"""

import math
import mmap
import os
import tempfile
from multiprocessing.sharedctypes import RawArray
from typing import IO, Any

from django_jobs.worker.config import CAN_FORK_SAFELY, WorkerConfig

LARGEST_ASSIGNMENT = 500

# Each worker thread has a header. The supervisor writes these fields:
START_BY = 0  # After this time, no more jobs of the assignment may start.
LEASED_UNTIL = 1  # Until this time, this worker certainly holds the assignment's leases.
STOPPING = 2
DATABASE_HEALTH = 3
MAY_KEEP = 7  # No other job waits, so the thread may finish its job's record and keep the job that comes next.
# The executor writes these, in answer to an order to interrupt:
RESPONDED = 4  # The executor has received the order, so it is not frozen.
AT_LOCK = 5  # The job is waiting for a lock that another job may have leaked.
STARTED_AHEAD = 6  # The executor sets this before it records the starts of jobs that it has not reached yet.
TIMEOUT_GRACE = 8  # The executor sets this to the running job's timeout_grace.
_HEADER = 9

# Then comes one cell for each job, which the executor writes. It is UNSTARTED, or the negative of a running job's
# deadline, or the seconds that the job took to succeed.
UNSTARTED = 0.0
NO_DEADLINE = -math.inf
PREPARING = -(2.0**60)  # The job's timeout has not begun, because the executor is still reading its record.
TO_BE_RECORDED = 2.0**28  # Added to the seconds of a success that is not in the job's record yet.


def anonymous_file() -> IO[bytes]:
    """Return a file with no name. On Linux it is in memory, and needs neither /dev/shm nor /tmp."""
    return open(os.memfd_create("django-jobs"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class StatusTable:
    def __init__(self, config: WorkerConfig, file: IO[bytes] | None = None) -> None:
        """A clean fork server passes the supervisor's `file`, to map the same memory."""
        self._threads = config.threads
        length = config.max_executors * config.threads * (_HEADER + LARGEST_ASSIGNMENT)
        if CAN_FORK_SAFELY:
            self.file = file or anonymous_file()
            self.file.truncate(8 * length)
            self._memory: Any = memoryview(mmap.mmap(self.file.fileno(), 8 * length)).cast("d")
        else:
            self._memory = RawArray("d", length)  # multiprocessing can pass this to a process that it spawns.

    def close(self) -> None:
        if CAN_FORK_SAFELY:
            self.file.close()

    def set_database_health(self, health: int) -> None:
        for start in range(0, len(self._memory), _HEADER + LARGEST_ASSIGNMENT):
            self._memory[start + DATABASE_HEALTH] = health

    def thread(self, process_index: int, thread_index: int) -> tuple[Any, Any]:
        """Return a worker thread's header and its cells."""
        start = (process_index * self._threads + thread_index) * (_HEADER + LARGEST_ASSIGNMENT)
        numbers = memoryview(self._memory).cast("B").cast("d")
        return numbers[start : start + _HEADER], numbers[start + _HEADER : start + _HEADER + LARGEST_ASSIGNMENT]
