"""A job with features on its way into a queue, and the builders of its headers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django_jobs.core import envelope
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.core.options import OptionValues
from django_jobs.drivers.base import Outgoing
from django_jobs.models import JobRecord

# Many jobs are written in chunks of at most this many, or of about this size.
CHUNK_JOBS = 2000
CHUNK_BYTES = 2 * 1024 * 1024

HeaderBuilder = Callable[[BoundJob], Any]
# Each feature registers one of these under its name. It returns None for a job that does not use the feature.
header_factories: dict[str, Callable[[Definition, OptionValues, str], HeaderBuilder | None]] = {}


@dataclass(slots=True)
class PendingJob:
    id: str
    name: str
    connection: str
    message: Outgoing
    headers: dict[str, Any]
    state: int = JobRecord.State.QUEUED  # A feature may block or skip the job before it is queued.
    duplicate_of: str | None = None
    has_ticket: bool = False  # Its ticket was given out before it was known whether the job is a duplicate.
    is_retry: bool = False
    keeps_history: bool = False
    batch_id: str = ""
    role: int = JobRecord.Role.MEMBER
    position: int = 0
    keeps_due_time: bool = False  # If false, the delay of a pending job counts from its turn.

    def rewrite(self, delay: float) -> None:
        """Put the present headers and a new delay into the envelope."""
        stored = envelope.loads(self.message.body)
        stored["features"] = self.headers
        envelope.set_due(stored, delay)
        self.message = self.message._replace(body=envelope.dumps(stored), delay=delay)


def header_builders(definition: Definition, options: OptionValues, connection: str) -> dict[str, HeaderBuilder]:
    builders = {name: factory(definition, options, connection) for name, factory in header_factories.items()}
    return {name: builder for name, builder in builders.items() if builder}
