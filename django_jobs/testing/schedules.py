"""Finds and dispatches the scheduled runs that fall due during travel()."""

from collections.abc import Collection
from functools import partial
from heapq import merge
from itertools import islice, repeat

from django_jobs import parsing
from django_jobs.db.access import transact
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.declaring import Plan, declared
from django_jobs.features.schedules.runs import create_states, start_run, states_of

MOST_SLOTS = 2000


def slots_between(start: int, end: int, wanted: bool | Collection[str]) -> list[tuple[int, Plan]]:
    """Return the time and the plan of each run between `start` and `end`, in order of time."""
    names = [each.name for each in declared]
    chosen = names * wanted if isinstance(wanted, bool) else [wanted] if isinstance(wanted, str) else wanted
    for name in set(chosen) - set(names):
        raise InvalidSchedule(f"No schedule is named {name!r}. {parsing.suggestion(name, names) if names else ''}")
    plans = [each.plan() for each in declared if each.name in chosen]
    streams = [zip(plan.timing.between(start, end), repeat(plan)) for plan in plans]
    slots = list(islice(merge(*streams, key=lambda slot: slot[0]), MOST_SLOTS + 1))
    if len(slots) > MOST_SLOTS:
        raise AssertionError(
            f"travel() would dispatch more than {MOST_SLOTS} scheduled runs, such as {slots[-1][1].name!r}. "
            "Pass schedules=False, or the names of the schedules that the test needs."
        )
    return slots


def dispatch_slot(plan: Plan, slot: int) -> None:
    create_states([plan], slot)
    transact(partial(start_run, plan, states_of([plan])[plan.name].key, slot))
