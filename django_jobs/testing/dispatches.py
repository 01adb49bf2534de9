"""Records of a test's dispatches. Comparing or printing them makes no query."""

from __future__ import annotations

import copy
import dataclasses
import reprlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Model

from django_jobs.core import clock
from django_jobs.core.closures.calls import FUNCTION
from django_jobs.core.definition import Arguments, BoundJob
from django_jobs.core.options import DEFAULTS, OptionValues, seconds_until

_SLACK = 2  # The tolerance, in seconds, when a datetime is compared with a duration. Real time passes during a test.


class _Repr(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 200
        self.maxlist = self.maxtuple = self.maxset = self.maxdict = 20

    def repr_instance(self, value: Any, level: int) -> str:
        # A model's own repr() may make a query, and may be the same for two rows.
        return f"<{value._meta.label} {value.pk}>" if isinstance(value, Model) else super().repr_instance(value, level)


shown = _Repr().repr


def call_text(name: str, arguments: Arguments) -> str:
    return f"{name}({', '.join(f'{key}={shown(value)}' for key, value in arguments.items() if key != FUNCTION)})"


def options_text(options: OptionValues) -> str:
    return f" with {', '.join(f'{name}={shown(value)}' for name, value in options.items())}" if options else ""


def _snapshot(value: Any) -> Any:
    """Copy the value, so that later changes by the code under test do not affect assertions."""
    if type(value) is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_snapshot, value))
    if isinstance(value, Model):
        return copy.copy(value)
    if dataclasses.is_dataclass(type(value)):
        value = copy.copy(value)
        for name in (each.name for each in dataclasses.fields(value) if hasattr(value, each.name)):
            object.__setattr__(value, name, _snapshot(getattr(value, name)))
    return value


class Dispatched:
    """One dispatch of a job. `options` has every option, as it was resolved for this job."""

    def __init__(self, job: BoundJob, job_id: str, connection: str, options: OptionValues) -> None:
        self.id = job_id
        self.name = job.name
        self.arguments: Arguments = job.definition.with_defaults(_snapshot(job.arguments))
        self.connection = connection
        self.queue: str = options["queue"]
        self.options = {**options, "connection": connection}
        self.delay = seconds_until(options["delay"])
        self._at = clock.time()

    def has(self, option: str, expected: Any) -> bool:
        if option != "delay":
            return bool(self.options[option] == expected)
        if isinstance(expected, datetime):
            return expected == self.options["delay"] or abs(self._at + self.delay - expected.timestamp()) < _SLACK
        return abs(self.delay - (expected or 0)) < (_SLACK if isinstance(self.options["delay"], datetime) else 0.001)

    def describe(self, also: OptionValues) -> str:
        """Return the call as text, with the options that differ from the defaults or are named in `also`."""
        options = {**self.options, "delay": round(self.delay, 3) or None}
        usual = {**DEFAULTS, "queue": "default", "connection": self.connection}
        notable = {name: value for name, value in options.items() if name in also or value != usual[name]}
        return call_text(self.name, self.arguments) + options_text(notable)

    def __repr__(self) -> str:
        return self.describe({})


@dataclass(repr=False, eq=False)
class DispatchedFlow:
    """One dispatch of a chain or batch. `id` is that of its Batch row."""

    id: str
    name: str
    sequential: bool
    members: list[Dispatched | DispatchedFlow] = field(default_factory=list)
    callbacks: dict[str, Dispatched | DispatchedFlow] = field(default_factory=dict)

    def __repr__(self) -> str:
        parts = [*map(repr, self.members[:20]), *[f"and {len(self.members) - 20} more"] * (len(self.members) > 20)]
        parts += [f"name={self.name!r}"] * bool(self.name)
        parts += [f"{role}={callback!r}" for role, callback in self.callbacks.items()]
        return f"{'chain' if self.sequential else 'batch'}({', '.join(parts)})"
