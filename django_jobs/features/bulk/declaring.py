"""@bulk_job."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack, get_args, overload

from django_jobs import parsing
from django_jobs.core.attempt import running
from django_jobs.core.definition import VARIADIC, Arguments, BoundJob
from django_jobs.core.functions import FunctionDefinition, JobFunction
from django_jobs.core.limits import selector
from django_jobs.core.options import Duration, JobOptions, OptionValues
from django_jobs.exceptions import InvalidJob, InvalidOption
from django_jobs.features.bulk.calls import NAME
from django_jobs.features.bulk.running import Call
from django_jobs.introspection import signature_of, type_hint_of

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_SIZE, LARGEST_SIZE = 100, 10_000
DEFAULT_WAIT = 1.0
_ONE_ITEM = "A bulk job is dispatched with one item. For many, use dispatch_many()."


class BulkDefinition(FunctionDefinition):
    """Its one parameter holds an item in a dispatch, and a list of items in a run."""

    def __init__(self, function: Callable[..., Any], options: OptionValues) -> None:
        if not _takes_one_argument(signature_of(function)):
            raise InvalidJob(
                f"A bulk job takes one argument, the list of items: def {function.__name__}(items). "
                "To give an item several values, dispatch a tuple or a dataclass."
            )
        options, owner = dict(options), function.__qualname__
        self.size: int = _parse(owner, "size", options, partial(parsing.whole_number, lowest=1, highest=LARGEST_SIZE))
        self.wait: float = _parse(owner, "wait", options, parsing.seconds)
        key = _parse(owner, "key", options, _key)
        self.key = key and selector(key, [*signature_of(function).parameters][:1], owner)
        super().__init__(function, options)
        self.refuse_conflicts(self.options)

    def _take_parameters(self, signature: inspect.Signature) -> None:
        self._parameter, first = next(iter(signature.parameters.items()))
        first = first.replace(kind=first.POSITIONAL_OR_KEYWORD, default=first.empty)
        super()._take_parameters(signature.replace(parameters=[first]))

    def refuse_conflicts(self, options: OptionValues) -> None:
        expires, problem = options.get("expires"), None
        if options.get("debounce"):
            problem = "it cannot be debounced. To drop an item that is waiting already, use unique=True"
        elif (limit := options.get("concurrency")) and limit.ordered:
            problem = "its calls cannot keep a strict order. Remove ordered=True"
        elif options.get("max_crashes") == 0:
            problem = "its items run again after a crash, to find the one that caused it. Use max_crashes=1 or more"
        elif isinstance(expires, float) and expires <= self.wait:
            problem = f"an item may wait {self.wait:g} s for others, and would expire. Make expires longer than wait"
        if problem:
            raise InvalidOption(f"{self.path} is a bulk job, so {problem}.")

    def call_error(self, error: TypeError, keywords: Arguments) -> InvalidJob:
        return InvalidJob(f"{super().call_error(error, keywords)} {_ONE_ITEM}")

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        arguments = super().bind(args, kwargs)
        if type(arguments[self._parameter]) is list and self._refuses_lists:
            raise InvalidJob(f"{self.path} was given a list, but is annotated with other items. {_ONE_ITEM}")
        return arguments

    @cached_property
    def _refuses_lists(self) -> bool:
        """Whether the parameter is annotated as in `list[Order]`, so that an item cannot be a list."""
        try:
            [item] = get_args(type_hint_of(self.target, self.signature.parameters[self._parameter]))
            return not isinstance([], item)
        except (TypeError, ValueError):  # The annotation does not give an item's class.
            return False

    def decode(self, stored: Arguments) -> Arguments:
        name, attempt = self._parameter, running.get(None)
        if attempt and attempt.header(NAME):
            return {name: attempt.hook(Call).load(name, stored)}
        return {name: [super().decode(stored)[name]]}

    def call(self, job: BoundJob) -> Any:
        """Drop what the handler returns, because it is not the result of any one item."""
        result = self.function(job.arguments[self._parameter])
        return _without_result(result) if inspect.iscoroutine(result) else None


def _takes_one_argument(signature: inspect.Signature) -> bool:
    try:
        [name] = signature.bind([]).arguments
    except TypeError:
        return False
    return signature.parameters[name].kind not in VARIADIC


async def _without_result(handler: Awaitable[object]) -> None:
    await handler


def _key(value: object) -> object:
    if value is None or callable(value):
        return value
    raise ValueError("a function of one item, such as `lambda listing: listing.company`")


def _parse(owner: str, name: str, options: dict[str, Any], parse: Callable[[Any], Any]) -> Any:
    value = options.pop(name)
    try:
        return parse(value)
    except ValueError as expected:
        raise InvalidOption(f"{owner}: {name} must be {expected}, not {value!r}.") from None


class BulkFunction(JobFunction[[T], R], Generic[T, R]):  # Early releases of Python 3.11 do not find T in the list.
    """A function that is called with a list of items, and dispatched with one."""

    def _define(self, function: Callable[..., Any], options: OptionValues) -> FunctionDefinition:
        return BulkDefinition(function, options)

    if TYPE_CHECKING:

        def __call__(self, items: list[T], /) -> R: ...  # type: ignore[override]


@overload
def bulk_job(function: Callable[[list[T]], R], /) -> BulkFunction[T, R]: ...
@overload
def bulk_job(
    *, size: int = ..., wait: Duration = ..., key: Callable[[Any], object] | None = None, **options: Unpack[JobOptions]
) -> Callable[[Callable[[list[T]], R]], BulkFunction[T, R]]: ...
def bulk_job(
    function: Any = None,
    /,
    *,
    size: int = DEFAULT_SIZE,
    wait: Duration = DEFAULT_WAIT,
    key: Callable[[Any], object] | None = None,
    **options: Unpack[JobOptions],
) -> Any:
    """Declare a function that gets up to `size` dispatched items at once, at most `wait` after the first was due."""

    def declare(function: Any) -> Any:
        if not inspect.isfunction(function):
            raise InvalidJob(
                f"@bulk_job goes on a function, not on {type(function).__name__}. "
                "Pass options by keyword, as in @bulk_job(size=500, wait=2)."
            )
        return BulkFunction(function, {**options, "size": size, "wait": wait, "key": key})

    return declare if function is None else declare(function)
