"""Lists the schedules and runs one on demand, for the admin and the management commands."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django_jobs import parsing
from django_jobs.core.context import carrying_context
from django_jobs.db.access import transact, translate_errors
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.declaring import Plan, Schedule, declared
from django_jobs.features.schedules.runs import RunStatus, create_states, digest, start_run, states_of, status_of
from django_jobs.features.schedules.scheduler import due_slot
from django_jobs.features.schedules.timing import as_datetime
from django_jobs.models import ScheduleState

OVERDUE_AFTER = 60_000  # Milliseconds.


@dataclass(frozen=True)
class ScheduleSummary:
    """One row of the list of schedules. Its times are in the schedule's time zone."""

    name: str
    words: str
    origin: str
    last_run: datetime | None
    last_id: str | None  # The id of the last run's job, chain or batch.
    last_status: RunStatus | None
    next_run: datetime | None  # This is in the past if no worker has dispatched the run yet.


def list_schedules() -> list[ScheduleSummary]:
    return summarise({each: each.plan() for each in declared})


def summarise(plans: dict[Schedule, Plan]) -> list[ScheduleSummary]:
    with translate_errors() as dialect:
        now, states = dialect.read_clock(), states_of(plans.values())
        summaries = [_summary(plan, each.origin, states.get(plan.name), now) for each, plan in plans.items()]
    return sorted(summaries, key=lambda summary: summary.name)


def _summary(plan: Plan, origin: str, state: ScheduleState | None, now: int) -> ScheduleSummary:
    def local(slot: int | None) -> datetime | None:
        return None if slot is None else as_datetime(slot).astimezone(plan.zone)

    done_until = state.done_until if state and state.timing == digest(plan.timing.identity) else now
    next_at = due_slot(plan, done_until, now) or plan.timing.next_after(max(now, done_until))
    run_at, run_id = (state.run_at, state.run_id or None) if state else (None, None)
    status = status_of(run_id) if run_id else None
    return ScheduleSummary(plan.name, plan.timing.words, origin, local(run_at), run_id, status, local(next_at))


def overdue_schedules() -> list[str]:
    """Return the names of the schedules that no worker has dispatched a minute after they were due."""
    plans = []
    for each in declared:
        with suppress(InvalidSchedule):
            plans.append(each.plan())
    if not plans:
        return []
    with translate_errors() as dialect:
        late, states = dialect.read_clock() - OVERDUE_AFTER, states_of(plans)
    return sorted(name for name, state in states.items() if state.next_at is not None and state.next_at < late)


def run_now(name: str) -> str | None:
    """Dispatch an extra run and return its id, or None if it would overlap the last run."""
    by_name = {each.name: each for each in declared}
    if name not in by_name:
        raise InvalidSchedule(f"No schedule is named {name!r}. {parsing.suggestion(name, by_name) if by_name else ''}")
    plan = by_name[name].plan()
    with translate_errors() as dialect:
        now = dialect.read_clock()
        if not states_of([plan]):
            create_states([plan], now)
        key = states_of([plan])[name].key
    with carrying_context(False):
        return transact(lambda: start_run(plan, key, now), urgent=True)
