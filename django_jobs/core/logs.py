"""Puts the running job's id and name on every log record, and collects the lines that the job logs."""

import logging
import threading
from collections import deque
from contextlib import suppress
from functools import wraps
from traceback import format_exception_only
from typing import NamedTuple

from django_jobs.core.attempt import Attempt, running
from django_jobs.core.envelope import printable

NO_JOB = "-"  # The job_id and job_name of a record that was made outside any job.
MOST_LINES = 100
LINE_LENGTH = 1000
# These loggers say only that a job has started or ended. Keeping that would cost a commit for every tracked job.
_NOT_KEPT = ("django_jobs.", "django.tasks", "django_tasks", "celery.app.trace")


class LogLine(NamedTuple):
    at: int  # Milliseconds since the epoch.
    attempt: int  # Counted across manual retries too.
    level: str
    logger: str
    message: str


class RunLog:
    """The last lines of one run."""

    def __init__(self) -> None:
        self.lines: deque[LogLine] = deque(maxlen=MOST_LINES)
        self.earlier: list[LogLine] | None = None  # The stored lines of earlier runs, once they have been read.
        self.saving = threading.Lock()


def job_of_this_thread() -> Attempt | None:
    """Return the running job, or else the one that this thread does some work for."""
    if attempt := running.get(None):
        return attempt
    attempt = getattr(threading.current_thread(), "works_for_job", None)
    return attempt if attempt and not attempt.has_ended else None


def watch_log_records() -> None:
    """Wrap two methods of Logger.

    A record factory would not do: logging raises KeyError if a call's `extra` has a key that the factory has set.
    Nor would a handler: it misses the loggers that do not propagate, and it silences logging.lastResort.
    """
    handle, call_handlers = logging.Logger.handle, logging.Logger.callHandlers

    @wraps(handle)
    def name_the_job(logger: logging.Logger, record: logging.LogRecord) -> None:
        attempt = job_of_this_thread()
        record.__dict__.setdefault("job_id", attempt.id if attempt else NO_JOB)
        record.__dict__.setdefault("job_name", printable(attempt.name) if attempt else NO_JOB)
        handle(logger, record)

    @wraps(call_handlers)
    def collect_the_line(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)  # This comes first, because a handler's filter may redact the record.
        attempt = job_of_this_thread()
        if attempt and "sealed" not in attempt.envelope and not logger.name.startswith(_NOT_KEPT):
            with suppress(Exception):  # The handlers have reported a message that cannot be formatted.
                _collect(attempt, record)

    logging.Logger.handle = name_the_job  # type: ignore[method-assign, assignment]
    logging.Logger.callHandlers = collect_the_line  # type: ignore[method-assign, assignment]


def _collect(attempt: Attempt, record: logging.LogRecord) -> None:
    message = record.getMessage()
    if record.exc_info and (error := record.exc_info[1]):
        message += "\n" + "".join(format_exception_only(error)).rstrip()
    if len(message) > LINE_LENGTH:
        message = f"{message[: LINE_LENGTH - 6]} [...]"
    number = len(attempt.envelope.get("errors", ())) + 1
    log = attempt.log or vars(attempt).setdefault("log", RunLog())  # Two of the job's threads may race here.
    log.lines.append(LogLine(int(record.created * 1000), number, record.levelname, record.name[:200], message))
