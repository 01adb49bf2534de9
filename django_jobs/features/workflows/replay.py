"""One run of a workflow's function: which steps it has reached, what it stores, and what ends it early."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, NoReturn, TypeVar

from django.db import IntegrityError

from django_jobs.core import envelope
from django_jobs.core.attempt import Attempt
from django_jobs.db.access import retry_on_contention, transact
from django_jobs.db.transactions import open_transactions
from django_jobs.drivers import get_driver
from django_jobs.exceptions import Fail, InvalidWorkflow, JobsError, Suspended, UnencodableArgument
from django_jobs.execution.errors import MESSAGE_LENGTH, leaves, storable, type_name, without_message
from django_jobs.execution.run import Unloadable
from django_jobs.features.flows import state as flow_state
from django_jobs.features.flows.cancelling import is_exempt
from django_jobs.features.tracking.results import decode_result
from django_jobs.features.workflows import steps, values, waking
from django_jobs.features.workflows.steps import CAUGHT, FAILED, RETRYABLE, SUCCEEDED, Step
from django_jobs.lifecycle import cancel_requests, records
from django_jobs.lifecycle.starting import Block

T = TypeVar("T")

MAX_STEPS = 50_000
MAX_RESULT_BYTES = 100 * 1024 * 1024  # For all of a workflow's steps together, since each run loads them.
_TRUSTED_FOR = 0.02  # Quick steps share one look at the job's record for this many seconds.


class Overtaken(Exception):
    """Another delivery of the job has stored this step or has ended the job."""


def note_progress(attempt: Attempt, finished: int) -> None:
    """Give the job fresh tries if it has finished a step since its envelope was written."""
    header = attempt.header("workflow")
    if header.get("finished", 0) != finished:
        header["finished"] = finished
        envelope.set_due(attempt.envelope)  # A retry_until that is a duration counts from this time.
        for key in ("failures", "crashes", "releases", "outage", "expires"):
            attempt.envelope.pop(key, None)  # type: ignore[misc]


class Replay:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.environment = attempt.environment
        self.workflow_id: str = attempt.header("workflow").get("undoes", attempt.id)
        self.is_undoing = self.workflow_id != attempt.id
        self.is_secret = "sealed" in attempt.envelope
        self.runs_inline = get_driver(attempt.connection).runs_inline
        self.steps = {step.key: step for step in retry_on_contention(lambda _: steps.of_workflow(self.workflow_id))}
        self.running: Step | None = None  # The step whose function is running.
        self.ending: BaseException | None = None  # This error ends the run, even if the workflow catches it.
        self._numbers: Counter[tuple[str, str]] = Counter()
        self._raised: list[tuple[Step, BaseException]] = []
        self._unconfirmed: list[Step] = []
        self._size = sum(len(step.result) for step in self.steps.values())
        self._finished = self._finished_before = sum(step.state == SUCCEEDED for step in self.steps.values())
        self._reached = 0
        self._looked_at = monotonic()
        note_progress(attempt, self._finished)

    def end(self, error: BaseException) -> NoReturn:
        self.ending = error
        raise error

    def enter(self) -> None:
        """Check that the workflow may use `flow` here, and store the errors that it has caught since its last call."""
        if self.ending:
            raise self.ending
        self.environment.require_uninterrupted()
        if self.running:
            self.end(
                InvalidWorkflow(
                    f"The step {self.running.label!r} uses `flow`, but a finished step does not run again. "
                    "Move that call out of the step, into the workflow's own function."
                )
            )
        if open_transactions():
            self.end(InvalidWorkflow("`flow` cannot be used inside a transaction. Use flow.step(..., atomic=True)."))
        # The workflow has caught these errors. Every replay must raise them too, or it would take another path.
        while self._unconfirmed and not self.is_undoing:
            self.save(self._unconfirmed.pop(), state=CAUGHT)

    def reach(self, kind: str, name: str) -> Step:
        """Return the step that the workflow has come to. Its state is blank if it is new."""
        self.enter()
        name = steps.require_name(name)
        self._numbers[kind, name] += 1
        self._reached += 1
        if self._reached > MAX_STEPS or self._size > MAX_RESULT_BYTES:
            self.end(
                InvalidWorkflow(
                    f"At {name!r}, the workflow is past its limit of {MAX_STEPS:,} steps or "
                    f"{MAX_RESULT_BYTES >> 20} MB of results. Use flow.map() for many items, or have the last step "
                    "dispatch a new workflow."
                )
            )
        key = self.workflow_id, kind, name, self._numbers[kind, name]
        return self.steps.get(key) or Step(*key)

    def before_work(self) -> None:
        """End the run before a new step if the worker is stopping, or if the job was cancelled or has moved on."""
        environment = self.environment
        if self._finished != self._finished_before and (environment.stopping or environment.replays_steps):
            self._run_again("it goes on in a new run")
        self.require_wanted()

    def require_wanted(self) -> None:
        """End the run if the job was cancelled, or if another delivery has suspended or ended it."""
        if self.environment.is_callers_thread or monotonic() > self._looked_at + _TRUSTED_FOR:
            job_id = self.attempt.id
            self.store(lambda: retry_on_contention(lambda _: self._require_current(records.read([job_id]))))
            if self.store(lambda: retry_on_contention(lambda _: cancel_requests.among([job_id]))):
                self._run_again("it was cancelled")  # put_back() finds the request, and ends the job.
            self._looked_at = monotonic()

    def _require_current(self, found: list[records.Record]) -> None:
        if records.obsolete(self.attempt.envelope, records.first(found)):
            raise Overtaken

    def _run_again(self, reason: str) -> NoReturn:
        self.end(Block(reason, lambda: False))

    def suspend(self, step: Step, reason: str) -> NoReturn:
        self.end(Block(reason, partial(self._register, step)))

    def _register(self, step: Step) -> bool:
        # A batch's cancel passes over running members, so this one must go back to its queue to be skipped there.
        header = self.attempt.header("flow") or {}
        flow = (flow_id := header.get("member") or header.get("chain")) and flow_state.lock_one(flow_id)
        if flow and flow.cancelled and not is_exempt(self.attempt):
            return False
        # A worker must not wake a job of the sync driver, which would run in the worker's supervisor.
        return waking.register(step, self.attempt.id, has_timer=not self.runs_inline)

    def store(self, write: Callable[[], T]) -> T:
        """Call `write`. Its error ends the run, so that the workflow cannot catch it as the error of a step."""
        try:
            return write()
        except (Overtaken, IntegrityError):
            self._run_again("another delivery of it came first")
        except Exception as error:
            self.end(error)

    def lock(self, step: Step) -> int:
        """Lock the job's record, check that the step is as this run knows it, and return the database's time."""
        found = records.lock([self.attempt.id])
        self._require_current(found)
        if step.state and ((current := steps.reread(step)) is None or _version(current) != _version(step)):
            raise Overtaken
        return found[0].read_at

    def write(self, step: Step, **changes: Any) -> Step:
        """Store changes to a step, and return the new step. Pass that to keep() once it has committed."""
        changed = replace(step, **changes)
        (steps.overwrite if step.state else steps.insert)(changed)
        return changed

    def keep(self, step: Step) -> Step:
        self.steps[step.key] = step
        self._size += len(step.result)
        if step.state == SUCCEEDED:
            self._finished += 1
            note_progress(self.attempt, self._finished)
            self.environment.restart_timeout()
        return step

    def save(self, step: Step, **changes: Any) -> Step:
        def change() -> Step:
            self.lock(step)
            return self.write(step, **changes)

        if step.state:
            return self.keep(self.store(lambda: transact(change)))
        # A new step needs no transaction: the unique key lets only one delivery store it.
        return self.keep(self.store(lambda: retry_on_contention(lambda _: self.write(step, **changes))))

    def failure(self, error: BaseException) -> dict[str, Any]:
        """Return the columns of a step that has raised this."""
        is_final = any(isinstance(each, Fail) for each in leaves(error))
        shown = without_message(error) if self.is_secret else error
        return {
            "state": FAILED if is_final else RETRYABLE,
            "result": values.encode_error(error, is_secret=self.is_secret),
            "error": storable(f"{type_name(error)}: {shown}".removesuffix(": ")[:MESSAGE_LENGTH]),
            "finished_at": envelope.timestamp(),
        }

    def outcome_of(self, step: Step) -> Any:
        """Return the result of a step that has ended, or raise its error."""
        if step.state in (FAILED, CAUGHT, RETRYABLE):
            self.raise_from(step, self.decoded(step, values.decode_error))
        return self.decoded(step, decode_result)

    def decoded(self, step: Step, decode: Callable[[str], T]) -> T:
        try:
            return decode(step.result)
        except UnencodableArgument as error:
            self.end(InvalidWorkflow(f"The child {step.label!r} has no result. {error}"))
        except JobsError as error:
            # As with an argument, the job may then wait for a worker that has newer code.
            self.end(Unloadable(type(error)(f"The result of the step {step.label!r} cannot be loaded. {error}")))
        except Exception as error:
            self.end(error)

    def raise_from(self, step: Step, error: BaseException) -> NoReturn:
        self._raised.append((step, error))
        if step.state != CAUGHT:
            self._unconfirmed.append(step)
        raise error

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        return self.environment.run_async(partial(_await, result)) if inspect.isawaitable(result) else result

    def call_workflow(self, function: Callable[[], Any]) -> Any:
        try:
            result = self.call(function)
        except BaseException as error:
            if self.ending is None:
                self._reopen_step_that_raised(error)
                raise
            if not isinstance(self.ending, Suspended) or self.ending in leaves(error):
                raise self.ending from self.ending.__cause__
            if not isinstance(error, Exception):
                raise
            raise swallowed() from error
        if self.ending:
            raise swallowed() if isinstance(self.ending, Suspended) else self.ending
        return result

    def _reopen_step_that_raised(self, error: BaseException) -> None:
        """A workflow may run more steps and then raise a step's error after all. A retry must run that step again."""
        for step, raised in () if self.is_undoing else self._raised:
            if (raised is error or raised is error.__cause__) and (current := self.steps[step.key]).state == CAUGHT:
                self.save(current, state=FAILED if isinstance(raised, Fail) else RETRYABLE)


def _version(step: Step) -> tuple[object, ...]:
    return step.state, step.times_undone, step.child_id


def swallowed() -> InvalidWorkflow:
    return InvalidWorkflow(
        "The workflow caught the exception that suspends it. Catch Exception, and not BaseException or a bare "
        "`except:`. Do not return or raise from a `finally` block."
    )


async def _await(awaitable: Any) -> Any:
    return await awaitable
