"""Lets an operator take holds away."""

from functools import partial

from django.db.models import QuerySet

from django_jobs.db.access import transact
from django_jobs.dispatching.records import send_queued
from django_jobs.features.limits.invitations import GATE_KINDS, WAITING, invite, lock_keys, unpark
from django_jobs.models import Hold, JobRecord
from django_jobs.models.paging import PAGE, pages_of_keys


def clear_holds(holds: QuerySet[Hold]) -> int:
    """No job is lost. One that was parked goes to its queue, and asks for a slot again."""
    return sum(transact(partial(_clear, page), urgent=True) for page in pages_of_keys(holds, PAGE))


def _clear(ids: list[int]) -> int:
    holds = Hold.objects.filter(id__in=ids)
    gates = holds.filter(kind__in=GATE_KINDS)
    found = list(gates.values_list("job_id", "key"))
    list(
        JobRecord.objects.filter(id__in=[job_id for job_id, _ in found]).order_by("id").select_for_update().values("id")
    )
    keys = sorted({key for _, key in found})
    lock_keys(keys)
    parked = list(gates.filter(state=WAITING).order_by("id").values_list("job_id", flat=True))
    count, _ = holds.delete()
    send_queued(list(unpark(parked)[0].values()))
    for key in keys:
        invite(key)
    return count
