"""Serializes what a step returns or raises, and the values of events."""

import sys
from contextlib import suppress
from functools import reduce
from typing import Any

from django_jobs.core import codec
from django_jobs.core.encryption import encrypt
from django_jobs.exceptions import RecordedError, UnencodableArgument
from django_jobs.features.tracking.results import decode_result


def encode(value: Any, owner: str, *, is_secret: bool) -> str:
    """Return the text that decode_result() reads."""
    if value is None:
        return ""
    text = codec.encode_named({"result": value}, owner, "stored")
    return encrypt(text) if is_secret else text


def encode_error(error: BaseException, *, is_secret: bool) -> str:
    """Keep the error's classes, and those of its arguments and attributes that can be stored."""
    classes = [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__]
    args = list(error.args) if _is_storable(error.args) else [str(error)]
    attributes = {name: value for name, value in vars(error).items() if _is_storable(value)}
    try:
        return encode([classes, args, attributes], "", is_secret=is_secret)
    except UnencodableArgument:  # The parts are too large together.
        return encode([classes, [], {}], "", is_secret=is_secret)


def decode_error(text: str) -> Exception:
    """Rebuild an error without calling its __init__(), so that a replay takes the same except clause."""
    classes, args, attributes = decode_result(text)
    for module, name in classes:
        with suppress(KeyError, AttributeError, TypeError):
            kind: Any = reduce(getattr, name.split("."), sys.modules[module])
            if issubclass(kind, Exception):
                error: Exception = kind.__new__(kind, *args)
                error.args = tuple(args)
                vars(error).update(attributes)
                return error
    return RecordedError(*args)


def _is_storable(value: Any) -> bool:
    try:
        # A model is left out, because its row may be gone when the error is rebuilt.
        return '["model",' not in codec.encode_named({"value": value}, "")
    except Exception:  # A lazy value may raise anything.
        return False
