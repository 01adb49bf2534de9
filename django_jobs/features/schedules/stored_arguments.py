"""Converts a stored schedule's arguments between JSON and the types that its job's parameters are annotated with."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import router
from django.db.models import Model, QuerySet

from django_jobs.core.definition import VARIADIC, Arguments, Definition
from django_jobs.core.envelope import UNSTORABLE
from django_jobs.introspection import type_hint_of

_UNREADABLE = (ValueError, TypeError, AttributeError, ArithmeticError, ValidationError)
_FROM_TEXT = (UUID, Decimal, PurePath)
Loaded = Mapping[tuple[type, str], Model]  # Objects by their class and the text of their primary key.


class _Expected(NamedTuple):
    """What a parameter's annotation accepts."""

    kinds: tuple[type, ...]
    item: "_Expected | None"  # What each item must be, if the value is a list.


def load_objects(calls: Iterable[tuple[Definition, Any]]) -> Loaded:
    """Load the objects of many stored arguments, in one query for each model. from_json() reports wrong keys."""
    keys: dict[type[Model], set[Any]] = defaultdict(set)
    for definition, stored in calls:
        for name, expected in _expected(definition).items() if isinstance(stored, dict) else ():
            value, kind = stored.get(name), (expected.item or expected).kinds[0]
            if value is not None and issubclass(kind, Model):
                with suppress(*_UNREADABLE):
                    keys[kind].update(map(kind._meta.pk.to_python, value if isinstance(value, list) else [value]))
    loaded: dict[tuple[type, str], Model] = {}
    for kind, wanted in keys.items():
        with suppress(*_UNREADABLE):
            loaded |= {(kind, str(each.pk)): each for each in _objects_of(kind).in_bulk(wanted).values()}
    return loaded


def _objects_of(kind: type[Model]) -> QuerySet[Model]:
    return kind._base_manager.using(router.db_for_write(kind))


def from_json(definition: Definition, stored: Any, loaded: Loaded) -> Arguments:
    """Return the values for the job, or raise ValueError. Its message has no value, because it may be logged."""
    if not isinstance(stored, dict):
        raise ValueError('Give the arguments by name, as in {"customer": 7}.')
    expected = _expected(definition)
    return {name: _converted(name, value, expected.get(name), loaded) for name, value in stored.items()}


def to_json(definition: Definition, given: Any) -> Any:
    """Return the arguments as they are stored. Raise ValueError if one would not reach the job as it was given."""
    if not isinstance(given, dict):
        return given
    stored = {}
    for name, value in given.items():
        try:
            text = json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError):
            text = None
        if text is not None and (UNSTORABLE.search(text) or "\\u0000" in text.replace("\\\\", "")):
            raise ValueError(f"{name!r} has a character that a database cannot store.")
        stored[name] = json.loads(text or "null")
        expected = _expected(definition).get(name)
        own = {(type(value), str(value.pk)): value} if isinstance(value, Model) else {}
        if text is None or (stored[name] != value and _converted(name, stored[name], expected, own) != value):
            raise ValueError(
                f"{name!r} is of type {type(value).__name__}, and would not arrive as it is. Pass JSON values. For "
                "a model, a UUID, a Decimal, a date, a timedelta, a path or an enum, or a list of them, annotate the "
                "job's parameter, as in `order: Order` or `orders: list[Order]`."
            )
    return stored


def _plain(value: Any) -> Any:
    if isinstance(value, Model) and not value._state.adding:
        return value.pk
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, (date, time, *_FROM_TEXT)):
        return str(value)
    raise TypeError


def _converted(name: str, value: Any, expected: _Expected | None, loaded: Loaded) -> Any:
    if expected is None:
        return value
    if expected.item and isinstance(value, list):
        return [_converted(f"{name}[{index}]", item, expected.item, loaded) for index, item in enumerate(value)]
    kinds = expected.kinds
    if isinstance(value, kinds) or (float in kinds and isinstance(value, int)):
        return value
    for kind in kinds:
        try:
            if issubclass(kind, Model) and type(value) in (int, str):
                found = loaded.get((kind, str(value)))
                return _objects_of(kind).get(pk=kind._meta.pk.to_python(value)) if found is None else found
            if issubclass(kind, date | time):
                return kind.fromisoformat(value)
            if kind is timedelta:
                return timedelta(seconds=value)
            if issubclass(kind, Enum):
                return kind(value)
            if issubclass(kind, _FROM_TEXT) and isinstance(value, str | int | float):
                return kind(str(value))
        except ObjectDoesNotExist:
            raise ValueError(f"The {kind.__name__} in {name!r} does not exist.") from None
        except _UNREADABLE:
            continue
    names = " or ".join("None" if kind is NoneType else kind.__name__ for kind in kinds)
    raise ValueError(f"{name!r} must be of type {names}, and this {type(value).__name__} cannot be read as that.")


@cache
def _expected(definition: Definition) -> dict[str, _Expected]:
    """Return what each parameter accepts. A parameter that may accept anything is left out."""
    found = {}
    for name, parameter in definition.signature.parameters.items():
        if parameter.kind not in VARIADIC and (expected := _read(type_hint_of(definition.target, parameter))):
            implied = (NoneType,) if parameter.default is None and NoneType not in expected.kinds else ()
            found[name] = expected._replace(kinds=expected.kinds + implied)
    return found


def _read(hint: Any) -> _Expected | None:
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = tuple(get_origin(member) or member for member in members)
    try:
        for kind in kinds:
            isinstance(object(), kind)
    except TypeError:  # As for Any, a Literal or a TypedDict.
        return None
    items = [get_args(member) for member in members if get_origin(member) is list]
    return _Expected(kinds, _read(items[0][0]) if len(items) == 1 and items[0] else None)
