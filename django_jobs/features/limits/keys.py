from collections.abc import Callable

from django_jobs.core import codec
from django_jobs.core.context import capture_context
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.core.limits import Key, digest, selector
from django_jobs.models import Hold


def key_maker(
    kind: Hold.Kind, definition: Definition, key: Key, name: str | None = None, *, is_secret: bool = False
) -> Callable[[BoundJob], str]:
    """Return a function that computes a job's key.

    Without `key`, unique and debounce use all of the job's arguments, and the other limits use none.
    """
    is_about_sameness = kind in (Hold.Kind.UNIQUE, Hold.Kind.DEBOUNCE)
    if key is None:
        select = dict if is_about_sameness else lambda arguments: None
    else:
        select = selector(key, list(definition.signature.parameters), definition.path)
    addressing = definition.addressing if is_about_sameness else ()
    if name:  # Jobs that share a named limit must get the same key, whether or not they are encrypted.
        is_secret = key is not None
    elif key is None and not is_about_sameness:
        is_secret = False

    def make(job: BoundJob) -> str:
        parts = {"key": select(definition.with_defaults(job.arguments))}
        parts.update((each, job.arguments[each]) for each in addressing)
        encoded = codec.encode_named(parts, definition.path, "limit")
        # Two tenants' jobs are never duplicates of each other, but they share concurrency and rate limits.
        context = capture_context(for_a_key=True) if is_about_sameness else ""
        return digest(kind, name or definition.name, context, encoded=encoded, is_secret=is_secret)

    return make
