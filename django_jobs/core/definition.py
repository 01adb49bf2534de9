"""What class jobs and function jobs have in common."""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, Protocol, TypeAlias, Unpack

import django_jobs
from django_jobs.core import codec, registry
from django_jobs.core.options import PARSERS, Options, OptionValues, layer, parse_options
from django_jobs.core.origin import origin_of
from django_jobs.exceptions import InvalidJob, UnknownJob
from django_jobs.introspection import signature_of

if TYPE_CHECKING:
    from django_jobs.api.ticket import Ticket

P = ParamSpec("P")
Arguments = dict[str, Any]
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class _NoOptions(dict[str, Any]):
    """The empty `options` of a bound job. It explains the mistake if someone calls it as a method."""

    def __call__(self, **options: object) -> NoReturn:
        raise InvalidJob("Options go before the arguments: my_function.options(...).job(...).")


NO_OPTIONS: OptionValues = _NoOptions()


class Definition(ABC):
    """A declared job: its name, options and parameters, and how to call it."""

    is_displaced = False  # True if a later job took this job's name, and would run in its place.
    is_reachable = True  # False if no worker can have this job, because it is declared in the shell, for example.
    module: str | None = None  # The module that a worker must import to get this job, unless it does so at start-up.
    # The arguments that say who the job is for, such as a notification's recipient. They are part of every unique key.
    addressing: tuple[str, ...] = ()

    if TYPE_CHECKING:

        def encode(self, arguments: Arguments, owner: str) -> str: ...
        def decode(self, stored: Arguments) -> Arguments: ...

    else:  # These are not wrapped in methods, which saves a function call for every job.
        encode = staticmethod(codec.encode_named)
        decode = staticmethod(codec.decode_named)

    def __init__(self, target: Callable[..., Any], options: OptionValues, inherited: OptionValues) -> None:
        self.target = target
        self.sender: object = target  # The sender of its signals: the class, or the object that @job returned.
        self.path = f"{target.__module__}.{target.__qualname__}"
        self.module_spec = getattr(sys.modules.get(target.__module__), "__spec__", None)  # A reload makes a new one.
        own = parse_options(options, self.path, refused={})
        self.name: str = own.pop("name", self.path)
        self.aliases: tuple[str, ...] = own.pop("aliases", ())
        self.loader: str | None = own.pop("loader", None)
        self.is_schedulable: bool = own.pop("schedulable", False)
        self.own_options = own
        self.options = layer(inherited, own)
        if not self.loader:
            self.module, is_reachable = origin_of(target)
            # A script may declare a stub under the name of a job that the workers declare for themselves.
            self.is_reachable = is_reachable or "name" in options
        self._take_parameters(signature_of(target))
        registry.register(self)

    def _take_parameters(self, signature: inspect.Signature) -> None:
        self.signature = signature
        parameters = self.signature.parameters.values()
        self._names = frozenset(self.signature.parameters)
        self._required = frozenset(p.name for p in parameters if p.default is p.empty and p.kind not in VARIADIC)

    def require_fit(self, arguments: Arguments) -> None:
        """Raise UnknownJob if the stored arguments do not match the parameters that the job has now."""
        if self._required <= arguments.keys() <= self._names:
            return
        missing = [f"needs {name!r}" for name in sorted(self._required - arguments.keys())]
        extra = [f"takes no {name!r}" for name in sorted(arguments.keys() - self._names)]
        raise UnknownJob(
            f"The stored arguments do not fit {self.path}, which {' and '.join(missing + extra)}. "
            "Give new parameters a default, and keep old ones until their jobs have run."
        )

    def with_defaults(self, arguments: Arguments) -> Arguments:
        if len(arguments) == len(self._names):
            return arguments
        bound = inspect.BoundArguments(self.signature, dict(arguments))
        bound.apply_defaults()
        return dict(bound.arguments)

    def call_error(self, error: TypeError, keywords: Arguments) -> InvalidJob:
        """Return the error for a call whose arguments do not match the parameters."""
        misplaced = sorted(keywords.keys() & PARSERS.keys() - self._names)
        hint = f" Options go before the arguments: .options({misplaced[0]}=...)." if misplaced else ""
        return InvalidJob(f"{self.path}: {error}.{hint}")

    @abstractmethod
    def build(self, arguments: Arguments) -> Any:
        """Return the job object that middleware receives."""

    @abstractmethod
    def call(self, job: Any) -> Any:
        """Call the handler. If it is async, return its coroutine."""

    @abstractmethod
    def failure_hook(self) -> Callable[[Any, BaseException], Any] | None:
        """Return the function to call with the job and its last error, if there is one."""


class Bindable(Protocol):
    def _bound(self) -> BoundJob: ...


class Function(Protocol):
    """A function with no required arguments. Unlike Callable, this excludes a Job class and a @job function."""

    @property
    def __code__(self) -> CodeType: ...
    @property
    def __call__(self) -> Callable[[], object]: ...  # A property, or pyright would accept a class.


Dispatchable: TypeAlias = Bindable | Function | partial[Any]


class BoundJob:
    """A job with its arguments, ready to dispatch."""

    __slots__ = ("arguments", "definition", "options")

    def __init__(self, definition: Definition, arguments: Arguments, options: OptionValues = NO_OPTIONS) -> None:
        self.definition = definition
        self.arguments = arguments
        self.options = options

    @property
    def name(self) -> str:
        return self.definition.name

    def __repr__(self) -> str:
        return f"<BoundJob {self.name}>"  # Arguments stay out of logs.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BoundJob):
            return NotImplemented
        return self.definition is other.definition and self.arguments == other.arguments

    def _bound(self) -> BoundJob:
        return self

    def with_options(self, options: OptionValues) -> BoundJob:
        return BoundJob(self.definition, self.arguments, layer(self.options, options))

    if not TYPE_CHECKING:

        @property
        def dispatch(self) -> object:
            raise AttributeError("This job has its arguments already. Write dispatch(my_function.job(...)).")


class Configured(Generic[P]):
    """The result of .options(): a job together with options for its dispatches."""

    def __init__(self, bind: Callable[P, Bindable], owner: str, options: OptionValues) -> None:
        self._bind = bind
        self._owner = f"{owner}.options()"
        self._options = parse_options(options, self._owner)

    def options(self, **options: Unpack[Options]) -> Configured[P]:
        further = copy(self)
        further._options = layer(self._options, parse_options(options, self._owner))
        return further

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> BoundJob:
        bound = self._bind(*args, **kwargs)._bound()
        return BoundJob(bound.definition, bound.arguments, self._options)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Ticket:
        return django_jobs.dispatch(self.job(*args, **kwargs))

    async def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Ticket:
        return await django_jobs.adispatch(self.job(*args, **kwargs))


def as_bound(job: Dispatchable) -> BoundJob:
    """Convert anything that can be dispatched to a BoundJob, or raise InvalidJob and say what to pass instead."""
    if not isinstance(job, type) and hasattr(job, "_bound"):
        return job._bound()
    from django_jobs.core.closures.calls import bind_call, unwrapped

    function, args, kwargs = unwrapped(job)
    if inspect.isfunction(function) and _is_declared(function):
        raise InvalidJob(f"{function.__name__} has a decorator above @job, which a worker would skip. Put @job first.")
    if function is not job and _is_declared(function):
        return function.options().job(*args, **kwargs)  # type: ignore[no-any-return]
    name = getattr(job, "__name__", None)
    if hasattr(job, "launch"):
        raise InvalidJob("A chain or batch goes to dispatch(), or inside another chain or batch.")
    if _is_declared(job):
        call = f"{name}(...)" if isinstance(job, type) else f"{name}.job(...)"
        raise InvalidJob(f"{name} has no arguments yet. Pass {call}, or call {name}.dispatch(...).")
    owner = getattr(function, "__self__", None)
    if _is_declared(owner) or isinstance(owner, Configured):
        raise InvalidJob(f"{function.__name__} is a job's method. Pass my_function.job(...) or MyJob(...) itself.")
    if hasattr(job, "apply_async"):  # Calling it would bypass its queue, retries and limits.
        raise InvalidJob(
            "Expected a job, not a Celery task or signature. Send it with delay(), which in a workflow goes inside a "
            "step. To wait for its result, declare a @job that calls the task's function."
        )
    if callable(function) and not isinstance(function, type):
        return bind_call(function, args, kwargs)
    if isinstance(job, list | tuple | Iterator):
        raise InvalidJob(f"Expected a job, not {type(job).__name__}. For several, use dispatch_many() or batch().")
    raise InvalidJob(
        f"Expected a job, not {type(function).__name__}. Pass an instance of a Job class, my_function.job(...) "
        "for a function declared with @job, or functools.partial(function, ...). Calling a function runs it at once."
    )


def _is_declared(candidate: object) -> bool:
    return isinstance(getattr(candidate, "_meta", None), Definition)


def refuse_generator(handler: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise InvalidJob(f"{handler.__qualname__} is a generator, so its body would never run. Remove the yield.")
