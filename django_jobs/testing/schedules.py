"""Finds and dispatches the scheduled runs that fall due during travel()."""

from collections.abc import Collection
from functools import partial
from heapq import merge
from itertools import islice, repeat

from django_jobs.db.access import transact
from django_jobs.features.schedules.controls import plan_named
from django_jobs.features.schedules.declaring import Plan, declared
from django_jobs.features.schedules.runs import start_run, state_of
from django_jobs.features.schedules.stored import plan_of, schedulable_jobs
from django_jobs.models import StoredSchedule

MOST_SLOTS = 2000


def slots_between(start: int, end: int, wanted: bool | Collection[str]) -> list[tuple[int, Plan]]:
    """Return the time and the plan of each run between `start` and `end`, in order of time."""
    streams = [zip(plan.timing.between(start, end), repeat(plan)) for plan in _plans(wanted)]
    slots = list(islice(merge(*streams, key=lambda slot: slot[0]), MOST_SLOTS + 1))
    if len(slots) > MOST_SLOTS:
        raise AssertionError(
            f"travel() would dispatch more than {MOST_SLOTS} scheduled runs, such as {slots[-1][1].name!r}. "
            "Pass schedules=False, or the names of the schedules that the test needs."
        )
    return slots


def _plans(wanted: bool | Collection[str]) -> list[Plan]:
    if wanted is True:
        stored = StoredSchedule.objects.filter(enabled=True).order_by("name") if schedulable_jobs() else ()
        return [*(each.plan() for each in declared), *map(plan_of, stored)]
    return list(map(plan_named, [wanted] if isinstance(wanted, str) else dict.fromkeys(wanted or ())))


def dispatch_slot(plan: Plan, slot: int) -> None:
    # A job that ran on the way may have paused or deleted the schedule.
    if plan.row and not StoredSchedule.objects.filter(id=plan.row.id, enabled=True).exists():
        return
    state = state_of(plan, slot)
    if not state.paused_at and not plan.declines(slot):
        transact(partial(start_run, plan, state.key, slot))
