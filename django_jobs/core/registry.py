"""The jobs that this process has declared, by their stored names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from django_jobs.exceptions import InvalidJob, UnknownJob

if TYPE_CHECKING:
    from django_jobs.core.definition import Definition

CALL_PREFIX = "call:"  # The prefix of the name of a signed call, which needs no declaration.

_by_name: dict[str, Definition] = {}
_lazy_modules: dict[str, str] = {}
# A library that declares its jobs on demand adds a function that lists their names, for the check of JOBS["ROUTES"].
name_sources: list[Callable[[], Iterable[str]]] = []


def register(definition: Definition) -> None:
    names = (definition.name, *definition.aliases)
    for name in names:
        rival = _by_name.get(name)
        # A job with the same path is no rival: its module was reloaded.
        if rival is not None and rival.path != definition.path:
            raise InvalidJob(f"{definition.path} and {rival.path} both use the name {name!r}. Give each its own.")
    previous = _by_name.get(definition.name)
    # If the module was not reloaded, a loop or a factory has declared two different jobs under one name.
    if previous is not None and ("<" in definition.path or previous.module_spec is definition.module_spec):
        previous.is_displaced = True
    _by_name.update(dict.fromkeys(names, definition))


def register_lazily(name: str, module: str) -> None:
    """Record that `module` declares the job `name`. The module is imported when the job is first looked up."""
    _lazy_modules[name] = module


def get(name: str) -> Definition | None:
    if name not in _by_name and name in _lazy_modules:
        import_module(_lazy_modules[name])
    return _by_name.get(name)


def find(name: str) -> Definition:
    if definition := _by_name.get(name) or get(name):
        return definition
    if name.startswith(CALL_PREFIX):
        from django_jobs.core.closures.calls import named

        return named(name)
    raise UnknownJob(
        f"No job is named {name!r}. If it is new, restart the workers, and check that its app is in their "
        "INSTALLED_APPS or its module is in JOBS['MODULES']. If it was moved or renamed, add this name to its aliases."
    )


def names() -> list[str]:
    """Return the name of each job that is declared or can be declared on demand. Aliases are left out."""
    on_demand = [name for source in name_sources for name in source()]
    return [*(definition.name for definition in definitions()), *_lazy_modules, *on_demand]


def definitions() -> list[Definition]:
    return list(dict.fromkeys(_by_name.values()))
