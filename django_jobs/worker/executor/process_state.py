"""Undoes the changes that a job makes to its process, so that they cannot fail another job."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django_jobs.private_apis import signal_handler

# The worker relies on the first three. The others change how any job's child processes and pipes behave.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR2", "SIGCHLD", "SIGPIPE") if hasattr(signal, name)
]
_HAS_ALARMS = hasattr(signal, "alarm")


class ProcessState:
    """The state that all threads share, as it was before the first job. Create it on the main thread."""

    def __init__(self) -> None:
        self.must_be_replaced = False  # Something could not be restored, so the process must be replaced.
        self._busy_threads = 0
        self._lock = threading.Lock()  # This keeps a job from starting during a restore.
        self._has_finished_a_job = False
        self._directory = _current_directory()
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._streams = (sys.stdin, sys.stdout, sys.stderr)
        self._socket_timeout = socket.getdefaulttimeout()
        self._start_method = multiprocessing.get_start_method(allow_none=True)
        self._handlers = {number: handler for number in _SIGNALS if (handler := signal_handler(number)) is not None}
        self._main_thread = threading.get_ident()

    @property
    def has_had_other_jobs(self) -> bool:
        return self._has_finished_a_job or self._busy_threads > 1

    def set_signal_handler(self, number: signal.Signals, handler: Callable[..., None]) -> None:
        signal.signal(number, handler)
        self._handlers[number] = handler

    def restore(self) -> None:
        """Call this after each job. It must stay cheap."""
        self._has_finished_a_job = True
        if threading.get_ident() == self._main_thread:  # Only this thread can set handlers.
            for number, handler in self._handlers.items():
                if signal_handler(number) is not handler:
                    signal.signal(number, handler)
        with self._lock:
            has_moved = _current_directory() != self._directory
            if self._busy_threads > 1:
                # A job that is still running may have made the change, and may still need it.
                self.must_be_replaced |= has_moved
            else:
                if has_moved:
                    self._go_back()
                os.umask(self._umask)
                if _HAS_ALARMS:
                    signal.alarm(0)
                socket.setdefaulttimeout(self._socket_timeout)
                if multiprocessing.get_start_method(allow_none=True) != self._start_method:
                    multiprocessing.set_start_method(self._start_method, force=True)
                sys.stdin, sys.stdout, sys.stderr = self._streams
            self.must_be_replaced |= _is_output_closed()

    @contextmanager
    def running_jobs(self) -> Iterator[None]:
        with self._lock:
            self._busy_threads += 1
        yield
        with self._lock:
            self._busy_threads -= 1

    def _go_back(self) -> None:
        try:
            os.chdir(self._directory)
        except OSError:  # A deploy has removed the worker's own directory, and a new process would not have it either.
            self._directory = _current_directory()


def _current_directory() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted.
        return ""


def _is_output_closed() -> bool:
    try:  # A stream may be None, or an object that only has write().
        return getattr(sys.stdout, "closed", False) or getattr(sys.stderr, "closed", False)
    except ValueError:  # It has been detached from its buffer.
        return True
