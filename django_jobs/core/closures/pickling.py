"""Pickles a closure's code and the variables that it captures. Models, jobs and module globals are not copied."""

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle
from django.contrib.sessions.backends.base import SessionBase
from django.core.files.uploadedfile import UploadedFile
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.models import Manager, Model, QuerySet
from django.db.models.query import RawQuerySet
from django.http import HttpRequest, HttpResponseBase
from django.utils.module_loading import import_string

from django_jobs.core import registry
from django_jobs.core.attempt import Attempt
from django_jobs.core.codec.references import path_to
from django_jobs.core.definition import Definition
from django_jobs.core.functions import JobFunction
from django_jobs.exceptions import UnencodableArgument, UnknownJob
from django_jobs.introspection import signature_of

# The job uses the worker's own version of these objects. A copy would be stale, and would put secrets in the queue.
_SHARED = (
    *("django.conf.settings", "django.apps.apps", "django.db.connection", "django.db.connections", "os.environ"),
    *("django.core.cache.cache", "django.core.cache.caches", "django.core.files.storage.default_storage"),
    "django.core.files.storage.storages",
)
_REFUSED: list[tuple[tuple[type, ...], str]] = [
    ((QuerySet, RawQuerySet, Manager), "would go stale. Query inside the function, or capture list(queryset)"),
    ((HttpRequest, HttpResponseBase, SessionBase), "would put cookies in the queue. Capture only the values you need"),
    ((UploadedFile, io.TextIOWrapper), "will be gone by then. Save the file, and capture its name"),
    ((BaseDatabaseWrapper, CursorWrapper), "belongs to this process. Get it inside the function"),
    ((Attempt,), "belongs to this run. Call current_job() inside the function"),
]
_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")


class _Refusal(Exception):
    pass


class _Variable:
    """Pickles a captured variable as a cell. Functions that share the variable still share it after unpickling."""

    def __init__(self, cell: CellType) -> None:
        self.cell = cell

    def __reduce__(self) -> Any:
        with suppress(ValueError):  # Not assigned yet.
            return _cell, (), {"cell_contents": self.cell.cell_contents}, None, None, _set_attributes
        return _cell, ()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.output = io.BytesIO()
        super().__init__(self.output)
        self.models: list[Model] = []
        self._variables: dict[int, _Variable] = {}
        self._references: dict[int, tuple[str, Any]] = {id(import_string(path)): ("shared", path) for path in _SHARED}

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if id(value) in self._references:
            return self._references[id(value)]
        if isinstance(value, Model):
            if value._state.adding or value.pk is None:
                raise _Refusal(f"holds a {value._meta.label} that is unsaved or deleted. Save it first")
            self.models.append(value)
            return self._references.setdefault(id(value), ("model", len(self.models) - 1))
        if isinstance(value, JobFunction):
            return _job_reference("job", value._meta)
        if isinstance(value, Definition) and not value.name.startswith(registry.CALL_PREFIX):
            return _job_reference("definition", value)
        for kinds, problem in _REFUSED:
            if isinstance(value, kinds):
                raise _Refusal(f"holds a {type(value).__name__}, which {problem}")
        return None

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not FunctionType or path_to(value) or not (module := _importable_module(value)):
            return super().reducer_override(value)
        # cloudpickle would copy the globals that the function reads. Use those of the worker's module instead.
        closure = tuple(self._variables.setdefault(id(cell), _Variable(cell)) for cell in value.__closure__ or ())
        attributes = {name: getattr(value, name) for name in _ATTRIBUTES}
        return _function, (value.__code__, module, closure), attributes, None, None, _set_attributes


def _job_reference(kind: str, definition: Definition) -> tuple[str, ...]:
    return (kind, definition.name, definition.module) if definition.module else (kind, definition.name)


def _importable_module(function: FunctionType) -> str | None:
    """Return the name of the function's module, or None if a worker cannot import it."""
    name = function.__globals__.get("__name__", "__main__")
    module = sys.modules.get(name)
    is_importable = name != "__main__" and getattr(module, "__spec__", None) and vars(module) is function.__globals__
    return name if is_importable else None


def _cells(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            yield name, cell.cell_contents


# Stored pickles refer to the next three functions, so they must keep their names and parameters.
def _function(code: CodeType, module: str, closure: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(code, vars(import_module(module)), closure=closure)


def _cell() -> CellType:
    return CellType()


def _set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def dumps(function: Callable[..., Any], owner: str) -> tuple[bytes, list[Model]]:
    """Return the pickle, and the list of models that the pickle refers to by index."""
    pickler = _Pickler()
    try:
        pickler.dump(function)
    except Exception as error:
        name = next((name for name, value in _captured(function) if not _can_be_pickled(value)), None)
        problem = error if isinstance(error, _Refusal) else f"cannot be pickled ({error}). Make it inside the function"
        culprit = f"the captured variable {name!r}" if name else "it"
        raise UnencodableArgument(f"{owner}: {culprit} {problem}.") from None
    return pickler.output.getvalue(), pickler.models


def _captured(function: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(function, FunctionType):
        yield "self", getattr(function, "__self__", function)
        return
    parameters = signature_of(function, follow_wrapped=False).parameters
    yield from ((name, parameter.default) for name, parameter in parameters.items())
    yield from _cells(function)
    if not _importable_module(function):
        yield from (item for item in function.__globals__.items() if item[0] in function.__code__.co_names)


def _can_be_pickled(value: Any) -> bool:
    try:
        _Pickler().dump(value)
    except Exception:
        return False
    return True


class _Unpickler(pickle.Unpickler):
    models: list[Model]

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        kind, key, *modules = reference
        if kind == "model":
            return self.models[key]
        if kind == "shared":
            return import_string(key)
        if modules and not registry.get(key):
            import_module(modules[0])
        return registry.find(key).sender if kind == "job" else registry.find(key)


def loads(pickled: bytes, models: list[Model]) -> Any:
    """Unpickle a closure. Check its signature first, because unpickling runs code."""
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.models = models
    try:
        return unpickler.load()
    except (ImportError, AttributeError) as error:
        raise UnknownJob(f"The closure needs code that this worker lacks: {error}") from error
