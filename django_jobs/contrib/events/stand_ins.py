"""Serializable stand-ins for signal values that cannot be job arguments: classes and deleted rows.

Stored jobs refer to these classes by their paths, so do not move or rename them.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import Model

import django_jobs
from django_jobs.exceptions import UnencodableArgument


class StandIn:
    def restore(self) -> Any:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        """Compare equal to the real value, so that a test can assert on that value."""
        return bool(self.restore() == restored(other))


@dataclass(eq=False)
class ClassName(StandIn):
    reference: str

    def restore(self) -> Any:
        return django_jobs.find_signed(self.reference)


@dataclass(eq=False)
class ModelName(StandIn):
    """A model class. It is stored by label, because an automatic many-to-many model cannot be imported."""

    label: str

    def restore(self) -> type[Model]:
        return apps.get_model(self.label)


@dataclass(eq=False)
class Snapshot(StandIn):
    """The field values of a row that is being deleted."""

    label: str
    alias: str | None
    values: dict[str, Any]
    as_text: list[str]  # Fields with a custom type. Their values are stored as text, as in a fixture.

    @classmethod
    def of(cls, instance: Model) -> Self:
        snapshot = cls(instance._meta.label_lower, instance._state.db, {}, [])
        unknown = _unknown_fields(instance)  # Empty, unless the row had been deleted already.
        for field in (field for field in instance._meta.concrete_fields if field.attname not in unknown):
            value = field.value_from_object(instance)
            try:
                django_jobs.check_arguments({field.attname: value}, snapshot.label)
            except UnencodableArgument:
                value = field.value_to_string(instance)
                snapshot.as_text.append(field.attname)
            snapshot.values[field.attname] = value
        return snapshot

    def restore(self) -> Model:
        model: type[Model] = apps.get_model(self.label)
        values = {
            name: field.to_python(self.values[name]) if name in self.as_text else self.values[name]
            for field in model._meta.concrete_fields
            if (name := field.attname) in self.values
        }
        return model.from_db(self.alias, list(values), list(values.values()))


def _unknown_fields(instance: Model) -> list[str]:
    return [
        name
        for field in instance._meta.concrete_fields
        if (name := field.attname) not in vars(instance) or hasattr(vars(instance)[name], "resolve_expression")
    ]


def load_for_snapshot(instance: Model, using: str, **kwargs: object) -> None:
    """While the row is still there, read the fields that are deferred or hold an expression."""
    with suppress(ObjectDoesNotExist):
        if instance._state.adding:  # Model(pk=1).delete()
            instance.refresh_from_db(using)
        elif unknown := _unknown_fields(instance):
            instance.refresh_from_db(using, unknown)


def stand_in(value: Any) -> Any:
    if not (isinstance(value, type) or hasattr(type(value), "on_failure")):  # A class, or a @job function.
        return value
    if isinstance(value, type) and issubclass(value, Model):
        return ModelName(value._meta.label_lower)
    reference = django_jobs.reference_to(value)
    return ClassName(reference) if reference else value


def restored(value: Any) -> Any:
    return value.restore() if isinstance(value, StandIn) else value
