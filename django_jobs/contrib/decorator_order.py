"""A system check for decorators above @listen, @observe or @channel. Events and notifications would skip them."""

import inspect
import sys
from contextlib import suppress
from typing import Any

from django.core import checks

_registered: list[tuple[Any, str]] = []


def require_outermost(declared: Any, decorator: str) -> None:
    """Have the system check report it if the function or class that `decorator` returned is wrapped afterwards."""
    if hasattr(declared, "__qualname__"):  # A channel may be any callable.
        _registered.append((declared, decorator))


@checks.register("django_jobs")
def check_decorator_order(**kwargs: Any) -> list[checks.CheckMessage]:
    messages = {
        f"{declared.__module__}.{declared.__qualname__} has a decorator above {decorator}, which would be skipped. "
        f"Move {decorator} to the top."
        for declared, decorator in _registered
        if _is_wrapped(declared)
    }
    return [checks.Error(message, id="django_jobs.E050") for message in sorted(messages)]


def _is_wrapped(declared: Any) -> bool:
    found: Any = sys.modules.get(declared.__module__)
    for name in declared.__qualname__.split("."):
        found = getattr(found, name, None)
    if found is not declared and hasattr(type(found), "on_failure"):
        found = found.__wrapped__  # @job does not change what a call does.
    return found is not declared and _wraps(found, declared, depth=10)


def _wraps(wrapper: Any, target: Any, depth: int) -> bool:
    if wrapper is target or (isinstance(wrapper, type) and target in wrapper.__mro__):
        return True
    inner = [wrapper.__wrapped__] if hasattr(wrapper, "__wrapped__") else []
    if not inner and inspect.isfunction(wrapper):  # A decorator that does not use functools.wraps.
        for cell in wrapper.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                inner.append(cell.cell_contents)
    return depth > 0 and any(_wraps(each, target, depth - 1) for each in inner)
