"""What the supervisor and its executors say to each other."""

from enum import Enum
from typing import NamedTuple

from django_jobs.execution.history import History
from django_jobs.lifecycle.outcome import Outcome


class Reason(Enum):
    TIMEOUT = "The job ran past its timeout."
    SHUTDOWN = "The worker had to stop."
    CANCELLED = "It was cancelled."
    LEASE_LOST = "Its lease passed to another worker."


class Interrupt(NamedTuple):
    """To an executor. The batch and position keep a late order from hitting the next job."""

    thread_index: int
    batch: int
    position: int
    reason: Reason


# To a worker thread: the batch's number, its queues and bodies, and the history of an isolated job. None ends it.
Assignment = tuple[int, list[str], list[str], History | None]


class Report(NamedTuple):
    """From a worker thread, for a job that did anything but succeed."""

    position: int
    outcome: Outcome
    seconds: float


class Idle(NamedTuple):
    """From a worker thread, at its start and after each batch."""

    is_spent: bool = False  # The process should make way for a fresh one.
    is_tainted: bool = False  # A job was cut short in it, and may have left locks or processes behind.
