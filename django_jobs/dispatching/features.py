"""The seam through which flows, limits and tracking take part in a job's life.

The core calls only the features that a job's headers name, so a plain job pays nothing.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from django.utils.module_loading import import_string

from django_jobs.core import envelope
from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import BoundJob, Definition
from django_jobs.core.options import OptionValues
from django_jobs.drivers.base import Outgoing
from django_jobs.models import Batch, JobRecord

State = JobRecord.State
HeaderBuilder = Callable[[BoundJob], Any]

# In the order of their hooks: a dropped duplicate takes no other key, and a job takes a slot only if it will run.
# It is also the order of their locks, which come after that of the job's record.
_FEATURES = {
    "flow": "django_jobs.features.flows.feature.FlowFeature",
    "schedule": "django_jobs.features.schedules.runs.ScheduleFeature",
    "unique": "django_jobs.features.limits.uniqueness.UniqueFeature",
    "debounce": "django_jobs.features.limits.debouncing.DebounceFeature",
    "gates": "django_jobs.features.limits.gates.GatesFeature",
    "track": "django_jobs.features.tracking.feature.TrackFeature",
    "atomic": "django_jobs.dispatching.features.AtomicFeature",
}
_BY_OPTION = {
    "debounce": "debounce",
    "unique": "unique",
    "concurrency": "gates",
    "rate_limit": "gates",
    "track": "track",
    "atomic": "atomic",
}
# Headers for every job that is packed meanwhile, such as all those of a scheduled chain.
shared_headers: ContextVar[dict[str, Any] | None] = ContextVar("django_jobs.shared_headers", default=None)


@dataclass(slots=True)
class PendingJob:
    """A job with features, on its way into a queue."""

    id: str
    name: str
    connection: str
    message: Outgoing
    headers: dict[str, Any]
    state: int = State.QUEUED  # A feature that admits it may park it or skip it.
    duplicate_of: str | None = None
    has_ticket: bool = False  # Given out before it could be known whether it is a duplicate.
    is_retry: bool = False
    batch_id: str = ""
    role: int = JobRecord.Role.MEMBER
    position: int = 0
    keeps_due_time: bool = False  # If it is held. Otherwise its delay counts from its release.

    def rewrite(self, delay: float) -> None:
        """Put changed headers and a new delay into its envelope."""
        stored = envelope.loads(self.message.body)
        stored["features"], stored["due"] = self.headers, envelope.timestamp(delay)
        self.message = self.message._replace(body=envelope.dumps(stored), delay=delay)


class End(NamedTuple):
    """How a job ended."""

    id: str
    state: int
    outcome: str = ""


class Concluded(NamedTuple):
    """A record that this transaction may just have finished or reopened."""

    id: str
    features: str
    batch_id: str
    role: int
    state: int
    outcome: str = ""


class Veto(NamedTuple):
    """Why a job that was about to start does not. With neither `state` nor `delay`, only its message is dropped."""

    reason: str
    state: int | None = None  # It ends so.
    delay: float | None = None  # It comes back after this long, having spent nothing.
    stands_aside: bool = False  # Meanwhile, since what it waits for may be waiting behind it.
    is_parked: bool = False  # Its record holds it now.


class Feature:
    """Every hook but `stamper`, `start`, `started` and `sweep` is called inside a transaction."""

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        """A function that gives a job's header, as JSON values."""
        return lambda job: True

    def admit(self, pending_jobs: Sequence[PendingJob]) -> None:
        """They are about to be queued."""

    def start(self, attempt: Attempt, header: Any) -> Veto | None:
        """Its code is about to run, if no feature halts it."""
        return None

    def started(self, attempt: Attempt, header: Any) -> Veto | None:
        """No feature halted it at `start`."""
        return None

    def suspend(self, attempt: Attempt, header: Any) -> Iterable[End]:
        """It is going back to its queue, unless this ends it."""
        return ()

    def forfeit(self, records: Sequence[Concluded]) -> None:
        """They wait, and may never start, so no dispatch must count on them. Their records are not locked."""

    def stand_aside(self, records: Sequence[Concluded]) -> None:
        """They are queued, and will not start when they come up. Nothing should wait for them."""

    def conclude(self, records: Sequence[Concluded]) -> Iterable[End]:
        """They have ended. Gives whatever else ends as a result, which is read once every feature has been called."""
        return ()

    def reopen(self, records: Sequence[Concluded]) -> Iterable[str]:
        """They had failed, and are being retried. Gives the ids of other records that reopen as a result."""
        return ()

    def sweep(self) -> bool:
        """Maintenance, about once a second in every worker, and in no transaction. True if there is more to do."""
        return False


class AtomicFeature(Feature):
    """It needs only the record that every job with a feature has."""


class Composite(ABC):
    """What dispatch() takes besides a job."""

    name: str

    @abstractmethod
    def launch(self, options: OptionValues) -> Batch: ...

    @abstractmethod
    def repeatable(self) -> Composite:
        """A copy that can be launched again and again, though its members came from a generator."""

    @abstractmethod
    def jobs(self) -> Iterator[BoundJob]:
        """Every job in it, callbacks included."""


@cache
def get_feature(name: str) -> Feature:
    return import_string(_FEATURES[name])()  # type: ignore[no-any-return]


def features_among(names: Iterable[str] = _FEATURES) -> list[tuple[str, Feature]]:
    present = set(names)
    return [(name, get_feature(name)) for name in _FEATURES if name in present]


def sweep_features() -> bool:
    """True if any has more to do."""
    return any([feature.sweep() for _, feature in features_among()])  # noqa: C419 (each must have its turn)


def unknown_features(names: Iterable[str]) -> set[str]:
    return set(names) - _FEATURES.keys()


def header_builders(definition: Definition, options: OptionValues, connection: str) -> dict[str, HeaderBuilder]:
    wanted = features_among(feature for option, feature in _BY_OPTION.items() if options[option])
    return {
        name: stamp for name, feature in wanted if (stamp := feature.header_builder(definition, options, connection))
    }
