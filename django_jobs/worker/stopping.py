"""Decides when a worker stops, and records why."""

import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from time import monotonic

from django_jobs.worker.config import WorkerConfig

# Holds the process id of the queue_listen that started this worker.
RELOADER_VARIABLE = "DJANGO_JOBS_LISTENER"


class StopReason(StrEnum):
    SIGNAL = "signal"
    MAX_JOBS = "max-jobs"
    MAX_TIME = "max-time"
    EMPTY = "empty"
    RESTART = "restart"
    BROKEN = "executors cannot start"


class StopControl:
    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.reason: StopReason | None = None
        self.interrupt_at = math.inf
        self._max_jobs = 1 if config.once else config.max_jobs or sys.maxsize
        self._stop_at = monotonic() + (config.max_time or math.inf)
        self._reloader_pid = os.environ.pop(RELOADER_VARIABLE, None)
        self._has_had_ctrl_c = False

    def stop(self, reason: StopReason) -> None:
        """This only sets values, so a signal handler or another thread may call it."""
        # --grace applies only to signals. Otherwise a job that is longer than --max-time could never finish.
        if reason is StopReason.SIGNAL and self.config.grace is not None:
            self.interrupt_at = min(self.interrupt_at, monotonic() + self.config.grace)
        # Any other reason replaces a restart, or the worker would start again.
        if reason is StopReason.SIGNAL or self.reason in (None, StopReason.RESTART):
            self.reason = reason

    def check(self, now: float, runs: int) -> None:
        if self._reloader_pid and os.name == "posix" and self._reloader_pid != str(os.getppid()):
            self.stop(StopReason.SIGNAL)
        elif runs >= self._max_jobs:
            self.stop(StopReason.MAX_JOBS)
        elif now >= self._stop_at:
            self.stop(StopReason.MAX_TIME)

    def budget(self, runs_and_running: int) -> int:
        """Return how many more jobs may start."""
        return 0 if self.reason else max(0, self._max_jobs - runs_and_running)

    def next_check_in(self, now: float) -> float:
        return min((at - now for at in (self._stop_at, self.interrupt_at) if at > now), default=math.inf)

    @contextmanager
    def handling_signals(self, wakeup_fd: int) -> Iterator[None]:
        names = [name for name in ("SIGTERM", "SIGINT", "SIGBREAK") if hasattr(signal, name)]
        with ExitStack() as undo:
            for number in map(signal.Signals.__getitem__, names):
                undo.callback(signal.signal, number, signal.signal(number, self._on_signal))
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False))
            if hasattr(os, "register_at_fork"):  # A process that a signal's receiver forks must be able to stop.
                os.register_at_fork(after_in_child=undo.close)
            yield

    def _on_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            if self._has_had_ctrl_c:
                self.interrupt_at = 0
            self._has_had_ctrl_c = True
        self.stop(StopReason.SIGNAL)
