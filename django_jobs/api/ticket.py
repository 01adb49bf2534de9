"""The Ticket that dispatch() returns. For a tracked job, it reads the job's record."""

import asyncio
import math
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID

from asgiref.sync import sync_to_async

from django_jobs import drivers, parsing
from django_jobs.api.history import JobHistory
from django_jobs.core.attempt import running
from django_jobs.db.access import transact, translate_errors
from django_jobs.db.transactions import open_transactions
from django_jobs.exceptions import InvalidJob, InvalidOption, JobCancelled, JobFailed, NotTracked
from django_jobs.features.tracking.notes import read_note
from django_jobs.features.tracking.progress import Progress
from django_jobs.features.tracking.results import decode_result
from django_jobs.features.workflows import undoing, waking
from django_jobs.features.workflows.timeline import StepInfo, steps_of
from django_jobs.lifecycle import records
from django_jobs.lifecycle.cancelling import cancel
from django_jobs.lifecycle.states import State
from django_jobs.models import FailedJob, JobRecord

Status = Literal["waiting", "running", "succeeded", "failed", "skipped", "cancelled"]
_STATUSES: dict[int, Status] = {
    State.RUNNING: "running",
    State.SUCCEEDED: "succeeded",
    State.FAILED: "failed",
    State.SKIPPED: "skipped",
    State.CANCELLED: "cancelled",
}


class Ticket:
    __slots__ = ("duplicate", "id")

    def __init__(self, id: str | UUID, duplicate: bool = False) -> None:
        self.id = id.hex if isinstance(id, UUID) else id  # An id fits a UUIDField.
        self.duplicate = duplicate  # The dispatch was dropped, and `id` is the job that holds its unique key.

    def __repr__(self) -> str:
        return f"<Ticket {self.id}{' (duplicate)' if self.duplicate else ''}>"

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Ticket) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def status(self) -> Status:
        return _STATUSES.get(self._read("state")[0], "waiting")

    @property
    def progress(self) -> Progress | None:
        """What the job last reported."""
        self._read()
        note = read_note(self.id, "progress")
        return Progress(*note) if note else None

    @property
    def result(self) -> Any:
        """What the job returned. None until it has succeeded."""
        state, outcome = self._read("state", "outcome")
        return decode_result(outcome) if state == State.SUCCEEDED else None

    @property
    def steps(self) -> list[StepInfo]:
        """A workflow's steps, oldest first. A step that calls a function is listed once that has returned or raised."""
        self._read()
        return steps_of(self.id)

    def send(self, event: str, value: Any = None) -> None:
        """Send an event to a workflow, with the open transaction. Raises WorkflowEnded or NotTracked."""
        with translate_errors():
            found = records.read([self.id], with_envelope=True) if self._is_well_formed() else []
        if not found:
            raise self._not_tracked()
        waking.send(found[0], event, value)

    async def asend(self, event: str, value: Any = None) -> None:
        await sync_to_async(self.send)(event, value)

    async def asteps(self) -> list[StepInfo]:
        return await sync_to_async(lambda: self.steps)()

    @property
    def history(self) -> JobHistory:
        """Its arguments, starts and errors."""
        state, body, starts, last_start, finished_at = self._read(
            "state", "copy", "starts", "last_start", "finished_at"
        )
        if not body:
            raise NotTracked(f"The job {self.id} has no history. Dispatch it with track='full'.")
        if state == State.FAILED:
            with translate_errors():
                body = FailedJob.objects.filter(job_id=self.id).values_list("envelope", flat=True).first() or body
        lines = f"{starts or ''}{last_start or ''}"
        return JobHistory.from_columns(_STATUSES.get(state, "waiting"), body, lines, finished_at)

    if not TYPE_CHECKING:

        @property
        def get(self) -> object:
            raise AttributeError("To wait for a job's result, dispatch it with track=True and call ticket.wait().")

    def wait(self, timeout: float | timedelta | None = None) -> Any:
        """Block until the job ends, and return its result. Raises JobFailed, JobCancelled or TimeoutError."""
        for pause in self._pauses(timeout):
            if self._has_ended():
                break
            time.sleep(pause)
        return self.result

    async def await_(self, timeout: float | timedelta | None = None) -> Any:
        """wait(), for async code."""
        for pause in self._pauses(timeout):
            if await sync_to_async(self._has_ended)():
                break
            await asyncio.sleep(pause)
        return await sync_to_async(lambda: self.result)()

    async def astatus(self) -> Status:
        return await sync_to_async(lambda: self.status)()

    async def aprogress(self) -> Progress | None:
        return await sync_to_async(lambda: self.progress)()

    async def acancel(self) -> bool:
        return await sync_to_async(self.cancel)()

    def _pauses(self, timeout: float | timedelta | None) -> Iterator[float]:
        began = time.monotonic()
        try:
            deadline = math.inf if timeout is None else began + parsing.seconds(timeout)
        except ValueError as expected:
            raise InvalidOption(f"wait(): timeout must be {expected}, not {timeout!r}.") from None
        while (now := time.monotonic()) < deadline:
            yield min(0.002 + (now - began) / 10, 0.25, deadline - now)
            if drivers.stand_ins and timeout is None:
                raise InvalidJob("Under fake() no worker runs, so this would wait for ever. Call drain() first.")
        yield 0
        raise TimeoutError(f"The job {self.id} has not ended.")

    def _has_ended(self) -> bool:
        state, connection = self._read("state", "connection")
        if state < State.SUCCEEDED and running.get(None) and drivers.get_driver(connection).runs_inline:
            raise InvalidJob("On the sync driver, it runs after the job that dispatched it. Use a chain, not wait().")
        if state < State.SUCCEEDED and open_transactions():
            raise InvalidJob("A job cannot be waited for inside a transaction: it may not exist until the commit.")
        if state > State.SUCCEEDED:
            if not open_transactions() and not drivers.stand_ins and undoing.is_ending(self.id):
                return False
            raise (JobFailed if state == State.FAILED else JobCancelled)(*self._read("outcome"))
        return bool(state == State.SUCCEEDED)

    def cancel(self) -> bool:
        """A waiting job never runs, and a running one is interrupted. False if it has ended."""
        self._read()
        return transact(lambda: cancel(self.id), urgent=True, savepoint=True)

    def _read(self, *columns: str) -> tuple[Any, ...]:
        with translate_errors():
            row = (
                self._is_well_formed()
                and JobRecord.objects.filter(id=self.id).values_list("features", *columns).first()
            )
        if not row or "track" not in row[0].split():
            raise self._not_tracked()
        return tuple(row[1:])

    def _is_well_formed(self) -> bool:
        return isinstance(self.id, str) and self.id.isalnum() and self.id.isascii()

    def _not_tracked(self) -> NotTracked:
        return NotTracked(
            f"No tracked job has the id {self.id!r}. Dispatch it with track=True. "
            "It exists once its transaction has committed, and a finished one is kept for JOBS['RETENTION']."
        )
