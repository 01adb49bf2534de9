"""Loads the model instances in many stored values with one query for each model, wherever in a value they are."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import DataError, connections

from django_jobs.core import codec
from django_jobs.core.envelope import compact_json
from django_jobs.exceptions import JobsError

_DAMAGE = (LookupError, ValueError, TypeError, ValidationError, DataError, JobsError)


def with_models(values: list[Any]) -> list[Any]:
    """Replace each reference by its instance. One that is not found stays, so that the codec raises for it."""
    wanted: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)

    def note(label: str, key: Any, alias: str) -> None:
        wanted[label, alias][compact_json(key)] = key

    def find(label: str, key: Any, alias: str) -> Any:
        return found[label, alias].get(compact_json(key))

    with suppress(RecursionError):  # Only a damaged value is this deep.
        _replace(values, note)
        if found := {place: _load(*place, keys) for place, keys in wanted.items()}:
            values = _replace(values, find)
    return values


def _load(label: str, alias: str, keys: dict[str, Any]) -> dict[str, Any]:
    with suppress(*_DAMAGE):
        model = apps.get_model(label)
        if alias in connections and not model._meta.is_composite_pk:
            primary_keys = {text: model._meta.pk.to_python(key) for text, key in codec.decode_named(keys).items()}
            instances = model._base_manager.using(alias).in_bulk(primary_keys.values())
            return {text: instances.get(key) for text, key in primary_keys.items()}
    return {}


def _replace(value: Any, find: Callable[[str, Any, str], Any]) -> Any:
    if type(value) is list:
        return [_replace(each, find) if type(each) in (list, dict) else each for each in value]
    match value:
        case {"$": ["model", str(label), key, str(alias)]}:
            return value if (instance := find(label, key, alias)) is None else instance
    return {name: _replace(each, find) if type(each) in (list, dict) else each for name, each in value.items()}
