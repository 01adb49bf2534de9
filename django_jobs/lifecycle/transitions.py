"""Creates, blocks, unblocks and finishes jobs. starting.py starts them, and retrying.py reopens failed ones.

Call each function in a transaction. One that returns Ends leaves it to the caller to pass them to finish().
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial

from django_jobs import signals
from django_jobs.conf import get_settings
from django_jobs.core import clock, envelope
from django_jobs.core.envelope import Envelope
from django_jobs.dispatching.pending import PendingJob
from django_jobs.dispatching.sending import send
from django_jobs.drivers.base import Outgoing
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle import cancel_requests, records
from django_jobs.lifecycle.announcing import announce_discarded_on_commit
from django_jobs.lifecycle.features import by_feature, features_among, header_problem
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.records import FromNow, Record
from django_jobs.lifecycle.states import BLOCKED, ENDED, PENDING, QUEUED, RUNNING, SKIPPED, SUCCEEDED
from django_jobs.models.paging import pages

# Seconds that a finished record is kept if it holds no result. It is only there to be inspected.
SHORT_RETENTION = 3600

# keeping.py sets this. The function returns True if the worker keeps the job, which then needs no message.
keeper: ContextVar[Callable[[PendingJob], bool] | None] = ContextVar("django_jobs.keeper", default=None)


def create(pending_jobs: Sequence[PendingJob]) -> list[End]:
    """Write the records of new jobs, and queue those that need not wait. Return the ends of the duplicates."""
    duplicates = _ask_features([pending for pending in pending_jobs if pending.state == QUEUED])
    # A duplicate needs a record only if its batch must count it, or if someone has its ticket.
    kept = [each for each in pending_jobs if each.state != SKIPPED or each.batch_id or each.has_ticket]
    for feature in features_among({name for each in kept for name in each.headers}):
        feature.on_create([each for each in kept if feature.name in each.headers])
    if kept:
        records.insert(kept)
    send_queued(kept)
    return duplicates


def block(record: Record, stored: Envelope) -> None:
    """Take a job out of its queue until unblock(). The message that brought it is stale from now on."""
    generation = record.generation + 1
    body = envelope.dumps(stored | {"round": generation})
    records.move([record], BLOCKED, round=generation, envelope=body, seen_at=None)


def unblock(waiting: Sequence[Record], delays: Mapping[str, float] | None = None) -> list[End]:
    """Queue pending and blocked jobs, in this order. Lock their records first, with their envelopes."""
    waiting = [record for record in waiting if record.state in (PENDING, BLOCKED)]
    pending_jobs = [from_record(record) for record in waiting]
    for pending in pending_jobs:
        if delays and delays.get(pending.id, 0) > pending.message.delay:
            pending.message = pending.message._replace(delay=delays[pending.id])
    # A blocked job has been through before_queue() already, and still has its keys.
    newcomers = [pending for pending, record in zip(pending_jobs, waiting, strict=True) if record.state == PENDING]
    return queue_again(waiting, pending_jobs, newcomers)


def queue_again(
    locked: Sequence[Record], pending_jobs: Sequence[PendingJob], newcomers: Sequence[PendingJob]
) -> list[End]:
    """Queue jobs that have records. The features may block or skip the `newcomers` among them."""
    duplicates = _ask_features([pending for pending in newcomers if not header_problem(pending.headers)])
    by_id = {pending.id: pending for pending in pending_jobs}
    blocked = [record for record in locked if by_id[record.id].state == BLOCKED]
    records.move(blocked, BLOCKED, envelope={record.id: by_id[record.id].message.body for record in blocked})
    queued = [record for record in locked if by_id[record.id].state != BLOCKED]
    records.move(queued, QUEUED, seen_at=FromNow({record.id: by_id[record.id].message.delay for record in queued}))
    send_queued(pending_jobs)
    return duplicates


def finish(ends: Sequence[End], also_write: Callable[[], object] | None = None) -> set[str]:
    """End jobs, and let their features act on that. Return the ids of those that had not ended already.

    Only the first call for a job changes its record, so an outcome counts once however often the job runs.
    `also_write` is for the run's own writes that must also happen once.
    """
    finished: set[str] = set()
    # One end can lead to a thousand more, a link at a time, so this is a loop and not a recursion.
    while ends:
        further: list[End] = []
        for page in pages(ends):
            ended = _mark_ended(page)
            if ended and also_write:
                also_write()
            also_write = None
            finished.update(record.id for record in ended)
            follow_ups = [feature.on_finish(its_records) for feature, its_records in by_feature(ended)]
            # Follow-ups come last, so that a job's keys are free before its chain queues the next link.
            further += [end for follow_up in follow_ups if follow_up for end in follow_up()]
        ends = further
    return finished


def _mark_ended(ends: Sequence[End]) -> list[Record]:
    by_id = {end.id: end for end in reversed(ends)}
    announces = bool(signals.job_discarded.receivers) and any(end.announces for end in ends)
    with_envelope = any(end.state != SUCCEEDED for end in ends)  # A feature may queue a job that cleans up after it.
    unfinished = [record for record in records.lock(by_id, with_envelope=with_envelope) if record.state not in ENDED]
    groups: dict[tuple[int, float | None], list[Record]] = defaultdict(list)
    retention = {names: _retention(names) for names in {record.features for record in unfinished}}
    for record in unfinished:
        # A member of a flow is pruned together with its flow.
        groups[by_id[record.id].state, None if record.batch_id else retention[record.features]].append(record)
    for (state, kept_for), group in groups.items():
        records.move(
            group,
            state,
            outcome={record.id: by_id[record.id].text for record in group},
            envelope="",
            seen_at=None,
            finished_at=FromNow(),
            prune_at=None if kept_for is None else FromNow(kept_for),
        )
    cancel_requests.forget([record.id for record in unfinished if record.state == RUNNING])
    for record in unfinished if announces else ():
        if (end := by_id[record.id]).announces and record.envelope:
            announce_discarded_on_commit(record.connection, record.queue, record.envelope, end.text)
    return [record._replace(state=by_id[record.id].state, outcome=by_id[record.id].text) for record in unfinished]


def _retention(feature_names: str) -> float:
    keeps_result = any(feature.keeps_result for feature in features_among(feature_names.split()))
    return get_settings().retention if keeps_result else SHORT_RETENTION


def _ask_features(pending_jobs: Sequence[PendingJob]) -> list[End]:
    """Call before_queue(). Each feature sees only the jobs that the features before it have let through."""
    for feature in features_among({name for pending in pending_jobs for name in pending.headers}):
        for page in pages([each for each in pending_jobs if feature.name in each.headers and each.state == QUEUED]):
            feature.before_queue(page)
    return [End(each.id, SKIPPED, "It was a duplicate.") for each in pending_jobs if each.state == SKIPPED]


def send_queued(pending_jobs: Sequence[PendingJob]) -> None:
    by_connection: dict[str, list[Outgoing]] = defaultdict(list)
    keep = keeper.get()
    for pending in pending_jobs:
        # A nested chain or batch has no connection and no message.
        if pending.state == QUEUED and pending.connection and not (keep and keep(pending)):
            by_connection[pending.connection].append(pending.message)
    for connection, messages in by_connection.items():
        send(connection, messages, with_records=True)


def from_record(record: Record) -> PendingJob:
    """Read a record's envelope. The delay of a pending job counts from now, unless it is due at a set time."""
    build = partial(from_text, record.id, record.connection, record.queue, record.envelope)
    pending = build(delay=record.delay if record.state == PENDING else None)
    pending.batch_id = record.batch_id
    return pending


def from_text(job_id: str, connection: str, queue: str, body: str, delay: float | None = None) -> PendingJob:
    """Read a stored envelope. Without a `delay`, the job keeps its due time."""
    try:
        stored = envelope.loads(body)
    except UnreadableEnvelope:
        # A worker will store this job as failed, and needs the job's id to end its record.
        if envelope.identify(body)[0] != job_id:
            body = f'{envelope.HEAD}"id":"{job_id}","job":"(unreadable)" {body}'
        return PendingJob(job_id, "", connection, Outgoing(queue, body), {})
    if delay is None:
        delay = max(0, stored.get("due_again", stored["due"]) / 1000 - clock.time())
    else:
        envelope.set_due(stored, delay)
        body = envelope.dumps(stored)
    message = Outgoing(queue, body, stored.get("priority", 0), delay)
    return PendingJob(
        job_id, stored["job"], connection, message, stored.get("features", {}), is_retry="retried" in stored
    )
