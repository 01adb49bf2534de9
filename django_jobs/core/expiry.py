"""The `expires` option. It is stored in the envelope at dispatch, and removed once the job has started."""

from datetime import datetime

from django_jobs.core.envelope import Envelope, compact_json, timestamp

REASON = "It expired before it started."


def member(expires: float | datetime | None) -> str:
    """Return the envelope's "expires" member with its leading comma, or "" for a job that never expires."""
    if expires is None:
        return ""
    key, seconds = ("at", max(0, expires.timestamp())) if isinstance(expires, datetime) else ("after", expires)
    return f',"expires":{compact_json({key: round(seconds * 1000)})}'


def deadline(stored: Envelope) -> int:
    expires = stored["expires"]
    return expires["at"] if "at" in expires else stored["due"] + expires["after"]


def has_expired(stored: Envelope) -> bool:
    return "expires" in stored and timestamp() >= deadline(stored)
