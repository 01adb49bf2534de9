"""Undoes the steps of a workflow that has failed or was cancelled.

An undo is a closure, so only a replay can find it. The workflow's end therefore queues an undo job: the same envelope
under a new id and name. That job replays the function without running any step, and then calls the undos it has met.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from django_jobs.core import envelope
from django_jobs.core.loading import rename
from django_jobs.dispatching.route import new_id
from django_jobs.exceptions import InvalidWorkflow, Suspended, UnreadableEnvelope
from django_jobs.execution.run import Unloadable
from django_jobs.features.tracking.results import decode_result
from django_jobs.features.workflows import steps
from django_jobs.features.workflows.calling import run_step
from django_jobs.features.workflows.replay import Replay
from django_jobs.features.workflows.steps import CANCELLED, CHILD, FLOW, STEP, SUCCEEDED, UNDO, WAITING, Step
from django_jobs.lifecycle import records, states
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.transitions import create, from_text
from django_jobs.models import FailedJob

STILL_ENDING = "Its children are still being cancelled, or its steps undone. Retry it when that is over."
_UNDO_SUFFIX = ":undo"
_UNDO_FAILED = "One of its undos has failed. First retry that failed job, or delete it."
_OF_THE_OLD_RUNS = ("careful", "round", "retried", "due_again", "failures", "releases", "crashes", "waited_for_code")
# An undo job is in no flow and no schedule, but the function may read these headers through current_job().
_SHOWN_TO_THE_REPLAY = ("flow", "schedule")


def undo_name(name: str) -> str:
    """Return the name of a workflow's undo job, so that its runs and failures do not count as the workflow's."""
    return name if name.endswith(_UNDO_SUFFIX) or len(name + _UNDO_SUFFIX) > 255 else name + _UNDO_SUFFIX


class Undo(NamedTuple):
    function: Callable[[Any], Any]
    atomic: bool


class Undoer:
    """The run of an undo job."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        own = [step for step in replay.steps.values() if step.kind == UNDO and step.child_id == replay.attempt.id]
        if not own:
            raise InvalidWorkflow("The workflow's steps have been pruned, so they cannot be undone.")
        self._left = [step for step in own if step.state != SUCCEEDED]
        self._missing = {(step.name, step.number) for step in self._left}
        self._found: dict[tuple[str, int], Undo] = {}

    def meet(self, step: Step, undo: Undo | None = None) -> None:
        """Note the undo of a step that the replay has reached. End the replay once no undo is left to find."""
        if not self._missing:
            self._replay.end(Suspended())
        if undo and (step.name, step.number) in self._missing:
            self._missing.remove((step.name, step.number))
            self._found[step.name, step.number] = undo

    def run(self, function: Callable[[], Any]) -> None:
        replay = self._replay
        for step in replay.steps.values():
            if step.kind in (CHILD, FLOW) and step.state == WAITING:
                replay.suspend(step, "it waits for a cancelled child to end")
        attempt, headers = replay.attempt, replay.attempt.envelope["features"]
        attempt.announces_success = False  # A receiver would conclude that the workflow itself has succeeded.
        attempt.envelope["features"] = headers | headers["workflow"].get("shown", {})
        try:
            self._undo(function)
        finally:
            attempt.envelope["features"] = headers
            attempt.additions = 0  # The replay may have added links to the workflow's chain.

    def _undo(self, function: Callable[[], Any]) -> None:
        replay, stopped_by = self._replay, None
        try:
            replay.call_workflow(function)
        except Suspended:
            pass
        except Exception as error:  # This is often the error that the workflow failed with.
            stopped_by = error
        replay.ending = None
        for step in self._left:
            undo = self._found.get((step.name, step.number))
            if undo:
                done = replay.steps[step.workflow_id, STEP, step.name, step.number]
                call = partial(undo.function, replay.decoded(done, decode_result))
            else:
                call = partial(_raise_not_found, step, stopped_by)
            run_step(replay, step, call, atomic=bool(undo and undo.atomic))


def _raise_not_found(step: Step, stopped_by: Exception | None) -> None:
    problem = f"The step {step.label!r} cannot be undone, because a replay of the workflow does not reach its undo."
    if stopped_by is None:
        raise InvalidWorkflow(f"{problem} Put the step back, and retry this job.")
    # The error that stopped the replay may be temporary. InvalidWorkflow would fail the job with no further try.
    raise RuntimeError(problem) from stopped_by.error if isinstance(stopped_by, Unloadable) else stopped_by


def begin(workflow: Record, its_steps: Sequence[Step]) -> None:
    """Queue the job that undoes the finished steps, newest first."""
    done = [step for step in reversed(its_steps) if step.kind == STEP and step.state == SUCCEEDED and step.has_undo]
    if done and (job_id := _queue_undo_job(workflow, workflow.id)):
        now = envelope.timestamp()
        for step in sorted(done, key=lambda step: -(step.finished_at or 0)):
            undo = Step(workflow.id, UNDO, step.name, step.number, WAITING, started_at=now, child_id=job_id)
            undo.times_undone = step.times_undone
            steps.insert(undo)


def after_undo_job(job: Record) -> None:
    """An undo job has stopped at one undo. Unless someone cancelled it, a new job takes over the older undos."""
    left = steps.select("child_id = %s AND kind = %s AND state <> %s", job.id, UNDO, SUCCEEDED)
    if job.state == states.CANCELLED:
        for step in left:
            steps.update(step, state=CANCELLED)
    elif left:
        state = steps.FAILED if job.state == states.FAILED else CANCELLED
        steps.update(left[0], state=state, error=job.outcome, finished_at=envelope.timestamp())
        if left[1:] and (job_id := _queue_undo_job(job, left[0].workflow_id)):
            for step in left[1:]:
                steps.update(step, child_id=job_id)


def _queue_undo_job(model: Record, workflow_id: str) -> str | None:
    with suppress(UnreadableEnvelope):
        stored = envelope.loads(model.envelope)
        for key in (*_OF_THE_OLD_RUNS, "outage", "errors", "verdict", "expires"):
            stored.pop(key, None)  # type: ignore[misc]
        headers = stored.get("features", {})
        shown = {name: headers[name] for name in _SHOWN_TO_THE_REPLAY if name in headers}
        own = {"undoes": workflow_id, "shown": headers.get("workflow", {}).get("shown", shown)}
        stored["id"], stored["features"] = new_id(), {"workflow": own, "track": True}
        rename(stored, undo_name(stored["job"]))
        create([from_text(stored["id"], model.connection, model.queue, envelope.dumps(stored), delay=0)])
        return stored["id"]
    return None


def is_ending(workflow_id: str) -> bool:
    """Whether a workflow that has ended still has a child or an undo job that has not."""
    condition = "workflow_id = %s AND child_id IS NOT NULL AND (state = %s OR kind = %s)"
    job_ids = {step.child_id or "" for step in steps.select(condition, workflow_id, WAITING, UNDO)}
    return any(record.state not in states.ENDED for record in records.read(job_ids))


def why_not_retryable(workflow_id: str) -> str | None:
    if is_ending(workflow_id):
        return STILL_ENDING
    job_ids = {step.child_id for step in steps.select("workflow_id = %s AND kind = %s", workflow_id, UNDO)}
    return _UNDO_FAILED if FailedJob.objects.filter(job_id__in=job_ids).exists() else None
