"""The fairness keys that fill a queue, as the admin shows them."""

from typing import NamedTuple

from django_jobs.core import envelope
from django_jobs.drivers.base import Driver, KeySize, fair_key
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.operations.arguments import readable

_LONGEST_VALUE = 200


class LargeKey(NamedTuple):
    key: str  # The stored hash.
    ready: int
    job_name: str  # The name of one of its jobs.
    values: str = ""  # The key's value with secrets masked, or the job's arguments if `is_computed`.
    is_computed: bool = False  # A function made the key.
    is_encrypted: bool = False


def largest_keys(store: Driver, queue: str, limit: int = 10) -> list[LargeKey]:
    return [_describe(size) for size in store.largest_keys(queue, limit)]


def _describe(size: KeySize) -> LargeKey:
    key = LargeKey(fair_key(size.body), size.ready, envelope.identify(size.body)[1])
    try:
        stored = envelope.loads(size.body)
    except UnreadableEnvelope:
        return key
    source, carried = stored.get("fair_by", ""), stored.get("context", {})
    if "sealed" in stored:
        return key._replace(is_encrypted=True)
    if not source:
        return key._replace(values=_text(readable(stored["args"], stored["job"])), is_computed=True)
    # A key from a default value is in neither place.
    found = stored["args"] if stored["args"].get(source) is not None else carried
    return key._replace(values=_text(readable({source: found[source]}, stored["job"])) if source in found else "")


def _text(values: list[tuple[str, str | None]]) -> str:
    text = ", ".join(f"{name}={value or '?'}" for name, value in values)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
