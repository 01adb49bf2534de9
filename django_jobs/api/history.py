"""What is kept of a job with track="full"."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from django_jobs.core import codec, envelope, loading
from django_jobs.core.definition import BoundJob
from django_jobs.core.encryption import stored_arguments
from django_jobs.core.envelope import Envelope, ErrorRecord
from django_jobs.core.functions import KEYWORDS


class Start(NamedTuple):
    at: datetime
    worker: str


@dataclass(frozen=True)
class JobHistory:
    status: str
    starts: list[Start]
    finished_at: datetime | None
    _stored: Envelope = field(repr=False)

    @classmethod
    def from_columns(cls, status: str, body: str, starts: str, finished_at: int | None) -> "JobHistory":
        lines = (line.partition(" ") for line in starts.splitlines())
        ended = None if finished_at is None else _moment(finished_at)
        return cls(status, [Start(_moment(int(at)), worker) for at, _, worker in lines], ended, envelope.loads(body))

    @property
    def errors(self) -> list[ErrorRecord]:
        """Each attempt's error, oldest first."""
        return self._stored.get("errors", [])

    @property
    def job(self) -> BoundJob:
        """The job with its decoded arguments. Raises UnknownJob if this process lacks the job's code."""
        arguments = codec.decode_named(stored_arguments(self._stored))
        arguments.pop(KEYWORDS, None)
        return BoundJob(loading.definition_of(self._stored), arguments)


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
