"""What a running job can learn about itself."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from asgiref.sync import sync_to_async
from django.utils import timezone

from django_jobs.core import provided
from django_jobs.core.envelope import Envelope
from django_jobs.core.environment import Environment
from django_jobs.exceptions import NoCurrentJob, RecordedError

if TYPE_CHECKING:
    from django_jobs.core.logs import RunLog
    from django_jobs.features.flows.current import RunningChain
    from django_jobs.models import Batch

T = TypeVar("T")


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()[:50]}:{pid}"


def _as_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, timezone.get_current_timezone())


class Attempt:
    """One run of a job. current_job() returns it."""

    additions = 0  # How many writes, such as new links, wait to be committed with this run's success.
    must_raise: Exception | None = None  # This error ends the run, even if the job catches it.
    announces_success = True  # If false, job_succeeded is not sent for this run.
    has_ended = False  # Threads that the job started may go on, but they no longer work for it.
    log: RunLog | None = None  # The job's first log line creates this.

    def __init__(self, envelope: Envelope, connection: str, queue: str, environment: Environment) -> None:
        self.envelope = envelope
        self.connection = connection
        self.queue = queue
        self.environment = environment
        self.hooks: dict[type, Any] | None = None

    def __repr__(self) -> str:
        return f"<Attempt {self.attempt} of {self.name} {self.id}>"

    @property
    def id(self) -> str:
        return self.envelope["id"]

    @property
    def name(self) -> str:
        return self.envelope["job"]

    @property
    def attempt(self) -> int:
        """The number of this try, from 1. Releases and crashes do not count."""
        return self.envelope.get("failures", 0) + 1

    @property
    def stopping(self) -> bool:
        """Whether the worker has been asked to stop, so that a long job can end early."""
        return self.environment.stopping

    @property
    def worker(self) -> str:
        """The host name and process id of the executor that runs the job."""
        return worker_name(os.getpid())

    @property
    def dispatched_at(self) -> datetime:
        """When the job was dispatched. It is the same on every try."""
        return _as_datetime(self.envelope.get("dispatched", self.envelope["due"]))

    @property
    def due_at(self) -> datetime:
        """When this run was due: at the dispatch, or at the end of the job's delay or backoff."""
        return _as_datetime(self.envelope.get("due_again", self.envelope["due"]))

    @property
    def scheduled_for(self) -> datetime | None:
        """The time that a schedule dispatched the job for, however late it runs. It is in the schedule's time zone."""
        header = self.header("schedule")
        return _as_datetime(header["for"]) if header else None

    @property
    def batch(self) -> Batch | None:
        """The job's innermost batch or, in a callback, the callback's batch or chain. Each use makes a query."""
        return provided.batch_of(self)

    @property
    def chain(self) -> RunningChain | None:
        """The chain that the job is a link of."""
        return provided.chain_of(self)

    @property
    def error(self) -> RecordedError | None:
        """In a callback, the first error of its batch or chain."""
        batch = self.batch
        return RecordedError(batch.error) if batch and batch.error else None

    async def abatch(self) -> Batch | None:
        return await sync_to_async(lambda: self.batch)()

    async def aerror(self) -> RecordedError | None:
        return await sync_to_async(lambda: self.error)()

    def report_progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Store progress for the job's ticket to show. It does nothing unless the job is tracked."""
        provided.report_progress(self, done, total, message)

    def walk(
        self, items: Iterable[T], *, name: str | None = None, key: Callable[[T], Any] | None = None
    ) -> Iterator[T]:
        """Loop over a queryset or sequence, continuing from the last checkpoint of an earlier run."""
        return provided.walk(self, items, name, key)

    def header(self, feature: str) -> Any:
        return self.envelope.get("features", {}).get(feature)

    def hook(self, kind: Callable[[Attempt], T]) -> T:
        """Return the run's one RunHook of this kind, and create it if need be."""
        self.hooks = self.hooks or {}
        if kind not in self.hooks:
            self.hooks[kind] = kind(self)  # type: ignore[index]
        return self.hooks[kind]  # type: ignore[index, no-any-return]


class RunHook:
    """State that a feature keeps for one run, such as unsaved checkpoints."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt

    def close(self) -> None:
        """This is called when the job's code has ended, in whatever way."""

    def commit(self) -> None:
        """This is called in the transaction that records the job's success, if the run counted any additions."""


running: ContextVar[Attempt] = ContextVar("django_jobs.attempt")


def current_job() -> Attempt:
    try:
        return running.get()
    except LookupError:
        raise NoCurrentJob(
            "current_job() works only while a job runs. To run a job in this process, use dispatch_sync()."
        ) from None
