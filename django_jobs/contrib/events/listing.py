"""Every event with its listeners, as text."""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.dispatch import Signal

from django_jobs.contrib.events.listener import Listener
from django_jobs.contrib.events.listening import subscriptions


def describe_events(containing: str = "") -> Iterator[str]:
    events = [(_title(event, sender), subscribed) for (event, sender), subscribed in subscriptions.items()]
    shown = sorted((each for each in events if containing.lower() in each[0].lower()), key=lambda each: each[0])
    for title, subscribed in shown:
        yield title
        yield from (
            f"  {each.listener.path}  {_how_it_runs(each.listener)}  {_source_line(each.listener)}"
            for each in subscribed
        )
    if not shown:
        yield f"No event matches {containing!r}." if events else "No listeners. Declare them in an app's listeners.py."


def _title(event: Any, sender: Any) -> str:
    return _name(event) if sender is None else f"{_name(event)} from {_name(sender)}"


def _name(thing: Any) -> str:
    if isinstance(thing, Signal):
        # A signal does not know its name, so look for a module variable that refers to it.
        paths = [
            f"{module}.{name}"
            for module, content in list(sys.modules.items())
            for name, value in list(getattr(content, "__dict__", {}).items())
            if value is thing
        ]
        return min(paths, key=lambda path: (".signals." not in path, len(path)), default="(a signal)")
    return f"{thing.__module__}.{thing.__qualname__}" if isinstance(thing, type) else str(thing)


def _how_it_runs(listener: Listener) -> str:
    if not listener.job:
        return "inline"
    return f"queued on {listener.options['queue']}" if "queue" in listener.options else "queued"


def _source_line(listener: Listener) -> str:
    code = inspect.unwrap(listener.function).__code__
    file = Path(code.co_filename)
    return f"{file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file}:{code.co_firstlineno}"
