"""The values that the statements on the queue's table take and return."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from django_jobs.core.envelope import FAIR_KEY_LENGTH, MAX_PRIORITY
from django_jobs.models import QueuedJob

READY, DELAYED, RESERVED, OVERDUE, SENDING = map(int, QueuedJob.State)
UNTIL_WHEN_READY = "COALESCE(fair_key, 0)"
KEYS_PER_RANK: int = 16**FAIR_KEY_LENGTH


def lowest_key(rank: int) -> int:
    """Return the number that a fairness key is added to, in a row's `fair_key`. The sum is always negative."""
    return (rank - MAX_PRIORITY - 1) * KEYS_PER_RANK


def rank_of_key(key: int) -> int:
    return key // KEYS_PER_RANK + MAX_PRIORITY + 1


class ClaimedRow(NamedTuple):
    """The fields are in the order that sorts a claim."""

    position: int  # The position of its queue in the request.
    rank: int  # The negated priority.
    id: int
    starts: int | None
    due_in: int  # Milliseconds.
    envelope: str


class Receipt(NamedTuple):
    token: int  # Identifies the claim. A row has it for as long as that claim's reservation lasts.
    row: ClaimedRow


class NewRows(NamedTuple):
    """Rows that differ only in their envelopes."""

    queue: str
    state: int
    rank: int
    ends_in: int  # Milliseconds until the state ends.
    due_in: int
    envelopes: list[str]
    token: int | None = None  # Set if the rows are written already reserved.
    fair_key: int | None = None

    @property
    def needs_new_columns(self) -> bool:
        """The first migration has no `delay` or `fair_key`, and a data migration that dispatches may depend on it."""
        return bool(self.due_in or self.fair_key)

    @property
    def until_unless_delayed(self) -> int:
        return 0 if self.state == RESERVED else self.fair_key or 0

    def columns(self, connection: str, now: int, with_new_columns: bool) -> tuple[str | int | None, ...]:
        until = now + self.ends_in if self.state == DELAYED else self.until_unless_delayed
        columns = connection, self.queue, self.state, self.rank, until, self.due_in and now + self.due_in, self.token
        return (*columns, self.due_in, self.fair_key) if with_new_columns else columns


class ClaimRequest(NamedTuple):
    connection: str
    finished: Mapping[int, Sequence[int]]  # Row ids, by the token of their claim.
    queues: Sequence[str]
    limit: int
    token: int
    lease_ms: int
    # Skip the search for delayed rows that are due. A commit callback sets this, because a request is waiting.
    ready_only: bool = False


class Claimed(NamedTuple):
    rows: list[ClaimedRow]  # In the order in which they should run.
    next_due: int | None  # If there are too few rows, the milliseconds until more are due.
    fair_queue: str | None = None  # The claim stopped, because this queue has rows with fairness keys.


class Candidate(NamedTuple):
    """A ready row that this transaction has locked."""

    id: int
    size: int
    key: int  # Its `until`.
