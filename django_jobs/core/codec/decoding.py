import dataclasses
import enum
from base64 import b64decode
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import DatabaseError, DataError, InterfaceError, connections
from django.db.models import Model
from django.utils.module_loading import import_string
from django.utils.safestring import SafeString

from django_jobs.core.codec.converters import converter_for
from django_jobs.core.codec.encoding import PATHS
from django_jobs.core.codec.instances import Instances
from django_jobs.core.codec.pydantic_types import build_model, family_of
from django_jobs.core.codec.references import find_signed, find_type
from django_jobs.core.codec.zones import zone_from_name
from django_jobs.exceptions import MissingModel, UnknownJob, UnreadableEnvelope

Default = Callable[[dict[str, Any]], Any]  # It gets the values of the earlier fields.

_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError),
    *(ValidationError, DataError),  # A primary key of the wrong type for its column.
    OSError,  # A time zone name that is a directory, or is too long for a file name.
    NotImplementedError,  # A WindowsPath on another system.
)


def decode_named(
    stored: dict[str, Any], *, rows: bool = True, code: bool = False, instances: Instances | None = None
) -> dict[str, Any]:
    """Deserialize the values. With rows=False, check that each model class exists, but query no rows.

    Calls that share `instances` share its queries.
    """
    values = stored.copy()
    for name, value in stored.items():
        if type(value) not in (list, dict):
            continue
        try:
            values[name] = Decoder(rows, code, instances or Instances(value)).decode(value)
        except MissingModel as missing:
            raise MissingModel(f"The {missing} in the argument {name!r} no longer exists.") from None
        except _DAMAGE as error:
            raise UnreadableEnvelope(f"The stored value of {name!r} is damaged ({type(error).__name__}).") from None
    return values


class Decoder:
    __slots__ = ("code", "instances", "rows")

    def __init__(self, rows: bool, code: bool, instances: Instances) -> None:
        self.rows = rows
        self.code = code
        self.instances = instances

    def decode(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return [self.decode(item) if type(item) in (list, dict) else item for item in value]
        if kind is not dict:
            return value
        if "$" not in value:
            return {key: self.decode(item) for key, item in value.items()}
        tag, *parts = value["$"]
        if tag in _SCALARS:
            return _SCALARS[tag](*parts)
        return _COMPOUNDS[tag](self, *parts)

    def model(self, label: str, key: Any, alias: str) -> Model | None:
        model = _model_class(label, alias)
        if not self.rows:
            return None
        try:
            return self.instances.get(model, label, key, alias, self.decode)
        except model.DoesNotExist:  # type: ignore[attr-defined]
            raise MissingModel(model._meta.label) from None

    def _class(self, reference: str) -> Any:
        # In an option, the instance may be middleware that the worker calls, so its class needs a valid signature.
        return find_signed(reference) if self.code else find_type(reference)

    def _fields(self, kind: type, stored: dict[str, Any], defaults: Mapping[str, Default | None]) -> dict[str, Any]:
        """Return the value of each field. `defaults` has every field, with None for one that is required."""
        if unknown := [name for name in stored if name not in defaults]:
            raise UnknownJob(f"The stored {kind.__name__} has a field {unknown[0]!r}, and the class has none.")
        values: dict[str, Any] = {}
        for name, default in defaults.items():
            if name in stored:
                values[name] = self.decode(stored[name])
            elif default:
                values[name] = default(values)
            else:
                raise UnknownJob(f"The stored {kind.__name__} lacks the field {name!r}. Give it a default.")
        return values

    def dataclass(self, reference: str, stored: dict[str, Any]) -> Any:
        kind = self._class(reference)
        defaults = {
            field.name: default
            for field in dataclasses.fields(kind)
            if (default := _dataclass_default(field)) or field.init or field.name in stored
        }
        # Skip __init__, because __post_init__ has already processed these field values.
        instance = object.__new__(kind)
        for name, value in self._fields(kind, stored, defaults).items():
            object.__setattr__(instance, name, value)
        return instance

    def named_tuple(self, reference: str, stored: dict[str, Any]) -> Any:
        kind = self._class(reference)
        defaults = dict.fromkeys(kind._fields) | {name: _always(each) for name, each in kind._field_defaults.items()}
        return tuple.__new__(kind, self._fields(kind, stored, defaults).values())

    def pydantic_model(
        self, reference: str, stored: dict[str, Any], extra: Any, private: Any, given: list[str], parameters: list[Any]
    ) -> Any:
        if family_of(kind := self._class(reference)) != "model":
            raise TypeError("not a pydantic model")
        if parameters:
            kind = kind[tuple(find_signed(each["$"][1]) for each in parameters)]
        defaults = {name: _pydantic_default(field) for name, field in kind.model_fields.items()}
        fields = self._fields(kind, stored, defaults)
        return build_model(kind, fields, set(given), self.decode(extra), self.decode(private))

    def converted(self, reference: str, stored: Any) -> Any:
        kind = self._class(reference)
        if not (converter := converter_for(kind)):
            raise UnknownJob(
                f"The job needs the type {kind.__name__}, which this process has not registered. "
                "Call register_type() in an AppConfig.ready(), or in the module that defines the class."
            )
        value = self.decode(stored)
        if not (self.rows or self.code):  # The value may lack its model instances, so decode() cannot be tried.
            return None
        try:
            return converter.decode(value)
        except (DatabaseError, InterfaceError):  # The job waits for a database that is down.
            raise
        except Exception as error:  # Its message is left out, because it may quote the argument.
            raise UnreadableEnvelope(f"The decode function of {kind.__name__} raised {type(error).__name__}.") from None

    def signed_code(self, reference: str) -> Any:
        if not self.code:
            raise ValueError("code is not an argument")
        return find_signed(reference)


def _always(value: Any) -> Default:
    return lambda earlier: value


def _dataclass_default(field: dataclasses.Field[Any]) -> Default | None:
    if (factory := field.default_factory) is not dataclasses.MISSING:
        return lambda earlier: factory()
    return None if field.default is dataclasses.MISSING else _always(field.default)


def _pydantic_default(field: Any) -> Default | None:
    if field.is_required():
        return None
    return lambda earlier: field.get_default(call_default_factory=True, validated_data=earlier)


def _model_class(label: str, alias: str) -> type[Model]:
    if alias not in connections:
        raise UnknownJob(f"The job needs the database {alias!r}, which is not in DATABASES.")
    try:
        return apps.get_model(label)
    except LookupError:
        raise UnknownJob(f"The job needs the model {label!r}, which is not installed.") from None


def _enum_class(reference: str) -> Any:
    kind = find_type(reference)
    if not issubclass(kind, enum.Enum):
        raise TypeError("not an enum")
    return kind


def _enum(reference: str, name: str) -> Any:
    kind = _enum_class(reference)
    if name not in kind.__members__:
        raise UnknownJob(f"The job needs a member of {kind.__name__} that this code lacks.")
    return kind[name]


def _clock_time(kind: type[datetime] | type[time]) -> Callable[..., Any]:
    return lambda text, zone, fold: kind.fromisoformat(text).replace(
        tzinfo=None if zone is None else zone_from_name(zone), fold=fold
    )


_SCALARS: dict[str, Callable[..., Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "bytes": lambda text: b64decode(text, validate=True),
    "safe": SafeString,
    "decimal": Decimal,
    "uuid": UUID,
    "datetime": _clock_time(datetime),
    "time": _clock_time(time),
    "date": date.fromisoformat,
    "timedelta": timedelta,
    "path": lambda name, text: {kind.__name__: kind for kind in PATHS}[name](text),
    "enum": _enum,
    "flag": lambda reference, value: _enum_class(reference)(value),
    "anonymous": lambda: import_string("django.contrib.auth.models.AnonymousUser")(),
}
_COMPOUNDS: dict[str, Callable[..., Any]] = {
    "tuple": lambda decoder, items: tuple(decoder.decode(items)),
    "set": lambda decoder, items: set(decoder.decode(items)),
    "frozenset": lambda decoder, items: frozenset(decoder.decode(items)),
    "dict": lambda decoder, keys, values: dict(zip(decoder.decode(keys), decoder.decode(values), strict=True)),
    "model": Decoder.model,
    "dataclass": Decoder.dataclass,
    "namedtuple": Decoder.named_tuple,
    "pydantic": Decoder.pydantic_model,
    "registered": Decoder.converted,
    "secret": Decoder.converted,
    "code": Decoder.signed_code,
}
