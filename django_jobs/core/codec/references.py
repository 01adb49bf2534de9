"""Refers to classes and functions by name. A worker imports a name only if it is signed with SECRET_KEY."""

import sys
from functools import reduce
from importlib import import_module
from typing import Any

from django.core import signing

from django_jobs.conf import cached_from_settings
from django_jobs.exceptions import UnknownJob

SALT = "django_jobs.reference"


def reference_to(target: Any) -> str | None:
    """Return a signed "module:name", or None if a worker could not import the target."""
    path = path_to(target)
    return path and _sign(path)


def path_to(target: Any) -> str | None:
    """Return an unsigned "module:name", or None if a worker could not import the target."""
    module, name = getattr(target, "__module__", None), getattr(target, "__qualname__", None)
    if not module or not name or module == "__main__" or _look_up(module, name) != target:
        return None
    return f"{module}:{name}"


@cached_from_settings
def _sign(path: str) -> str:
    return signing.Signer(salt=SALT).sign(path)


def find_signed(reference: str) -> Any:
    try:
        path = signing.Signer(salt=SALT).unsign(reference)
    except signing.BadSignature:
        raise UnknownJob(
            f"The reference to {reference.rpartition(':')[0]!r} was not signed with this worker's SECRET_KEY. "
            "If the key was changed, add the old one to SECRET_KEY_FALLBACKS."
        ) from None
    return find_by_path(path)


def find_by_path(path: str) -> Any:
    """Import "module:name" and return the object. The caller must have checked a signature that covers the path."""
    module, name = path.split(":")
    try:
        import_module(module)
    except ImportError as error:
        raise UnknownJob(f"The job needs {path!r}, which cannot be imported: {error}") from error
    if (found := _look_up(module, name)) is None:
        raise UnknownJob(f"The job needs {path!r}, which does not exist.")
    return found


def find_type(reference: str) -> Any:
    """Return the class. If it is already imported, skip the signature, so that a new SECRET_KEY breaks few jobs."""
    module, name, _signature = reference.split(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        # Follow only classes, and avoid getattr(): a lazy object or a descriptor would run code.
        found = vars(found).get(part) if found is not None else None
        if not issubclass(type(found), type):
            return find_signed(reference)
    return found


def _look_up(module: str, name: str) -> Any:
    # Read __dict__ directly, because a module's __getattr__ may import something.
    first, *rest = name.split(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(first)
    return reduce(lambda owner, part: getattr(owner, part, None), rest, found)
