"""Sends failed jobs back to their queues, with fresh tries."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from django.db.models import Max, QuerySet
from django.db.models.functions import Length

from django_jobs.core import envelope
from django_jobs.db.access import transact, translate_errors
from django_jobs.dispatching.pending import PendingJob
from django_jobs.drivers.base import CLAIM_BYTES, Outgoing
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle import records
from django_jobs.lifecycle.features import Feature, by_feature, features_among, header_problem
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import FAILED, QUEUED
from django_jobs.lifecycle.transitions import create, finish, from_text, queue_again, send_queued
from django_jobs.models import FailedJob
from django_jobs.models.paging import PAGE

logger = logging.getLogger("django_jobs.dispatch")


@dataclass
class Retried:
    requeued: int = 0
    refused: Counter[str] = field(default_factory=Counter)  # How many jobs stay failed, by the reason.

    def add(self, other: "Retried") -> None:
        self.requeued += other.requeued
        self.refused += other.refused


def retry_one(failed: FailedJob) -> bool:
    retried = retry_failed(FailedJob.objects.filter(pk=failed.pk))
    for reason in retried.refused:
        logger.warning("The failed job %s was not retried. %s", envelope.printable(failed.job_id), reason)
    return bool(retried.requeued)


def retry_failed(failed: QuerySet[FailedJob], progress: Callable[[int], object] | None = None) -> Retried:
    """A job that someone else retries or deletes first is not counted."""
    retried = Retried()
    for ids in chunks_of(failed):
        retried.add(transact(partial(_retry, ids), urgent=True))
        if progress:
            progress(len(ids))
    return retried


def chunks_of(failed: QuerySet[FailedJob]) -> Iterator[list[int]]:
    """Yield their row ids, oldest first. Jobs that fail meanwhile are left out, so that the loop ends."""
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


def _retry(row_ids: list[int]) -> Retried:
    rows = FailedJob.objects.filter(id__in=row_ids).order_by("id")
    failed = list(rows.select_for_update().only("job_id", "connection", "queue", "envelope"))
    locked = {record.id: record for record in records.lock([row.job_id for row in failed])}
    generations = {job_id: record.generation for job_id, record in locked.items()}
    pending_jobs = [_reset(row, generations) for row in failed]
    substitutes = _substitutes(pending_jobs)
    pending_jobs = [pending for pending in pending_jobs if pending.id not in substitutes]
    refusals = _refusals(pending_jobs)
    pending_jobs = [pending for pending in pending_jobs if pending.id not in refusals]
    rows.exclude(job_id__in=[*refusals, *substitutes]).delete()
    recorded = [pending for pending in pending_jobs if pending.id in locked and locked[pending.id].state == FAILED]
    unrecorded = [pending for pending in pending_jobs if pending.id not in locked]
    reopened = _reopen([locked[pending.id] for pending in recorded])
    bodies = {pending.id: pending.message.body for pending in recorded}
    records.update(list(bodies), envelope=bodies, round=generations)
    send_queued([pending for pending in unrecorded if not pending.headers])
    ends = queue_again(reopened, recorded, recorded)
    finish(ends + create([pending for pending in unrecorded if pending.headers]))
    retried = Retried(len(pending_jobs), Counter(refusals.values()))
    if others := set(substitutes.values()) - {row.job_id for row in failed}:
        retried.add(_retry(list(FailedJob.objects.filter(job_id__in=others).values_list("id", flat=True))))
    return retried


def _reset(failed: FailedJob, generations: dict[str, int]) -> PendingJob:
    """Reset the job's tries, crashes and deadline, and start its next generation. It keeps its errors."""
    job_id, connection, queue, body = failed.job_id, failed.connection, failed.queue, failed.envelope
    try:
        stored = envelope.loads(body)
    except UnreadableEnvelope:
        # It goes back as it is, because the workers may have been upgraded.
        return PendingJob(job_id, "", connection, Outgoing(queue, body), {})
    for key in ("failures", "releases", "crashes", "waited_for_code", "outage", "verdict", "due_again", "round"):
        stored.pop(key, None)  # type: ignore[misc]
    stored.pop("expires", None)  # Whoever retries a job wants it to run.
    if "features" in stored:
        stored["retried"] = True
    if job_id in generations:
        generations[job_id] = stored["round"] = generations[job_id] + 1
    return from_text(job_id, connection, queue, envelope.dumps(stored), delay=0)


def _substitutes(pending_jobs: Sequence[PendingJob]) -> dict[str, str]:
    return {
        job_id: other
        for feature, its in _by_feature(pending_jobs)
        for job_id, other in feature.retried_through(its).items()
    }


def _refusals(pending_jobs: Sequence[PendingJob]) -> dict[str, str]:
    return {
        job_id: why for feature, its in _by_feature(pending_jobs) for job_id, why in feature.before_retry(its).items()
    }


def _by_feature(pending_jobs: Sequence[PendingJob]) -> Iterator[tuple[Feature, list[PendingJob]]]:
    sound = [pending for pending in pending_jobs if not header_problem(pending.headers)]
    for feature in features_among({name for pending in sound for name in pending.headers}):
        yield feature, [pending for pending in sound if feature.name in pending.headers]


def _reopen(failed: Sequence[Record]) -> list[Record]:
    """Undo the ends of these jobs, and of the flows that failed with them. Return the jobs' records as they are now."""
    reopening = failed
    while reopening:
        records.move(reopening, QUEUED, outcome="", prune_at=None, finished_at=None)
        outer = [job_id for feature, its_records in by_feature(reopening) for job_id in feature.on_retry(its_records)]
        reopening = [record for record in records.lock(outer) if record.state == FAILED]
    return [record._replace(state=QUEUED) for record in failed]
