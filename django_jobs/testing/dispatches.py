"""Records of a test's dispatches. Comparing or printing them makes no query."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Model

from django_jobs.core import clock
from django_jobs.core.closures.calls import FUNCTION
from django_jobs.core.codec.converters import Converter
from django_jobs.core.codec.copying import copy_of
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


class _Converted:
    """Stands for an instance of a registered type in a comparison, because its class may have no usable ==."""

    def __init__(self, value: Any, converter: Converter) -> None:
        self.value, self.stored = value, comparable(converter.encode(value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Converted):
            return (other == self.value) is True  # For example, mock.ANY.
        is_same_type = type(self.value) is type(other.value)
        return is_same_type and (self.stored == other.stored or (self.value == other.value) is True)

    def __hash__(self) -> int:
        return hash(type(self.value))


def comparable(value: Any) -> Any:
    return copy_of(value, _Converted)


class Dispatched:
    """One dispatch of a job. `options` has every option, as it was resolved for this job."""

    def __init__(self, job: BoundJob, job_id: str, connection: str, options: OptionValues) -> None:
        self.id = job_id
        self.name = job.name
        # A copy, so that later changes by the code under test do not affect assertions.
        self.arguments: Arguments = job.definition.with_defaults(copy_of(job.arguments))
        self.connection = connection
        self.queue: str = options["queue"]
        self.options = {**options, "connection": connection}
        self.delay = seconds_until(options["delay"])
        self._at = clock.time()

    @cached_property
    def _comparable(self) -> Arguments:
        return {name: comparable(value) for name, value in self.arguments.items()}

    def has_arguments(self, expected: Arguments, ignored: set[str]) -> bool:
        """`expected` must have passed through comparable()."""
        return expected == {name: value for name, value in self._comparable.items() if name not in ignored}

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
