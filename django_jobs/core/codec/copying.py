"""Copies supported values without a query, so that changing the copy or the original leaves the other as it is."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from django.db.models import Model

from django_jobs.core.codec.converters import Converter, converter_for
from django_jobs.core.codec.pydantic_types import build_model, family_of


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_field_defaults")


def _through(value: Any, converter: Converter) -> Any:
    return converter.decode(copy_of(converter.encode(value)))


def copy_of(value: Any, convert: Callable[[Any, Converter], Any] = _through) -> Any:
    """`convert` returns what takes the place of each instance of a registered type."""
    kind = type(value)
    if kind is dict:
        return {key: copy_of(item, convert) for key, item in value.items()}
    if kind in (list, tuple, set, frozenset):
        return kind(copy_of(item, convert) for item in value)
    if converter := converter_for(kind):
        return convert(value, converter)
    if isinstance(value, Model):
        return copy.copy(value)
    if is_named_tuple(kind):
        return tuple.__new__(kind, copy_of(tuple(value), convert))
    if family_of(kind) == "model":
        parts = (vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__)
        return build_model(kind, *copy_of(parts, convert))
    if dataclasses.is_dataclass(kind):
        value = copy.copy(value)
        for name in (each.name for each in dataclasses.fields(value) if hasattr(value, each.name)):
            object.__setattr__(value, name, copy_of(getattr(value, name), convert))
    return value
