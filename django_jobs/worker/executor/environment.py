"""Writes a job's deadline to the status table, and stops the job when the supervisor says so."""

import asyncio
import ctypes
import signal
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from django_jobs.core.environment import Environment, T
from django_jobs.exceptions import Interruption, JobInterrupted, JobTimeout
from django_jobs.private_apis import forget_closed_event_loop, running_event_loop, set_running_event_loop
from django_jobs.worker.executor.cleanup import ConnectionCleanup
from django_jobs.worker.executor.event_loop import run_on_shared_loop, shared_loop
from django_jobs.worker.executor.process_state import ProcessState
from django_jobs.worker.executor.stacks import is_waiting_for_lock
from django_jobs.worker.ipc.protocol import Interrupt, Reason
from django_jobs.worker.ipc.status_table import (
    AT_LOCK,
    DATABASE_HEALTH,
    LEASED_UNTIL,
    NO_DEADLINE,
    PREPARING,
    RESPONDED,
    START_BY,
    STARTED_AHEAD,
    STOPPING,
    TIMEOUT_GRACE,
)

# The time allowed between the end of a job's code and its outcome. After that, the process is killed.
ERROR_HANDLING_SECONDS = 60


class WorkerEnvironment(Environment):
    is_callers_thread = False

    def __init__(self, header: Any, cells: Any, process: ProcessState, *, is_alone: bool) -> None:
        self.process = process
        self.header = header
        self.cells = cells
        self.cleanup = ConnectionCleanup()
        self.assignment = self.position = -1
        self.bodies: list[str] = []
        self.had_interruption = False
        self._is_alone = is_alone
        self._original_loop = running_event_loop()
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._is_armed = False
        self._timeout: float | None = None
        self._interruption: Interruption | None = None
        self._task: asyncio.Task[Any] | None = None
        self._is_on_loop = self._was_forced = self._may_be_pending = False
        # A signal also breaks a blocking call, but only the main thread can receive one.
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._signal = getattr(signal, "SIGUSR2", None) if is_main_thread else None
        if self._signal:
            process.set_signal_handler(self._signal, self._raise_interruption)

    @property
    def stopping(self) -> bool:
        return bool(self.header[STOPPING])

    @property
    def database_health(self) -> float:
        return self.header[DATABASE_HEALTH]  # type: ignore[no-any-return]

    def upcoming(self) -> list[str]:
        return self.bodies[self.position + 1 :] if monotonic() < self.header[START_BY] else []

    def note_start_ahead(self) -> None:
        self.header[STARTED_AHEAD] = 1

    def holds_lease(self) -> bool:
        return bool(monotonic() < self.header[LEASED_UNTIL])

    def with_deadline(self, step: Callable[..., T], *args: Any) -> T:
        self.cells[self.position] = PREPARING
        try:
            return step(*args)
        finally:
            self.cells[self.position] = NO_DEADLINE

    def arm(self, timeout: float | None, grace: float) -> None:
        self.header[TIMEOUT_GRACE] = grace
        self._timeout, self._interruption = timeout, None
        self._is_armed = True
        self.cells[self.position] = NO_DEADLINE if timeout is None else -(monotonic() + timeout)

    def restart_timeout(self) -> None:
        if self._timeout is not None and self._is_armed and self._interruption is None:
            self.cells[self.position] = -(monotonic() + self._timeout)

    def disarm(self) -> Interruption | None:
        self._is_armed = False
        self.cells[self.position] = -(monotonic() + ERROR_HANDLING_SECONDS)
        if self._interruption is not None:
            with self._lock:
                if self._may_be_pending:
                    _withdraw_pending_exception()
                    self._may_be_pending = False
            # An exception that is forced into a thread can be raised at any line. Only a task's cancellation is safe.
            self.had_interruption |= self._is_alone or self._was_forced
        return self._interruption

    def require_uninterrupted(self) -> None:
        if self._interruption is not None:
            raise self._interruption

    def time_used(self) -> float:
        return 1 + (monotonic() + float(self.cells[self.position])) / self._timeout if self._timeout else 0.0

    def clean_up(self) -> bool:
        forget_closed_event_loop()
        if running_event_loop() is not self._original_loop:
            # The ORM refuses queries while a loop is running. Whatever started that loop will not work without it.
            set_running_event_loop(self._original_loop)
            self.process.must_be_replaced = True
        self.process.restore()
        return self.cleanup.after_job(self._interruption is not None)

    def run_async(self, function: Callable[[], Awaitable[Any]]) -> Any:
        async def cancellable() -> Any:
            outer, self._task = self._task, asyncio.current_task()
            try:
                if self._interruption is not None:
                    raise self._interruption
                return await function()
            finally:
                self._task = outer

        was_on_loop, self._is_on_loop = self._is_on_loop, True
        try:
            return run_on_shared_loop(cancellable)
        finally:
            self._is_on_loop = was_on_loop

    def off_loop(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        was_on_loop, self._is_on_loop = self._is_on_loop, False
        try:
            self.require_uninterrupted()
            return function(*args, **kwargs)
        finally:
            self._is_on_loop = was_on_loop

    def _cancel_task(self, error: Interruption) -> None:
        """Run this on the event loop. If another job blocks the loop, RESPONDED stays 0 and this job is not blamed."""
        if self._interruption is error:
            self.header[RESPONDED] = 1
            if self._task:
                self._task.cancel()

    def postpone_deadline(self, seconds: float) -> None:
        """Give the running job more time, and at least a second. Called from the executor's control thread."""
        assignment, position = self.assignment, self.position
        deadline = max(seconds - self.cells[position], monotonic() + 1)
        # As in interrupt(), there is no call between these tests and the assignment.
        if (
            self._is_armed
            and self._interruption is None
            and self.assignment == assignment
            and self.position == position
        ):
            self.cells[position] = -deadline

    def interrupt(self, order: Interrupt) -> None:
        """Stop the job that the order names, if it is still running. Called from the executor's control thread."""
        self.header[RESPONDED] = not self._is_on_loop
        is_timeout = order.reason is Reason.TIMEOUT
        error = JobTimeout(f"The job ran past {self._timeout} s.") if is_timeout else JobInterrupted(order.reason.value)
        if (
            is_timeout
            and self.process.has_had_other_jobs
            and not self._is_on_loop
            and is_waiting_for_lock(self._thread)
        ):
            self.header[AT_LOCK] = 1  # The supervisor kills this process, and decides whether the job is to blame.
            return
        with self._lock:
            now = monotonic()
            # Python switches threads at calls. There is none from here to the assignment, so the job cannot end.
            if not (self._is_armed and self.assignment == order.assignment and self.position == order.position):
                return
            if self._interruption is not None or (is_timeout and now < -self.cells[self.position]):
                return
            self._interruption = error
            self.cleanup.cancel_statements()
            if self._is_on_loop:
                shared_loop().call_soon_threadsafe(self._cancel_task, error)
                return
            self._was_forced = True
            if self._signal:
                signal.pthread_kill(self._thread, self._signal)
            elif self._is_armed:
                self._may_be_pending = True
                _raise_in_thread(self._thread, type(error))

    def _raise_interruption(self, *_: object) -> None:
        if self._is_armed and self._interruption is not None:
            self._is_armed = False
            raise self._interruption


def _raise_in_thread(thread: int, kind: type[BaseException]) -> None:
    """Raise an exception in another thread, when that thread next runs Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))


class _Withdrawn(BaseException):
    pass


def _withdraw_pending_exception() -> None:
    """Replace the pending exception and catch it. On Python 3.11, clearing it makes traced code loop for ever."""
    with suppress(_Withdrawn):
        _raise_in_thread(threading.get_ident(), _Withdrawn)
        while True:
            sleep(0)
