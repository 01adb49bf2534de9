"""Starts a workflow's children, and tells the workflow when they end."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.db.models import QuerySet

from django_jobs import signals
from django_jobs.core import envelope
from django_jobs.core.context import capture_locale
from django_jobs.core.definition import as_bound
from django_jobs.db.access import get_dialect, store_now, translate_errors
from django_jobs.dispatching.pending import PendingJob
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Outgoing
from django_jobs.exceptions import ChildCancelled, ChildFailed, InvalidJob, InvalidWorkflow, Release
from django_jobs.features.flows import state as flow_state
from django_jobs.features.flows.building import Builder
from django_jobs.features.flows.declaring import Flow, Member
from django_jobs.features.flows.filling import write_rows
from django_jobs.features.flows.progression import cancel_members
from django_jobs.features.workflows import steps, undoing, waking
from django_jobs.features.workflows.replay import Overtaken, Replay
from django_jobs.features.workflows.steps import CHILD, FAILED, FLOW, SUCCEEDED, WAITING, Step
from django_jobs.lifecycle import records, states
from django_jobs.lifecycle.announcing import announce_dispatched
from django_jobs.lifecycle.cancelling import REASON, cancel
from django_jobs.lifecycle.features import Feature, FollowUp
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.retrying import retry_failed
from django_jobs.lifecycle.transitions import create, finish
from django_jobs.models import Batch, FailedJob, JobRecord

# The id of the workflow that is retrying its own children. Nobody else may.
_resuming: ContextVar[str | None] = ContextVar("django_jobs.resuming", default=None)
_CANCELLED = "It was cancelled or skipped."


def start(replay: Replay, step: Step, child: Member) -> Step:
    """Write the child and its step in one transaction, so that the child starts exactly once."""
    replay.before_work()
    try:
        with translate_errors() as dialect, dialect.transaction(urgent=True, savepoint=True):
            replay.store(partial(replay.lock, step))
            failed = _failed_jobs(step)
            if step.child_id and _can_resume(step) and failed.exists():
                started = _write_step(replay, step, step.child_id)
                _resume(step, failed)
            else:
                failed.delete()
                release_flows([step])
                started = (_launch if isinstance(child, Flow) else _dispatch)(replay, step, child)  # type: ignore[arg-type]
    except InvalidJob as error:
        replay.end(InvalidWorkflow(f"The child {step.label!r} cannot be started. {error}"))
    except Exception as error:
        replay.end(error)
    return replay.keep(started)


def _write_step(replay: Replay, step: Step, child_id: str) -> Step:
    columns = {"child_id": child_id, "result": "", "error": "", "finished_at": None}
    return replay.store(lambda: replay.write(step, state=WAITING, started_at=envelope.timestamp(), **columns))


def _headers(replay: Replay) -> dict[str, Any]:
    return {"child": replay.workflow_id, "track": True}


def _options(replay: Replay) -> dict[str, Any]:
    return {"encrypt": True} if replay.is_secret else {}


def _require_same_kind_of_driver(replay: Replay, runs_inline: bool) -> None:
    if runs_inline != replay.runs_inline:
        raise InvalidJob("The sync connection cannot share a workflow with one that has workers.")


def _dispatch(replay: Replay, step: Step, child: Any) -> Step:
    job = as_bound(child).with_options(_options(replay))
    route = route_for(job)
    _require_same_kind_of_driver(replay, get_driver(route.connection).runs_inline)
    pending = route.serialize_with_headers(job, new_id(), capture_locale(), **_headers(replay))
    pending.has_ticket = True  # A duplicate then gets a record too, whose end the workflow sees.
    started = _write_step(replay, step, pending.id)
    finish(create([pending]))
    if signals.job_dispatched.receivers and not pending.duplicate_of:
        announce_dispatched(job, pending.id, route)
    return started


def _launch(replay: Replay, step: Step, flow: Flow) -> Step:
    builder = Builder(_options(replay), _headers(replay))
    batch = builder.new_batch(flow, has_turn=True)
    started = _write_step(replay, step, batch.id)
    _create_record_of_flow(started)
    ends = write_rows(builder.flow(flow, batch))
    if builder.has_jobs:
        _require_same_kind_of_driver(replay, builder.runs_inline)
    finish(ends)
    return started


def _create_record_of_flow(step: Step) -> None:
    """A child flow gets a record, as a nested one has, so that its end reaches on_finish()."""
    create([PendingJob(step.child_id or "", step.name, "", Outgoing("", ""), {"child": step.workflow_id})])


def _failed_jobs(step: Step) -> QuerySet[FailedJob]:
    if not step.child_id:
        return FailedJob.objects.none()
    batch = Batch.objects.filter(id=step.child_id).first() if step.kind == FLOW else None
    return batch.failed_jobs() if batch else FailedJob.objects.filter(job_id=step.child_id)


def _can_resume(step: Step) -> bool:
    """A cancelled chain or batch has lost the jobs that had not run, so it must start again."""
    return step.kind == CHILD or Batch.objects.filter(id=step.child_id, cancelled_at=None).exists()


def _resume(step: Step, failed: QuerySet[FailedJob]) -> None:
    if step.kind == FLOW and not records.lock([step.child_id or ""]):  # It has been pruned since the flow failed.
        _create_record_of_flow(step)
    previous = _resuming.set(step.workflow_id)
    try:
        refused = retry_failed(failed).refused
    finally:
        _resuming.reset(previous)
    if set(refused) == {undoing.STILL_ENDING}:
        raise Release(1)
    if refused:
        raise ChildFailed(f"The child {step.label!r} cannot be retried. {next(iter(refused))}")


def join(replay: Replay, step: Step) -> Step:
    """Return the child's step if the child has succeeded. Otherwise raise its error, or suspend the workflow."""
    if step.state == WAITING:
        current = replay.store(partial(_reread, step))
        if current.state == WAITING:
            replay.suspend(step, "it waits for a child")
        step = replay.keep(current)
    if step.state != SUCCEEDED:
        kind = ChildCancelled if step.error == _CANCELLED else ChildFailed
        replay.raise_from(step, kind(f"The child {step.label!r} did not succeed. {step.error}"))
    return step


def _reread(step: Step) -> Step:
    with translate_errors():
        if current := steps.reread(step):
            return current
    raise Overtaken


def cancel_all(waiting: Sequence[Step]) -> list[End]:
    ends = []
    for step in waiting:
        if step.kind == CHILD:
            cancel(step.child_id or "")
        elif step.kind == FLOW:
            ends += _cancel_flow(step.child_id or "")
    return ends


def _cancel_flow(flow_id: str) -> list[End]:
    """Unlike Batch.cancel(), this also ends running and delayed members, because the undos wait for them."""
    flows = Batch.objects.filter(root_id=flow_id, path__startswith=flow_id).values("id")
    jobs = JobRecord.objects.filter(batch_id__in=flows, role=JobRecord.Role.MEMBER).exclude(connection="")
    for job_id in jobs.filter(state=states.RUNNING).values_list("id", flat=True):
        cancel(job_id)
    if not (flow := flow_state.lock_one(flow_id)) or flow.finished:
        return []
    delayed = jobs.filter(state=states.QUEUED, seen_at__gt=store_now()).select_for_update(skip_locked=True)
    ends = [End(job_id, states.CANCELLED, REASON, announces=True) for job_id in delayed.values_list("id", flat=True)]
    return ends + cancel_members(flow)


def release_flows(of_steps: Sequence[Step]) -> None:
    """Let child flows be pruned. Until now, each replay of their workflow has read their results."""
    if ids := [step.child_id for step in of_steps if step.kind == FLOW and step.child_id]:
        Batch.objects.filter(id__in=ids, finished_at__isnull=False).update(prune_at=0)


class ChildFeature(Feature):
    """A job that a workflow has started, alone or in a chain or batch. Its header is the workflow's id."""

    name = "child"

    def is_valid(self, header: Any) -> bool:
        return isinstance(header, str) and header.isalnum()

    def on_finish(self, records: Sequence[Record]) -> FollowUp | None:
        ended = {record.id: record for record in records if not record.batch_id}
        return partial(_tell_workflows, ended) if ended else None

    def retried_through(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        workflow_ids = _workflow_ids(pending_jobs)
        failed = {record.id for record in records.read(set(workflow_ids.values())) if record.state == states.FAILED}
        failed &= set(FailedJob.objects.filter(job_id__in=failed).values_list("job_id", flat=True))
        return {job_id: workflow_id for job_id, workflow_id in workflow_ids.items() if workflow_id in failed}

    def before_retry(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        reason = "Only its workflow can run it again, and that is not among the failed jobs."
        return dict.fromkeys(_workflow_ids(pending_jobs), reason)


def _workflow_ids(pending_jobs: Sequence[PendingJob]) -> dict[str, str]:
    """Leave out callbacks, which no workflow waits for, and the children that their own workflow is retrying."""
    return {
        pending.id: pending.headers["child"]
        for pending in pending_jobs
        if pending.headers["child"] != _resuming.get() and set(pending.headers.get("flow", ())) != {"batch"}
    }


def _tell_workflows(ended: Mapping[str, Record]) -> list[End]:
    waiting = steps.select("child_id IN %s AND state = %s", list(ended), WAITING, suffix=get_dialect().for_update)
    for step in waiting:
        child = ended[step.child_id or ""]
        if child.state == states.SUCCEEDED:
            steps.update(step, state=SUCCEEDED, result=child.outcome, finished_at=envelope.timestamp())
        else:
            error = child.outcome if child.state == states.FAILED else _CANCELLED
            steps.update(step, state=FAILED, error=error, finished_at=envelope.timestamp())
    if flow_ids := [step.child_id for step in waiting if step.kind == FLOW]:
        Batch.objects.filter(id__in=flow_ids).update(prune_at=None)
    waking.wake(waiting)
    return []
