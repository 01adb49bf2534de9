"""Empties a queue and ends its jobs' records, so that no batch hangs and no key is left behind."""

import logging
from collections.abc import Sequence
from functools import partial

from django.db.models import QuerySet

from django_jobs.core.envelope import identify
from django_jobs.db.access import transact
from django_jobs.dispatching.features import End, State
from django_jobs.dispatching.records import conclude
from django_jobs.drivers.base import Driver
from django_jobs.models import JobRecord
from django_jobs.models.paging import PAGE, pages
from django_jobs.operations.tables import Progress

logger = logging.getLogger("django_jobs.dispatch")

_IN_A_STORE = (State.QUEUED, State.RUNNING)


def clear(connection: str, queue: str, stores: Sequence[Driver], progress: Progress) -> int:
    deleted = 0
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
    # Only now, since an end may queue a callback. Parked jobs first, or the keys that the others free would queue them.
    cleared += lost(connection, queue, stores)
    in_no_store = _cancel(parked(connection, queue), [State.PARKED]) + _cancel(lost_before, _IN_A_STORE)
    _cancel(cleared, _IN_A_STORE)
    progress(in_no_store)
    if _records(connection, queue, _IN_A_STORE).count() > sum(sum(store.stats(queue)) for store in stores):
        logger.warning("%s/%s may have lost jobs. To end them, clear it again while no job runs.", connection, queue)
    return deleted + in_no_store


def parked(connection: str, queue: str) -> list[str]:
    return list(_records(connection, queue, [State.PARKED]).values_list("id", flat=True))


def lost(connection: str, queue: str, stores: Sequence[Driver]) -> list[str]:
    """Jobs that have a record and no message. Only an empty queue shows them: stores do not say what workers hold."""
    ids = list(_records(connection, queue, _IN_A_STORE).values_list("id", flat=True))
    return [] if any(any(store.stats(queue)) for store in stores) else ids


def _records(connection: str, queue: str, states: Sequence[int]) -> QuerySet[JobRecord]:
    return JobRecord.objects.filter(connection=connection, queue=queue, state__in=states)


def _take_ready(store: Driver, queue: str) -> list[str]:
    """Claim and delete them as a worker would, which shows exactly which ones no worker has."""
    ids: list[str] = []
    ready = store.stats(queue).ready
    while len(ids) < ready and (messages := store.exchange([], [queue], PAGE).messages):
        store.exchange(messages, [queue], 0)
        ids += [identify(message.body)[0] for message in messages]
    return ids


def _cancel(ids: Sequence[str], states: Sequence[int]) -> int:
    def cancel_page(page: Sequence[str]) -> int:
        rows = JobRecord.objects.filter(id__in=page).order_by("id").select_for_update().values_list("id", "state")
        ends = [End(job_id, State.CANCELLED, "Its queue was cleared.") for job_id, state in rows if state in states]
        conclude(ends)
        return len(ends)

    return sum(transact(partial(cancel_page, page)) for page in pages(ids))
