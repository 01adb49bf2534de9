"""Jobs that have not started, what each is waiting for, and what an operator can do about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from django.db.models import Exists, OuterRef, Q, QuerySet

from django_jobs import signals
from django_jobs.conf import ConnectionSettings, get_settings
from django_jobs.core import envelope
from django_jobs.core.envelope import Envelope
from django_jobs.db.access import transact, translate_errors
from django_jobs.db.sql import query
from django_jobs.drivers.base import Driver, Message, Return, Waiting
from django_jobs.drivers.database.driver import DatabaseDriver
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle import records
from django_jobs.lifecycle.announcing import announce_discarded_on_commit
from django_jobs.lifecycle.cancelling import REASON, cancel_waiting
from django_jobs.lifecycle.states import State
from django_jobs.models import Batch, BulkItem, FailedJob, Hold, JobRecord, QueuedJob, WorkflowStep
from django_jobs.operations.dropping import Dropped, why_dropped
from django_jobs.operations.recent import add_cancellation
from django_jobs.operations.workflows import awaited_steps


@dataclass(frozen=True)
class WaitingJob:
    id: str
    name: str
    connection: str
    queue: str
    handle: str = ""  # The store's handle for its message. A job that is in no queue has none.
    due_in: float = 0
    due_at: int | None = None
    priority: int = 0
    failures: int = 0
    last_error: str = ""  # The exception's type.
    was_released: bool = False
    lacks_code: bool = False
    features: tuple[str, ...] = ()
    dropped: Dropped | None = None  # Why a worker will drop its message without running it.
    rate: Hold | None = None  # The rate limit that has delayed it.
    limit: Hold | None = None
    flow: Batch | None = None
    stored: Envelope | None = None
    is_gathered: bool = False  # It is an item of a bulk job, and waits for a call that another item leads.
    is_blocked: bool = False
    is_callback: bool = False
    step: WorkflowStep | None = None  # The step that it waits at, if it is a workflow.


def removed_connections() -> dict[str, Driver]:
    """Return the connections that still have rows but are no longer in the settings."""
    with translate_errors() as dialect:
        rows = query(dialect.select_distinct(QueuedJob._meta.db_table, "connection", 100), on_indexes=True)
    unknown = (row.item for row in rows if row.item not in get_settings().connections)
    return {name: DatabaseDriver(ConnectionSettings(name, "database", "default", {}, {})) for name in unknown}


def in_store(store: Driver, queue: str, *, delayed: bool, skip: int, limit: int) -> list[WaitingJob]:
    listed = store.waiting(queue, delayed=delayed, skip=skip, limit=limit)
    return explained([of_message(store.name, queue, each) for each in listed])


def explained(jobs: list[WaitingJob]) -> list[WaitingJob]:
    """Add what only the records and holds of these queued jobs can tell."""
    recorded = {job.id: job.stored for job in jobs if job.stored and job.features}
    with translate_errors():
        dropped = why_dropped(recorded)
        holds = Hold.objects.filter(job_id__in=recorded, kind=Hold.Kind.RATE)
        rates = {hold.job_id: hold for hold in holds if hold.state == Hold.State.QUEUED}
    return [replace(job, dropped=dropped.get(job.id), rate=rates.get(job.id) if job.due_in else None) for job in jobs]


def of_message(connection: str, queue: str, waiting: Waiting) -> WaitingJob:
    job = WaitingJob(*envelope.identify(waiting.body), connection, queue, waiting.handle, waiting.due_in)
    try:
        stored = envelope.loads(waiting.body)
    except UnreadableEnvelope:
        return job
    errors = stored.get("errors", [])
    return replace(
        job,
        due_at=stored.get("due_again", stored["due"]),
        priority=stored.get("priority", 0),
        failures=stored.get("failures", 0),
        last_error=errors[-1]["type"] if errors else "",
        was_released="releases" in stored,
        lacks_code="waited_for_code" in stored,
        stored=stored,
        features=tuple(stored.get("features", ())),
    )


def _waiting_holds() -> QuerySet[Hold]:
    return Hold.objects.filter(state=Hold.State.WAITING, kind__in=(Hold.Kind.CONCURRENCY, Hold.Kind.RATE))


def blocked_by_limits(skip: int, limit: int, key: str = "") -> list[WaitingJob]:
    with translate_errors():
        waiting = _waiting_holds().filter(key=key) if key else _waiting_holds()
        holds = list(waiting.order_by("key", "state", "rank", "id")[skip : skip + limit])
        records = JobRecord.objects.only("name", "connection", "queue").in_bulk([hold.job_id for hold in holds])
    return [_of_record(records[hold.job_id], limit=hold) for hold in holds if hold.job_id in records]


def gathered_items(skip: int, limit: int) -> list[WaitingJob]:
    blocked = JobRecord.objects.filter(state=State.BLOCKED).only("name", "connection", "queue")
    followers = BulkItem.objects.filter(Exists(blocked.filter(id=OuterRef("job_id"))), leads_at=None)
    with translate_errors():
        ids = list(followers.order_by("id").values_list("job_id", flat=True)[skip : skip + limit])
        records = blocked.in_bulk(ids)
    return [replace(_of_record(records[job_id]), is_gathered=True) for job_id in ids if job_id in records]


def exclude_unreachable(records: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """Leave out the pending jobs of finished flows, unless the retry of a failed job could still start them."""
    tree = Batch.objects.filter(root_id=OuterRef(OuterRef("root_id"))).values("id")
    cannot_be_retried = Q(failed=0) | ~Exists(FailedJob.objects.filter(batch_id__in=tree))
    ended = Batch.objects.filter(cannot_be_retried, id=OuterRef("batch_id"), finished_at__isnull=False)
    return records.exclude(Exists(ended), state=State.PENDING)


def pending_in_flows(skip: int, limit: int) -> list[WaitingJob]:
    with translate_errors():
        pending = JobRecord.objects.filter(~Q(connection=""), state=State.PENDING, role=JobRecord.Role.MEMBER)
        light = exclude_unreachable(pending).only("name", "connection", "queue", "batch_id")
        records = list(light.order_by("batch_id", "role", "state", "position")[skip : skip + limit])
        flows = Batch.objects.defer("options", "error").in_bulk({record.batch_id for record in records})
    return [_of_record(record, flow=flows.get(record.batch_id)) for record in records]


def of_unsent(records: Sequence[JobRecord]) -> list[WaitingJob]:
    """Find what each of these pending or blocked jobs waits for."""
    blocked = [record.id for record in records if record.state == State.BLOCKED]
    pending = {record.id: record.batch_id for record in records if record.state == State.PENDING}
    with translate_errors():
        limits = {hold.job_id: hold for hold in _waiting_holds().filter(job_id__in=blocked)}
        gathered = set(BulkItem.objects.filter(job_id__in=blocked).values_list("job_id", flat=True))
        flows = Batch.objects.defer("options", "error").in_bulk(set(pending.values()))
        reachable = set(exclude_unreachable(JobRecord.objects.filter(id__in=pending)).values_list("id", flat=True))
        steps = awaited_steps(records)
    return [
        replace(
            _of_record(record, limits.get(record.id), flows.get(pending.get(record.id))),
            dropped="unreachable" if record.id in pending and record.id not in reachable else None,
            is_gathered=record.id in gathered,
            is_blocked=record.state == State.BLOCKED,
            is_callback=record.role != JobRecord.Role.MEMBER,
            step=steps.get(record.id),
        )
        for record in records
    ]


def _of_record(record: JobRecord, limit: Hold | None = None, flow: Batch | None = None) -> WaitingJob:
    return WaitingJob(record.id, record.name, record.connection, record.queue, limit=limit, flow=flow)


def run_now(store: Driver, queue: str, handle: str, job_id: str) -> WaitingJob | None:
    """End a job's delay, unless it will be dropped or waits for a rate limit. Return None if it no longer waits."""
    found = []

    def end_delay(message: Message) -> None:
        delay = _delay_left(message)
        [job] = explained([of_message(store.name, queue, Waiting(handle, message.body, delay))])
        found.append(job)
        store.put_back([Return(message, delay=delay) if job.dropped or job.rate else _due_now(message)])

    return found[0] if _while_reserved(store, queue, handle, job_id, end_delay) else None


def _due_now(message: Message) -> Return:
    try:
        stored = envelope.loads(message.body)
    except UnreadableEnvelope:
        return Return(message)
    if message.starts is not None:
        return Return(message)  # A new envelope would forget its crashes.
    # The due time changes too, or a limit that blocks the job would bring the delay back.
    envelope.make_due_now(stored)
    return Return(message, envelope.dumps(stored))


def cancel(store: Driver, queue: str, handle: str, job_id: str) -> bool:
    """Delete a job's message and end its record, if it has one. Return False if it no longer waits."""

    def end(message: Message) -> None:
        # The record ends first. If this is cut short, the message comes back and a worker drops it.
        job = of_message(store.name, queue, Waiting(handle, message.body))
        ended_record = transact(partial(cancel_waiting, job.id), urgent=True, savepoint=True)
        store.exchange([message], [], 0)
        if signals.job_discarded.receivers and not job.features:
            announce_discarded_on_commit(store.name, queue, message.body, REASON)
        if ended_record or not job.features:
            add_cancellation(store.name, queue, message.body)

    return _while_reserved(store, queue, handle, job_id, end)


def cancel_unsent(job_id: str) -> bool:
    """Cancel a pending or blocked job. Return False if it has gone to its queue, where a worker may have it."""

    def end() -> bool:
        found = records.lock([job_id])
        if not any(record.connection and record.state in (State.PENDING, State.BLOCKED) for record in found):
            return False
        add_cancellation(*JobRecord.objects.values_list("connection", "queue", "envelope").get(id=job_id))
        return cancel_waiting(job_id)

    return transact(end, urgent=True, savepoint=True)


def _while_reserved(store: Driver, queue: str, handle: str, job_id: str, act: Callable[[Message], None]) -> bool:
    """Reserve the message while acting on it, so that no worker starts it and a crash here loses nothing."""
    if not (message := store.take(queue, handle)):
        return False
    # A store that was emptied may have given the handle to another job.
    if job_id not in ("-", envelope.identify(message.body)[0]):
        store.put_back([Return(message, delay=_delay_left(message))])
        return False
    act(message)
    return True


def _delay_left(message: Message) -> float:
    due_at = of_message("", "", Waiting("", message.body)).due_at or 0
    return max(0, due_at - envelope.timestamp()) / 1000
