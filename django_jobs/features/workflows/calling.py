"""Runs the function of a step or of an undo, and stores what it returns or raises."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django_jobs.core import envelope
from django_jobs.core.tracing import get_spans
from django_jobs.db.access import get_dialect, transact
from django_jobs.exceptions import InvalidWorkflow, JobTimeout, Release, Skip, TransactionBroken, UnencodableArgument
from django_jobs.execution.errors import type_name
from django_jobs.features.workflows import steps, values
from django_jobs.features.workflows.replay import Replay
from django_jobs.features.workflows.steps import STEP, SUCCEEDED, UNDO, UNDONE, Step


def run_step(replay: Replay, step: Step, function: Callable[[], Any], *, atomic: bool, has_undo: bool = False) -> Step:
    replay.before_work()
    began = {"started_at": envelope.timestamp(), "has_undo": has_undo}

    def succeed() -> dict[str, Any]:
        result = _call(replay, step, function)
        return began | {"state": SUCCEEDED, "result": result, "error": "", "finished_at": envelope.timestamp()}

    def write(columns: dict[str, Any]) -> Step:
        replay.lock(step)
        if step.kind == UNDO:
            undone = Step(step.workflow_id, STEP, step.name, step.number)
            steps.update(undone, state=UNDONE, times_undone=step.times_undone + 1)
        return replay.write(step, **columns)

    try:
        if atomic:
            with replay.environment.around_atomic(), get_dialect().transaction(urgent=True, savepoint=True):
                columns = succeed()
                if get_dialect().connection.needs_rollback:
                    raise TransactionBroken(f"The transaction of the step {step.label!r} was marked for rollback.")
                replay.environment.require_uninterrupted()
                stored = replay.store(lambda: write(columns))
            return replay.keep(stored)
        columns = succeed()
    except (Release, Skip):
        raise
    except (Exception, JobTimeout) as error:
        if replay.ending:
            raise
        failed = None
        # If the error cannot be stored, the run ends. It is still this error that should be reported.
        with suppress(Exception):
            failed = replay.save(step, **began, **replay.failure(error))
        if failed is None:
            replay.end(error)
        replay.raise_from(failed, error)
    if step.kind == UNDO:
        return replay.keep(replay.store(lambda: transact(lambda: write(columns))))
    return replay.save(step, **columns)


def _call(replay: Replay, step: Step, function: Callable[[], Any]) -> str:
    """Call the function, and return its encoded result."""
    replay.running, additions = step, replay.attempt.additions
    try:
        if "trace" in replay.attempt.envelope and (spans := get_spans()):
            result = spans.step(f"{step.kind} {step.name}", lambda: replay.call(function), type_name)
        else:
            result = replay.call(function)
    finally:
        replay.running = None
    if ending := replay.ending or replay.attempt.must_raise:
        replay.end(ending)
    if replay.attempt.additions != additions:
        raise InvalidWorkflow(
            f"The step {step.label!r} adds links to the chain. They count only if the workflow's last run adds them, "
            "so add them outside any step."
        )
    try:
        return values.encode(None if step.kind == UNDO else result, f"Step {step.label!r}", is_secret=replay.is_secret)
    except Exception as error:  # A lazy value may raise anything.
        problem = f"Reading the result of the step {step.label!r} raised {type_name(error)}."
        reason = str(error) if isinstance(error, UnencodableArgument) else problem
        raise InvalidWorkflow(f"{reason} The step has run, so it is not tried again.") from None
