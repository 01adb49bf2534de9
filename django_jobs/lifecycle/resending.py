"""Sends a job again when its broker has lost its message. The record keeps the envelope for this.

A record's seen_at is the last time at which its message was known to exist: when it was due, or when a worker last
reported that it had it. worker/maintenance/lost_messages.py decides which messages are lost.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from django.db.models import QuerySet

from django_jobs.core import envelope, expiry
from django_jobs.db.access import transact, translate_errors
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle import records
from django_jobs.lifecycle.records import FromNow, Record
from django_jobs.lifecycle.states import SENT
from django_jobs.lifecycle.transitions import from_text, send_queued
from django_jobs.models import JobRecord

_PAGE = 200


def mark_seen(ids: Collection[str]) -> None:
    """Record that a worker has these jobs' messages. Jobs without a record are ignored."""

    def write() -> None:
        locked = records.lock(recorded, skip_locked=True)
        records.update([record.id for record in locked if record.state in SENT], seen_at=FromNow())

    with translate_errors():
        recorded = [record.id for record in records.read(ids)]
    if recorded:
        transact(write)


def _unseen_since(connection: str, time: int) -> QuerySet[JobRecord]:
    return JobRecord.objects.filter(connection=connection, seen_at__lt=time, state__in=SENT).exclude(envelope="")


def queues_with_jobs_unseen_since(connection: str, queues: Collection[str], time: int) -> Iterator[str]:
    """Each query stops at its first row, because a queue may have a million of them."""
    left = set(queues)
    unseen = _unseen_since(connection, time).values_list("queue", flat=True)
    while left and (found := list(unseen.filter(queue__in=left)[:1])):
        left.remove(found[0])
        yield found[0]


def queues_with_sent_jobs(connection: str) -> list[str]:
    unseen = _unseen_since(connection, envelope.timestamp())
    return list(unseen.order_by().values_list("queue", flat=True).distinct())


def resend_some(connection: str, queue: str, unseen_since: int) -> int:
    """Send a page of jobs again, and count them. If an old message does arrive after all, it is stale."""

    def resend_page() -> int:
        lost = _unseen_since(connection, unseen_since).filter(queue=queue).order_by("seen_at")
        ids = list(lost.select_for_update(skip_locked=True).values_list("id", flat=True)[:_PAGE])
        by_id = {record.id: record for record in records.read(ids, with_envelope=True)}
        resend([by_id[job_id] for job_id in ids])
        return len(ids)

    return transact(resend_page)


def resend(lost: Sequence[Record]) -> None:
    """Send jobs again. Lock their records first, with their envelopes."""
    generations = {record.id: record.generation + 1 for record in lost}
    bodies = {record.id: _of_generation(record.envelope, generations[record.id]) for record in lost}
    records.update(list(bodies), round=generations, envelope=bodies, seen_at=FromNow())
    send_queued([from_text(record.id, record.connection, record.queue, bodies[record.id]) for record in lost])


def _of_generation(body: str, generation: int) -> str:
    with suppress(UnreadableEnvelope):
        stored = envelope.loads(body)
        stored["round"] = generation
        if "expires" in stored:  # The new due time must not give the job longer.
            stored["expires"] = {"at": expiry.deadline(stored)}
        envelope.make_due_now(stored)
        return envelope.dumps(stored)
    return body
