"""Sends failed jobs back to their queues."""

from collections.abc import Callable, Iterator
from functools import partial

from django.db.models import Max, QuerySet
from django.db.models.functions import Length

from django_jobs.core import envelope
from django_jobs.db.access import transact, translate_errors
from django_jobs.dispatching.features import PendingJob
from django_jobs.dispatching.records import conclude, reopen, reopened, requeue, send_queued
from django_jobs.drivers.base import CLAIM_BYTES, Outgoing
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.models import FailedJob
from django_jobs.models.paging import PAGE


def retry_failed(failed: QuerySet[FailedJob], progress: Callable[[int], object] | None = None) -> int:
    """Requeue these failed jobs with fresh tries, and count those that no one else took first."""
    retried = 0
    for ids in chunks_of(failed):
        retried += transact(partial(_requeue, ids), urgent=True)
        if progress:
            progress(len(ids))
    return retried


def chunks_of(failed: QuerySet[FailedJob]) -> Iterator[list[int]]:
    """Their ids, oldest first. Jobs that fail meanwhile are left out, so the walk ends."""
    with translate_errors():
        newest = FailedJob.objects.aggregate(newest=Max("id"))["newest"] or 0
    last = 0
    rows = failed.filter(id__lte=newest).order_by("id").values_list("id", Length("envelope"))
    while page := list(rows.filter(id__gt=last)[:PAGE]):
        ids: list[int] = []
        room = CLAIM_BYTES
        for last, size in page:
            ids.append(last)
            if (room := room - size) <= 0:
                break
        yield ids


def _requeue(ids: list[int]) -> int:
    # Whoever locks a row first deletes it, in the transaction that queues its job.
    rows = FailedJob.objects.filter(id__in=ids).order_by("id").select_for_update()
    pending_jobs = [_afresh(*row) for row in rows.values_list("job_id", "connection", "queue", "envelope")]
    FailedJob.objects.filter(id__in=ids).delete()
    reopen([pending.id for pending in pending_jobs])
    send_queued([pending for pending in pending_jobs if not pending.headers])
    conclude(requeue([pending for pending in pending_jobs if pending.headers]))
    return len(pending_jobs)


def _afresh(job_id: str, connection: str, queue: str, body: str) -> PendingJob:
    """The job with its tries, crashes and deadline reset. It keeps its errors."""
    try:
        stored = envelope.loads(body)
    except UnreadableEnvelope:
        # It goes back as it is, since the workers may have been upgraded.
        return PendingJob(job_id, "", connection, Outgoing(queue, body), {})
    for key in ("failures", "releases", "crashes", "waited_for_code", "outage", "verdict", "due_again"):
        stored.pop(key, None)  # type: ignore[misc]
    if "features" in stored:
        stored["retried"] = True
    pending = reopened(job_id, connection, queue, envelope.dumps(stored), delay=0)
    pending.is_retry = True
    return pending
