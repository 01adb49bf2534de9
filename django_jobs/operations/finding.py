"""Finds a job by its id, wherever it is: in a record, among the failed jobs, in a queue or in the outbox."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from django_jobs.core import envelope
from django_jobs.db.access import translate_errors
from django_jobs.drivers.base import Driver, Waiting
from django_jobs.exceptions import JobsError, StoreUnavailable
from django_jobs.lifecycle.states import SENT, State
from django_jobs.models import FailedJob, JobRecord
from django_jobs.operations.queues import outbox_of, queued_connections, stores_of
from django_jobs.operations.waiting import removed_connections

EVERYTHING = 2**31 - 1
JOB_ID = re.compile(r"\w{1,64}", re.ASCII)


class JobNotFound(JobsError):
    """`gaps` names the places that could not be searched completely."""

    def __init__(self, job_id: str, gaps: list[str]) -> None:
        super().__init__(" ".join([f"No job with the id {job_id[:80]!r} was found.", *gaps]))
        self.gaps = gaps


@dataclass
class FoundJob:
    id: str
    name: str
    connection: str
    queue: str
    state: str  # A record's state in lower case. A queued job may also be "delayed", "reserved" or in the "outbox".
    body: str = ""  # The envelope. It is blank if the job has ended and nothing keeps it.
    record: JobRecord | None = None
    failed: FailedJob | None = None
    message: Waiting | None = None
    store: Driver | None = None  # The queue's store or its outbox, whichever has the message.


@dataclass
class QueueScan:
    """Reads the messages of every store, and notes what it could not read."""

    depth: int
    gaps: list[str] = field(default_factory=list)

    def jobs(self, id_prefix: str = "", connection: str = "", queue: str = "") -> Iterator[FoundJob]:
        for store in _stores(connection):
            try:
                yield from self._in_store(store, id_prefix, queue)
            except StoreUnavailable:
                self.gaps.append(f"The connection {store.name!r} is down, so its queues were not searched.")

    def _in_store(self, store: Driver, id_prefix: str, only: str) -> Iterator[FoundJob]:
        is_outbox = store.name in queued_connections() and store is outbox_of(store.name)
        for queue, stats in store.stats_many([only] if only else store.queues(), self.depth).items():
            if not any(stats):
                continue
            if not store.abilities.shows_messages:
                self.gaps.append(f"The broker of {store.name!r} cannot list all the jobs in the queue {queue!r}.")
            elif max(stats) > self.depth:
                self.gaps.append(f"Only the first {self.depth:,} jobs in the queue {queue!r} were searched.")
            for message in store.scan(queue, self.depth, id_prefix and f'"id":"{id_prefix}'):
                job_id, name = envelope.identify(message.body)
                if job_id.startswith(id_prefix):
                    state = _state_of(message, is_outbox=is_outbox)
                    yield FoundJob(job_id, name, store.name, queue, state, message.body, message=message, store=store)


def find_job(job_id: str, depth: int = EVERYTHING) -> FoundJob:
    """Return the job, or raise JobNotFound. No store indexes its messages by id, so `depth` limits that search."""
    job_id = job_id.strip()
    if not JOB_ID.fullmatch(job_id):
        raise JobNotFound(job_id, [])
    known = _in_database(job_id)
    if known and not (known.record and known.record.state in SENT):
        return known
    scan = QueueScan(depth)
    place = (known.connection, known.queue) if known else ()
    if found := next((job for job in scan.jobs(job_id, *place) if job.id == job_id), None):
        if known:
            found.record = known.record
            found.state = "running" if known.state == "running" else found.state
        return found
    # The job may have ended while the queues were read.
    if found := _in_database(job_id):
        return found
    raise JobNotFound(job_id, scan.gaps)


def of_record(record: JobRecord) -> FoundJob:
    state = State(record.state).name.lower()
    body = record.envelope or record.copy or ""
    return FoundJob(record.id, record.name, record.connection, record.queue, state, body, record)


def of_failure(failed: FailedJob, record: JobRecord | None = None) -> FoundJob:
    place = failed.connection, failed.queue
    return FoundJob(failed.job_id, failed.name, *place, "failed", failed.envelope, record, failed)


def _in_database(job_id: str) -> FoundJob | None:
    with translate_errors():
        record = JobRecord.objects.filter(id=job_id).exclude(connection="").first()
        failed = FailedJob.objects.filter(job_id=job_id).first()
    if failed:
        return of_failure(failed, record)
    return of_record(record) if record else None


def _stores(only: str) -> Iterator[Driver]:
    for connection in queued_connections():
        if only in ("", connection):
            yield from stores_of(connection)
    yield from (store for connection, store in removed_connections().items() if only in ("", connection))


def _state_of(message: Waiting, *, is_outbox: bool) -> str:
    if message.due_in and not message.is_reserved:
        return "delayed"
    if is_outbox:
        return "outbox"
    return "reserved" if message.is_reserved else "queued"
