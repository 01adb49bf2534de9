"""Dispatches the schedules that are due. Every worker does this, and a compare-and-set gives each slot to one."""

import logging
from collections.abc import Callable
from functools import partial
from time import monotonic

from django.db import connections
from django.db.models import QuerySet

from django_jobs.conf import get_settings
from django_jobs.db.access import transact, translate_errors
from django_jobs.exceptions import InvalidSchedule, NotMigrated, StoreUnavailable
from django_jobs.features.schedules import slots
from django_jobs.features.schedules.declaring import Plan, declared
from django_jobs.features.schedules.runs import create_states, digest, start_run, states_of
from django_jobs.features.schedules.slots import ON_TIME, Skipped
from django_jobs.features.schedules.stored import schedulable_jobs
from django_jobs.features.schedules.stored_scheduler import StoredScheduler
from django_jobs.models import ScheduleState

logger = logging.getLogger("django_jobs.worker")

_SHORTEST_TERM = 6
_KEEP_CONNECTION_FOR = 1500
_FORMER_TIMINGS_KEPT = 20


def scheduler_tick() -> Callable[[], bool] | None:
    """Return the function that a worker calls to dispatch what is due, or None if the project can have no schedule."""
    ticks = [Scheduler().tick] if declared else []
    if schedulable_jobs():
        ticks.append(StoredScheduler().tick)

    def tick_all() -> bool:
        try:
            return True in [tick() for tick in ticks]
        finally:
            _close_other_databases()

    return tick_all if ticks else None


def _close_other_databases() -> None:
    """Close the connections that the project's code opened in this thread, before they go stale."""
    for connection in connections.all(initialized_only=True):
        if connection.alias != get_settings().database:
            connection.close()


class Scheduler:
    """Dispatches the declared schedules."""

    def __init__(self) -> None:
        self._plans: list[Plan] | None = None
        self._look_at = 0.0
        self._ahead_of_clock: list[tuple[Plan, ScheduleState]] = []
        self._began_at: int | None = None
        # A stored timing expires after this many milliseconds, unless a worker with that timing renews it.
        self._term = round(max(get_settings().lease, _SHORTEST_TERM) * 1000)

    def tick(self) -> bool:
        """Query the database only when a slot is near. Return True if there is more to do at once."""
        if self._plans is None:
            self._plans = _workable_plans()
        if not self._plans or monotonic() < self._look_at:
            return False
        with translate_errors() as dialect:
            asked_at, now = monotonic(), dialect.read_clock()
            wait = self.look(self._plans, now) - now
            if self._ahead_of_clock:
                _rewind(self._ahead_of_clock, dialect.read_clock())
                wait = min(wait, 1000)
        self._look_at = asked_at + wait / 1000
        if wait > _KEEP_CONNECTION_FOR:
            dialect.disconnect()
        return wait <= 0

    def look(self, plans: list[Plan], now: int) -> int:
        """Dispatch what is due at `now`, and return when to look again."""
        self._began_at = self._began_at or now
        states = states_of(plans)
        if new := [plan for plan in plans if plan.name not in states]:
            create_states(new, now)
            states = states_of(plans)
        self._ahead_of_clock = [(plan, states[plan.name]) for plan in plans if _rewound(plan, states[plan.name], now)]
        self._renew([states[plan.name] for plan in plans if _is_in_force(plan, states[plan.name])], now)
        look_at = now + self._term // 3
        for plan in plans:
            try:
                next_at = self._serve(plan, states[plan.name], now)
            except (StoreUnavailable, NotMigrated):
                raise
            except Exception:
                logger.exception("Could not dispatch the schedule %r. Trying again shortly.", plan.name)
            else:
                look_at = min(look_at, next_at or look_at)
        return look_at

    def _renew(self, states: list[ScheduleState], now: int) -> None:
        if stale := [state for state in states if now - state.seen_at >= self._term // 3]:
            rows = ScheduleState.objects.filter(key__in=[state.key for state in stale])
            transact(lambda: rows.filter(timing__in={state.timing for state in stale}).update(seen_at=now))

    def _serve(self, plan: Plan, state: ScheduleState, now: int) -> int | None:
        if not _is_in_force(plan, state):
            return now if self._take_over(plan, state, now) else None
        slot, done_until, next_at, missed = slots.advance(plan, state.done_until, now)
        if done_until == state.done_until:
            return next_at
        # The condition is called before the transaction, because it may be slow.
        veto = (
            "it is paused"
            if state.paused_at
            else "its when= function returned false"
            if slot and plan.declines(slot)
            else ""
        )

        def claim() -> list[Skipped]:
            """Claim the slot and dispatch its run. Return the slots that this worker skips."""
            if not _unchanged(state).update(done_until=done_until, next_at=next_at):
                return []
            if slot and (reason := veto or start_run(plan, state.key, slot).skipped):
                return [*missed, Skipped(plan.name, slot, reason)]
            return missed

        for skipped in transact(claim):
            skipped.log()
        return next_at

    def _take_over(self, plan: Plan, state: ScheduleState, now: int) -> bool:
        """Store this worker's timing in place of another, and return False if it is too early for that.

        A new timing comes from a deploy, and applies at once. A former timing may come from a worker with old code,
        so it applies only after the stored timing has expired.
        """
        timing, former = digest(plan.timing.identity), state.former_timings.split()
        done_until = now
        if timing in former:
            if now - state.seen_at < self._term:
                return False
            done_until = max(self._began_at or now, now - self._term)  # Keep the slots that passed meanwhile.
        done_until = slots.start_of(plan.timing, state, done_until)
        changes = {
            "timing": timing,
            "former_timings": " ".join([state.timing, *former][:_FORMER_TIMINGS_KEPT]),
            "seen_at": now,
            "done_until": done_until,
            "next_at": plan.timing.next_after(done_until),
        }
        if transact(lambda: _unchanged(state).update(**changes)):
            for skipped in slots.dropped_by_change(plan, state, done_until):
                skipped.log()
        return True


def _rewound(plan: Plan, state: ScheduleState, now: int) -> dict[str, int | None]:
    """Return the changes that a schedule needs if the database's clock was set back, or else nothing."""
    changes: dict[str, int | None] = {"seen_at": now} if state.seen_at > now + ON_TIME else {}
    if slots.is_ahead_of_clock(plan.timing, state.done_until, now) and _is_in_force(plan, state):
        changes |= {"done_until": now, "next_at": plan.timing.next_after(now)}
    return changes


def _rewind(schedules: list[tuple[Plan, ScheduleState]], now: int) -> None:
    """Move schedules back with the clock. Read `now` after the states, which other workers may be advancing."""
    for plan, state in schedules:
        if not (changes := _rewound(plan, state, now)):
            continue
        updated: int = transact(partial(_unchanged(state).update, **changes))
        if updated and "done_until" in changes:
            slots.log_rewind(plan.name)


def _is_in_force(plan: Plan, state: ScheduleState) -> bool:
    return state.timing == digest(plan.timing.identity)


def _unchanged(state: ScheduleState) -> QuerySet[ScheduleState]:
    row = ScheduleState.objects.filter(key=state.key)
    return row.filter(timing=state.timing, done_until=state.done_until, paused_at=state.paused_at)


def _workable_plans() -> list[Plan]:
    plans = []
    for each in declared:
        try:
            plan = each.plan()
        except InvalidSchedule as error:
            logger.error("%s", error)
            continue
        if plan.runs_inline:
            logger.error("The schedule %r does not run, since its connection is a sync one.", plan.name)
        else:
            plans.append(plan)
    return plans
