"""Publishes a job's deadline, and stops the job when the supervisor says so."""

import asyncio
import ctypes
import signal
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from django_jobs.exceptions import Interruption, JobInterrupted, JobTimeout
from django_jobs.execution.environment import Environment, T
from django_jobs.worker.executor.cleanup import ConnectionCleanup
from django_jobs.worker.executor.event_loop import run_on_shared_loop, shared_loop
from django_jobs.worker.ipc.protocol import Interrupt, Reason
from django_jobs.worker.ipc.status_table import (
    DATABASE_HEALTH,
    HEARD,
    LEASED_UNTIL,
    NO_DEADLINE,
    PREPARING,
    START_BY,
    STOPPING,
)

# For the steps between job code and the outcome. Past it, the process is killed like any that hangs.
ERROR_HANDLING_SECONDS = 60


class WorkerEnvironment(Environment):
    is_callers_thread = False

    def __init__(self, header: Any, cells: Any, *, is_alone: bool) -> None:
        self.header = header
        self.cells = cells
        self.cleanup = ConnectionCleanup()
        self.batch = self.position = -1
        self.bodies: list[str] = []
        self.is_tainted = False
        self._is_alone = is_alone
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._is_armed = False
        self._timeout: float | None = None
        self._interruption: Interruption | None = None
        self._task: asyncio.Task[Any] | None = None
        self._is_on_loop = self._was_forced = self._may_be_pending = False
        # A signal also breaks a blocking call, but only the main thread can take one.
        self._signal = (
            getattr(signal, "SIGUSR2", None) if threading.current_thread() is threading.main_thread() else None
        )
        if self._signal:
            signal.signal(self._signal, self._raise_interruption)

    @property
    def stopping(self) -> bool:
        return bool(self.header[STOPPING])

    @property
    def database_health(self) -> float:
        return self.header[DATABASE_HEALTH]  # type: ignore[no-any-return]

    def upcoming(self) -> list[str]:
        return self.bodies[self.position + 1 :] if monotonic() < self.header[START_BY] else []

    def holds_lease(self) -> bool:
        return bool(monotonic() < self.header[LEASED_UNTIL])

    def with_deadline(self, step: Callable[..., T], *args: Any) -> T:
        self.cells[self.position] = PREPARING
        try:
            return step(*args)
        finally:
            self.cells[self.position] = NO_DEADLINE

    def arm(self, timeout: float | None) -> None:
        self._timeout, self._interruption = timeout, None
        self._is_armed = True
        self.cells[self.position] = NO_DEADLINE if timeout is None else -(monotonic() + timeout)

    def disarm(self) -> Interruption | None:
        self._is_armed = False
        self.cells[self.position] = -(monotonic() + ERROR_HANDLING_SECONDS)
        if self._interruption is not None:
            with self._lock:
                if self._may_be_pending:
                    _withdraw_pending_exception()
                    self._may_be_pending = False
            # Only a task's cancellation lands where its code expects one.
            self.is_tainted |= self._is_alone or self._was_forced
        return self._interruption

    def require_uninterrupted(self) -> None:
        if self._interruption is not None:
            raise self._interruption

    def time_used(self) -> float:
        return 1 + (monotonic() + float(self.cells[self.position])) / self._timeout if self._timeout else 0.0

    def clean_up(self) -> bool:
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
        """On the loop. While another job blocks that, this one has not heard, and is not blamed."""
        if self._interruption is error:
            self.header[HEARD] = 1
            if self._task:
                self._task.cancel()

    def interrupt(self, order: Interrupt) -> None:
        """From the executor's control thread."""
        self.header[HEARD] = not self._is_on_loop
        is_timeout = order.reason is Reason.TIMEOUT
        error = JobTimeout(f"The job ran past {self._timeout} s.") if is_timeout else JobInterrupted(order.reason.value)
        with self._lock:
            now = monotonic()
            # No call stands between these tests and the assignment, so the worker thread cannot move on in between.
            if not (self._is_armed and self.batch == order.batch and self.position == order.position):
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
    """It arrives when the thread next runs Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))


class _Withdrawn(BaseException):
    pass


def _withdraw_pending_exception() -> None:
    """By replacing it. Clearing it leaves a flag set on Python 3.11, and traced code then spins for ever."""
    with suppress(_Withdrawn):
        _raise_in_thread(threading.get_ident(), _Withdrawn)
        while True:
            sleep(0)
