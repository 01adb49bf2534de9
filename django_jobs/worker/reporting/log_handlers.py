"""Runs log handlers in the background, since a handler may block on a pipe or a mail server."""

import logging
import os
import threading
from contextvars import copy_context
from functools import partial

from django_jobs.core.logs import NO_JOB
from django_jobs.private_apis import all_log_handlers
from django_jobs.worker.reporting.background import Background

_MOST_WAITING_RECORDS = 10_000
_EXECUTOR_WAIT = 1.0  # Seconds.


class BackgroundLogging:
    """Gives each of the supervisor's handlers a thread, so that a slow handler does not delay the others."""

    def __init__(self) -> None:
        self._filters: dict[logging.Handler, _BackgroundFilter] = {}

    @property
    def is_idle(self) -> bool:
        return all(log_filter.background.is_idle for log_filter in list(self._filters.values()))

    def attach_to_new_handlers(self) -> None:
        for handler in all_log_handlers() - self._filters.keys():
            self._filters[handler] = _BackgroundFilter(handler)
            handler.addFilter(self._filters[handler])

    def close(self) -> None:
        for handler, log_filter in list(self._filters.items()):
            if log_filter.background.is_idle:  # A handler that is stuck would block whoever logs next.
                handler.removeFilter(log_filter)
                log_filter.background.close()


def limit_waits_for_streams() -> None:
    """Keep an executor's own log records from blocking it. A job would be blamed for that, as if it had hung."""
    for handler in all_log_handlers():
        if isinstance(handler, logging.StreamHandler):
            handler.addFilter(_ExecutorFilter(handler))


class _BackgroundFilter:
    """A handler's last filter. It rejects each record, and has the background thread emit it."""

    def __init__(self, handler: logging.Handler) -> None:
        self.background = Background("jobs-logging", _MOST_WAITING_RECORDS, self._report_dropped)
        self._handler = handler
        self._pid = os.getpid()

    def filter(self, record: logging.LogRecord) -> bool:
        if os.getpid() != self._pid or threading.current_thread() is self.background.thread:
            return True
        self._submit(record)
        return False

    def _submit(self, record: logging.LogRecord) -> None:
        self.background.submit(partial(copy_context().run, self._emit, record))

    def _emit(self, record: logging.LogRecord) -> None:
        self._handler.acquire()
        try:
            self._handler.emit(record)
        finally:
            self._handler.release()

    def _report_dropped(self, count: int) -> None:
        message = f"{count} log records were dropped, because this handler could not keep up."
        record = logging.LogRecord("django_jobs.worker", logging.WARNING, __file__, 0, message, (), None)
        record.job_id = record.job_name = NO_JOB
        self._emit(record)


class _ExecutorFilter(_BackgroundFilter):
    """Waits briefly for each of this package's records, so that they stay in order with a job's own output."""

    _is_stalled = False

    def filter(self, record: logging.LogRecord) -> bool:
        return not record.name.startswith("django_jobs.") or super().filter(record)

    def _submit(self, record: logging.LogRecord) -> None:
        self._is_stalled &= not self.background.is_idle
        super()._submit(record)
        if not self._is_stalled:
            written = threading.Event()
            self.background.submit(written.set)
            self._is_stalled = not written.wait(_EXECUTOR_WAIT)
