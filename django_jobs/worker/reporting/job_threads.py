"""Lets the log records of a job's own threads name the job. A new thread does not inherit context variables."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any

from django_jobs.core.attempt import Attempt
from django_jobs.core.logs import job_of_this_thread


def follow_jobs_into_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_for_job(thread: Any) -> None:
        thread.works_for_job = job_of_this_thread()
        start(thread)

    # Jobs may share a pool, so each call belongs to the job that submitted it, whichever job started the thread.
    def submit_for_job(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if type(pool) is not ThreadPoolExecutor:  # A subclass may pickle the call.
            return submit(pool, function, *args, **kwargs)
        return submit(pool, _call_for, job_of_this_thread(), function, *args, **kwargs)

    threading.Thread.start = start_for_job  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_for_job  # type: ignore[method-assign, assignment]


def _call_for(attempt: Attempt | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    threading.current_thread().works_for_job = attempt  # type: ignore[attr-defined]
    return function(*args, **kwargs)
