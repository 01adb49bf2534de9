"""Lets a worker keep the job that another job's success has queued, such as the next link of a chain.

A kept job gets no message of its own. It runs under the lease of the message that the worker already has, which saves
a push, a claim and an acknowledgement. If the worker dies, that message comes back with the old envelope. The old job's
record then names its successor, and finish_all() sends that job.
"""

from collections.abc import Sequence
from typing import NamedTuple

from django_jobs.core import envelope
from django_jobs.dispatching.pending import PendingJob
from django_jobs.lifecycle import records, starting
from django_jobs.lifecycle.features import header_problem
from django_jobs.lifecycle.outcome import End, Outcome
from django_jobs.lifecycle.resending import resend
from django_jobs.lifecycle.states import SENT
from django_jobs.lifecycle.transitions import finish, keeper


class Place(NamedTuple):
    """Where a message is. A job can borrow only a message that is where its own would be."""

    connection: str
    queue: str
    priority: int


class Kept(NamedTuple):
    id: str
    body: str
    veto: Outcome | None  # The job has started, unless it has a veto.


def finish_and_keep(end: End, place: Place, worker: str, lender_id: str) -> Kept | None:
    """Finish a job, and start one of the jobs that this queues. Call it in a transaction.

    `lender_id` is the job whose envelope the store has for this message. Its record is not pruned while it is needed.
    """
    taken: list[PendingJob] = []

    def keep(pending: PendingJob) -> bool:
        if not taken and _can_keep(pending, place):
            taken.append(pending)
            return True
        return False

    previous = keeper.set(keep)
    try:
        finish_all([end])
    finally:
        keeper.reset(previous)
    if not taken:
        return None
    job_id, body = taken[0].id, taken[0].message.body
    records.update(sorted({end.id, lender_id}), successor_id=job_id)
    if not starting.records_start(taken[0].headers):
        return Kept(job_id, body, None)
    return Kept(job_id, body, starting.start(envelope.loads(body), [], worker, lambda: False)[job_id])


def _can_keep(pending: PendingJob, place: Place) -> bool:
    queue, body, priority, delay = pending.message
    if delay or (pending.connection, queue, priority) != place or not pending.headers:
        return False
    # An isolated job needs an executor to itself. A retried one may have to wait before it starts.
    return not (body.startswith(envelope.ISOLATED_HEAD) or pending.is_retry or header_problem(pending.headers))


def finish_all(ends: Sequence[End]) -> None:
    """Finish a worker's jobs. If one had ended already, the worker that ended it may have died with its successor."""
    repeated = {end.id for end in ends} - finish(ends)
    while repeated:
        successors = {record.successor_id for record in records.read(repeated) if record.successor_id}
        locked = records.lock(successors, with_envelope=True)
        resend([record for record in locked if record.state in SENT])
        repeated = {record.id for record in locked if record.state not in SENT}
