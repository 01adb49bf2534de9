"""Dispatches one run of a schedule, and knows whether it has ended."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Literal

from django.conf import settings
from django.utils import timezone, translation

from django_jobs import signals
from django_jobs.core.attempt import Attempt
from django_jobs.core.context import capture_locale
from django_jobs.db.access import transact
from django_jobs.dispatching.entry import announce
from django_jobs.dispatching.features import Composite, Feature, State, Veto, shared_headers
from django_jobs.dispatching.pruning import has_live_jobs
from django_jobs.dispatching.records import conclude, enqueue, state_of
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.features.schedules.declaring import Plan
from django_jobs.models import Batch, JobRecord, ScheduleState

RunStatus = Literal["unfinished", "failed", "cancelled", "finished"]

_BUSY = Veto("another run of its schedule has not ended", delay=2, stands_aside=True)


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def keys_of(plan: Plan) -> list[str]:
    return [digest(name) for name in (plan.name, *plan.former_names)]


def states_of(plans: Iterable[Plan]) -> dict[str, ScheduleState]:
    """By name, in one query. A renamed job keeps its row, which workers with the old code still use."""
    keys = {plan.name: keys_of(plan) for plan in plans}
    rows = ScheduleState.objects.in_bulk([key for some in keys.values() for key in some])
    return {name: rows[key] for name, some in keys.items() for key in reversed(some) if key in rows}


def create_states(plans: Iterable[Plan], now: int) -> None:
    """They begin now, so nothing is backfilled."""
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
    """In a transaction. Gives the id of the job, chain or batch, or None if it would overlap the last run."""
    last = _locked_run_id(key)
    if last and not plan.overlap and is_unfinished(last):
        return None
    token = shared_headers.set({"schedule": {"key": key, "for": slot, "overlap": plan.overlap}})
    try:
        with timezone.override(plan.zone), translation.override(settings.LANGUAGE_CODE):
            run_id = _dispatch(plan)
    finally:
        shared_headers.reset(token)
    ScheduleState.objects.filter(key=key).update(run_id=run_id, run_at=slot)
    return run_id


def _dispatch(plan: Plan) -> str:
    work = plan.work
    if isinstance(work, Composite):
        return work.launch(plan.options).id
    route = route_for(work)
    pending = route.serialize_with_headers(work, new_id(), capture_locale())
    conclude(enqueue([pending]))
    if signals.job_dispatched.receivers and not pending.duplicate_of:
        announce(work, pending.id, route)
    return pending.duplicate_of or pending.id


def _locked_run_id(key: str) -> str | None:
    return ScheduleState.objects.filter(key=key).select_for_update().values_list("run_id", flat=True).first()


def is_unfinished(run_id: str) -> bool:
    """A record lasts through retries, crashes and waits for a limit. A flow lasts until its callbacks have run."""
    state = state_of(run_id)
    return has_live_jobs(run_id) if state is None else state < State.SUCCEEDED


def status_of(run_id: str) -> RunStatus:
    if is_unfinished(run_id):
        return "unfinished"
    state, flow = state_of(run_id), Batch.objects.filter(id=run_id).first()
    if state == State.FAILED or (flow and flow.failed):
        return "failed"
    return "cancelled" if state == State.CANCELLED or (flow and flow.cancelled) else "finished"


class ScheduleFeature(Feature):
    def start(self, attempt: Attempt, header: Any) -> Veto | None:
        if header["overlap"] or not attempt.envelope.get("retried"):
            return None
        return transact(lambda: _resume(attempt.id, header["key"]))


def _resume(job_id: str, key: str) -> Veto | None:
    """A failed run that someone retries waits for the present one, and then takes its place."""
    flow = JobRecord.objects.filter(id=job_id).values("batch_id")
    own = Batch.objects.filter(id__in=flow).values_list("root_id", flat=True).first() or job_id
    last = _locked_run_id(key)
    if last and last != own and is_unfinished(last):
        return _BUSY
    ScheduleState.objects.filter(key=key).update(run_id=own)
    return None
