"""Jobs declared as functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, overload

from asgiref.sync import iscoroutinefunction, markcoroutinefunction

import django_jobs
from django_jobs.core import codec
from django_jobs.core.definition import (
    NO_OPTIONS,
    VARIADIC,
    Arguments,
    BoundJob,
    Configured,
    Definition,
    refuse_generator,
)
from django_jobs.core.options import JobOptions, Options, OptionValues
from django_jobs.exceptions import InvalidJob
from django_jobs.introspection import signature_of

if TYPE_CHECKING:
    from django_jobs.api.ticket import Ticket

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., Any])

KEYWORDS = "$keywords"  # The stored argument that lists which others were passed by keyword.


class _AsCalled(dict[str, Any]):
    """Arguments that remember which were given by keyword."""

    keywords: list[str]


class FunctionDefinition(Definition):
    def __init__(self, function: Callable[..., Any], options: OptionValues) -> None:
        refuse_generator(function)
        super().__init__(function, options, NO_OPTIONS)
        self.function = function
        self._hook: Callable[[Any, BaseException], Any] | None = None
        self._hook_path = ""
        parameters = self.signature.parameters.values()
        self._positional = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)
        # Signature.bind() costs more than the rest of a dispatch, so bind() avoids it for plain signatures.
        self._is_plain = all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters)

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        if self._is_plain:
            arguments = dict(zip(self._positional, args))  # noqa: B905 (any keyword takes zip's slow path)
            if not kwargs and len(args) == len(self._positional) == len(self._names):
                return arguments
            arguments.update(kwargs)
            if len(arguments) == len(args) + len(kwargs) and self._required <= arguments.keys() <= self._names:
                return arguments
        try:
            return dict(self.signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise self.call_error(error, kwargs) from None

    def require_fit(self, arguments: Arguments) -> None:
        if not self._required <= arguments.keys() <= self._names:
            super().require_fit({name: value for name, value in arguments.items() if name != KEYWORDS})

    def build(self, arguments: Arguments) -> BoundJob:
        if KEYWORDS in arguments:  # The function had a decorator when the job was dispatched.
            arguments = _AsCalled(arguments)
            arguments.keywords = arguments.pop(KEYWORDS)
        return BoundJob(self, arguments)

    def call(self, job: BoundJob) -> Any:
        if self._is_plain:
            return self.function(**job.arguments)
        bound = inspect.BoundArguments(self.signature, job.arguments)
        return self.function(*bound.args, **bound.kwargs)

    def failure_hook(self) -> Callable[[Any, BaseException], Any] | None:
        return self._hook

    def add_failure_hook(self, hook: Callable[..., Any]) -> None:
        path = f"{hook.__module__}.{hook.__qualname__}"
        if self._hook_path not in ("", path):  # The same path again means that the module was reloaded.
            raise InvalidJob(f"{self.path} has the failure hook {self._hook_path}. Call {hook.__name__} from there.")
        signature = signature_of(hook)
        names = signature.parameters
        others = [name for name in names if name not in self._names]
        if len(others) != 1 or names[others[0]].kind in VARIADIC:
            error = "exception" if "error" in self._names else "error"
            raise InvalidJob(
                f"{hook.__qualname__} must take the error, and any of the arguments of {self.path} by name: "
                f"def {hook.__name__}({', '.join([error, *self.signature.parameters])})."
            )

        def call_hook(job: BoundJob, error: BaseException) -> Any:
            values = {**self.with_defaults(job.arguments), others[0]: error}
            bound = inspect.BoundArguments(signature, {name: values[name] for name in names})
            return hook(*bound.args, **bound.kwargs)

        self._hook, self._hook_path = call_hook, path


class DecoratedDefinition(FunctionDefinition):
    """A decorated function. Each argument is passed by position or keyword as at dispatch: the wrapper can tell."""

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        arguments = _AsCalled(super().bind(args, kwargs))
        arguments.keywords = [name for name in kwargs if name in self._positional]
        return arguments

    def encode(self, arguments: Arguments, owner: str) -> str:
        keywords = getattr(arguments, "keywords", None)
        return codec.encode_named({**arguments, KEYWORDS: keywords} if keywords else arguments, owner)

    def call(self, job: BoundJob) -> Any:
        rest = dict(job.arguments)
        by_keyword = {name: rest.pop(name) for name in getattr(job.arguments, "keywords", ()) if name in rest}
        bound = inspect.BoundArguments(self.signature, rest)
        result = self.function(*bound.args, **bound.kwargs, **by_keyword)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            refuse_generator(inspect.unwrap(self.function))
        return result


class JobFunction(Generic[P, R]):
    """A function that can also be dispatched."""

    __name__: str

    def __init__(self, function: Callable[P, R], options: OptionValues) -> None:
        if not inspect.isfunction(function):
            raise InvalidJob(
                f"@job goes on a function, not on {type(function).__name__}. Pass options by keyword, "
                "as in @job(queue='mail'). For a class, inherit from Job."
            )
        is_in_class = "." in function.__qualname__.rpartition("<locals>.")[2]
        if is_in_class and list(signature_of(function).parameters)[:1] in (["self"], ["cls"]):
            raise InvalidJob(
                f"{function.__qualname__} is a method, and a worker would not get its instance or class. "
                "Put @job on a function that takes the instance as an argument."
            )
        update_wrapper(self, function)
        self._meta = self._define(function, options)
        self._meta.sender = self
        if iscoroutinefunction(function):
            markcoroutinefunction(self)

    def _define(self, function: Callable[..., Any], options: OptionValues) -> FunctionDefinition:
        kind = DecoratedDefinition if hasattr(function, "__wrapped__") else FunctionDefinition
        return kind(function, options)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._meta.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<job {self._meta.name}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            hint = " To queue it, call .dispatch(...)." if name in ("delay", "apply_async", "enqueue", "send") else ""
            raise AttributeError(f"A job has no attribute {name!r}.{hint}")

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> BoundJob:
        """Return the job with these arguments, without dispatching it."""
        return BoundJob(self._meta, self._meta.bind(args, kwargs))

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Ticket:
        return django_jobs.dispatch(self.job(*args, **kwargs))

    async def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Ticket:
        return await django_jobs.adispatch(self.job(*args, **kwargs))

    def options(self, **options: Unpack[Options]) -> Configured[P]:
        return Configured(self.job, self.__name__, options)

    def on_failure(self, hook: Hook) -> Hook:
        """Call `hook` once, after the last try, with the error and whichever of the job's arguments it names."""
        self._meta.add_failure_hook(hook)
        return hook


@overload
def job(function: Callable[P, R], /, **options: Unpack[JobOptions]) -> JobFunction[P, R]: ...
@overload
def job(**options: Unpack[JobOptions]) -> Callable[[Callable[P, R]], JobFunction[P, R]]: ...
def job(function: Callable[..., Any] | None = None, /, **options: Unpack[JobOptions]) -> Any:
    """Declare a function as a job. It stays callable as a plain function."""
    if function is None:
        return lambda function: JobFunction(function, options)
    return JobFunction(function, options)
