"""Lists the schedules, for the admin and the management commands."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import cast

from django.db.models import Q, QuerySet

from django_jobs.db.access import translate_errors
from django_jobs.exceptions import InvalidSchedule
from django_jobs.features.schedules.declaring import Plan, Schedule, declared
from django_jobs.features.schedules.runs import RunStatus, blank_state, digest, states_of, statuses_of
from django_jobs.features.schedules.slots import start_of
from django_jobs.features.schedules.stored import objects_in, plan_of, timing_of
from django_jobs.features.schedules.stored_arguments import Loaded
from django_jobs.features.schedules.timing import Timing, as_datetime
from django_jobs.models import ScheduleState, StoredSchedule

OVERDUE_AFTER = 60_000  # Milliseconds.
MOST_OVERDUE = 100


@dataclass(frozen=True)
class ScheduleSummary:
    """One row of the list of schedules. Its times are in the schedule's time zone."""

    name: str
    words: str
    origin: str  # The module and line that declare it, or "stored".
    last_run: datetime | None
    last_id: str | None  # The id of the last run's job, chain or batch.
    last_status: RunStatus | None
    next_run: datetime | None  # This is in the past if no worker has dispatched the run yet.
    is_paused: bool = False
    is_overdue: bool = False
    stored_id: int | None = None
    problem: str | None = None  # Why a stored schedule cannot run.


def list_schedules() -> list[ScheduleSummary]:
    """Return the declared schedules and then the stored ones, each in the order of their names."""
    return summarise({each: each.plan() for each in declared}, StoredSchedule.objects.order_by("name"))


def summarise(plans: dict[Schedule, Plan], stored: QuerySet[StoredSchedule]) -> list[ScheduleSummary]:
    with translate_errors() as dialect:
        now, states = dialect.read_clock(), states_of(plans.values())
        rows = list(stored.select_related("state"))
        every_state = [*states.values(), *map(_state_of, rows)]
        statuses = statuses_of([state.run_id for state in every_state if state.run_id])
        found = [_declared(plan, each.origin, states.get(plan.name), now) for each, plan in plans.items()]
        loaded = objects_in(rows)
        found = sorted(found, key=lambda summary: summary.name) + [_stored(row, loaded, now) for row in rows]
    return [replace(each, last_status=statuses.get(each.last_id or "", each.last_status)) for each in found]


def overdue_schedules() -> list[str]:
    """Return the names of the schedules that are over a minute late. Stop at one more than MOST_OVERDUE."""
    plans = []
    for each in declared:
        with suppress(InvalidSchedule):
            plans.append(each.plan())
    with translate_errors() as dialect:
        now, states = dialect.read_clock(), states_of(plans)
        late = now - OVERDUE_AFTER
        waiting = {plan.name: _next_of_declared(plan, states.get(plan.name), now) for plan in plans}
        is_unread = Q(changed_at__lt=late) & (Q(look_at=0) | Q(state__timing=""))
        suspects = StoredSchedule.objects.filter(Q(state__next_at__lt=late) | is_unread, enabled=True)
        for row in suspects.select_related("state").defer("arguments")[: MOST_OVERDUE + 1]:
            waiting[row.name] = _next_of_stored(row, now)
    return sorted(name for name, slot in waiting.items() if _is_overdue(slot, now))[: MOST_OVERDUE + 1]


def _is_overdue(slot: int | None, now: int) -> bool:
    return slot is not None and slot < now - OVERDUE_AFTER


def _state_of(row: StoredSchedule) -> ScheduleState:
    return getattr(row, "state", None) or blank_state(row)


def _next_slot(timing: Timing, state: ScheduleState, changed_at: int) -> int | None:
    """Return the first slot that no worker has dealt with."""
    is_in_force = state.timing == digest(timing.identity)
    return timing.next_after(state.done_until if is_in_force else start_of(timing, state, changed_at))


def _next_of_declared(plan: Plan, state: ScheduleState | None, now: int) -> int | None:
    if state is None:
        return plan.timing.next_after(now)
    return None if state.paused_at else _next_slot(plan.timing, state, now)


def _next_of_stored(row: StoredSchedule, now: int) -> int | None:
    if not row.enabled:
        return None
    try:
        return _next_slot(timing_of(row), _state_of(row), min(row.changed_at or now, now))
    except ValueError:
        return _state_of(row).next_at


def _declared(plan: Plan, origin: str, state: ScheduleState | None, now: int) -> ScheduleSummary:
    summary = _summary(plan.name, plan, state or ScheduleState(), _next_of_declared(plan, state, now), now)
    return replace(summary, origin=origin, is_paused=bool(state and state.paused_at))


def _stored(row: StoredSchedule, loaded: Loaded, now: int) -> ScheduleSummary:
    try:
        plan, problem = plan_of(row, loaded), None
    except InvalidSchedule as error:
        plan, problem = None, str(error)
    summary = _summary(row.name, plan, _state_of(row), _next_of_stored(row, now) if plan else None, now)
    return replace(summary, is_paused=not row.enabled, stored_id=row.id, problem=problem)


def _summary(name: str, plan: Plan | None, state: ScheduleState, next_at: int | None, now: int) -> ScheduleSummary:
    def local(slot: int | None) -> datetime | None:
        return None if slot is None else as_datetime(slot).astimezone(plan.zone if plan else UTC)

    return ScheduleSummary(
        name=name,
        words=plan.timing.words if plan else "",
        origin="stored",
        last_run=local(state.run_at),
        last_id=state.run_id or None,
        last_status=cast(RunStatus, state.run_status or "unknown") if state.run_id else None,
        next_run=local(next_at),
        is_overdue=_is_overdue(next_at, now),
    )
