"""Runs, pauses and resumes a schedule by its name, whether it is declared or stored."""

from django.db.models.functions import Greatest

from django_jobs import parsing
from django_jobs.core.context import carrying_context
from django_jobs.core.envelope import UNSTORABLE
from django_jobs.db.access import transact, translate_errors
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.declaring import Plan, Schedule, declared
from django_jobs.features.schedules.runs import Run, start_run, state_of
from django_jobs.features.schedules.stored import plan_of
from django_jobs.models import ScheduleState, StoredSchedule


def find(name: str) -> Schedule | StoredSchedule:
    by_name = {each.name: each for each in declared}
    if name in by_name:
        return by_name[name]
    with translate_errors():
        if not UNSTORABLE.search(name) and (row := StoredSchedule.objects.filter(name=name).first()):
            return row
        # Stored schedules may be too many to list.
        can_list = by_name and not StoredSchedule.objects.exists()
    hint = parsing.suggestion(name, by_name) if can_list else "manage.py schedule_list shows their names."
    raise InvalidSchedule(f"No schedule is named {name!r}. {hint}")


def plan_named(name: str) -> Plan:
    found = find(name)
    return found.plan() if isinstance(found, Schedule) else plan_of(found)


def run_now(name: str) -> str | None:
    """Dispatch an extra run and return its id, or None if it would overlap the last run."""
    return start_extra_run(name).id


def start_extra_run(name: str) -> Run:
    plan = plan_named(name)
    with translate_errors() as dialect:
        now = dialect.read_clock()
        key = state_of(plan, now).key
    with carrying_context(False):
        return transact(lambda: start_run(plan, key, now), urgent=True)


def pause_schedule(name: str) -> bool:
    """Skip the schedule's slots until it is resumed. Return False if it was paused already."""
    found = find(name)
    if isinstance(found, StoredSchedule):
        enabled = StoredSchedule.objects.filter(id=found.id, enabled=True)
        return bool(transact(lambda: enabled.update(enabled=False), urgent=True))
    with translate_errors() as dialect:
        now = dialect.read_clock()
        state = ScheduleState.objects.filter(key=state_of(found.plan(), now).key, paused_at=None)
    return bool(transact(lambda: state.update(paused_at=now), urgent=True))


def resume_schedule(name: str) -> bool:
    """Let the schedule run from its next slot on. Return False if it was not paused."""
    found = find(name)
    if isinstance(found, StoredSchedule):
        paused = StoredSchedule.objects.filter(id=found.id, enabled=False)
        return bool(transact(lambda: paused.update(enabled=True), urgent=True))
    plan = found.plan()
    with translate_errors() as dialect:
        now = dialect.read_clock()
        state = ScheduleState.objects.filter(key=state_of(plan, now).key, paused_at__isnull=False)
    # No worker may have been up to skip the slots of the pause, and they must not be caught up.
    changes = {"paused_at": None, "done_until": Greatest("done_until", now), "next_at": plan.timing.next_after(now)}
    return bool(transact(lambda: state.update(**changes), urgent=True))
