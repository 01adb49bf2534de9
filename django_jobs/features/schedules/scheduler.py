"""Dispatches the schedules that are due. Every worker does this, and a compare-and-set gives each slot to one."""

import logging
from functools import partial
from itertools import islice
from time import monotonic

from django.db.models import QuerySet

from django_jobs.conf import get_settings
from django_jobs.db.access import transact, translate_errors
from django_jobs.exceptions import InvalidSchedule, NotMigrated, StoreUnavailable
from django_jobs.features.schedules.declaring import Plan, declared
from django_jobs.features.schedules.runs import create_states, digest, start_run, states_of
from django_jobs.features.schedules.timing import as_datetime
from django_jobs.models import ScheduleState

logger = logging.getLogger("django_jobs.worker")

ON_TIME = 10_000  # A slot counts as missed once it is this many milliseconds late.
_SHORTEST_TERM = 6
_KEEP_CONNECTION_FOR = 1500
_FORMER_TIMINGS_KEPT = 20


def due_slot(plan: Plan, done_until: int, now: int) -> int | None:
    """Return the slot to dispatch now, if any. Of several missed slots, only the latest within catch_up runs."""
    slot = plan.timing.next_after(done_until)
    if slot is None or slot > now:
        return None
    if now - slot <= ON_TIME:
        return slot
    return plan.timing.latest(int(max(done_until, now - max(plan.catch_up * 1000, ON_TIME) - 1)), now)


class Scheduler:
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
        next_at = plan.timing.next_after(state.done_until)
        if next_at is None or next_at > now:
            return next_at
        slot = due_slot(plan, state.done_until, now)
        done_until = slot or now
        next_at = plan.timing.next_after(done_until)

        def claim() -> str | None:
            """Claim the slot and dispatch its run. If this worker skips the run, return the reason."""
            if not _unchanged(state).update(done_until=done_until, next_at=next_at):
                return None
            if slot is None:
                return "no worker was up within its catch_up"
            return None if start_run(plan, state.key, slot) else "its last run has not ended"

        if reason := transact(claim):
            when = f"{as_datetime(done_until):%Y-%m-%d %H:%M:%S}"
            logger.warning("The schedule %r skips what was due by %s UTC, since %s.", plan.name, when, reason)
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
        # If the next slot belongs to both timings, the change must not skip it.
        if state.next_at is not None and plan.timing.next_after(state.next_at - 1) == state.next_at:
            done_until = min(done_until, state.next_at - 1)
        done_until = max(done_until, state.done_until)
        changes = {
            "timing": timing,
            "former_timings": " ".join([state.timing, *former][:_FORMER_TIMINGS_KEPT]),
            "seen_at": now,
            "done_until": done_until,
            "next_at": plan.timing.next_after(done_until),
        }
        transact(partial(_unchanged(state).update, **changes))
        return True


def _rewound(plan: Plan, state: ScheduleState, now: int) -> dict[str, int | None]:
    """Return the changes that a schedule needs if the database's clock was set back, or else nothing."""
    changes: dict[str, int | None] = {"seen_at": now} if state.seen_at > now + ON_TIME else {}
    # If the clock went back by less than one period, wait for it, so that a daily job does not run twice.
    if state.done_until > now + ON_TIME and _is_in_force(plan, state):
        repeated = list(islice(plan.timing.between(now, state.done_until), 2))
        if len(repeated) == 2:
            changes |= {"done_until": now, "next_at": repeated[0]}
    return changes


def _rewind(schedules: list[tuple[Plan, ScheduleState]], now: int) -> None:
    """Move schedules back with the clock. Read `now` after the states, which other workers may be advancing."""
    for plan, state in schedules:
        if not (changes := _rewound(plan, state, now)):
            continue
        updated: int = transact(partial(_unchanged(state).update, **changes))
        if updated and "done_until" in changes:
            logger.warning("The database's clock was set back. The schedule %r goes on from the new time.", plan.name)


def _is_in_force(plan: Plan, state: ScheduleState) -> bool:
    return state.timing == digest(plan.timing.identity)


def _unchanged(state: ScheduleState) -> QuerySet[ScheduleState]:
    return ScheduleState.objects.filter(key=state.key, timing=state.timing, done_until=state.done_until)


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
