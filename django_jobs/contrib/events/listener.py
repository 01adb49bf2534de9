"""Calls or dispatches a listener with the values of an event that it asks for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction

from django_jobs import BoundJob, check_options, job
from django_jobs.contrib.events.stand_ins import Snapshot, restored, stand_in
from django_jobs.exceptions import InvalidJob, InvalidOption, JobsError
from django_jobs.introspection import signature_of

Values = Mapping[str, Any]
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Listener:
    def __init__(self, function: Callable[..., Any], queued: bool, options: Values) -> None:
        if not inspect.isfunction(function):
            raise InvalidJob(
                f"@listen goes on a plain function, not on {type(function).__name__}. To queue it, pass queued=True "
                "and the job's options to @listen. For several events, list them all in one @listen."
            )
        self.function = function
        self.path = f"{function.__module__}.{function.__qualname__}"
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidJob(f"{self.path} is a generator, so its body would never run. Remove the yield.")
        if options and not queued:
            raise InvalidOption(f"{self.path} has the job option {next(iter(options))!r}. Add queued=True.")
        self.options = options
        parameters = signature_of(function).parameters.values()
        self.names = [each.name for each in parameters if each.kind not in _VARIADIC]
        self._required = {each.name for each in parameters if each.name in self.names and each.default is each.empty}
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.job = _as_job(function, options) if queued else None

    def run(self, values: Values, *, is_signal: bool = False, is_deletion: bool = False) -> None:
        if missing := sorted(self._required - values.keys()):
            raise InvalidJob(f"{self.path} needs {missing[0]!r}, and the event has only {', '.join(values)}.")
        # A signal's other values, such as the request, often cannot be serialized.
        takes_all = self._takes_all and not (is_signal and self.job)
        taken = {name: value for name, value in values.items() if takes_all or name in self.names}
        if self.job:
            if is_deletion and "instance" in values:
                taken |= {name: Snapshot.of(value) for name, value in taken.items() if value is values["instance"]}
            self.job.dispatch(**{name: stand_in(value) for name, value in taken.items()})
        elif iscoroutinefunction(self.function):
            async_to_sync(self.function)(**taken)
        else:
            self.function(**taken)


def run_listeners(matches: Sequence[tuple[Listener, Values]], **how: bool) -> None:
    """Dispatch the queued listeners, and then call the inline ones. One listener's error loses no other's job.

    A function runs once for an event, however many of its @listen decorators match. A queued one takes precedence.
    """
    inline_first = sorted(matches, key=lambda each: each[0].job is not None)
    matches = list({listener.function: (listener, values) for listener, values in inline_first}.values())
    errors = []
    for listener, values in matches:
        if listener.job:
            try:
                listener.run(values, **how)
            except JobsError as error:
                errors.append(error)
    if errors:
        raise errors[0]
    for listener, values in matches:
        if not listener.job:
            listener.run(values, **how)


def _as_job(function: Callable[..., Any], options: Values) -> Any:
    """Declare a listener as a job. Its middleware, keys and failure hook get the real values, not the stand-ins."""
    own = {name: _with_real_key(limit, function) for name, limit in options.items() if getattr(limit, "key", None)}
    middleware = check_options({"middleware": options.get("middleware", ())}, function.__qualname__)["middleware"]
    as_job = job(function, **{**options, **own, "middleware": [_restore_arguments, *middleware]})
    add_hook = as_job.on_failure

    def on_failure(hook: Callable[..., Any]) -> Callable[..., Any]:
        add_hook(_restoring(hook))
        return hook

    vars(as_job)["on_failure"] = on_failure
    return as_job


def _restore_arguments(bound: BoundJob, call_next: Callable[[], Any]) -> Any:
    bound.arguments.update({name: restored(value) for name, value in bound.arguments.items()})
    return call_next()


def _with_real_key(limit: Any, function: Callable[..., Any]) -> Any:
    select = restored if isinstance(limit.key, str) else _restoring(limit.key)

    def key(*args: Any, **kwargs: Any) -> Any:
        chosen = select(*args, **kwargs)
        return type(chosen)(map(stand_in, chosen)) if type(chosen) in (tuple, list) else stand_in(chosen)

    if not isinstance(limit.key, str):
        return replace(limit, key=wraps(limit.key, updated=())(key))
    if not (parameter := signature_of(function).parameters.get(limit.key)):
        return limit  # The key names no parameter. @job raises a clear error for that.
    vars(key)["__signature__"] = inspect.Signature([parameter.replace(kind=parameter.POSITIONAL_ONLY)])
    return replace(limit, key=key)


def _restoring(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        return function(*map(restored, args), **{name: restored(value) for name, value in kwargs.items()})

    return run
