"""Dispatches one run of a schedule, and knows whether it has ended."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Literal

from django.conf import settings
from django.utils import timezone, translation

from django_jobs import signals
from django_jobs.core.composite import Composite
from django_jobs.core.context import capture_locale
from django_jobs.db.access import transact
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.features.schedules.declaring import Plan
from django_jobs.lifecycle import records
from django_jobs.lifecycle.announcing import announce_dispatched
from django_jobs.lifecycle.pruning import has_live_jobs
from django_jobs.lifecycle.states import State
from django_jobs.lifecycle.transitions import create, finish
from django_jobs.models import Batch, ScheduleState

RunStatus = Literal["unfinished", "failed", "cancelled", "finished"]


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def keys_of(plan: Plan) -> list[str]:
    return [digest(name) for name in (plan.name, *plan.former_names)]


def states_of(plans: Iterable[Plan]) -> dict[str, ScheduleState]:
    """Return the states by name. A renamed schedule keeps its row, which workers with the old code still use."""
    keys = {plan.name: keys_of(plan) for plan in plans}
    rows = ScheduleState.objects.in_bulk([key for some in keys.values() for key in some])
    return {name: rows[key] for name, some in keys.items() for key in reversed(some) if key in rows}


def create_states(plans: Iterable[Plan], now: int) -> None:
    """Create the states of new schedules. They begin now, so no past slot is dispatched."""
    rows = [
        ScheduleState(
            key=digest(plan.name),
            name=plan.name,
            timing=digest(plan.timing.identity),
            done_until=now,
            seen_at=now,
            next_at=plan.timing.next_after(now),
        )
        for plan in plans
    ]
    transact(lambda: ScheduleState.objects.bulk_create(sorted(rows, key=lambda row: row.key), ignore_conflicts=True))


def start_run(plan: Plan, key: str, slot: int) -> str | None:
    """Dispatch a run and return its id, or None if it would overlap the last run. Call it in a transaction."""
    last = locked_run_id(key)
    if last and not plan.overlap and is_unfinished(last):
        return None
    with timezone.override(plan.zone), translation.override(settings.LANGUAGE_CODE):
        run_id = _dispatch(plan, {"schedule": {"key": key, "for": slot, "overlap": plan.overlap}})
    ScheduleState.objects.filter(key=key).update(run_id=run_id, run_at=slot)
    return run_id


def _dispatch(plan: Plan, headers: dict[str, Any]) -> str:
    work = plan.work
    if isinstance(work, Composite):
        return work.launch(plan.options, headers).id
    route = route_for(work)
    pending = route.serialize_with_headers(work, new_id(), capture_locale(), **headers)
    finish(create([pending]))
    if signals.job_dispatched.receivers and not pending.duplicate_of:
        announce_dispatched(work, pending.id, route)
    return pending.duplicate_of or pending.id


def locked_run_id(key: str) -> str | None:
    return ScheduleState.objects.filter(key=key).select_for_update().values_list("run_id", flat=True).first()


def _state_of(run_id: str) -> int | None:
    return next((record.state for record in records.read([run_id])), None)


def is_unfinished(run_id: str) -> bool:
    """A job is unfinished through its retries and waits. A flow is unfinished until its callbacks have run."""
    state = _state_of(run_id)
    return has_live_jobs(run_id) if state is None else state < State.SUCCEEDED


def status_of(run_id: str) -> RunStatus:
    if is_unfinished(run_id):
        return "unfinished"
    state, flow = _state_of(run_id), Batch.objects.filter(id=run_id).first()
    if state == State.FAILED or (flow and flow.failed):
        return "failed"
    return "cancelled" if state == State.CANCELLED or (flow and flow.cancelled) else "finished"
