"""Takes jobs with features into a queue, and marks them finished. Call all of it inside a transaction."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from django.db import DatabaseError, DataError, InterfaceError, transaction

from django_jobs.conf import get_settings
from django_jobs.core import clock, envelope
from django_jobs.db.access import get_dialect, store_now
from django_jobs.dispatching.features import Concluded, End, Feature, PendingJob, State, features_among
from django_jobs.dispatching.sending import send
from django_jobs.dispatching.statements import RECORDS, run, run_for
from django_jobs.dispatching.subjects import index_subjects
from django_jobs.drivers.base import Outgoing
from django_jobs.exceptions import JobsError, UnreadableEnvelope
from django_jobs.models import JobRecord
from django_jobs.models.paging import pages

UNTRACKED_RETENTION = 3600  # Long enough to recognise most repeats, and to spare them a run.
_IDENTITY = ("id", "name", "connection", "queue", "features")
_COLUMNS = (*_IDENTITY, "state", "batch_id", "role", "position", "envelope", "delay", "round", "outcome", "copy")


def enqueue(pending_jobs: Sequence[PendingJob]) -> list[End]:
    """Record new jobs, and queue those that nothing holds. Gives the ends of those that were skipped."""
    ends = _admit([pending for pending in pending_jobs if pending.state == State.QUEUED], are_stored=False)
    # No one will ask after a dropped duplicate, but a batch that must count it, or the holder of its ticket.
    if kept := [
        pending for pending in pending_jobs if pending.state != State.SKIPPED or pending.batch_id or pending.has_ticket
    ]:
        dialect = get_dialect()
        columns = ", ".join(map(dialect.connection.ops.quote_name, _COLUMNS))
        dialect.bulk_insert(f"{JobRecord._meta.db_table} ({columns})", [_row(pending) for pending in kept])
        index_subjects((pending.id, pending.message.body) for pending in kept if "track" in pending.headers)
    send_queued(pending_jobs)
    return ends


def _row(pending: PendingJob) -> tuple[object, ...]:
    state = State.QUEUED if pending.state == State.SKIPPED else pending.state  # conclude() takes it from there.
    queue, body, _, delay = pending.message
    identity = pending.id, pending.name, pending.connection, queue, " ".join(pending.headers)
    place = int(state), pending.batch_id, int(pending.role), pending.position
    held = "" if state == State.QUEUED else body, None if pending.keeps_due_time else delay
    return *identity, *place, *held, 0, "", body if pending.headers.get("track") == "full" else None


def requeue(pending_jobs: Sequence[PendingJob]) -> list[End]:
    """Like enqueue(), for jobs that have their records."""
    ends = _admit(pending_jobs, are_stored=True)
    for page in pages([pending.id for pending in pending_jobs if pending.state != State.PARKED]):
        mark_queued(page)
    for pending in pending_jobs:
        if pending.state == State.PARKED:
            JobRecord.objects.filter(id=pending.id).update(state=State.PARKED, envelope=pending.message.body)
    send_queued(pending_jobs)
    return ends


def mark_queued(ids: Collection[str]) -> None:
    run_for(ids, f"UPDATE {RECORDS} SET state = {State.QUEUED}, envelope = '' WHERE id IN (%s)")


def _admit(pending_jobs: Sequence[PendingJob], *, are_stored: bool) -> list[End]:
    for name, feature in features_among({name for pending in pending_jobs for name in pending.headers}):
        if type(feature).admit is Feature.admit:
            continue
        for page in pages(
            [pending for pending in pending_jobs if name in pending.headers and pending.state == State.QUEUED]
        ):
            if are_stored:
                _admit_stored(name, feature, page)
            else:
                feature.admit(page)
    return [
        End(pending.id, State.SKIPPED, "It was a duplicate.")
        for pending in pending_jobs
        if pending.state == State.SKIPPED
    ]


def _admit_stored(name: str, feature: Feature, pending_jobs: Sequence[PendingJob]) -> None:
    """A damaged header must not undo the outcome that released its job. It is voided, so a worker fails the job."""
    try:
        with transaction.atomic(get_settings().database):
            feature.admit(pending_jobs)
    except Exception as error:
        if is_store_error(error):
            raise
        for pending in pending_jobs:
            pending.state = State.QUEUED
            if len(pending_jobs) > 1:
                _admit_stored(name, feature, [pending])
            else:
                pending.headers[name] = None
                pending.rewrite(0)


def is_store_error(error: Exception) -> bool:
    """As against an error that comes of what a feature found in a job's header."""
    return isinstance(error, JobsError | DatabaseError | InterfaceError) and not isinstance(error, DataError)


def send_queued(pending_jobs: Sequence[PendingJob]) -> None:
    by_connection: dict[str, list[Outgoing]] = defaultdict(list)
    for pending in pending_jobs:
        if pending.state == State.QUEUED and pending.connection:  # A nested chain or batch has none.
            by_connection[pending.connection].append(pending.message)
    for connection, messages in by_connection.items():
        send(connection, messages, with_records=True)


def reopened(job_id: str, connection: str, queue: str, body: str, delay: float | None = None) -> PendingJob:
    """A pending job from stored text. With a `delay`, that counts from now. Without, it keeps its due time."""
    try:
        stored = envelope.loads(body)
    except UnreadableEnvelope:
        # A worker will fail it, and needs its id to end its record.
        if envelope.identify(body)[0] != job_id:
            body = f'{envelope.HEAD}"id":"{job_id}","job":"(unreadable)" {body}'
        return PendingJob(job_id, "", connection, Outgoing(queue, body), {})
    if delay is None:
        delay = max(0, stored.get("due_again", stored["due"]) / 1000 - clock.time())
    else:
        stored["due"] = envelope.timestamp(delay)
        body = envelope.dumps(stored)
    message = Outgoing(queue, body, stored.get("priority", 0), delay)
    return PendingJob(job_id, stored["job"], connection, message, stored.get("features", {}))


def conclude(ends: Sequence[End], before_features: Callable[[], object] | None = None) -> set[str]:
    """Mark jobs finished, and let their features act on it. Gives the ids that were not finished already."""
    changed: set[str] = set()
    # A loop and not recursion: one end can lead to a thousand more, a link at a time.
    while ends:
        further: list[End] = []
        for page in pages(ends):
            records = _mark(page)
            if records and before_features:
                before_features()
            before_features = None
            changed.update(record.id for record in records)
            further += _tell_features(records, "conclude")
        ends = further
    return changed


def _mark(ends: Sequence[End]) -> list[Concluded]:
    by_id = {end.id: end for end in reversed(ends)}
    rows = _locked(by_id)
    records = [
        Concluded(job_id, features, batch_id, role, by_id[job_id].state, by_id[job_id].outcome)
        for job_id, features, batch_id, role, state in rows
        if state < State.SUCCEEDED
    ]
    groups: dict[tuple[int, float | None], list[Concluded]] = defaultdict(list)
    for record in records:
        retention = get_settings().retention if "track" in record.features else UNTRACKED_RETENTION
        groups[record.state, None if record.batch_id else retention].append(record)
    for (state, kept_for), group in groups.items():
        prune_at = "NULL" if kept_for is None else store_now(kept_for).sql
        outcome, values = _outcomes(group)
        run_for(
            [record.id for record in group],
            f"UPDATE {RECORDS} SET state = {state}, outcome = {outcome}, envelope = '', prune_at = {prune_at}, "
            f"finished_at = {store_now().sql} WHERE id IN (%s)",
            *values,
        )
    return records


def _outcomes(records: Sequence[Concluded]) -> tuple[str, list[str]]:
    """An expression for each record's own, and its values."""
    if len({record.outcome for record in records}) == 1:
        return "%s", [records[0].outcome]
    pairs = [value for record in records if record.outcome for value in (record.id, record.outcome)]
    return f"CASE id{' WHEN %s THEN %s' * (len(pairs) // 2)} ELSE '' END", pairs


def reopen(ids: Sequence[str]) -> None:
    """Undo the marks of failed jobs that are being retried."""
    while ids:
        rows = _locked(ids)
        records = [Concluded(*row) for row in rows if row[4] == State.FAILED]
        JobRecord.objects.filter(id__in=[record.id for record in records]).update(
            state=State.QUEUED, outcome="", prune_at=None, finished_at=None
        )
        ids = _tell_features(records, "reopen")


def stand_aside(ids: Sequence[str]) -> None:
    """It waits for no record. One that is locked is on the move, and its worker may want a lock of the caller's."""
    for page in pages(ids):
        waiting = [Concluded(*row) for row in _read(page) if row[4] in (State.PARKED, State.QUEUED)]
        _tell_features(waiting, "forfeit")
        queued = [Concluded(*row) for row in _read(page, get_dialect().skip_locked) if row[4] == State.QUEUED]
        _tell_features(queued, "stand_aside")


def _locked(ids: Collection[str]) -> list[Any]:
    return _read(ids, get_dialect().for_update)


def _read(ids: Collection[str], lock: str = "") -> list[Any]:
    return run_for(ids, f"SELECT id, features, batch_id, role, state FROM {RECORDS} WHERE id IN (%s) ORDER BY id{lock}")


def _tell_features(records: Sequence[Concluded], hook: str) -> list[Any]:
    names = {text: text.split() for text in {record.features for record in records}}
    results = [
        getattr(feature, hook)([record for record in records if name in names[record.features]])
        for name, feature in features_among({name for some in names.values() for name in some})
    ]
    return [result for some in results for result in some or ()]


def state_of(job_id: str, *, lock: bool = False) -> int | None:
    record = JobRecord.objects.filter(id=job_id)
    return (record.select_for_update() if lock else record).values_list("state", flat=True).first()


class Standing(NamedTuple):
    state: int | None
    is_outdated: bool  # Its job has been parked since this message was sent, which then has no say in its fate.


def standing_of(stored: envelope.Envelope, *, lock: bool = False) -> Standing:
    found = run(f"SELECT state, round FROM {RECORDS} WHERE id = %s{get_dialect().for_update * lock}", [stored["id"]])
    if not found:
        return Standing(None, False)
    state, latest = found[0]
    return Standing(state, state == State.PARKED or latest > stored.get("round", 0))
