"""Jobs declared as classes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from copy import copy
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, Unpack, dataclass_transform

import django_jobs
from django_jobs.core.class_rules import check_class
from django_jobs.core.definition import (
    NO_OPTIONS,
    Arguments,
    BoundJob,
    Configured,
    Definition,
    refuse_generator,
)
from django_jobs.core.options import JobOptions, Options, OptionValues, layer
from django_jobs.exceptions import InvalidJob

if TYPE_CHECKING:
    from django_jobs.api.ticket import Ticket

P = ParamSpec("P")


def _is_job(cls: type) -> bool:
    return isinstance(vars(cls).get("_meta"), ClassDefinition)


def _copied(value: Any) -> Any:
    """Copy containers and dataclasses. Unlike deepcopy(), leave models alone: one may hold a client or a lock."""
    if type(value) in (list, tuple, set):
        return type(value)(map(_copied, value))
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        value = copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, _copied(getattr(value, field.name)))
    return value


class ClassDefinition(Definition):
    def __init__(self, cls: type[Job], options: OptionValues, *, has_own_init: bool) -> None:
        ancestors = [vars(base)["_meta"] for base in reversed(cls.__mro__[1:]) if _is_job(base)]
        super().__init__(cls, options, reduce(layer, (each.own_options for each in ancestors), NO_OPTIONS))
        self.cls = cls
        # The generated __init__, if it only stores the fields. build() checks that no decorator has replaced it.
        self._plain_init = None if has_own_init or hasattr(cls, "__post_init__") else cls.__init__
        self.has_handler = cls.handle is not Job.handle
        fields = dataclasses.fields(cls)
        self.fields = tuple(field.name for field in fields if field.init)
        self.addressing = tuple(field.name for field in fields if field.metadata.get("set_at_dispatch"))
        if set(self.fields) != set(self.signature.parameters):
            raise InvalidJob(
                f"{self.path} takes arguments that are not fields, so they would not reach the worker. "
                "Declare each as a field, as in a dataclass, and use no InitVar."
            )
        refuse_generator(cls.handle)

    def build(self, arguments: Arguments) -> Job:
        if self.cls.__init__ is self._plain_init:
            return self.cls(**arguments)
        # The constructor already ran at dispatch, and may have changed the fields. It runs again to set any other
        # attributes, and each field that it changes a second time gets its stored value back.
        job = self.cls(**_copied(arguments))
        for name, value in arguments.items():
            if getattr(job, name) != value:
                object.__setattr__(job, name, value)
        return job

    def arguments_of(self, job: Job) -> Arguments:
        return {name: getattr(job, name) for name in self.fields}

    def call(self, job: Job) -> Any:
        return job.handle()

    def failure_hook(self) -> Callable[[Any, BaseException], Any] | None:
        return None if self.cls.failed is Job.failed else self.cls.failed


if TYPE_CHECKING:
    from builtins import classmethod as _class_only
else:

    class _class_only(classmethod):
        """A classmethod that refuses to be called on an instance, because it would ignore the instance's fields."""

        def __get__(self, instance, owner=None):
            def refuse(*args, **kwargs):
                name, method = type(instance).__name__, self.__name__
                raise InvalidJob(
                    f"{method}() belongs to the class. Write {name}.{method}(...), "
                    f"or dispatch({name}(...), **options) for an instance."
                )

            return super().__get__(None, owner) if instance is None else refuse


class _NoSuchMethod:
    """Raises a helpful AttributeError. dataclasses then see no default value, so a field may be named `job`."""

    def __get__(self, instance: object, owner: type) -> None:
        name = owner.__name__
        raise AttributeError(f"{name} has no job(). An instance is the bound job: write {name}(...).")


def _create(owner: Any, /, *args: Any, **kwargs: Any) -> Job:
    try:
        return owner(*args, **kwargs)  # type: ignore[no-any-return]
    except TypeError:
        try:
            owner._meta.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise owner._meta.call_error(error, kwargs) from None
        raise


@dataclass_transform(field_specifiers=(dataclasses.field,))
@dataclasses.dataclass(init=False, repr=False, eq=False)  # Python then refuses a frozen subclass at import.
class Job:
    """Declare fields as in a dataclass, options as class keywords, and the work in handle()."""

    _meta: ClassVar[ClassDefinition]

    if not TYPE_CHECKING:
        job = _NoSuchMethod()

    # Typing `cls` as a callable gives these methods the parameters of the class's own fields.
    @_class_only
    def dispatch(cls: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Ticket:
        return django_jobs.dispatch(_create(cls, *args, **kwargs))

    @_class_only
    async def adispatch(cls: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Ticket:
        return await django_jobs.adispatch(_create(cls, *args, **kwargs))

    @_class_only
    def options(cls: Callable[P, object], /, **options: Unpack[Options]) -> Configured[P]:
        return Configured(partial(_create, cls), cls.__name__, options)

    def __init_subclass__(cls, **options: Unpack[JobOptions]) -> None:
        super().__init_subclass__()
        if _is_job(cls):
            raise InvalidJob(
                f"A decorator such as @dataclass(slots=True) has copied {cls.__name__}, which loses its options. "
                "Remove it: a Job is a dataclass already."
            )
        check_class(cls, Job)
        has_own_init = "__init__" in vars(cls)
        dataclasses.dataclass(cls, repr=False)
        cls._meta = ClassDefinition(cls, options, has_own_init=has_own_init)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # Arguments stay out of logs.

    def handle(self) -> Any:
        """Do the work. May be `async def`."""
        raise NotImplementedError(f"{type(self).__name__} has no handle() method.")

    def failed(self, error: BaseException) -> Any:
        """Called once, after the last try."""

    def _bound(self) -> BoundJob:
        meta = self._meta
        if not meta.has_handler:
            raise InvalidJob(f"{meta.path} has no handle() method. Put the job's work in one.")
        return BoundJob(meta, meta.arguments_of(self))
