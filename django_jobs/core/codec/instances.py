"""Loads the model instances in a stored value with one query for each model, wherever in the value they are."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db import DataError
from django.db.models import Model

from django_jobs.exceptions import JobsError

_DAMAGE = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, ValidationError, DataError, JobsError)


class Instances:
    """This reads nothing until it is asked for an instance, so a value without models costs nothing."""

    def __init__(self, stored: Any) -> None:
        self._unread = [stored]
        self._keys: dict[tuple[str, str], list[Any]] = defaultdict(list)
        self._found: dict[tuple[str, str], dict[Any, Model]] = {}

    def get(self, model: type[Model], label: str, key: Any, alias: str, decode: Callable[[Any], Any]) -> Model:
        """Return the instance with this stored key, or raise the model's DoesNotExist."""
        self._find_references()
        rows, keys = model._base_manager.using(alias), self._keys.pop((label, alias), [])
        if len(keys) > 1 and not model._meta.is_composite_pk:
            with suppress(*_DAMAGE):  # The query below then raises for the damaged key, and for no other.
                self._found[label, alias] = rows.in_bulk([model._meta.pk.to_python(decode(each)) for each in keys])
        found = self._found.get((label, alias))
        if found and (instance := found.get(model._meta.pk.to_python(decode(key)))) is not None:
            return instance
        # A key that was not found above is tried again, because the database may match it in another case.
        return rows.get(pk=decode(key))

    def _find_references(self) -> None:
        while self._unread:
            match self._unread.pop():
                case {"$": ["model", str(label), key, str(alias)]}:
                    self._keys[label, alias].append(key)
                case dict(members):
                    self._unread += members.values()
                case list(items):
                    self._unread += items
