"""The hooks through which flows, limits and tracking take part in a job's life.

A job's envelope has a header for each feature that it uses. Only those are called, so a plain job pays nothing.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import Definition
from django_jobs.core.envelope import Envelope
from django_jobs.core.options import OptionValues
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob, header_factories
from django_jobs.exceptions import UnknownJob, UnreadableEnvelope
from django_jobs.lifecycle.outcome import End, Outcome
from django_jobs.lifecycle.records import Record

FollowUp = Callable[[], list[End]]


class Decision(NamedTuple):
    """A feature's answer about jobs that are about to start."""

    vetoes: Mapping[str, Outcome]  # The outcome of each job that must not start, by id.
    on_start: Callable[[Collection[str]], object]  # This is called with the ids of the jobs that no feature vetoed.


class Feature:
    """Each hook from on_create() to on_retry() runs in a transaction, with only the jobs that use the feature."""

    name: ClassVar[str]  # The key of its header. It is stored, so it must never change.
    records_start: ClassVar[bool] = False  # Its jobs start in a transaction, and before_start() is called.
    keeps_result: ClassVar[bool] = False  # Its jobs' results are stored, and kept for JOBS["RETENTION"].
    finishes_with_handler: ClassVar[bool] = False  # Its jobs' handlers run in the transaction that finishes them.
    is_interrupted_by_cancel: ClassVar[bool] = True  # If not, its running jobs look for the request themselves.
    shares_runs: ClassVar[bool] = False  # A job's run may do other jobs' work too, so split() is called.

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        """Return a function that builds a job's header, or None if these options do not ask for the feature."""
        return None

    def is_valid(self, header: Any) -> bool:
        """Whether a stored header is undamaged. The hooks get only valid ones."""
        return header is not None

    def can_start_ahead(self, header: Any) -> bool:
        """Whether the job's start may be recorded up to 0.1 s early, together with those of other quick jobs."""
        return True

    def on_create(self, pending_jobs: Sequence[PendingJob]) -> None:
        """The jobs' records are about to be written."""

    def before_queue(self, pending_jobs: Sequence[PendingJob]) -> None:
        """The jobs are new, retried or have reached their turn. Set a job's state to block it or skip it."""

    def before_start(self, envelopes: Sequence[Envelope]) -> Decision | None:
        """The jobs are about to start. Their records are locked."""
        return None

    def on_undo_start(self, records: Sequence[Record]) -> None:
        """The jobs were started ahead of time, and their thread never got to them."""

    def on_put_back(self, stored: Envelope) -> None:
        """The job has run or been postponed, and now waits again."""

    def split(self, job_id: str) -> int:
        """The job's run went wrong. Divide the jobs that shared it among several runs, and return how many they are."""
        return 1

    def on_step_aside(self, records: Sequence[Record]) -> None:
        """The jobs wait, and will not start soon, so no job should wait for them. Their records are not locked."""

    def on_finish(self, records: Sequence[Record]) -> FollowUp | None:
        """The jobs have ended. A follow-up runs after every feature's on_finish(), and returns what else has ended."""
        return None

    def retried_through(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        """Someone retries these failed jobs. For each that needs it, return the failed job to retry in its place."""
        return {}

    def before_retry(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        """Someone retries these failed jobs. Return a reason for each one that must stay failed, by id."""
        return {}

    def on_retry(self, records: Sequence[Record]) -> Iterable[str]:
        """The failed jobs are unfinished again. Return the ids of other records that this reopens."""
        return ()

    def on_prune(self, records: Sequence[Record]) -> None:
        """The jobs' records are being deleted, in a transaction."""

    def on_redelivery(self, attempt: Attempt) -> None:
        """The job's last run was cut short, and its retry policy is about to be applied. No transaction is open."""

    def before_run(self, attempt: Attempt, header: Any) -> Outcome | None:
        """The job is next in its thread. Return an outcome to keep it from running. No transaction is open."""
        return None

    def sweep(self) -> bool:
        """Every worker calls this about once a second, in no transaction. Return True if there is more to do."""
        return False

    def next_sweep(self) -> int | None:
        """Return the time at which sweep() will queue a job, if it is known. The test queue moves its clock there."""
        return None


_registered: dict[str, Feature] = {}


def register(*features: Feature) -> None:
    """Install features. Their hooks run, and so their locks are taken, in the order of registration."""
    for feature in features:
        _registered[feature.name] = feature
        header_factories[feature.name] = feature.header_builder


def features_among(names: Collection[str]) -> list[Feature]:
    return [feature for name, feature in _registered.items() if name in names]


def by_feature(records: Sequence[Record]) -> list[tuple[Feature, list[Record]]]:
    """Pair each feature with the records that use it."""
    names = {text: text.split() for text in {record.features for record in records}}
    used = features_among({name for some in names.values() for name in some})
    return [(feature, [record for record in records if feature.name in names[record.features]]) for feature in used]


def header_problem(headers: Mapping[str, Any]) -> UnknownJob | UnreadableEnvelope | None:
    """Return the error that keeps a job with these headers from running, if there is one."""
    for name, header in headers.items():
        if name not in _registered:
            return UnknownJob(f"The job uses {name!r}, which this release of django_jobs lacks. Upgrade it.")
        if not _registered[name].is_valid(header):
            return UnreadableEnvelope(f"The job's {name!r} header is damaged. Dispatch the job again.")
    return None


def sweep_features() -> bool:
    """Return True if any feature has more to do."""
    has_more = [feature.sweep() for feature in _registered.values()]
    return any(has_more)


def next_sweep() -> int | None:
    return min((time for feature in _registered.values() if (time := feature.next_sweep()) is not None), default=None)
