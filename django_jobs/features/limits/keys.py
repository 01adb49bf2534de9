"""Computes a job's key, and the label by which the dashboard shows that key."""

import re
from collections.abc import Callable
from typing import Any

from django_jobs.core import codec
from django_jobs.core.context import capture_context
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.core.limits import Key, digest, selector
from django_jobs.core.secret_names import is_secret as is_secret_name
from django_jobs.models import Hold

LONGEST_LABEL = 255
_NAME = re.compile(r"[\w.-]+")


def key_maker(
    kind: Hold.Kind, definition: Definition, key: Key, name: str | None = None, *, is_secret: bool = False
) -> Callable[[BoundJob], dict[str, Any]]:
    """Return a function that computes the "key" of a job's header, and its "label" if the key may be shown.

    Without `key`, unique and debounce use all of the job's arguments, and the other limits use none.
    """
    is_about_sameness = kind in (Hold.Kind.UNIQUE, Hold.Kind.DEBOUNCE)
    if key is None:
        select = dict if is_about_sameness else lambda arguments: None
    else:
        select = selector(key, list(definition.signature.parameters), definition.path)
    addressing = definition.addressing if is_about_sameness else ()
    is_shown = not (is_secret or _may_be_secret(definition, key, is_about_sameness))
    if name:  # Jobs that share a named limit must get the same key, whether or not they are encrypted.
        is_secret = key is not None
    elif key is None and not is_about_sameness:
        is_secret = False

    def make(job: BoundJob) -> dict[str, Any]:
        parts = {"key": select(definition.with_defaults(job.arguments))}
        parts.update((each, job.arguments[each]) for each in addressing)
        encoded = codec.encode_named(parts, definition.path, "limit")
        # Two tenants' jobs are never duplicates of each other, but they share concurrency and rate limits.
        context = capture_context(for_a_key=True) if is_about_sameness else ""
        hashed = digest(kind, name or definition.name, context, encoded=encoded, is_secret=is_secret)
        label = "" if key is None and not is_about_sameness else encoded
        return {"key": hashed, "label": label} if is_shown and is_label(label) else {"key": hashed}

    return make


def _may_be_secret(definition: Definition, key: Key, is_about_sameness: bool) -> bool:
    """Return whether the key is made from an argument, attribute or item that is masked.

    A key function may read a secret from a model, and that secret must not be stored beside the job.
    """
    parameters = definition.signature.parameters
    used, read = list(parameters), list[str]()
    if key is None and not is_about_sameness:
        used = []
    elif isinstance(key, str):
        used = [key]
    elif code := getattr(key, "__code__", None):
        own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        used = list(own) if own and set(own) <= parameters.keys() else used
        read = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str) and _NAME.fullmatch(each))]
    elif key is not None:
        read = _NAME.findall(repr(key))  # For example, attrgetter("api_token").
    has_unnamed = any(parameters[each].kind is parameters[each].VAR_POSITIONAL for each in used)
    return has_unnamed or any(map(is_secret_name, (*used, *read)))


def is_label(value: Any) -> bool:
    return value is None or (isinstance(value, str) and len(value) <= LONGEST_LABEL and value.isprintable())
