"""Decides whether a job is to blame when its executor dies. A job is blamed only if nothing else can be the cause."""

from enum import Enum, auto
from typing import NamedTuple

from django_jobs.execution.history import History
from django_jobs.worker.ipc.protocol import Reason


class Evidence(NamedTuple):
    """What the supervisor knows about a job that was running when its executor ended."""

    history: History  # From before this run. If history.was_witnessed, only the job's error handling was running.
    ran_for: float
    death: str | None  # How the executor died, or None if the supervisor killed it.
    stop_reason: Reason | None = None  # Why the supervisor had told this job to stop, if it had.
    was_alone: bool = True  # No other job was running in the executor.
    was_responsive: bool = True  # The executor saw the order to stop, so no thread was holding the GIL.
    may_have_met_leaked_lock: bool = False


class Requeue(Enum):
    """The job goes back to its queue, and this does not count as a try."""

    NORMAL = auto()
    ISOLATED = auto()  # It runs next with no other job in its executor. If the fault repeats, the job is the cause.


def blame(evidence: Evidence) -> History | Requeue:
    """Return how to requeue the job. If it is to blame, return a history, for a new executor to handle the error."""
    history = evidence.history
    if history.was_witnessed and not evidence.was_alone and evidence.stop_reason is None:
        return history  # Another job interrupted its error handling. The earlier fault must still be counted.
    starts = history.unended_starts + bool(history.death)

    if evidence.death is not None:
        if evidence.was_alone:
            return History(starts, death=evidence.death, ran_for=evidence.ran_for)
        return Requeue.ISOLATED

    if evidence.stop_reason is not Reason.TIMEOUT:
        return Requeue.NORMAL  # The kill was for a shutdown, a cancellation, a lost lease or another job.
    if history.was_witnessed:
        return History(starts, death="it hung while the error of its last run was being handled")
    if evidence.may_have_met_leaked_lock or not (evidence.was_alone or evidence.was_responsive):
        return Requeue.ISOLATED
    return History(starts, timed_out=True, ran_for=evidence.ran_for)
