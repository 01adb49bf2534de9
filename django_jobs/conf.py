"""The JOBS setting, checked and with its defaults."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from django.conf import settings
from django.core.signals import setting_changed

from django_jobs import parsing
from django_jobs.exceptions import InvalidSetting

T = TypeVar("T")
Cached = TypeVar("Cached", bound=Callable[..., Any])

DEFAULTS: dict[str, Any] = {
    "DEFAULT": "database",
    "CONNECTIONS": {},
    "DATABASE": "default",
    "LEASE": 30,
    "UNKNOWN_JOB_WAIT": 600,
    "DATABASE_WAIT": 3600,
    "RETENTION": 7 * 86400,
    "OPTIONS": {},
    "ROUTES": {},
    "MODULES": [],
    "CONTEXT": [],
    "METRICS": True,
    "HISTORY": 86400,
    "LONG_WAIT": 60,
    "TRACING": False,
    "ACCEPT_ENVIRONMENTS": [],
    "ACCEPTED_RISKS": [],
}
_BUILT_IN_CONNECTIONS = {"database": {"DRIVER": "database"}, "sync": {"DRIVER": "sync"}}
_caches: list[Any] = []


def cached_from_settings(function: Cached) -> Cached:
    """Like functools.cache, but override_settings() empties it."""
    _caches.append(cache(function))
    return _caches[-1]  # type: ignore[no-any-return]


def forget_cached() -> None:
    for cached in _caches:
        cached.cache_clear()


def _forget(setting: str, **kwargs: object) -> None:
    if setting in ("JOBS", "SECRET_KEY", "SECRET_KEY_FALLBACKS"):
        forget_cached()


setting_changed.connect(_forget)


@dataclass(frozen=True)
class ConnectionSettings:
    name: str
    driver: str
    queue: str
    options: Mapping[str, Any]
    params: Mapping[str, Any]  # The keys that belong to the driver.
    use_in_tests: bool = False

    @property
    def label(self) -> str:
        return f"JOBS['CONNECTIONS'][{self.name!r}]"


@dataclass(frozen=True)
class JobsSettings:
    default: str
    connections: Mapping[str, ConnectionSettings]
    database: str
    lease: float
    unknown_job_wait: float
    database_wait: float
    retention: float
    options: Mapping[str, Any]
    routes: Mapping[str, Mapping[str, Any]]
    modules: tuple[str, ...]
    context: tuple[str, ...]
    metrics: bool
    history: float
    long_wait: Mapping[str, float | None]  # By queue, and "*" for the rest.
    tracing: bool
    accept_environments: tuple[str, ...]
    accepted_risks: tuple[str, ...]

    def connection(self, name: str | None = None) -> ConnectionSettings:
        try:
            return self.connections[name or self.default]
        except KeyError:
            hint = parsing.suggestion(name, self.connections)
            raise InvalidSetting(f"JOBS['CONNECTIONS'] has no connection {name!r}. {hint}") from None


@cached_from_settings
def get_settings() -> JobsSettings:
    given = read("JOBS", getattr(settings, "JOBS", {}), _mapping)
    refuse_unknown_keys("JOBS", given, DEFAULTS)
    if not settings.TIME_ZONE:
        raise InvalidSetting("TIME_ZONE is not set, and each job carries its time zone. Set it, for example to 'UTC'.")
    values = {**DEFAULTS, **given}

    def setting(key: str, parse: Callable[[Any], T]) -> T:
        return read(f"JOBS[{key!r}]", values[key], parse)

    declared = {**_BUILT_IN_CONNECTIONS, **setting("CONNECTIONS", _mapping)}
    connections = {name: _connection(name, keys) for name, keys in declared.items()}
    return JobsSettings(
        default=_one_of("JOBS['DEFAULT']", values["DEFAULT"], connections),
        connections=connections,
        database=_one_of("JOBS['DATABASE']", values["DATABASE"], settings.DATABASES),
        lease=setting("LEASE", _lease),
        unknown_job_wait=setting("UNKNOWN_JOB_WAIT", parsing.seconds),
        database_wait=setting("DATABASE_WAIT", parsing.seconds),
        retention=setting("RETENTION", parsing.seconds),
        options=setting("OPTIONS", _mapping),
        routes=_routes(setting("ROUTES", _mapping)),
        modules=setting("MODULES", _dotted_paths),
        context=setting("CONTEXT", _dotted_paths),
        metrics=setting("METRICS", parsing.flag),
        history=setting("HISTORY", _history),
        long_wait=_long_wait(values["LONG_WAIT"]),
        tracing=setting("TRACING", parsing.flag),
        accept_environments=setting("ACCEPT_ENVIRONMENTS", _environment_ids),
        accepted_risks=setting("ACCEPTED_RISKS", _risk_names),
    )


@cache
def get_startup_settings() -> JobsSettings:
    """Return the project's own JOBS, whatever a test has overridden since. The app first calls this as it starts."""
    return get_settings()


def read(label: str, value: object, parse: Callable[[Any], T]) -> T:
    try:
        return parse(value)
    except ValueError as expected:
        # Long text may be a URL with a password in it.
        is_plain = isinstance(value, int | float | None) or (isinstance(value, str) and "://" not in value)
        shown = repr(value) if is_plain else f"this {type(value).__name__}"
        raise InvalidSetting(f"{label} must be {expected}, not {shown}.") from None


def refuse_unknown_keys(label: str, given: Iterable[str], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            raise InvalidSetting(f"{label} has an unknown key {key!r}. {parsing.suggestion(key, known)}")


def _connection(name: str, keys: object) -> ConnectionSettings:
    read("A key of JOBS['CONNECTIONS']", name, parsing.queue_name)
    label = f"JOBS['CONNECTIONS'][{name!r}]"
    params = {**_BUILT_IN_CONNECTIONS.get(name, {}), **read(label, keys, _mapping)}
    driver = params.pop("DRIVER", None)
    if not isinstance(driver, str):
        raise InvalidSetting(f"{label} needs a 'DRIVER', such as 'redis' or 'database'.")
    queue = read(f"{label}['QUEUE']", params.pop("QUEUE", "default"), parsing.queue_name)
    options = read(f"{label}['OPTIONS']", params.pop("OPTIONS", {}), _mapping)
    use_in_tests = read(f"{label}['USE_IN_TESTS']", params.pop("USE_IN_TESTS", False), parsing.flag)
    return ConnectionSettings(name, driver, queue, options, params, use_in_tests)


def _one_of(label: str, value: object, known: Iterable[str]) -> str:
    if isinstance(value, str) and value in known:
        return value
    raise InvalidSetting(f"{label} is {value!r}, which is not defined. {parsing.suggestion(value, known)}")


def _mapping(value: object) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    raise ValueError("a dict")


def _routes(routes: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
    for pattern, options in routes.items():
        read("A key of JOBS['ROUTES']", pattern, parsing.display_name)
        if not (isinstance(options, Mapping) and all(isinstance(name, str) for name in options)):
            raise InvalidSetting(f"JOBS['ROUTES'][{pattern!r}] must be a dict of options, such as {{'queue': 'mail'}}.")
    return routes


def _dotted_paths(value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple) and all(isinstance(path, str) and path.partition(".")[0] for path in value):
        return tuple(value)
    raise ValueError("a list of dotted paths")


def _environment_ids(value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple) and all(re.fullmatch("[0-9a-f]{12}", str(each)) for each in value):
        return tuple(map(str, value))
    raise ValueError("a list of the ids that a worker has logged, such as ['0a1b2c3d4e5f']")


def _risk_names(value: object) -> tuple[str, ...]:
    if isinstance(value, list | tuple | set | frozenset) and all(isinstance(each, str) for each in value):
        return tuple(value)
    raise ValueError("a list of the names that queue_check prints, such as ['redis-appendonly']")


def _long_wait(value: object) -> dict[str, float | None]:
    label = "JOBS['LONG_WAIT']"
    thresholds = {"*": DEFAULTS["LONG_WAIT"]}
    for queue, seconds in (value if isinstance(value, Mapping) else {"*": value}).items():
        name = queue if queue == "*" else read(f"A key of {label}", queue, parsing.queue_name)
        where = f"{label}[{name!r}]" if isinstance(value, Mapping) else label
        thresholds[name] = None if seconds is None else read(where, seconds, parsing.positive_seconds)
    return thresholds


def _history(value: object) -> float:
    return 0 if value is None or value is False else parsing.seconds(value)


def _lease(value: object) -> float:
    if (lease := parsing.seconds(value)) < 1:
        raise ValueError("1 second or more")
    return lease
