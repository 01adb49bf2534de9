"""Unique, Debounce, Concurrency and RateLimit, which limit jobs across all workers, and how their keys are made."""

import hashlib
import inspect
import json
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial
from typing import Any, Literal, TypeAlias

from django.apps import apps
from django.db.models import Model
from django.utils.crypto import salted_hmac

from django_jobs import parsing
from django_jobs.core import codec
from django_jobs.exceptions import InvalidOption
from django_jobs.introspection import signature_of

Key: TypeAlias = str | Callable[..., Any] | None
_Duration: TypeAlias = float | timedelta
_EXACT = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _check(limit: Any, **parsers: Callable[[Any], Any]) -> None:
    for name, parse in {"key": _key, **parsers}.items():
        try:
            if (value := getattr(limit, name)) is not None or name in ("n", "per", "wait"):
                object.__setattr__(limit, name, parse(value))
        except ValueError as expected:
            raise InvalidOption(f"{type(limit).__name__}: {name} must be {expected}, not {value!r}.") from None


def _key(value: object) -> object:
    if isinstance(value, str) or callable(value):
        return value
    raise ValueError("an argument's name, or a function with the job's parameters")


def _until(value: object) -> object:
    if value in ("started", "finished"):
        return value
    raise ValueError("'started' or 'finished'")


_size = partial(parsing.whole_number, lowest=1, highest=10**9)


@dataclass(frozen=True, kw_only=True)
class Unique:
    """Drop a dispatch while a job with the same key waits, or until it has finished, for at most `for_`."""

    key: Key = None
    until: Literal["started", "finished"] = "started"
    for_: _Duration | None = None

    def __post_init__(self) -> None:
        _check(self, until=_until, for_=parsing.positive_seconds)


@dataclass(frozen=True)
class Debounce:
    """Run only the last of a burst of dispatches, `wait` after it and at most `max_wait` after the first."""

    wait: _Duration
    _: KW_ONLY
    key: Key = None
    max_wait: _Duration | None = None

    def __post_init__(self) -> None:
        _check(self, wait=parsing.positive_seconds, max_wait=parsing.positive_seconds)


@dataclass(frozen=True)
class Concurrency:
    """Run at most `n` at once for each key. With `ordered`, they start in the order of their dispatch."""

    n: int
    _: KW_ONLY
    key: Key = None
    name: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        _check(self, n=_size, name=parsing.display_name, ordered=parsing.flag)


@dataclass(frozen=True)
class RateLimit:
    """Start at most `n` for each key in any span of `per`."""

    n: int
    per: _Duration = 1
    _: KW_ONLY
    key: Key = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self, n=_size, per=parsing.positive_seconds, name=parsing.display_name)


def selector(key: str | Callable[..., Any], parameters: list[str], owner: str) -> Callable[[dict[str, Any]], Any]:
    """Return a function that takes a job's arguments and returns the value that `key` selects.

    A key function gets the arguments by name if it uses the job's parameter names. Otherwise it gets them all in order.
    """
    if isinstance(key, str):
        if key not in parameters:
            raise InvalidOption(
                f"{owner} has no argument {key!r} to use as a key. {parsing.suggestion(key, parameters)}"
            )
        return lambda arguments: arguments[key]
    try:
        signature = signature_of(key)
    except ValueError:  # Some built-ins, such as str, have no signature.
        signature = signature_of(lambda *values: None)
    named = [name for name in signature.parameters if name in parameters]
    others = {name: each for name, each in signature.parameters.items() if name not in named}
    try:
        filled = signature.bind(*parameters).arguments
    except TypeError:
        filled = None
    if not others or (named and all(each.default is not each.empty for each in others.values())):
        if unclear := [name for name in others if name in (filled or ())]:
            raise InvalidOption(
                f"{owner}: it is unclear whether the function's {unclear[0]!r} is one of the job's parameters "
                f"({', '.join(parameters)}). Give it that one's name, or put it after a * to keep its default."
            )

        def by_name(arguments: dict[str, Any]) -> Any:
            bound = inspect.BoundArguments(signature, {name: arguments[name] for name in named})
            return key(*bound.args, **bound.kwargs)

        return by_name
    if filled is None:
        raise InvalidOption(f"{owner}: the function must take the job's parameters ({', '.join(parameters)}).")

    def by_position(arguments: dict[str, Any]) -> Any:
        try:
            return key(*[arguments[name] for name in parameters])
        except AttributeError as error:
            error.add_note(f"{owner}: this function gets the job's arguments ({', '.join(parameters)}), not the job.")
            raise

    return by_position


def digest(*parts: str, encoded: str, is_secret: bool = False) -> str:
    """Return the key to store. Equal values get the same key, even if they are serialized differently."""
    canonical = _canonical([parts, _read_normalized(encoded)])
    # With a plain hash, a secret that has few possible values could be found by trying them all.
    if is_secret:
        return salted_hmac("django_jobs.limits", canonical, algorithm="sha256").hexdigest()[:40]
    return hashlib.sha256(canonical.encode()).hexdigest()[:40]


def base_model(model: type[Model]) -> type[Model]:
    """Return the model that identifies a row. A proxy or a multi-table child is the same row as its parent."""
    link = model._meta.pk.remote_field
    if link and link.parent_link:
        return base_model(link.model)
    return model._meta.concrete_model or model


def _normalized(value: dict[str, Any]) -> Any:
    match value.get("$"):
        case ["set" | "frozenset", items]:
            return {"$": ["set", sorted(map(_canonical, items))]}
        case ["dict", keys, values]:
            return {"$": ["dict", sorted(map(_canonical, zip(keys, values, strict=True)))]}
        case ["enum" | "flag" | "dataclass" | "namedtuple" | "registered" | "secret" as tag, reference, content]:
            return {"$": [tag, reference.rpartition(":")[0], content]}  # Without the signature, which can change.
        case ["pydantic", reference, fields, extra, private, *_]:  # The parts that pydantic's == compares.
            return {"$": ["pydantic", reference.rpartition(":")[0], fields, extra or None, private]}
        case ["model", label, key, alias]:
            return {"$": ["model", base_model(apps.get_model(label))._meta.label_lower, key, alias]}
        case ["uuid" | "safe", text] | ["path", _, text]:  # Callers pass a UUID or a path as text too.
            return text
        case ["decimal", text]:
            return {"$": ["decimal", str(Decimal(text).normalize(_EXACT))]}
        case ["datetime", _, zone, _] if zone is not None:
            return {"$": ["instant", str(codec.decode_named({"key": value})["key"] - _EPOCH)]}
    return value


_canonical = json.JSONEncoder(sort_keys=True).encode
_read_normalized = json.JSONDecoder(object_hook=_normalized).decode
