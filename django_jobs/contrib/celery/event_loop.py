"""Celery's API is synchronous, and may be called in async code. Django refuses to query the database there."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from typing import ParamSpec, TypeVar

from django.db import connections

from django_jobs.private_apis import running_event_loop

P = ParamSpec("P")
R = TypeVar("R")


def off_the_event_loop(function: Callable[P, R]) -> Callable[P, R]:
    """In async code, call the function in another thread, and wait for it. That blocks the loop, as Celery does."""

    def call_and_close(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        finally:
            connections.close_all()

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if running_event_loop() is None:
            return function(*args, **kwargs)
        context = copy_context()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: context.run(call_and_close, *args, **kwargs)).result()

    return call
