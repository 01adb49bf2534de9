"""Finds the waiting jobs that this code cannot load, and the stores that may lose jobs. queue_check uses it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import Count

from django_jobs.conf import get_settings
from django_jobs.core import codec, envelope, loading
from django_jobs.core.context import require_carriers
from django_jobs.core.encryption import stored_arguments
from django_jobs.core.options import parse_options
from django_jobs.core.risks import unaccepted
from django_jobs.db.access import translate_errors
from django_jobs.drivers.base import Driver
from django_jobs.exceptions import JobsError, StoreUnavailable
from django_jobs.features.workflows.checking import require_loadable
from django_jobs.models import JobRecord, QueuedJob
from django_jobs.models.paging import pages_of_keys
from django_jobs.operations.queues import queued_connections, stores_of
from django_jobs.operations.tables import Progress, distinct_values, no_progress
from django_jobs.operations.waiting import exclude_unreachable

MOST_GROUPS = 200
_GONE = "The connection is not in JOBS['CONNECTIONS'], so no worker will run them. Add it back, to run or clear them."


class Problem(NamedTuple):
    place: str
    job: str
    reason: str  # Includes the fix.


_OVERFLOW = Problem("any queue", "(others)", "Fix the problems that are listed, then check again.")


@dataclass
class Audit:
    checked: int = 0
    problems: Counter[Problem] = field(default_factory=Counter)
    risks: dict[str, str] = field(default_factory=dict)  # Maps each risk to one connection that has it.
    unseen: Counter[str] = field(default_factory=Counter)  # Jobs that a store cannot show, by connection.
    outages: dict[str, str] = field(default_factory=dict)  # By connection.

    def check(self, place: str, body: str) -> None:
        self.checked += 1
        if reason := _why_unloadable(body):
            self.add(Problem(place, envelope.identify(body)[1], reason[:1000]))

    def add(self, problem: Problem, count: int = 1) -> None:
        has_room = problem in self.problems or len(self.problems) < MOST_GROUPS
        self.problems[problem if has_room else _OVERFLOW] += count


def audit(connection: str | None = None, queues: Sequence[str] = (), progress: Progress = no_progress) -> Audit:
    found = Audit()
    for name in queued_connections(connection):
        try:
            for store in stores_of(name):
                _read_store(found, store, queues, progress)
            _read_records(found, name, queues, progress)
        except StoreUnavailable as error:
            found.outages[name] = str(error)
    if not (connection or queues):
        try:
            _find_stranded(found)
        except StoreUnavailable as error:
            found.outages.setdefault("database", str(error))
    return found


def _read_store(found: Audit, store: Driver, queues: Sequence[str], progress: Progress) -> None:
    for queue in queues or store.queues():
        checked_before = found.checked
        for body in store.peek(queue):
            found.check(f"{store.name}/{queue}", body)
            progress(1)
        if not store.abilities.shows_messages:
            found.unseen += Counter({store.name: store.stats(queue).waiting - (found.checked - checked_before)})
    for risk in unaccepted(store.risks()):
        found.risks.setdefault(risk, store.name)


def _read_records(found: Audit, connection: str, queues: Sequence[str], progress: Progress) -> None:
    """Later links, callbacks, suspended workflows and jobs that a limit holds are in no queue."""
    waiting = JobRecord.objects.filter(
        connection=connection, state__in=(JobRecord.State.PENDING, JobRecord.State.BLOCKED)
    )
    waiting = exclude_unreachable(waiting)
    with translate_errors():
        for ids in pages_of_keys(waiting.filter(queue__in=queues) if queues else waiting, 100):
            for queue, body in waiting.filter(id__in=ids).values_list("queue", "envelope"):
                found.check(f"{connection}/{queue}", body)
            progress(len(ids))


def _why_unloadable(body: str) -> str | None:
    try:
        stored = envelope.loads(body)
        arguments = stored_arguments(stored)
        definition = loading.definition_of(stored)
        definition.require_fit(arguments)
        values = codec.decode_named(arguments, rows=False)
        if "loader" in stored and hasattr(definition.target, "require_fit"):
            definition.target.require_fit(**values)
        require_carriers(stored.get("context", {}))
        if "options" in stored:
            parse_options(codec.decode_named(stored["options"], rows=False, code=True), stored["job"])
        if "workflow" in stored.get("features", {}):
            require_loadable(stored["features"]["workflow"].get("undoes", stored["id"]))
    except JobsError as error:
        return str(error)
    except Exception as error:  # The project's code raised it. Omit its message, which may quote an argument.
        return f"Loading its arguments raised {type(error).__name__}. Check that their types can be imported."
    return None


def _find_stranded(found: Audit) -> None:
    known = list(get_settings().connections)
    live = exclude_unreachable(JobRecord.objects.filter(state__lt=JobRecord.State.SUCCEEDED))
    with translate_errors():
        # Only the record of a job on a removed broker can be seen. That record may block a schedule or a limit.
        counts = Counter(
            dict(live.exclude(connection__in=["", *known]).values_list("connection").annotate(Count("id")))
        )
        for name in set(distinct_values(QueuedJob.objects.all(), "connection")) - set(known):
            if rows := QueuedJob.objects.filter(connection=name).exclude(state=QueuedJob.State.SENDING).count():
                counts[name] = max(counts[name], rows)
    for name, count in sorted(counts.items()):
        found.checked += count
        found.add(Problem(name, "(any)", _GONE), count)
