"""Empties a queue and ends its jobs' records, so that no batch hangs and no key is left behind."""

import logging
from collections.abc import Sequence
from functools import partial

from django.db.models import QuerySet

from django_jobs.core.envelope import identify
from django_jobs.db.access import transact
from django_jobs.drivers.base import Driver
from django_jobs.features.limits import duplicates
from django_jobs.lifecycle import records
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import State
from django_jobs.lifecycle.transitions import finish
from django_jobs.models import JobRecord
from django_jobs.models.paging import PAGE, pages
from django_jobs.operations.tables import Progress
from django_jobs.operations.workflows import waiting_in

logger = logging.getLogger("django_jobs.dispatch")

_IN_A_STORE = (State.QUEUED, State.RUNNING)


def clear(connection: str, queue: str, stores: Sequence[Driver], progress: Progress) -> int:
    """Return the number of jobs that were deleted. Workflows are cancelled, and do not count."""
    deleted = 0
    workflows = set(waiting_in(connection, [queue]).values_list("id", flat=True))
    cleared: list[str] = []
    lost_before = lost(connection, queue, stores)
    has_records = _records(connection, queue, _IN_A_STORE).exists()
    for store in stores:
        if has_records:
            cleared.extend(taken := _take_ready(store, queue))
            count = len(taken) + store.clear_showing(queue, lambda body: cleared.append(identify(body)[0]))
        else:
            count = store.clear(queue)
        progress(count)
        deleted += count
    # The records end only now, because an end may queue a callback.
    # Blocked jobs end first, or the keys that the other jobs free would queue them.
    taken_from_stores = list(cleared)
    cleared += lost(connection, queue, stores)
    # The end of one blocked job can queue another, as the next leader of a bulk job's call.
    in_no_store = _cancel(blocked(connection, queue), [State.BLOCKED, State.QUEUED]) + _cancel(lost_before, _IN_A_STORE)
    _cancel(cleared, _IN_A_STORE)
    progress(len(in_no_store))
    with_messages = _records(connection, queue, _IN_A_STORE).exclude(state=State.RUNNING, seen_at=None)
    if with_messages.count() > sum(sum(store.stats(queue)) for store in stores):
        logger.warning("%s/%s may have lost jobs. To end them, clear it again while no job runs.", connection, queue)
    return deleted + len(in_no_store) - len(workflows.intersection([*taken_from_stores, *in_no_store]))


def blocked(connection: str, queue: str) -> list[str]:
    return list(_records(connection, queue, [State.BLOCKED]).values_list("id", flat=True))


def lost(connection: str, queue: str, stores: Sequence[Driver]) -> list[str]:
    """Return the jobs that have a record and no message. That is known only while the queue is empty."""
    ids = list(_records(connection, queue, _IN_A_STORE).values_list("id", flat=True))
    return [] if any(any(store.stats(queue)) for store in stores) else ids


def _records(connection: str, queue: str, states: Sequence[int]) -> QuerySet[JobRecord]:
    return JobRecord.objects.filter(connection=connection, queue=queue, state__in=states)


def _take_ready(store: Driver, queue: str) -> list[str]:
    """Claim and delete the ready messages as a worker would, to learn exactly which jobs no worker has."""
    ids: list[str] = []
    ready = store.stats(queue).ready
    while len(ids) < ready and (messages := store.exchange([], [queue], PAGE).messages):
        store.exchange(messages, [queue], 0)
        ids += [identify(message.body)[0] for message in messages]
    return ids


def _cancel(ids: Sequence[str], states: Sequence[int]) -> list[str]:
    def cancel_page(page: Sequence[str]) -> list[str]:
        waiting = [record.id for record in records.lock(page) if record.state in states]
        duplicates.discard(waiting)  # They would otherwise be dispatched into the queue that was just cleared.
        finish([End(job_id, State.CANCELLED, "Its queue was cleared.", announces=True) for job_id in waiting])
        return waiting

    return [job_id for page in pages(ids) for job_id in transact(partial(cancel_page, page))]
