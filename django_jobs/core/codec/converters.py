"""register_type(), for the types that are stored as some other value."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import MemberDescriptorType
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.utils.safestring import SafeString

from django_jobs.core.codec.pydantic_types import family_of
from django_jobs.core.codec.references import path_to
from django_jobs.core.secret_names import is_secret
from django_jobs.exceptions import InvalidOption

T = TypeVar("T")


class Converter(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


_registered: dict[type, Converter] = {}
# The encoder writes these without looking for a converter.
_BUILT_IN = (
    *(list, dict, tuple, set, frozenset, str, int, float, bool, type(None), bytes, SafeString),
    *(Decimal, UUID, datetime, time, date, timedelta),
)


def register_type(kind: type[T], /, *, encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Let jobs take instances of a class. `encode` returns any supported value, and `decode` gets that value."""
    if not isinstance(kind, type):
        raise InvalidOption(f"register_type() takes a class, not an instance of {type(kind).__name__}.")
    if kind in _BUILT_IN:
        raise InvalidOption(f"{kind.__name__} is supported already, and cannot be registered. Remove the call.")
    if not path_to(kind):
        raise InvalidOption(f"A worker cannot import {kind.__name__}. Define it at a module's top level.")
    if not (callable(encode) and callable(decode)):
        raise InvalidOption(f"register_type({kind.__name__}): encode and decode must be functions of one value.")
    _registered[kind] = Converter(encode, decode)


def converter_for(kind: type) -> Converter | None:
    if kind in _registered:
        return _registered[kind]
    if (family := family_of(kind)) == "secret":
        return Converter(lambda secret: secret.get_secret_value(), kind)
    return Converter(str, kind) if family == "url" else None


def holds_a_secret(value: object) -> bool:
    """The converted value may have no names by which the admin could mask it, so the instance's names decide."""
    kind = type(value)
    slots = (name for base in kind.__mro__ for name, each in vars(base).items() if type(each) is MemberDescriptorType)
    names = (kind.__name__, *getattr(value, "__dict__", ()), *slots)
    return family_of(kind) == "secret" or any(is_secret(str(name)) for name in names)
