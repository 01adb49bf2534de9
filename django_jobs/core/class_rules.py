"""Refuses a Job class that has a setting or a hook which would have no effect."""

import dataclasses
import inspect

from django_jobs.core.options import IDENTITY, PARSERS
from django_jobs.exceptions import InvalidJob
from django_jobs.introspection import annotations_of, signature_of

_METHODS = ("dispatch", "adispatch", "options", "handle", "failed")


def check_class(cls: type, job_class: type) -> None:
    """Call this before `cls`, a subclass of `job_class`, is made a dataclass."""
    _check_fields(cls)
    _check_options(cls, job_class)
    _check_failure_hook(cls, job_class)
    _check_parameters(cls, "handle", "self")
    _check_parameters(cls, "failed", "self", "error")


def _check_fields(cls: type) -> None:
    annotations = annotations_of(cls)
    for name in _METHODS:
        if name in annotations:
            raise InvalidJob(f"{cls.__name__} has a field {name!r}, which is a method of Job. Rename the field.")
    for name in (inherited.name for inherited in dataclasses.fields(cls) if inherited.init):
        if name in vars(cls) and name not in annotations and not inspect.isdatadescriptor(vars(cls)[name]):
            raise InvalidJob(
                f"{cls.__name__} sets the inherited field {name!r} without a type, which has no effect. "
                f"Write {name}: <type> = ... to change its default."
            )


def _check_options(cls: type, job_class: type) -> None:
    """Refuse an option that is written in a Meta class, in the class body or in a mixin."""
    for name in sorted(PARSERS.keys() & set(dir(vars(cls).get("Meta")))):
        raise InvalidJob(
            f"{cls.__name__} sets {name!r} in a Meta class, where it has no effect. "
            f"Options are class keywords: class {cls.__name__}(Job, {name}=...)."
        )
    for name in sorted(PARSERS.keys() & set(dir(cls))):
        owner = next(base for base in cls.__mro__ if name in vars(base) or name in annotations_of(base))
        is_checked = owner is not cls and issubclass(owner, job_class)
        if not is_checked and name in vars(owner) and _looks_like_an_option(cls, owner, name):
            raise InvalidJob(
                f"{owner.__name__} sets {name!r} in its body, where it is not the job's option. "
                f"Options are class keywords: class {owner.__name__}(Job, {name}=...). If {name!r} is an argument "
                f"of the job, write {name}: <type> = dataclasses.field(default=...) in {cls.__name__}."
            )


def _looks_like_an_option(cls: type, owner: type, name: str) -> bool:
    value, annotations = vars(owner)[name], annotations_of(owner)
    is_typed = name in annotations and "ClassVar" not in str(annotations[name])
    if is_typed and (owner is cls or dataclasses.is_dataclass(owner)):
        # A field, such as `name: str = "World"` or `priority: str = "high"`, is fine unless it reads as the option.
        # A field named `expires` is usually data, such as a coupon's last day.
        return name not in (*IDENTITY, "expires") and _is_valid_option(name, value)
    if owner is cls:
        return not isinstance(value, property)
    return value is not None and not hasattr(value, "__get__")  # A mixin may have a method such as delay().


def _is_valid_option(name: str, value: object) -> bool:
    try:
        PARSERS[name](value)
    except ValueError:
        return False
    return True


def _check_failure_hook(cls: type, job_class: type) -> None:
    if getattr(cls, "failed", None) is not vars(job_class)["failed"]:
        return
    if inspect.isfunction(getattr(cls, "on_failure", None)):
        raise InvalidJob(f"Nothing would call {cls.__name__}.on_failure(). Name it failed(self, error).")
    for base in cls.__mro__:
        if base is not job_class and inspect.isfunction(vars(base).get("failed")):
            raise InvalidJob(f"Job hides {base.__name__}.failed(). Put {base.__name__} first among the base classes.")


def _check_parameters(cls: type, method: str, *names: str) -> None:
    function = vars(cls).get(method)
    if not inspect.isfunction(function):
        return
    try:
        signature_of(function, follow_wrapped=False).bind(*names)
    except TypeError:
        raise InvalidJob(
            f"{cls.__name__}.{method}() must be declared as def {method}({', '.join(names)}). "
            "The job's arguments are its fields, which it reads from self."
        ) from None
