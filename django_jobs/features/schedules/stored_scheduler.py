"""Dispatches the stored schedules that are due. Every worker does this, and row locks give each slot to one.

A row's look_at says when it is due or that it has changed, so an idle worker reads one index entry.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import monotonic

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Coalesce

from django_jobs.db.access import get_dialect, store_now, transact, translate_errors
from django_jobs.exceptions import InvalidSchedule, NotMigrated, StoreUnavailable
from django_jobs.features.schedules import slots
from django_jobs.features.schedules.declaring import Plan
from django_jobs.features.schedules.runs import Due, blank_state, digest, start_runs
from django_jobs.features.schedules.stored import objects_in, plan_of
from django_jobs.features.schedules.stored_arguments import Loaded
from django_jobs.models import ScheduleState, StoredSchedule
from django_jobs.models.paging import PAGE
from django_jobs.private_apis import delete_without_signals

logger = logging.getLogger("django_jobs.worker")

_POLL_EVERY = 2000  # All of these times are in milliseconds.
_CLEAN_UP_EVERY = 3_600_000
_SHORTEST_BACKOFF, _LONGEST_BACKOFF = 5000, 600_000
_PROGRESS = ("name", "timing", "done_until", "next_at", "run_id", "run_at", "run_status")


class StoredScheduler:
    def __init__(self) -> None:
        self._poll_at = 0.0
        self._last_poll = self._clean_up_at = 0

    def tick(self) -> bool:
        """Return True if there is more to do at once."""
        if monotonic() < self._poll_at:
            return False
        with translate_errors() as dialect:
            waiting = StoredSchedule.objects.filter(look_at__isnull=False).order_by("look_at")
            asked_at, first = monotonic(), waiting.values_list("look_at", store_now()).first()
            look_at, now = first or (None, dialect.read_clock())
            if now >= self._clean_up_at or now < self._last_poll - slots.ON_TIME:
                clean_up()
                self._clean_up_at = now + _CLEAN_UP_EVERY
            self._last_poll = now
            if look_at is not None and look_at <= now:
                return serve_page(now)
        self._poll_at = asked_at + min(_POLL_EVERY, _POLL_EVERY if look_at is None else look_at - now) / 1000
        return False


def clean_up() -> None:
    """Delete the states of deleted schedules, and look again at the schedules that a clock step has left ahead."""
    has_schedule = Exists(StoredSchedule.objects.filter(id=OuterRef("stored_id")))
    orphans = ScheduleState.objects.filter(~has_schedule, stored__isnull=False)
    while keys := list(orphans.values_list("key", flat=True)[:PAGE]):
        transact(partial(delete_without_signals, ScheduleState.objects.filter(key__in=keys)))
    ahead = StoredSchedule.objects.filter(enabled=True, state__done_until__gt=store_now(slots.ON_TIME / 1000))
    if ahead.exists():
        transact(partial(ahead.update, look_at=0))


def serve_page(now: int) -> bool:
    """Serve a page of the schedules that are due or changed. Return False if other workers have them all."""
    return _serve(StoredSchedule.objects.filter(look_at__lte=now), now)


def _serve(due: QuerySet[StoredSchedule], now: int) -> bool:
    page = _Page(due, now)
    try:
        transact(page.serve)
    except (StoreUnavailable, NotMigrated):
        raise
    except Exception:
        if not page.rows:
            raise
        # Halve the page until the schedule that raises is alone, so that it stops no other.
        if middle := len(page.rows) // 2:
            for half in (page.rows[:middle], page.rows[middle:]):
                _serve(due.filter(id__in=[row.id for row in half]), now)
        else:
            logger.exception("Could not dispatch the schedule %r. Trying again later.", page.rows[0].name)
            _postpone(due, page.rows[0], now)
    else:
        for log in page.logs:
            log()
    return bool(page.rows)


def _postpone(due: QuerySet[StoredSchedule], row: StoredSchedule, now: int) -> None:
    state = ScheduleState.objects.filter(stored=row.id).first()
    look_at = _after_backoff(row, state, now)
    transact(partial(due.filter(id=row.id).update, look_at=look_at, changed_at=Coalesce("changed_at", now)))


def _after_backoff(row: StoredSchedule, state: ScheduleState | None, now: int) -> int:
    """Return when to try a broken schedule again. Its slot stays due, since a worker with newer code may run it."""
    was_due_at = state.next_at if state and state.next_at and state.next_at <= now else 0
    broken_for = now - max(row.changed_at or now, was_due_at)
    return now + min(max(broken_for, _SHORTEST_BACKOFF), _LONGEST_BACKOFF)


class _Page:
    """One transaction, which dispatches the slots of a page of schedules together and stores their progress."""

    def __init__(self, due: QuerySet[StoredSchedule], now: int) -> None:
        self._due, self._now = due, now
        self.rows: list[StoredSchedule] = []
        self.logs: list[Callable[[], None]] = []

    def serve(self) -> None:
        self.logs = []  # This runs again after a deadlock.
        self.rows = list(self._due.order_by("look_at").select_for_update(skip_locked=True)[:PAGE])
        if not self.rows:
            return
        states, loaded = self._locked_states(), objects_in(row for row in self.rows if row.enabled)
        due, by_next_look = [], defaultdict(list)
        for row in self.rows:
            state = states[row.id]
            state.name = row.name
            try:
                if not row.enabled:
                    self._stop(state)
                elif slot := self._advance(plan := _workable_plan(row, loaded), state, row.changed_at or self._now):
                    due.append(Due(plan, state, slot))
                by_next_look[state.next_at].append(row.id)
            except InvalidSchedule as error:
                self.logs.append(partial(logger.error, "%s", error))
                by_next_look[_after_backoff(row, state, self._now)].append(row.id)
        for (plan, _, slot), run in zip(due, start_runs(due), strict=True):
            if run.skipped:
                self.logs.append(slots.Skipped(plan.name, slot, run.skipped).log)
        has_target = get_dialect().connection.features.supports_update_conflicts_with_target
        ScheduleState.objects.bulk_create(
            states.values(), update_conflicts=True, update_fields=_PROGRESS, unique_fields=["key"] * has_target
        )
        for look_at, ids in by_next_look.items():
            rows = StoredSchedule.objects.filter(id__in=ids)
            rows.update(look_at=look_at, changed_at=Coalesce("changed_at", self._now))

    def _locked_states(self) -> dict[int, ScheduleState]:
        """Lock the states too, because a run by hand changes a state without its schedule."""
        locked = ScheduleState.objects.filter(stored__in=[row.id for row in self.rows]).select_for_update()
        states = list(locked.order_by("stored_id"))
        if len(states) < len(self.rows):
            ScheduleState.objects.bulk_create(map(blank_state, self.rows), ignore_conflicts=True)
            states = list(locked.order_by("stored_id"))
        return {state.stored_id or 0: state for state in states}

    def _stop(self, state: ScheduleState) -> None:
        if state.next_at is not None:
            message = "The schedule %r is paused, and skips every slot until it is resumed."
            self.logs.append(partial(logger.warning, message, state.name))
        state.timing, state.next_at = "", None

    def _advance(self, plan: Plan, state: ScheduleState, changed_at: int) -> int | None:
        """Move the state past the slot that is due, and return that slot."""
        now, timing = self._now, digest(plan.timing.identity)
        if state.timing != timing:
            start = slots.start_of(plan.timing, state, min(changed_at, now))
            self.logs += [each.log for each in slots.dropped_by_change(plan, state, start)]
            state.timing, state.done_until = timing, start
        # Read the clock again, since another worker may have advanced the state after `now` was read.
        if state.done_until > now + slots.ON_TIME:
            now = get_dialect().read_clock()
            if slots.is_ahead_of_clock(plan.timing, state.done_until, now):
                state.done_until = now
                self.logs.append(partial(slots.log_rewind, plan.name))
        slot, state.done_until, state.next_at, missed = slots.advance(plan, state.done_until, now)
        self.logs += [each.log for each in missed]
        return slot


def _workable_plan(row: StoredSchedule, loaded: Loaded) -> Plan:
    plan = plan_of(row, loaded)
    if plan.runs_inline:
        raise InvalidSchedule(f"The schedule {row.name!r} does not run, since its connection is a sync one.")
    return plan
