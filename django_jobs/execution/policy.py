"""A job's options at run time, and what they say about trying again."""

import inspect
import random
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from asgiref.sync import iscoroutinefunction

from django_jobs import parsing
from django_jobs.core import clock
from django_jobs.core.envelope import Envelope
from django_jobs.core.options import Middleware, OptionValues
from django_jobs.exceptions import Fail, JobTimeout
from django_jobs.execution.errors import leaves

Consult = Callable[[str, Callable[[], object]], None]

FIRST_BACKOFF = 2
LONGEST_BACKOFF = 3600


def default_backoff(attempt: int) -> float:
    """About 2, 4, 8... seconds, up to an hour. The jitter spreads out jobs that failed together."""
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(attempt - 1, 32) * random.uniform(0.75, 1.25))


class PreparedMiddleware(NamedTuple):
    function: Middleware
    is_async: bool


def _prepare(middleware: Middleware) -> PreparedMiddleware:
    """An async middleware may be a function, a decorated function or an instance with an async __call__()."""
    candidates = (middleware, inspect.unwrap(middleware), type(middleware).__call__)
    return PreparedMiddleware(middleware, any(map(iscoroutinefunction, candidates)))


class Policy:
    def __init__(self, options: OptionValues) -> None:
        self.options = options
        self.timeout: float | None = options["timeout"]
        self.timeout_grace: float = options["timeout_grace"]
        self.runs_once: bool = options["tries"] == 1
        self.is_atomic: bool = options["atomic"]
        self.middleware = tuple(map(_prepare, options["middleware"]))

    def retry_delay(self, stored: Envelope, attempt: int, error: BaseException, consult: Consult) -> float | None:
        """Return the seconds until the next try, or None if there is none. `consult` calls a backoff function."""
        tries = self.options["tries"]
        if isinstance(error, JobTimeout):
            is_retryable = not self.options["fail_on_timeout"]
        else:
            is_retryable = isinstance(error, self.options["retry_on"]) or all(
                isinstance(each, self.options["retry_on"]) for each in leaves(error)
            )
            is_retryable &= not any(isinstance(each, Fail) for each in leaves(error))
        if not is_retryable or (tries is not None and attempt >= tries):
            return None
        delay = self._backoff(attempt, error, consult)
        return None if self.is_too_late(stored, delay) else delay

    def deadline(self, stored: Envelope) -> int | None:
        """Return the job's retry_until, in milliseconds since the epoch."""
        if (until := self.options["retry_until"]) is None:
            return None
        return round(until.timestamp() * 1000 if isinstance(until, datetime) else stored["due"] + until * 1000)

    def is_too_late(self, stored: Envelope, delay: float = 0) -> bool:
        return (deadline := self.deadline(stored)) is not None and (clock.time() + delay) * 1000 > deadline

    def _backoff(self, attempt: int, error: BaseException, consult: Consult) -> float:
        backoff = self.options["backoff"]
        if isinstance(backoff, tuple):
            return float(backoff[min(attempt, len(backoff)) - 1])
        delays = [default_backoff(attempt)]
        if backoff is not None:
            consult("backoff function", lambda: delays.append(parsing.seconds(backoff(attempt, error))))
        return delays[-1]
