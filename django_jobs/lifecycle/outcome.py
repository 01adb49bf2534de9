"""How a run ended (Outcome), and how a job's record ends (End)."""

from enum import StrEnum
from typing import NamedTuple


class End(NamedTuple):
    """What finish() writes to a job's record."""

    id: str
    state: int
    text: str = ""  # The encoded result of a success, or why the job did not succeed.
    announces: bool = False  # finish() sends job_discarded, because no worker has the job.


class Ending(StrEnum):
    SUCCEEDED = "done"
    RETRYING = "retrying"
    RELEASED = "released"
    FAILED = "failed"
    DISCARDED = "discarded"
    EXPIRED = "expired"
    BLOCKED = "parked"  # The job waits in its record, outside the queue.
    POSTPONED = "postponed"  # The job could not start, and spends no try.
    INTERRUPTED = "interrupted"


_FINAL = frozenset({Ending.SUCCEEDED, Ending.FAILED, Ending.DISCARDED, Ending.EXPIRED, Ending.BLOCKED})


class Outcome(NamedTuple):
    """What becomes of a message that a worker has claimed."""

    ending: Ending
    detail: str = ""  # The worker prints this, so it never holds an argument or an error's message.
    body: str | None = None  # A new envelope for a job that goes back to its queue. None keeps the old one.
    delay: float = 0.0
    end: End | None = None  # This must be written to the job's record before the message is acknowledged.

    @property
    def is_final(self) -> bool:
        """Whether the message leaves the queue."""
        return self.ending in _FINAL


def discarded(job_id: str, state: int, reason: str) -> Outcome:
    """Return the outcome of a job that ends as skipped or cancelled."""
    return Outcome(Ending.DISCARDED, reason, end=End(job_id, state, reason))


SUCCESS = Outcome(Ending.SUCCEEDED)
ALREADY_ENDED = Outcome(Ending.DISCARDED, "it has ended already")
STALE = Outcome(Ending.DISCARDED, "this message is out of date")

# Seconds that a job is postponed for when its record cannot be read or written.
STORE_RETRY_DELAY = 2
