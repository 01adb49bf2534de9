"""Dispatches the runs of schedules, and knows how each has ended."""

from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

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
from django_jobs.lifecycle.pruning import has_live_jobs, records_under
from django_jobs.lifecycle.states import State
from django_jobs.lifecycle.transitions import create, finish
from django_jobs.models import Batch, ScheduleState, StoredSchedule
from django_jobs.models.paging import pages

RunStatus = Literal["unfinished", "failed", "cancelled", "skipped", "finished", "unknown"]
_ENDINGS: dict[int, RunStatus] = {
    State.SUCCEEDED: "finished",
    State.FAILED: "failed",
    State.SKIPPED: "skipped",
    State.CANCELLED: "cancelled",
}


class Due(NamedTuple):
    plan: Plan
    state: ScheduleState
    slot: int


class Run(NamedTuple):
    id: str | None  # For a duplicate, this is the id of the job that was queued already.
    skipped: str = ""  # Why nothing was dispatched.


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def keys_of(plan: Plan) -> list[str]:
    return [blank_state(plan.row).key] if plan.row else [digest(name) for name in (plan.name, *plan.former_names)]


def blank_state(row: StoredSchedule) -> ScheduleState:
    """Return the state of a stored schedule that has not begun. Its key is from the id, so a rename keeps it."""
    return ScheduleState(key=f"stored {row.id}", name=row.name, stored_id=row.id, done_until=0)


def states_of(plans: Iterable[Plan]) -> dict[str, ScheduleState]:
    """Return the states by name. A renamed schedule keeps its row, which workers with the old code still use."""
    keys = {plan.name: keys_of(plan) for plan in plans}
    rows = ScheduleState.objects.in_bulk([key for some in keys.values() for key in some])
    return {name: rows[key] for name, some in keys.items() for key in reversed(some) if key in rows}


def create_states(plans: Iterable[Plan], now: int) -> None:
    """Create the states of new schedules. They begin now, so no past slot is dispatched."""
    rows = [
        blank_state(plan.row)
        if plan.row
        else ScheduleState(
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


def state_of(plan: Plan, now: int) -> ScheduleState:
    if not (states := states_of([plan])):
        create_states([plan], now)
    return (states or states_of([plan]))[plan.name]


def start_run(plan: Plan, key: str, slot: int) -> Run:
    """Dispatch one run, unless it would overlap the last. Call it in a transaction."""
    state = ScheduleState.objects.select_for_update().get(key=key)
    [run] = start_runs([Due(plan, state, slot)])
    if run.id:
        state.save(update_fields=["run_id", "run_at", "run_status"])
    return run


def start_runs(due: Sequence[Due]) -> list[Run]:
    """Dispatch the runs that overlap no other. The caller has locked the states, and saves them afterwards."""
    statuses = statuses_of([state.run_id for plan, state, _ in due if state.run_id and not plan.overlap])
    free = [each for each in due if each.plan.overlap or statuses.get(each.state.run_id) != "unfinished"]
    with translation.override(settings.LANGUAGE_CODE):
        runs = _dispatch(free)
    for _, state, slot in free:
        state.run_id, state.run_at, state.run_status = runs[state.key].id or "", slot, None
    return [runs.get(each.state.key, Run(None, "its last run has not ended")) for each in due]


def _dispatch(due: Sequence[Due]) -> dict[str, Run]:
    runs, jobs = {}, []
    for plan, state, slot in due:
        headers = {"schedule": {"key": state.key, "for": slot, "overlap": plan.overlap}}
        with timezone.override(plan.zone):
            if isinstance(plan.work, Composite):
                runs[state.key] = Run(plan.work.launch(plan.options, headers).id)
            else:
                route = route_for(plan.work)
                pending = route.serialize_with_headers(plan.work, new_id(), capture_locale(), **headers)
                jobs.append((state.key, plan.zone, plan.work, route, pending))
    finish(create([pending for *_, pending in jobs]))
    for key, zone, work, route, pending in jobs:
        runs[key] = Run(pending.duplicate_of, "it duplicates a unique job") if pending.duplicate_of else Run(pending.id)
        if signals.job_dispatched.receivers and not pending.duplicate_of:
            with timezone.override(zone):
                announce_dispatched(work, pending.id, route)
    return runs


def locked_run_id(key: str) -> str | None:
    return ScheduleState.objects.filter(key=key).select_for_update().values_list("run_id", flat=True).first()


def statuses_of(run_ids: Collection[str]) -> dict[str, RunStatus]:
    """Return the status of each run that has not been pruned.

    A job is unfinished through its retries and waits. A flow is unfinished until its callbacks have run.
    """
    found = {record.id: _ENDINGS.get(record.state, "unfinished") for record in records.read(run_ids)}
    for page in pages([run_id for run_id in run_ids if run_id not in found]):
        for flow in Batch.objects.filter(id__in=page):
            has_failed = flow.failed or records_under(flow.id).filter(state=State.FAILED).exists()  # Or a callback.
            ending: RunStatus = "failed" if has_failed else "cancelled" if flow.cancelled else "finished"
            found[flow.id] = "unfinished" if has_live_jobs(flow.id) else ending
    return found
