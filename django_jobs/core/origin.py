"""Works out, as a job is declared, how a worker will get the same declaration."""

import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from django.apps import apps

from django_jobs.private_apis import is_test_run

_SCRIPTS = ("__main__", "__mp_main__")


class Origin(NamedTuple):
    module: str | None  # The module that a worker must import, or None if there is no need or no way.
    is_reachable: bool  # False if no worker can have the job.


def origin_of(target: Callable[..., Any]) -> Origin:
    if not apps.ready:  # Every process declares the job while Django starts.
        return Origin(None, is_reachable=target.__module__ not in _SCRIPTS)
    if module := _module_being_imported():
        return Origin(module.__name__ if module.__spec__ else None, is_reachable=True)
    # The job is in a script, the shell or a function. A test may queue such a job only to look at the queue.
    return Origin(None, is_reachable=is_test_run())


def _module_being_imported() -> ModuleType | None:
    """Return the innermost module whose top-level code is running, unless that is the main script.

    This is not always the function's own module: tasks.py may say `send = job(services.send)`, or call a factory.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            module = sys.modules.get(frame.f_globals.get("__name__", ""))
            if module and vars(module) is frame.f_globals:  # Code under exec(), as in the shell, has other globals.
                return None if module.__name__ in _SCRIPTS else module
        frame = frame.f_back
    return None
