"""flow.sleep() and flow.wait_for()."""

from datetime import datetime
from typing import Any

from django_jobs.core import envelope
from django_jobs.core.options import Duration, moment, seconds_until
from django_jobs.db.access import transact
from django_jobs.exceptions import InvalidWorkflow, WaitTimedOut
from django_jobs.features.workflows import waking
from django_jobs.features.workflows.replay import Replay
from django_jobs.features.workflows.steps import SUCCEEDED, WAITING, Step


def sleep(replay: Replay, step: Step, until: Duration | datetime) -> Step:
    seconds = _seconds(step, until)

    def look() -> Step:
        now = replay.lock(step)
        began = _beginning(step, now, seconds)
        if began["deadline"] <= now or replay.runs_inline:  # The sync driver waits out no delay.
            return replay.write(step, **began, state=SUCCEEDED, finished_at=envelope.timestamp())
        return replay.write(step, **began, state=WAITING)

    return _or_suspend(replay, replay.store(lambda: transact(look)), "it sleeps")


def wait_for(replay: Replay, step: Step, timeout: Duration | datetime | None) -> Step:
    seconds = None if timeout is None else _seconds(step, timeout)

    def look() -> Step:
        now = replay.lock(step)  # send() takes this lock too, so an event and the timeout never both win.
        began = _beginning(step, now, seconds)
        if event := waking.next_event(Step(*step.key, deadline=began["deadline"])):
            waking.delete_event(event.id)
            return replay.write(step, **began, state=SUCCEEDED, result=event.value, finished_at=envelope.timestamp())
        if began["deadline"] is not None and began["deadline"] <= now:
            error = WaitTimedOut(f"The event {step.name!r} did not come in time.")
            return replay.write(step, **began | replay.failure(error))
        return replay.write(step, **began, state=WAITING, result="", finished_at=None)

    return _or_suspend(replay, replay.store(lambda: transact(look)), "it waits for an event")


def _beginning(step: Step, now: int, seconds: float | None) -> dict[str, Any]:
    """The deadline is set when the workflow first comes to the step."""
    cleared = {"error": "", "waiter_id": None, "wake_at": None}
    if step.state == WAITING:
        return cleared | {"deadline": step.deadline}
    deadline = None if seconds is None else now + round(seconds * 1000)
    return cleared | {"deadline": deadline, "started_at": envelope.timestamp()}


def _or_suspend(replay: Replay, step: Step, reason: str) -> Step:
    if replay.keep(step).state == WAITING:
        replay.suspend(step, reason)
    return step


def _seconds(step: Step, when: Duration | datetime) -> float:
    try:
        return seconds_until(moment(when))
    except ValueError as expected:
        raise InvalidWorkflow(f"The time to wait at {step.label!r} must be {expected}.") from None
