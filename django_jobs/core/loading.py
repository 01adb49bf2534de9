"""Finds the code of a stored job, and imports its module if this process has not done so yet.

Anyone who can write to the queue can forge an envelope, so a name is imported only if it was signed with SECRET_KEY.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from django.core.signing import BadSignature, Signer
from django.utils.module_loading import import_string

from django_jobs.conf import cached_from_settings
from django_jobs.core import registry
from django_jobs.core.definition import Definition
from django_jobs.core.envelope import Envelope
from django_jobs.exceptions import UnknownJob


def location_member(definition: Definition) -> str:
    """Return the envelope's "loader" or "module" member with its leading comma, or "" if the job needs neither."""
    if definition.loader:
        return _signed_member("loader", definition.name, definition.loader)
    return _signed_member("module", definition.name, definition.module) if definition.module else ""


@cached_from_settings
def _signed_member(key: str, job_name: str, path: str) -> str:
    return f',"{key}":{json.dumps(signer(key, job_name).sign(path))}'


def definition_of(stored: Envelope) -> Definition:
    name = stored["job"]
    if "module" in stored:
        # Import even if the job is registered already. Another thread may be halfway through the module,
        # or an earlier import may have failed after it declared the job.
        known = registry.get(name)
        if module := known.module if known else _unsign("module", name, stored["module"]):
            _load(name, lambda: import_module(module))
    elif "loader" in stored and not registry.get(name):
        loader = _unsign("loader", name, stored["loader"])
        _load(name, lambda: import_string(loader)(name))
    return registry.find(name)


def rename(stored: Envelope, name: str) -> None:
    """Give a stored job another of its names. The signature of its module is renewed only if it was valid."""
    if "module" in stored:
        with suppress(UnknownJob):
            stored["module"] = signer("module", name).sign(_unsign("module", stored["job"], stored["module"]))
    stored["job"] = name


def signer(key: str, job_name: str) -> Signer:
    """The signature also covers the job's name, because a loader decides what to import from that name."""
    return Signer(salt=f"django_jobs.{key} {job_name!a}")


def _unsign(key: str, job_name: str, signed: str) -> str:
    try:
        return signer(key, job_name).unsign(signed)
    except (BadSignature, UnicodeError):
        raise UnknownJob(
            f"The reference to {job_name!r} was not signed with this process's SECRET_KEY, so nothing was imported. "
            "If the key has changed, add the old one to SECRET_KEY_FALLBACKS."
        ) from None


def _load(job_name: str, load: Callable[[], object]) -> None:
    try:
        load()
    except (Exception, SystemExit) as error:
        raise UnknownJob(f"{job_name!r} could not be loaded. {type(error).__name__}: {error}") from error
