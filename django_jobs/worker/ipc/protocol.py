"""The messages that the supervisor and its executors send to each other."""

from enum import Enum
from typing import NamedTuple

from django_jobs.execution.history import History
from django_jobs.lifecycle.outcome import Outcome


class Reason(Enum):
    TIMEOUT = "The job ran past its timeout."
    SHUTDOWN = "The worker had to stop."
    CANCELLED = "The job was cancelled."
    LEASE_LOST = "The job's lease passed to another worker."


class Interrupt(NamedTuple):
    """Tells an executor to stop a job. It names the job exactly, so that a late order cannot stop the next one."""

    thread_index: int
    assignment: int
    position: int
    reason: Reason


# The jobs that a worker thread gets at once: the assignment's number, the queues and bodies of its messages, and the
# history of an isolated job. Sending None instead ends the thread.
Assignment = tuple[int, list[str], list[str], History | None]


class Report(NamedTuple):
    """A worker thread sends this for each outcome, except a success that has no result."""

    position: int
    outcome: Outcome
    seconds: float
    kept: str | None = None  # The envelope of a job that borrows this job's message, and joins the batch.


class Finishing(NamedTuple):
    """From a worker thread that is about to finish a job's record. The report applies if the executor dies."""

    report: Report


class Idle(NamedTuple):
    """A worker thread sends this when it starts, and after each assignment."""

    must_be_replaced: bool = False  # The process is too large, or a job has damaged it.
    had_interruption: bool = False  # A job was interrupted, and may have left locks or processes behind.
