"""The states of a job's record, and the changes between them that are allowed."""

from django_jobs.models import JobRecord

State = JobRecord.State
PENDING, BLOCKED, QUEUED, RUNNING, SUCCEEDED, FAILED, SKIPPED, CANCELLED = State

# A job in one of these states has a message in a queue or in the outbox, unless it is a follower.
SENT = frozenset({QUEUED, RUNNING})
ENDED = frozenset({SUCCEEDED, FAILED, SKIPPED, CANCELLED})

# A job can end from any state. For example, a worker that lost its lease can finish a job that is blocked by now.
TRANSITIONS: dict[int, frozenset[int]] = {
    PENDING: ENDED | {QUEUED, BLOCKED},  # Its turn in a flow comes. A limit may block it at once.
    BLOCKED: ENDED | {QUEUED, RUNNING},  # A follower starts without a message: see following.py.
    QUEUED: ENDED | {QUEUED, RUNNING, BLOCKED},  # Only tracked and limited jobs record that they are running.
    RUNNING: ENDED | {QUEUED, RUNNING, BLOCKED},  # It is put back, starts again after a crash, or blocks itself.
    FAILED: frozenset({QUEUED}),  # Someone retries it.
    SUCCEEDED: frozenset(),
    SKIPPED: frozenset(),
    CANCELLED: frozenset(),
}
