"""The rules that declared and stored schedules share: which slot is due, and which slots are skipped."""

import logging
from itertools import islice
from typing import NamedTuple

from django_jobs.features.schedules.declaring import Plan
from django_jobs.features.schedules.timing import Timing, as_datetime
from django_jobs.models import ScheduleState

logger = logging.getLogger("django_jobs.worker")

ON_TIME = 10_000  # A slot counts as missed once it is this many milliseconds late.


class Skipped(NamedTuple):
    """Slots that will not run. Log them only after the transaction that gives them up has committed."""

    name: str
    first: int
    reason: str
    last: int | None = None

    def log(self) -> None:
        due = f"at {_shown(self.first)}"
        if self.last not in (None, self.first):
            due = f"from {_shown(self.first)} to {_shown(self.last or 0)}"
        logger.warning("The schedule %r skips what was due %s UTC, since %s.", self.name, due, self.reason)


def _shown(slot: int) -> str:
    return f"{as_datetime(slot):%Y-%m-%d %H:%M:%S}"


class Step(NamedTuple):
    slot: int | None  # The slot to dispatch now.
    done_until: int
    next_at: int | None
    missed: list[Skipped]


def advance(plan: Plan, done_until: int, now: int) -> Step:
    """Move a schedule past what is due. Of several missed slots, only the latest within catch_up runs."""
    timing = plan.timing
    slot = first = timing.next_after(done_until)
    if first is None or first > now:
        return Step(None, done_until, first, [])
    missed = []
    if now - first > ON_TIME:
        slot = timing.latest(int(max(done_until, now - max(plan.catch_up * 1000, ON_TIME) - 1)), now)
    if slot != first:
        reason = "no worker dispatched it in time" if slot else "no worker was up within its catch_up"
        missed.append(Skipped(plan.name, first, reason, timing.latest(done_until, slot - 1 if slot else now)))
    return Step(slot, slot or now, timing.next_after(slot or now), missed)


def start_of(timing: Timing, state: ScheduleState, changed_at: int) -> int:
    """Return the time after which a new timing's slots run."""
    # If the next slot belongs to both timings, the change must not skip it.
    if state.timing and state.next_at is not None and timing.next_after(state.next_at - 1) == state.next_at:
        changed_at = min(changed_at, state.next_at - 1)
    return max(changed_at, state.done_until)


def dropped_by_change(plan: Plan, state: ScheduleState, start: int) -> list[Skipped]:
    if state.next_at is None or state.next_at > start:
        return []
    if state.timing:
        return [Skipped(plan.name, state.next_at, "its timing has changed")]
    return [Skipped(plan.name, state.next_at, "it was paused", plan.timing.latest(state.next_at, start))]


def is_ahead_of_clock(timing: Timing, done_until: int, now: int) -> bool:
    """Whether the clock went back by more than a period. After less, waiting keeps a daily job from running twice."""
    return done_until > now + ON_TIME and len(list(islice(timing.between(now, done_until), 2))) == 2


def log_rewind(name: str) -> None:
    logger.warning("The database's clock was set back. The schedule %r goes on from the new time.", name)
