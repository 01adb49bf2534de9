"""Raises an exception in a running task: at its soft time limit, or after revoke(terminate=True).

A job's own timeout cannot serve as the soft limit, because a task may catch SoftTimeLimitExceeded and still succeed.
"""

import ctypes
import logging
import signal
import threading
import time

from celery.exceptions import SoftTimeLimitExceeded
from django.db import Error, connections

from django_jobs.contrib.celery.revoking import to_terminate

logger = logging.getLogger("django_jobs.worker")

_SIGNAL = getattr(signal, "SIGUSR1", None)  # Celery uses the same one.
_LOOK_EVERY = 2.0

_running: dict[int, "Interruptible"] = {}  # By thread.
_in_a_worker = threading.Event()


class Terminated(BaseException):
    """Not an Exception, so that the task's `except Exception` lets it pass."""


class Interruptible:
    """A context manager around one run of a task."""

    def __init__(self, task_id: str, soft_limit: float | None) -> None:
        self.task_id = task_id
        self.started_at = time.monotonic()
        self.error: type[BaseException] | None = None
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._timer = None
        if soft_limit and _in_a_worker.is_set():
            self._timer = threading.Timer(soft_limit, self.interrupt, [SoftTimeLimitExceeded])
            self._timer.daemon = True

    def __enter__(self) -> None:
        _running[self._thread] = self
        if self._timer:
            self._timer.start()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            _running.pop(self._thread, None)
        if self._timer:
            self._timer.cancel()
        if self.error:
            connections.close_all()  # The exception may have cut a query short.

    def interrupt(self, error: type[BaseException]) -> None:
        with self._lock:
            if _running.get(self._thread) is not self or self.error is Terminated:
                return
            self.error = error
            # A signal also breaks a blocking call, but only the main thread can receive one.
            if _SIGNAL and self._thread == threading.main_thread().ident:
                signal.pthread_kill(self._thread, _SIGNAL)
            else:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(error))


def start() -> None:
    """Call this on an executor's main thread."""
    if _SIGNAL:
        signal.signal(_SIGNAL, _raise_interruption)
    _in_a_worker.set()
    threading.Thread(target=_terminate_revoked_tasks, name="jobs-celery-revocations", daemon=True).start()


def _raise_interruption(*_: object) -> None:
    if (run := _running.get(threading.get_ident())) and run.error:
        # The exception may cut a query short. Django then replaces that connection, so the task can still clean up.
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:  # An atomic block does this itself, when it fails to roll back.
                connection.health_check_enabled, connection.health_check_done = True, False
        raise run.error


def _terminate_revoked_tasks() -> None:
    while True:
        began = time.monotonic()
        time.sleep(_LOOK_EVERY)
        if runs := [run for run in list(_running.values()) if run.started_at < began + _LOOK_EVERY / 2]:
            try:
                revoked = to_terminate([run.task_id for run in runs])
            except Error as error:
                logger.warning("Cannot look for Celery tasks to terminate. %s", error)
                continue
            finally:
                connections.close_all()
            for run in runs:
                if run.task_id in revoked:
                    run.interrupt(Terminated)
