"""The job options: their defaults, their parsers, and how settings, a job and a dispatch override each other."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict

from django.db.transaction import atomic
from django.utils import timezone

from django_jobs import parsing
from django_jobs.conf import cached_from_settings, get_settings
from django_jobs.core import clock
from django_jobs.core.envelope import MAX_PRIORITY
from django_jobs.core.limits import Concurrency, Debounce, RateLimit, Unique
from django_jobs.exceptions import InvalidOption
from django_jobs.introspection import signature_of

Duration: TypeAlias = float | timedelta
Backoff: TypeAlias = Duration | Sequence[Duration] | Callable[[int, BaseException], Duration]
Middleware: TypeAlias = Callable[[Any, Callable[..., Any]], Any]
OptionValues: TypeAlias = Mapping[str, Any]


class Options(TypedDict, total=False):
    """What a dispatch, a job or the settings may set."""

    connection: str
    queue: str
    delay: Duration | datetime | None
    expires: Duration | datetime | None
    priority: int
    fair_by: str | Callable[..., Any] | Literal[False] | None
    tries: int | None
    backoff: Backoff | None
    retry_until: Duration | datetime | None
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    timeout: Duration | None
    timeout_grace: Duration
    fail_on_timeout: bool
    max_crashes: int
    delete_when_missing: bool
    after_commit: bool
    atomic: bool
    unique: bool | Unique | None
    debounce: Debounce | None
    concurrency: Concurrency | None
    rate_limit: RateLimit | None
    track: bool | Literal["full"]
    encrypt: bool
    middleware: Sequence[Middleware]


class JobOptions(Options, total=False):
    """What a job's declaration may set."""

    name: str
    aliases: Sequence[str]
    loader: str
    schedulable: bool


DEFAULT_GRACE = 2.0  # An interrupted job has this many seconds to clean up.
DEFAULTS: OptionValues = {
    "connection": None,
    "queue": None,
    "delay": None,
    "expires": None,
    "priority": 0,
    "fair_by": None,
    "tries": 3,
    "backoff": None,
    "retry_until": None,
    "retry_on": (BaseException,),
    "timeout": 60.0,
    "timeout_grace": DEFAULT_GRACE,
    "fail_on_timeout": False,
    "max_crashes": 3,
    "delete_when_missing": False,
    "after_commit": True,
    "atomic": False,
    "unique": None,
    "debounce": None,
    "concurrency": None,
    "rate_limit": None,
    "track": False,
    "encrypt": False,
    "middleware": (),
}


def moment(value: object) -> float | datetime:
    """Return a duration as seconds, or a datetime as an aware datetime."""
    if isinstance(value, datetime):
        return timezone.make_aware(value) if timezone.is_naive(value) else value
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float) and value < 0:
        return 0.0  # `deadline - now()` is negative once the deadline has passed. That means "now".
    try:
        return parsing.seconds(value)
    except ValueError as expected:
        raise ValueError(f"a datetime, or {expected}") from None


def seconds_until(when: float | datetime | None) -> float:
    if isinstance(when, datetime):
        return max(0.0, when.timestamp() - clock.time())
    return when or 0.0


def _optional(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def parse_optional(value: object) -> object:
        try:
            return None if value is None else parse(value)
        except ValueError as expected:
            raise ValueError(f"{expected}, or None") from None

    return parse_optional


def _expiry(value: object) -> float | datetime:
    if value in (0, "0"):  # This may be meant as "never", and would skip every job.
        raise ValueError("a datetime, or more than 0 seconds")
    return moment(value)


def _backoff(value: object) -> object:
    if callable(value):
        return value
    steps = value.split(",") if isinstance(value, str) else value
    try:
        if not isinstance(steps, list | tuple):
            steps = [steps]
        return tuple(map(parsing.seconds, steps or [None]))
    except ValueError:
        raise ValueError("a duration, a list of durations or a function of (attempt, error)") from None


def _exception_classes(value: object) -> tuple[object, ...]:
    classes = tuple(value) if isinstance(value, list | tuple) else (value,)
    if all(isinstance(item, type) and issubclass(item, BaseException) for item in classes):
        return classes
    raise ValueError("an exception class or a list of them")


def _is_context_manager(middleware: Any) -> bool:
    """A context manager would never call call_next(), so its jobs would count as done without running."""
    inner = inspect.unwrap(middleware)
    is_generator = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
    # A generator with no call_next parameter is fine: the decorator around it makes the call.
    return middleware is atomic or (is_generator and len(signature_of(inner).parameters) > 1)


def _middleware(value: object) -> tuple[object, ...]:
    if isinstance(value, list | tuple) and all(callable(item) and not isinstance(item, type) for item in value):
        if any(map(_is_context_manager, value)):
            raise ValueError("a list of functions that call call_next(). A context manager goes in a `with` inside one")
        return tuple(value)
    raise ValueError("a list of (job, call_next) functions or instances")


def _instance_of(kind: type, example: str) -> Callable[[Any], Any]:
    def parse(value: object) -> object:
        if isinstance(value, kind):
            return value
        raise ValueError(example)

    return parse


def _unique(value: object) -> object:
    if value is None or isinstance(value, bool):
        return Unique() if value else None
    return _instance_of(Unique, "True, False or Unique(...)")(value)


def _fair_by(value: object) -> object:
    if value is False or isinstance(value, str) or callable(value):
        return value
    raise ValueError("an argument's name, a function with the job's parameters, False")


def _track(value: object) -> object:
    if isinstance(value, bool) or value == "full":
        return value
    raise ValueError("True or False, or 'full'")


PARSERS: Mapping[str, Callable[[Any], Any]] = {
    "connection": parsing.queue_name,
    "queue": parsing.queue_name,
    "delay": _optional(moment),
    "expires": _optional(_expiry),
    "priority": partial(parsing.whole_number, lowest=-MAX_PRIORITY, highest=MAX_PRIORITY),
    "fair_by": _optional(_fair_by),
    "tries": _optional(partial(parsing.whole_number, lowest=1)),
    "backoff": _optional(_backoff),
    "retry_until": _optional(moment),
    "retry_on": _exception_classes,
    "timeout": _optional(parsing.positive_seconds),
    "timeout_grace": parsing.positive_seconds,
    "fail_on_timeout": parsing.flag,
    "max_crashes": parsing.whole_number,
    "delete_when_missing": parsing.flag,
    "after_commit": parsing.flag,
    "atomic": parsing.flag,
    "unique": _unique,
    "debounce": _optional(_instance_of(Debounce, "Debounce(wait)")),
    "concurrency": _optional(_instance_of(Concurrency, "Concurrency(n)")),
    "rate_limit": _optional(_instance_of(RateLimit, "RateLimit(n, per=...)")),
    "track": _track,
    "encrypt": parsing.flag,
    "middleware": _middleware,
    "name": parsing.display_name,
    "loader": parsing.display_name,
    "schedulable": parsing.flag,
    "aliases": lambda value: tuple(map(parsing.display_name, parsing.sequence(value))),
}
IDENTITY = dict.fromkeys(["name", "aliases", "loader", "schedulable"], "Set it where the job is declared.")
_NOT_IN_SETTINGS = {
    **IDENTITY,
    "connection": "Use JOBS['DEFAULT'].",
    "queue": "Use the connection's 'QUEUE', or JOBS['ROUTES'].",
}
_KNOWN_AS = {
    "countdown": "delay",
    "eta": "delay",
    "max_retries": "tries",
    "retries": "tries",
    "time_limit": "timeout",
    "autoretry_for": "retry_on",
}


def parse_options(given: OptionValues, owner: str, refused: Mapping[str, str] = IDENTITY) -> dict[str, Any]:
    parsed = {}
    for name, value in given.items():
        if name not in PARSERS:
            hint = parsing.suggestion(_KNOWN_AS.get(name, name), PARSERS)
            raise InvalidOption(f"{owner}: there is no option {name!r}. {hint}")
        if name in refused:
            raise InvalidOption(f"{owner}: {name!r} cannot be set here. {refused[name]}")
        try:
            parsed[name] = PARSERS[name](value)
        except ValueError as expected:
            raise InvalidOption(f"{owner}: {name} must be {expected}, not {_shown(value)}.") from None
    if parsed.get("tries") == 1 and parsed.get("retry_on"):
        raise InvalidOption(
            f"{owner}: retry_on has no effect with tries=1, because the first run counts as a try. "
            "Use tries=2 for one retry, or remove retry_on."
        )
    return parsed


def _shown(value: object) -> str:
    try:
        return repr(value)[:200]
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return f"this {type(value).__name__}"


def layer(lower: OptionValues, upper: OptionValues) -> dict[str, Any]:
    """Merge two sets of options. `upper` wins, except that the lists of middleware are joined."""
    merged = {**lower, **upper}
    if "middleware" in lower and "middleware" in upper:
        merged["middleware"] = (*lower["middleware"], *upper["middleware"])
    return merged


def resolve(shared: OptionValues, own: OptionValues) -> dict[str, Any]:
    """Merge a job's own options over the project's. A job's own retry_until replaces the default limit on tries."""
    resolved = layer(shared, own)
    if "retry_until" in own and "tries" not in own:
        if own["retry_until"] is not None:
            resolved["tries"] = None
        elif shared["retry_until"] is not None and shared["tries"] is None:
            resolved["tries"] = DEFAULTS["tries"]  # With no deadline and no limit, the job would retry for ever.
    return resolved


@cached_from_settings
def options_from_settings(connection: str) -> OptionValues:
    settings = get_settings()
    chosen = settings.connection(connection)
    project = parse_options(settings.options, "JOBS['OPTIONS']", _NOT_IN_SETTINGS)
    own = parse_options(chosen.options, f"{chosen.label}['OPTIONS']", _NOT_IN_SETTINGS)
    return resolve({**DEFAULTS, "queue": chosen.queue}, layer(project, own))
