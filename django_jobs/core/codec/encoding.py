"""Serializes values. It writes the JSON text directly, so that one pass both checks and encodes each value."""

import dataclasses
import enum
import functools
import math
import re
from base64 import b64encode
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from io import IOBase
from json import dumps
from json.encoder import encode_basestring_ascii as quote
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any
from uuid import UUID

from django.core.files import File
from django.db import router
from django.db.models import CompositePrimaryKey, Model, QuerySet
from django.utils.functional import LazyObject, Promise, cached_property, empty
from django.utils.safestring import SafeString

from django_jobs.core.codec.converters import Converter, converter_for, holds_a_secret
from django_jobs.core.codec.copying import copy_of, is_named_tuple
from django_jobs.core.codec.pydantic_types import family_of, generic_parts
from django_jobs.core.codec.references import reference_to
from django_jobs.core.codec.zones import name_of_zone
from django_jobs.core.envelope import MAX_BYTES
from django_jobs.exceptions import UnencodableArgument

MAX_DEPTH = 32
PATHS = (PosixPath, WindowsPath, PurePosixPath, PureWindowsPath)
TOO_LARGE = f"is larger than the limit of {MAX_BYTES >> 20} MiB a job. Store the data and pass its key"
_LARGEST_PLAIN_INT = 10**300  # Python refuses to parse decimal numbers of many digits.
_WORTH_REMEMBERING = 256
_SPLIT_CHARACTER = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_CONVERTIBLE = (dict, list, tuple, set, str, int, float, bytes)
_BUILT_INS = (*_CONVERTIBLE, frozenset, BaseException)
_CACHED = (functools.cached_property, cached_property)


class Refusal(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


def encode_named(values: Mapping[str, Any], owner: str, noun: str = "argument", *, code: bool = False) -> str:
    """Return the values as a JSON object. With `code`, importable functions and classes are allowed too."""
    members = []
    encoder = None
    for name, value in values.items():
        if type(value) is int and -_LARGEST_PLAIN_INT < value < _LARGEST_PLAIN_INT:
            members.append(f"{quote(name)}:{value}")
            continue
        encoder = encoder or Encoder(code)
        try:
            members.append(f"{quote(name)}:{encoder.encode(value, 0)}")
        except Refusal as refusal:
            raise UnencodableArgument(
                f"{owner}: the {noun} {name}{refusal.path} {refusal.problem}."
            ) from refusal.__cause__
    return f"{{{','.join(members)}}}"


class Encoder:
    __slots__ = ("code", "room", "seen")

    def __init__(self, code: bool) -> None:
        self.code = code
        self.room = MAX_BYTES
        self.seen: dict[int, tuple[object, int, str]] | None = None

    def encode(self, value: Any, depth: int) -> str:
        scalar = _SCALARS.get(type(value))
        if scalar is None:
            if depth >= MAX_DEPTH:
                raise Refusal(f"is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it")
            # A few nested lists that share their items can expand to gigabytes, so encode each object only once.
            if self.seen and (seen := self.seen.get(id(value))) and depth <= seen[1]:
                self._spend(len(seen[2]))
                return seen[2]
            room = self.room
            text = self._compound(value, depth + 1)
            self.room = room - len(text)
            if self.room < 0:
                raise Refusal(TOO_LARGE)
            if len(text) > _WORTH_REMEMBERING:
                self.seen = self.seen or {}
                self.seen[id(value)] = (value, depth, text)  # Holding the value keeps its id from being reused.
            return text
        text = scalar(value)
        self.room -= len(text) + 1
        if self.room < 0:
            raise Refusal(TOO_LARGE)
        return text

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise Refusal(TOO_LARGE)

    def _compound(self, value: Any, depth: int) -> str:
        kind = type(value)
        if kind is list:
            return self._array(value, depth)
        if kind is dict:
            if "$" not in value and all(type(key) is str for key in value):
                return self._object(value.items(), depth)
            return _tag("dict", self._array(value.keys(), depth), self._array(value.values(), depth))
        if kind is tuple:
            return _tag("tuple", self._array(value, depth))
        if kind is set or kind is frozenset:
            # Sorted, so that equal sets give equal text.
            return _tag(kind.__name__, f"[{','.join(sorted(self._items(value, depth)))}]")
        return self._instance(value, depth)

    def _instance(self, value: Any, depth: int) -> str:
        kind = type(value)
        if issubclass(kind, LazyObject):
            if value._wrapped is empty:
                value._setup()
            return self.encode(value._wrapped, depth - 1)
        if converter := converter_for(kind):
            return self._converted(value, converter, depth)
        if isinstance(value, Model):
            return self._model(value, depth)
        if isinstance(value, Promise):
            return self.encode(value._proxy____cast(), depth - 1)  # type: ignore[attr-defined]
        if isinstance(value, enum.Flag):
            return _tag("flag", _type_reference(kind), self.encode(value.value, depth))
        if isinstance(value, enum.Enum):
            return _tag("enum", _type_reference(kind), quote(value.name))
        if dataclasses.is_dataclass(kind):
            return _tag("dataclass", _type_reference(kind), self._object(_dataclass_fields(value), depth, "."))
        if kind in PATHS:
            return _tag("path", quote(kind.__name__), _text(str(value)))
        if is_named_tuple(kind):
            return self._named_tuple(value, depth)
        if family_of(kind) == "model":
            return self._pydantic_model(value, depth)
        if (kind.__module__, kind.__name__) == ("django.contrib.auth.models", "AnonymousUser"):
            return _tag("anonymous")
        if self.code:
            if reference := reference_to(value):
                return _tag("code", quote(reference))
            raise Refusal("cannot be imported by a worker. Define it at a module's top level, or set it on the job")
        raise Refusal(f"is of type {kind.__name__}, which cannot be serialized. {_advice(value)}")

    def _converted(self, value: Any, converter: Converter, depth: int) -> str:
        kind = type(value)
        try:
            text = self.encode(converter.encode(value), depth)
            arrives = copy_of(value)
            # Neither an array's comparison nor a NaN's tells anything, and some classes compare only by identity.
            is_comparable = any("__eq__" in vars(base) for base in kind.__mro__[:-1]) and (value == value) is True
            is_changed = type(arrives) is not kind or (is_comparable and (arrives == value) is False)
        except Refusal as refusal:
            refusal.path = f".encode(){refusal.path}"
            raise
        except Exception as error:
            raise Refusal(
                f"is of type {kind.__name__}, whose encode or decode raised {type(error).__name__}"
            ) from error
        if is_changed:
            raise Refusal(
                f"is of type {kind.__name__}, and would arrive changed. "
                f"In register_type(), decode(encode(value)) must return an equal {kind.__name__}"
            )
        return _tag("secret" if holds_a_secret(value) else "registered", _type_reference(kind), text)

    def _named_tuple(self, value: Any, depth: int) -> str:
        _refuse_other_attributes(value, ())
        reference = _type_reference(type(value), ", or convert it with tuple()")
        return _tag("namedtuple", reference, self._object(zip(value._fields, value, strict=True), depth, "."))

    def _pydantic_model(self, model: Any, depth: int) -> str:
        (kind, parameters), fields = generic_parts(type(model)), vars(model)
        _refuse_other_attributes(model, names := type(model).model_fields)
        if missing := [name for name in names if name not in fields]:
            raise Refusal(f"lacks the field {missing[0]!r} of {kind.__name__}. Set it first")
        if not all(references := list(map(reference_to, parameters))):
            name = type(model).__name__
            raise Refusal(f"is of type {name}, which a worker cannot import. Give it a name: class Name({name})")
        return _tag(
            "pydantic",
            _type_reference(kind),
            self._object(((name, fields[name]) for name in names), depth, "."),
            self.encode(model.model_extra, depth),
            "null" if (private := model.__pydantic_private__) is None else self._object(private.items(), depth, "."),
            self._array(sorted(model.model_fields_set), depth),
            f"[{','.join(_tag('code', dumps(each)) for each in references)}]",
        )

    def _model(self, instance: Model, depth: int) -> str:
        if self.code:
            raise Refusal("is a model instance, which is allowed only in arguments. Pass its primary key")
        if instance._state.adding or instance.pk is None:
            raise Refusal(f"is a {instance._meta.label} that is unsaved or deleted. Save it first, or pass values")
        alias = router.db_for_write(type(instance), instance=instance)
        return _tag("model", quote(instance._meta.label_lower), self._key(instance, depth), quote(alias))

    def _key(self, instance: Model, depth: int) -> str:
        # A custom field's own type is stored as text, even if it is registered, so that the search can read the key.
        with suppress(Refusal):
            if not converter_for(type(key := _as_read_back(instance._meta.pk, instance.pk))):
                return self.encode(key, depth)
        return quote(instance._meta.pk.value_to_string(instance))

    def _array(self, values: Iterable[Any], depth: int) -> str:
        return f"[{','.join(self._items(values, depth))}]"

    def _items(self, values: Iterable[Any], depth: int) -> list[str]:
        items: list[str] = []
        try:
            for value in values:
                items.append(self.encode(value, depth))
        except Refusal as refusal:
            refusal.path = f"[{len(items)}]{refusal.path}"
            raise
        return items

    def _object(self, pairs: Iterable[tuple[str, Any]], depth: int, separator: str = "") -> str:
        members = []
        for key, value in pairs:
            try:
                self._spend(len(key) + 3)
                members.append(f"{quote(key) if key.isascii() else _text(key)}:{self.encode(value, depth)}")
            except Refusal as refusal:
                refusal.path = (f".{key}" if separator else f"[{key[:40]!r}]") + refusal.path
                raise
        return f"{{{','.join(members)}}}"


def _as_read_back(field: Any, key: Any) -> Any:
    """Convert a primary key to its field's type. After create(pk="1") it is still text, and limits compare keys."""
    if isinstance(field, CompositePrimaryKey):
        return tuple(map(_as_read_back, field.fields, key))
    return field.to_python(key.value if isinstance(key, enum.Enum) and isinstance(key, str | int) else key)


def _tag(tag: str, *parts: str) -> str:
    return '{"$":[' + ",".join((f'"{tag}"', *parts)) + "]}"


def _type_reference(kind: type, other_fix: str = "") -> str:
    if reference := reference_to(kind):
        return quote(reference)
    raise Refusal(
        f"is of type {kind.__name__}, which a worker cannot import. Define it at a module's top level{other_fix}"
    )


def _dataclass_fields(instance: Any) -> list[tuple[str, Any]]:
    kind = type(instance)
    if issubclass(kind, _BUILT_INS):
        raise Refusal(f"is of type {kind.__name__}, which holds more than its fields. Use a plain dataclass")
    names = [field.name for field in dataclasses.fields(kind)]
    _refuse_other_attributes(instance, names)
    return [(name, getattr(instance, name)) for name in names if hasattr(instance, name)]


def _refuse_other_attributes(instance: Any, names: Container[str]) -> None:
    kind = type(instance)
    for name in getattr(instance, "__dict__", ()):
        is_derived = name == "__orig_class__" or isinstance(getattr(kind, name, None), _CACHED)
        if name not in names and not is_derived:
            raise Refusal(f"has the attribute {name!r}, which would be lost. Declare it as a field of {kind.__name__}")


def _advice(value: object) -> str:
    if isinstance(value, QuerySet):
        return "Pass list(queryset), or the values to query by"
    if isinstance(value, File | IOBase):
        return "Save the file, and pass its name or the model instance that has it"
    registering = f"call register_type({type(value).__name__}, encode=..., decode=...) at start-up"
    for base in _CONVERTIBLE:
        if isinstance(value, base):
            return f"Convert it with {base.__name__}(), or {registering}"
    if isinstance(value, Iterator):
        return "Convert it with list()"
    return f"Pass plain values, a dataclass or a saved model, or {registering}"


def _text(value: str) -> str:
    if len(value) > MAX_BYTES:
        raise Refusal(TOO_LARGE)
    if not value.isascii() and _SPLIT_CHARACTER.search(value):
        raise Refusal("holds a pair of UTF-16 surrogates, which would arrive as one character. Pass it as bytes")
    return quote(value)


def _bytes(value: bytes) -> str:
    if len(value) > MAX_BYTES:
        raise Refusal(TOO_LARGE)
    return _tag("bytes", f'"{b64encode(value).decode()}"')


def _int(value: int) -> str:
    return repr(value) if -_LARGEST_PLAIN_INT < value < _LARGEST_PLAIN_INT else _tag("int", f'"{value:x}"')


def _clock_time(value: datetime | time) -> str:
    zone = None if value.tzinfo is None else name_of_zone(value.tzinfo)
    if zone is None and value.tzinfo is not None:
        raise Refusal("has a time zone from outside the standard library. Convert it to a zoneinfo.ZoneInfo")
    return _tag(type(value).__name__, f'"{value.replace(tzinfo=None).isoformat()}"', dumps(zone), str(value.fold))


_SCALARS: dict[type, Callable[[Any], str]] = {
    str: _text,
    int: _int,
    float: lambda value: repr(value) if math.isfinite(value) else _tag("float", f'"{value}"'),
    bool: lambda value: "true" if value else "false",
    type(None): lambda value: "null",
    bytes: _bytes,
    SafeString: lambda value: _tag("safe", _text(value)),
    Decimal: lambda value: _tag("decimal", f'"{value}"'),
    UUID: lambda value: _tag("uuid", f'"{value}"'),
    datetime: _clock_time,
    time: _clock_time,
    date: lambda value: _tag("date", f'"{value.isoformat()}"'),
    timedelta: lambda value: _tag("timedelta", f"{value.days},{value.seconds},{value.microseconds}"),
}
