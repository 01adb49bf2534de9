"""Lets an operator delete holds."""

from functools import partial

from django.db.models import QuerySet

from django_jobs.db.access import transact
from django_jobs.features.limits.holds import WAITING, lock_keys
from django_jobs.features.limits.waiters import KINDS, unblock_waiters
from django_jobs.lifecycle import records
from django_jobs.lifecycle.transitions import unblock
from django_jobs.models import Hold
from django_jobs.models.paging import PAGE, pages_of_keys


def clear_holds(holds: QuerySet[Hold]) -> int:
    """Delete holds and count them. A blocked job goes to its queue, and asks for a slot again when it starts."""
    return sum(transact(partial(_clear, page), urgent=True) for page in pages_of_keys(holds, PAGE))


def _clear(ids: list[int]) -> int:
    holds = Hold.objects.filter(id__in=ids)
    slots = holds.filter(kind__in=KINDS)
    locked = {record.id: record for record in records.lock(slots.values_list("job_id", flat=True), with_envelope=True)}
    keys = set(slots.values_list("key", flat=True))
    lock_keys(keys)
    blocked = list(slots.filter(state=WAITING).order_by("id").values_list("job_id", flat=True))
    count, _ = holds.delete()
    unblock([locked[job_id] for job_id in blocked if job_id in locked])
    unblock_waiters(keys)
    return count
