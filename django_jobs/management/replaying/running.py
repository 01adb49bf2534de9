"""Runs an exported job once in this thread. It has no timeout, no retry, no limit and no failure hook."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction

from django_jobs import signals
from django_jobs.conf import get_settings
from django_jobs.core import codec, envelope
from django_jobs.core.definition import BoundJob
from django_jobs.core.encryption import stored_arguments
from django_jobs.core.envelope import Envelope
from django_jobs.db.access import transact
from django_jobs.db.transactions import open_transactions
from django_jobs.exceptions import JobsError, MissingModel, TransactionBroken, UnknownJob
from django_jobs.execution.run import Run, Unloadable
from django_jobs.execution.runner import Runner
from django_jobs.management.replaying import scratch
from django_jobs.management.replaying.rollback import rolled_back
from django_jobs.operations.arguments import readable
from django_jobs.operations.exports import Export
from django_jobs.testing.autocommit import FakeEnvironment
from django_jobs.testing.dispatches import Dispatched, DispatchedFlow
from django_jobs.testing.faking import FakeQueue, fake


@dataclass
class Replayed:
    result: Any = None
    error: BaseException | None = None
    dispatches: list[str] = field(default_factory=list)  # Lines of text.


class _ReplayEnvironment(FakeEnvironment):
    def __init__(self, database: str) -> None:
        super().__init__()
        self._database = database

    @contextmanager
    def around_atomic(self) -> Iterator[None]:
        with transaction.atomic(self._database):
            yield
            if transaction.get_rollback(self._database):
                raise TransactionBroken("The job's transaction was marked for rollback, so its writes are undone.")

    def clean_up(self) -> bool:
        return bool(open_transactions()) or super().clean_up()


class _ReplayRunner(Runner):
    def prepare(self, export: Export) -> Run:
        stored = export.stored.copy()
        stored.pop("trace", None)  # The replay's spans must not join the real job's trace.
        run = self._prepare(export.queue, envelope.dumps(stored))
        if run.policy.is_atomic:
            run.around_handler = self._atomically
        return run

    def _atomically(self, handler: Callable[[], Any]) -> Any:
        with self.environment.around_atomic():
            return handler()


@contextmanager
def replay(export: Export, *, rollback: bool) -> Iterator[Replayed]:
    """Run the job. In the block, a debugger still sees the job's writes, and its own dispatches are caught too."""
    real = get_settings()
    connection = export.connection if export.connection in real.connections else real.default
    with ExitStack() as stack:
        stack.enter_context(scratch.scratch_database())
        scratch.load(export, connection)
        uncommitted = stack.enter_context(rolled_back()) if rollback else []
        queue = stack.enter_context(fake())
        listing = stack.enter_context(_listing(queue))
        environment = _ReplayEnvironment(real.database)
        stack.enter_context(environment.as_if_autocommit())
        run, replayed = _ReplayRunner(connection, environment).prepare(export), Replayed()
        try:
            replayed.result = run.handle()
            for each in uncommitted:
                if each.features.can_defer_constraint_checks:
                    each.check_constraints()  # A commit would have checked them.
            for hook in (run.attempt.hooks or {}).values():
                transact(hook.commit)  # This announces the links that the job has added to its chain.
        except Unloadable as unloadable:
            raise _explained(unloadable.error, export) from None
        except BaseException as error:  # This includes Ctrl-C, whose traceback shows where a job hangs.
            replayed.error = error
        replayed.dispatches = listing()
        yield replayed


@contextmanager
def _listing(queue: FakeQueue) -> Iterator[Callable[[], list[str]]]:
    """Yield a function that lists the dispatches that have committed, with their arguments masked as in the admin."""
    arguments: dict[str, str] = {}

    def note_arguments(job: BoundJob, ticket: Any, options: Any, **_: Any) -> None:
        named = readable(json.loads(job.definition.encode(job.arguments, job.name)), job.name)
        shown = ", ".join(f"{name}={value}" for name, value in named if not name.startswith("$"))
        arguments[ticket.id] = "encrypted" if options["encrypt"] else shown

    def lines(record: Dispatched | DispatchedFlow, indent: str = "", role: str = "") -> Iterator[str]:
        listed.add(record.id)
        if isinstance(record, Dispatched):
            delay = f", in {record.delay:g} s" if record.delay else ""
            call = f"{record.name}({arguments.get(record.id, '')})"
            yield f"{indent}{role}{call} on {record.connection}/{record.queue}{delay}"
            return
        yield f"{indent}{role}{'chain' if record.sequential else 'batch'} {record.name}".rstrip()
        for member in record.members:
            yield from lines(member, f"{indent}  ")
        for name, callback in record.callbacks.items():
            yield from lines(callback, f"{indent}  ", f"{name}: ")

    def all_lines() -> list[str]:
        records: list[Dispatched | DispatchedFlow] = [*queue.flows, *queue.dispatched]
        return [line for record in records if record.id not in listed for line in lines(record)]

    listed: set[str] = set()
    signals.job_dispatched.connect(note_arguments)
    try:
        yield all_lines
    finally:
        signals.job_dispatched.disconnect(note_arguments)


def _explained(error: JobsError, export: Export) -> JobsError:
    """Say why the job could not be loaded here. The worker's advice about keys does not fit another machine."""
    stored = export.stored
    if isinstance(error, MissingModel) and (missing := next(_missing_rows(stored), None)):
        label, key = missing
        return JobsError(
            f"The job did not run, because this database has no {label} with the primary key {key}. If the job's own "
            f"database has it, copy it with `dumpdata {label} --pks {key}` there and `loaddata` here."
        )
    if isinstance(error, UnknownJob) and "encrypted with" in str(error):
        return JobsError(
            "The job did not run, because it is encrypted with another SECRET_KEY. "
            "Export it with `queue_export ID --decrypt`."
        )
    if isinstance(error, UnknownJob) and "not signed with" in str(error) and export.is_authentic:
        return JobsError(
            "The job did not run, because it refers to code, and another SECRET_KEY signed that reference. "
            "If you made this export yourself, add --trust. A trusted file can run any code."
        )
    return JobsError(f"The job did not run. {error}")


def _missing_rows(stored: Envelope) -> Iterator[tuple[str, Any]]:
    values: list[Any] = [stored_arguments(stored), stored.get("context", {})]
    while values:
        match value := values.pop():
            case {"$": ["model", label, key, _]}:
                try:
                    codec.decode_named({"row": value})
                except MissingModel:
                    yield label, codec.decode_named({"key": key})["key"]
            case dict():
                values += value.values()
            case list():
                values += value
