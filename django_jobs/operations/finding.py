"""Finds a job by its id, wherever it is: in a record, among the failed jobs, in a queue, or in the recent history."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from django_jobs.core import envelope
from django_jobs.db.access import translate_errors
from django_jobs.drivers.base import Driver, Waiting
from django_jobs.exceptions import JobsError, StoreUnavailable, UnreadableEnvelope
from django_jobs.lifecycle.states import SENT, State
from django_jobs.models import FailedJob, JobRecord, JobRun
from django_jobs.operations.queues import outbox_of, queued_connections, stores_of
from django_jobs.operations.recent import recent_runs
from django_jobs.operations.waiting import removed_connections
from django_jobs.worker.controls import live_workers

EVERYTHING = 2**31 - 1
FINAL_OUTCOMES = ("succeeded", "skipped", "cancelled")  # A failed job is not among them, since it can be retried.
TAKEN = ("reserved", "running")
_FEWEST_IN_A_QUEUE = 100
_ID_LENGTH = 32
_PART_OF_AN_ID = f"An id has {_ID_LENGTH} characters. The dashboard's search also finds a job by the start of its id."


class JobNotFound(JobsError):
    """`gaps` says why the job may exist after all, such as a queue that could not be searched."""

    def __init__(self, job_id: str, gaps: list[str]) -> None:
        super().__init__(" ".join([f"No job with the id {job_id[:80]!r} was found.", *gaps]))
        self.gaps = gaps


@dataclass
class FoundJob:
    id: str
    name: str
    connection: str
    queue: str
    # A record's state in lower case. A queued job may also be "delayed", "reserved" or in the "outbox". The state is
    # "unknown" if the history has a run of the job, but not its end.
    state: str
    body: str = ""  # The envelope. It is blank if the job has ended and nothing keeps it.
    record: JobRecord | None = None
    failed: FailedJob | None = None
    message: Waiting | None = None
    store: Driver | None = None  # The queue's store or its outbox, whichever has the message.
    run: JobRun | None = None  # Its last run, if nothing but the history knows the job.
    gaps: list[str] = field(default_factory=list)

    @cached_property
    def stored(self) -> envelope.Envelope | None:
        """The parsed envelope, or None if there is none or it is damaged."""
        try:
            return envelope.loads(self.body)
        except UnreadableEnvelope:
            return None

    @property
    def is_live(self) -> bool:
        return self.state not in (*FINAL_OUTCOMES, "failed", "unknown")


@dataclass
class QueueScan:
    """Reads the messages of every store, and notes what it could not read."""

    depth: int  # The queues of one store share this many messages in each state.
    gaps: list[str] = field(default_factory=list)
    is_cut: bool = False  # A greater depth would read more.

    def jobs(self, id_prefix: str = "", connection: str = "", queue: str = "") -> Iterator[FoundJob]:
        for store in _stores(connection):
            try:
                yield from self._in_store(store, id_prefix, queue)
            except StoreUnavailable:
                self.gaps.append(f"The connection {store.name!r} is down, so its queues were not searched.")

    def _in_store(self, store: Driver, id_prefix: str, only: str) -> Iterator[FoundJob]:
        is_outbox = store.name in queued_connections() and store is outbox_of(store.name)
        counts = store.stats_many([only] if only else store.queues(), self.depth)
        # The smallest queues come first, so that what they leave of their share goes to the larger ones.
        sizes, room = sorted((max(stats), queue) for queue, stats in counts.items() if any(stats)), self.depth
        for position, (size, queue) in enumerate(sizes):
            if room <= 0:
                self._cut(f"{len(sizes) - position:,} queues of {store.name!r} were not searched.")
                return
            depth = min(room, max(_FEWEST_IN_A_QUEUE, room // (len(sizes) - position)))
            room -= min(size, depth)
            if not store.abilities.shows_messages:
                self.gaps.append(f"The broker of {store.name!r} cannot list all the jobs in the queue {queue!r}.")
            elif size > depth:
                self._cut(f"Only the first {depth:,} jobs in the queue {queue!r} were searched.")
            for message in store.scan(queue, depth, id_prefix and f'"id":"{id_prefix}'):
                job_id, name = envelope.identify(message.body)
                if job_id.startswith(id_prefix):
                    state = _state_of(message, is_outbox=is_outbox)
                    yield FoundJob(job_id, name, store.name, queue, state, message.body, message=message, store=store)

    def _cut(self, gap: str) -> None:
        self.gaps.append(gap)
        self.is_cut = True


def find_job(job_id: str, depth: int = EVERYTHING) -> FoundJob:
    """Return the job, or raise JobNotFound. No store indexes its messages by id, so `depth` limits that search."""
    job_id = job_id.strip()
    if not (0 < len(job_id) <= 64 and job_id.isprintable()):
        raise JobNotFound(job_id, [])
    known = find_in_database(job_id)
    if known and known.state != "unknown" and not (known.record and known.record.state in SENT):
        return known
    scan = QueueScan(depth)
    place, record = ((known.connection, known.queue), known.record) if known else ((), None)
    for found in scan.jobs(job_id, *place):
        is_stale = record and found.stored and found.stored.get("round", 0) < record.round
        if found.id == job_id and not is_stale:
            return with_record(found, record)
    known = find_in_database(job_id)  # The job may have ended while the queues were read.
    if not known or known.state == "unknown":
        known = next((job for job in running_jobs() if job.id == job_id), known)
    if not known:
        hint = [_PART_OF_AN_ID] if len(job_id) < _ID_LENGTH else []
        raise JobNotFound(job_id, hint + scan.gaps)
    return replace(known, gaps=scan.gaps) if known.state == "unknown" else known


def find_in_database(job_id: str) -> FoundJob | None:
    """Like find_job(), but it reads no queue."""
    with translate_errors():
        record = JobRecord.objects.filter(id=job_id).exclude(connection="").first()
        if failed := FailedJob.objects.filter(job_id=job_id).first():
            return of_failure(failed, record)
        if record:
            return of_record(record)
        run = recent_runs().filter(job_id=job_id).order_by("finished_at", "id").last()
    return of_run(run) if run else None


def running_jobs() -> Iterator[FoundJob]:
    """Yield the jobs that workers were running at their last reports. Not every broker can show these."""
    for worker in live_workers():
        for job in worker.details.get("running", ()):
            yield FoundJob(job["id"], job["name"], worker.connection, job["queue"], "running")


def of_record(record: JobRecord) -> FoundJob:
    state, body = State(record.state).name.lower(), record.envelope or record.copy or ""
    return FoundJob(record.id, record.name, record.connection, record.queue, state, body, record)


def of_failure(failed: FailedJob, record: JobRecord | None = None) -> FoundJob:
    place = failed.connection, failed.queue
    return FoundJob(failed.job_id, failed.name, *place, "failed", failed.envelope, record, failed)


def of_run(run: JobRun) -> FoundJob:
    state = run.outcome if run.outcome in FINAL_OUTCOMES else "unknown"
    return FoundJob(run.job_id, run.name, run.connection, run.queue, state, run=run)


def with_record(job: FoundJob, record: JobRecord | None) -> FoundJob:
    """Combine a message with its job's record. The record decides whether the message still counts."""
    if record is None:
        return job
    if record.state not in SENT:
        return of_record(record)
    is_running = job.state == "reserved" and record.state == State.RUNNING
    return replace(job, record=record, state="running" if is_running else job.state)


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
