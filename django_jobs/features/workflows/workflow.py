"""The `flow` argument of a workflow."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from hashlib import sha256
from typing import Any, TypeVar, overload

from asgiref.sync import sync_to_async
from django.utils.asyncio import async_unsafe

from django_jobs.core.options import Duration
from django_jobs.exceptions import InvalidWorkflow, Suspended
from django_jobs.features.flows.declaring import Flow, Member, batch
from django_jobs.features.flows.results import result_of_flow
from django_jobs.features.workflows import children, waiting
from django_jobs.features.workflows.calling import run_step
from django_jobs.features.workflows.replay import Replay, swallowed
from django_jobs.features.workflows.steps import (
    CANCELLED,
    CAUGHT,
    CHILD,
    EVENT,
    FAILED,
    FLOW,
    RETRYABLE,
    SLEEP,
    STEP,
    SUCCEEDED,
    UNDONE,
    WAITING,
    Step,
)
from django_jobs.features.workflows.undoing import Undo, Undoer

T = TypeVar("T")

_ENDED = (SUCCEEDED, FAILED, CAUGHT)
_sync_only = async_unsafe(
    "In an async workflow, await flow.astep(), asleep(), await_for(), astart(), arun(), amap() or child.aresult()."
)


class Workflow:
    """Runs and remembers the steps of one workflow."""

    def __init__(self, replay: Replay, *, is_async: bool, atomic: bool) -> None:
        self._replay = replay
        self._is_async, self._atomic = is_async, atomic
        self._undoer = Undoer(replay) if replay.is_undoing else None
        self._unjoined: dict[object, Step] = {}

    def __repr__(self) -> str:
        return f"<Workflow {self._replay.attempt.name} {self.id}>"

    @property
    def id(self) -> str:
        """The id of the workflow's ticket."""
        return self._replay.workflow_id

    @property
    def idempotency_key(self) -> str:
        """A key that is the same each time the present step runs. It changes once the step has been undone."""
        if not (step := self._replay.running):
            raise InvalidWorkflow("Each step has its own idempotency_key. Read it inside the step's function.")
        return sha256(repr((*step.key, step.times_undone)).encode()).hexdigest()[:32]

    @_sync_only
    def step(
        self,
        name: str,
        function: Callable[[], T],
        *,
        undo: Callable[[T], object] | None = None,
        atomic: bool | None = None,
    ) -> T:
        """Call the function and store its result, or return the result that it had before."""
        if not callable(function) or not (undo is None or callable(undo)):
            raise InvalidWorkflow(
                f"The step {name!r} takes functions, as in flow.step('charge', lambda: charge(order), undo=refund). "
                "Without the lambda, the call runs on every replay. For a job, use flow.run()."
            )
        atomic = self._atomic if atomic is None else atomic
        step = self._reach(STEP, name, Undo(undo, atomic) if undo else None)
        if step.state not in _ENDED and not self._undoer:
            step = run_step(self._replay, step, function, atomic=atomic, has_undo=undo is not None)
        return self._outcome(step)  # type: ignore[no-any-return]

    @_sync_only
    def sleep(self, name: str, until: Duration | datetime) -> None:
        """Suspend the workflow for a duration, or until a datetime."""
        step = self._reach(SLEEP, name)
        if step.state not in _ENDED and not self._undoer:
            self._replay.before_work()
            waiting.sleep(self._replay, step, until)

    @_sync_only
    def wait_for(self, name: str, *, timeout: Duration | datetime | None = None) -> Any:
        """Suspend the workflow until it is sent this event, and return the event's value. Raises WaitTimedOut."""
        step = self._reach(EVENT, name)
        if step.state not in _ENDED and not self._undoer:
            self._replay.before_work()
            step = waiting.wait_for(self._replay, step, timeout)
        return self._outcome(step)

    @_sync_only
    def start(self, name: str, job: Member) -> Child:
        """Start a job, a chain, a batch or a workflow, which runs while this workflow goes on."""
        step = self._reach(FLOW if isinstance(job, Flow) else CHILD, name)
        if step.state in ("", RETRYABLE) and not self._undoer:
            step = children.start(self._replay, step, job)
        self._unjoined[step.key] = step
        return Child(self, step)

    def run(self, name: str, job: Member) -> Any:
        """Start a child, and return its result."""
        return self.start(name, job).result()

    def map(self, name: str, jobs: Iterable[Member]) -> list[Any]:
        """Run the jobs side by side, and return their results in order."""
        return self.run(name, batch(jobs, name=name if isinstance(name, str) else ""))  # type: ignore[no-any-return]

    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[], Awaitable[T]],
        *,
        undo: Callable[[T], object] | None = None,
        atomic: bool | None = None,
    ) -> T: ...
    @overload
    async def astep(
        self,
        name: str,
        function: Callable[[], T],
        *,
        undo: Callable[[T], object] | None = None,
        atomic: bool | None = None,
    ) -> T: ...
    async def astep(self, name: str, function: Any, *, undo: Any = None, atomic: bool | None = None) -> Any:
        return await self._off_loop(self.step, name, function, undo=undo, atomic=atomic)

    async def asleep(self, name: str, until: Duration | datetime) -> None:
        await self._off_loop(self.sleep, name, until)

    async def await_for(self, name: str, *, timeout: Duration | datetime | None = None) -> Any:
        return await self._off_loop(self.wait_for, name, timeout=timeout)

    async def astart(self, name: str, job: Member) -> Child:
        return await self._off_loop(self.start, name, job)

    async def arun(self, name: str, job: Member) -> Any:
        return await self._off_loop(self.run, name, job)

    async def amap(self, name: str, jobs: Iterable[Member]) -> list[Any]:
        return await self._off_loop(self.map, name, jobs)

    async def _off_loop(self, method: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return await sync_to_async(self._replay.environment.off_loop)(method, *args, **kwargs)  # type: ignore[no-any-return]

    def _reach(self, kind: str, name: str, undo: Undo | None = None) -> Step:
        # A `finally` block, or another task of an async workflow, may come here while the suspension passes.
        if isinstance(self._replay.ending, Suspended) and not (self._is_async or sys.exception()):
            self._replay.end(swallowed())
        step = self._replay.reach(kind, name)
        if self._undoer:
            self._undoer.meet(step, undo)
        return step

    def _outcome(self, step: Step) -> Any:
        # An undo job runs no step. A step that raised must raise again, because an except block may hold an undo.
        # A step that never finished returns None, so that the replay can reach later undos.
        has_raised = step.kind == STEP and step.state == RETRYABLE
        return self._replay.outcome_of(step) if has_raised or step.state in (*_ENDED, UNDONE) else None

    def _join(self, step: Step) -> Step:
        self._replay.enter()
        self._unjoined.pop(step.key, None)
        step = self._replay.steps.get(step.key, step)
        return step if self._undoer and step.state not in _ENDED else children.join(self._replay, step)

    def _run(self, function: Callable[[], Any]) -> Any:
        if self._undoer:
            self._undoer.run(function)
            return None
        result = self._replay.call_workflow(function)
        for step in list(self._unjoined.values()):  # A child never runs apart from its workflow.
            self._join(step)
        for step in [step for step in self._replay.steps.values() if step.state == WAITING]:  # A deploy removed these.
            if step.kind in (CHILD, FLOW):
                self._join(step)
            else:
                self._replay.save(step, state=CANCELLED, waiter_id=None, wake_at=None)
        self._replay.require_wanted()
        return result


class Child:
    """What flow.start() returns."""

    def __init__(self, flow: Workflow, step: Step) -> None:
        self._flow, self._step = flow, step
        self.id: str = step.child_id or ""  # The id of its ticket, or of its Batch.

    @_sync_only
    def result(self) -> Any:
        """Suspend the workflow until the child ends, and return its result. Raises JobFailed or JobCancelled."""
        step = self._flow._join(self._step)
        if step.kind == FLOW and step.state == SUCCEEDED:
            return self._flow._replay.decoded(step, lambda _: result_of_flow(self.id))
        return self._flow._outcome(step)

    async def aresult(self) -> Any:
        return await self._flow._off_loop(self.result)
