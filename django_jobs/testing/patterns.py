"""Patterns that match the recorded dispatches against what an assertion expects."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from django_jobs.core.classes import Job
from django_jobs.core.closures.calls import name_of
from django_jobs.core.definition import Arguments, Definition, as_bound
from django_jobs.core.options import OptionValues, parse_options
from django_jobs.core.registry import definitions, find
from django_jobs.exceptions import InvalidJob, UnknownJob
from django_jobs.features.flows.declaring import Flow
from django_jobs.testing.dispatches import Dispatched, DispatchedFlow, call_text, comparable, options_text

Record = Dispatched | DispatchedFlow


class JobPattern:
    """A bound job matches only its own arguments. A class, a function or a name matches any arguments."""

    def __init__(self, expected: Any, options: OptionValues) -> None:
        self.arguments: Arguments | None = None
        self._unset: set[str] = set()
        self.options = parse_options(options, "The assertion")
        if all(hasattr(expected, name) for name in ("enqueue", "module_path", "func")):  # A django.tasks Task.
            expected = expected.func
        if hasattr(expected, "request_stack"):  # A Celery task.
            expected = expected.name
        meta = getattr(expected, "_meta", None)
        if isinstance(expected, str):
            try:
                self.name = find(expected).name
            except UnknownJob as error:  # Otherwise a misspelt name would pass assert_not_dispatched().
                raise InvalidJob(str(error)) from None
        elif isinstance(meta, Definition) and meta.sender is expected:
            self.name = meta.name
        elif getattr(expected, "__name__", "") == "<lambda>" and expected.__code__.co_argcount:
            raise InvalidJob("An assertion takes a job, not a predicate. Filter queue.dispatched yourself.")
        elif inspect.isroutine(expected) and not hasattr(getattr(expected, "__self__", None), "dispatch"):
            # An observer's method and a task's function are registered as jobs, so look them up by path.
            path = f"{expected.__module__}.{expected.__qualname__}"
            self.name = next((each.name for each in definitions() if each.path == path), None) or name_of(expected)
        elif isinstance(expected, Flow):
            raise InvalidJob("For a chain or batch, use assert_chained() or assert_batched().")
        else:
            job = as_bound(expected)
            self.name, self.arguments = job.name, job.definition.with_defaults(job.arguments)
            self.options = {**job.options, **self.options}
            self._unset = _fields_set_at_dispatch(expected)
            self.arguments = {name: value for name, value in self.arguments.items() if name not in self._unset}
        self._comparable = comparable(self.arguments)

    def matches(self, record: Record) -> bool:
        return (
            isinstance(record, Dispatched)
            and record.name == self.name
            and (self.arguments is None or record.has_arguments(self._comparable, self._unset))
            and all(record.has(name, value) for name, value in self.options.items())
        )

    def __str__(self) -> str:
        return self.call + options_text(self.options)

    @property
    def call(self) -> str:
        return f"{self.name}(...)" if self.arguments is None else call_text(self.name, self.arguments)


def _fields_set_at_dispatch(job: Any) -> set[str]:
    """Return the fields that match anything because they are set later, such as a notification's recipient."""
    later = [each for each in fields(job) if each.name in job._meta.addressing] if isinstance(job, Job) else []
    return {each.name for each in later if getattr(job, each.name) == each.default}


class FlowPattern:
    """Matches a chain or batch. An argument that is None matches anything."""

    def __init__(
        self, sequential: bool, members: Sequence[Any] | None, name: str | None, callbacks: Mapping[str, Any]
    ) -> None:
        self.sequential, self.name = sequential, name
        self.members = None if members is None else list(map(_pattern, members))
        self.callbacks = {role: _pattern(each) for role, each in callbacks.items() if each is not None}

    def matches(self, record: Record) -> bool:
        return (
            isinstance(record, DispatchedFlow)
            and record.sequential == self.sequential
            and self.name in (None, record.name)
            and all(
                role in record.callbacks and it.matches(record.callbacks[role]) for role, it in self.callbacks.items()
            )
            and self._has_members(record.members)
        )

    def _has_members(self, records: Sequence[Record]) -> bool:
        patterns = self.members
        if patterns is None or len(patterns) != len(records):
            return patterns is None
        if all(pattern.matches(record) for pattern, record in zip(patterns, records, strict=True)):
            return True
        if self.sequential:
            return False
        taken = _pair_by_text(patterns, records)

        def place(wanted: int, tried: set[int]) -> bool:
            """Find a record for a pattern. It may take another pattern's record, if that one can move elsewhere."""
            for index in sorted(range(len(records)), key=taken.__contains__):
                if index not in tried and patterns[wanted].matches(records[index]):
                    tried.add(index)
                    if index not in taken or place(taken[index], tried):
                        taken[index] = wanted
                        return True
            return False

        return all(place(wanted, set()) for wanted in set(range(len(patterns))) - set(taken.values()))

    def __str__(self) -> str:
        parts = ["..."] if self.members is None else list(map(str, self.members))
        parts += [f"name={self.name!r}"] * (self.name is not None)
        parts += [f"{role}={callback}" for role, callback in self.callbacks.items()]
        return f"{'chain' if self.sequential else 'batch'}({', '.join(parts)})"


def _pair_by_text(patterns: Sequence[JobPattern | FlowPattern], records: Sequence[Record]) -> dict[int, int]:
    """Map record indexes to the indexes of patterns with the same text. This avoids a slow search for most."""
    by_text = defaultdict(list)
    for index, record in enumerate(records):
        if isinstance(record, Dispatched):
            by_text[call_text(record.name, record.arguments)].append(index)
            by_text[f"{record.name}(...)"].append(index)
    taken: dict[int, int] = {}
    jobs = [(wanted, pattern) for wanted, pattern in enumerate(patterns) if isinstance(pattern, JobPattern)]
    for wanted, pattern in sorted(jobs, key=lambda pair: pair[1].arguments is None):
        alike = by_text[pattern.call]
        while alike and alike[-1] in taken:
            alike.pop()
        if alike and pattern.matches(records[alike[-1]]):
            taken[alike.pop()] = wanted
    return taken


def _pattern(expected: Any) -> JobPattern | FlowPattern:
    if not isinstance(expected, Flow):
        return JobPattern(expected, {})
    callbacks = {role: getattr(expected, role) for role in ("then", "catch", "finally_")}
    return FlowPattern(expected.sequential, list(expected.members), expected.name or None, callbacks)
