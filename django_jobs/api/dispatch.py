"""The functions that users call to send jobs."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack, overload

from asgiref.sync import sync_to_async

from django_jobs import signals
from django_jobs.api.ticket import Ticket
from django_jobs.core.composite import Composite
from django_jobs.core.context import LocaleWatch, capture_locale
from django_jobs.core.definition import BoundJob, Dispatchable, as_bound
from django_jobs.core.options import Options, parse_options
from django_jobs.dispatching.pending import CHUNK_BYTES, CHUNK_JOBS, PendingJob
from django_jobs.dispatching.route import Route, Router, new_id, new_ids, route_for
from django_jobs.dispatching.sending import is_deferred, send, write_with_the_commit
from django_jobs.drivers.base import Outgoing
from django_jobs.exceptions import InvalidJob
from django_jobs.lifecycle.announcing import announce_dispatched
from django_jobs.lifecycle.cancelling import cancel_if_rolled_back
from django_jobs.lifecycle.states import QUEUED
from django_jobs.lifecycle.transitions import create, finish
from django_jobs.models import Batch


@overload
def dispatch(job: Dispatchable, /, **options: Unpack[Options]) -> Ticket: ...
@overload
def dispatch(job: Composite, /, **options: Unpack[Options]) -> Batch: ...
def dispatch(job: Any, /, *misplaced: object, **options: Unpack[Options]) -> Ticket | Batch:
    """Queue a job, a chain or a batch. Inside a transaction, it exists if and only if that commits."""
    if misplaced:
        raise InvalidJob(
            "dispatch() takes one job, with its arguments in it: dispatch(my_function.job(...)), dispatch(MyJob(...)) "
            "or dispatch(functools.partial(function, ...)). For several jobs, use dispatch_many()."
        )
    if type(job) is not BoundJob:
        if isinstance(job, Composite):
            return job.launch(parse_options(options, "dispatch()"), {})
        job = as_bound(job)
    if options:
        job = job.with_options(parse_options(options, "dispatch()"))
    route, job_id = route_for(job), new_id()
    if route.header_builders:
        pending = route.serialize_with_headers(job, job_id, capture_locale())
        pending.has_ticket = "track" in pending.headers and is_deferred()
        _send_with_records([pending])
        if pending.duplicate_of:
            return Ticket(pending.duplicate_of, duplicate=True)
    else:
        send(route.connection, [route.serialize(job, job_id, capture_locale())], after_commit=route.after_commit)
    if signals.job_dispatched.receivers:
        announce_dispatched(job, job_id, route)
    return Ticket(job_id)


@overload
async def adispatch(job: Dispatchable, /, **options: Unpack[Options]) -> Ticket: ...
@overload
async def adispatch(job: Composite, /, **options: Unpack[Options]) -> Batch: ...
async def adispatch(job: Any, /, *misplaced: object, **options: Unpack[Options]) -> Ticket | Batch:
    # This runs on the thread that has the caller's connections, so it joins the caller's transaction.
    return await sync_to_async(dispatch)(job, *misplaced, **options)


def dispatch_many(jobs: Iterable[Dispatchable], /, **options: Unpack[Options]) -> int:
    """Queue any number of jobs in constant memory, and count them. Use a transaction to queue all or none."""
    if not isinstance(jobs, Iterable):
        raise InvalidJob("dispatch_many() takes a list or other iterable of jobs. For one job, use dispatch().")
    router, locale = Router(parse_options(options, "dispatch_many()")), LocaleWatch()
    chunk = _Chunk()
    definition = given = None
    count = size = 0
    for job, job_id in zip(jobs, new_ids(), strict=False):
        bound = job if type(job) is BoundJob else as_bound(job)
        if bound.definition is not definition or bound.options is not given:
            definition, given, route = bound.definition, bound.options, router.route(bound)
            messages = chunk.messages_for(route)
        if route.header_builders:
            chunk.pending_jobs.append(route.serialize_with_headers(bound, job_id, locale.capture()))
            size += len(chunk.pending_jobs[-1].message.body)
        else:
            messages.append(route.serialize(bound, job_id, locale.capture()))
            size += len(messages[-1][1])
        if signals.job_dispatched.receivers:
            chunk.unannounced.append((bound, job_id, route))
        count += 1
        if size > CHUNK_BYTES or not count % CHUNK_JOBS:
            chunk.flush()
            size = 0
    chunk.flush()
    return count - chunk.duplicates


class _Chunk:
    def __init__(self) -> None:
        self._by_destination: dict[tuple[str, bool], list[Outgoing]] = {}
        self.pending_jobs: list[PendingJob] = []
        self.unannounced: list[tuple[BoundJob, str, Route]] = []
        self.duplicates = 0

    def messages_for(self, route: Route) -> list[Outgoing]:
        return self._by_destination.setdefault((route.connection, route.after_commit), [])

    def flush(self) -> None:
        for (connection, after_commit), messages in self._by_destination.items():
            if messages:
                send(connection, messages.copy(), after_commit=after_commit)
                messages.clear()
        if self.pending_jobs:
            _send_with_records(self.pending_jobs)
        dropped = {pending.id for pending in self.pending_jobs if pending.duplicate_of}
        self.duplicates += len(dropped)
        for job, job_id, route in self.unannounced:
            if job_id not in dropped:
                announce_dispatched(job, job_id, route)
        self.pending_jobs, self.unannounced = [], []


def _send_with_records(pending_jobs: Sequence[PendingJob]) -> None:
    def write() -> None:
        for pending in pending_jobs:  # This runs again after a deadlock.
            pending.state, pending.duplicate_of = QUEUED, None
        finish(create(pending_jobs))
        cancel_if_rolled_back(pending.id for pending in pending_jobs)

    write_with_the_commit(write)
