"""fake(), and the queue object that a test uses."""

import time
import unittest
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial
from math import ceil
from typing import Any, NamedTuple, TypeVar

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.test.utils import TestContextDecorator

from django_jobs import drivers, signals
from django_jobs.conf import forget_cached
from django_jobs.core import clock
from django_jobs.core.attempt import Attempt
from django_jobs.core.options import Duration, moment
from django_jobs.db.transactions import open_transactions
from django_jobs.dispatching.sending import is_in_event_loop
from django_jobs.exceptions import InvalidJob, InvalidOption
from django_jobs.features.flows.building import flow_built, member_built
from django_jobs.features.schedules.timing import as_datetime
from django_jobs.introspection import signature_of
from django_jobs.testing.draining import Drain
from django_jobs.testing.memory_queue import FakeDriver
from django_jobs.testing.recording import Recorder
from django_jobs.testing.schedules import dispatch_slot, slots_between

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
Expected = type[BaseException] | Sequence[type[BaseException]]

MAX_RUNS = 1000


class JobError(NamedTuple):
    id: str
    name: str
    error: BaseException
    is_final: bool


class FakeQueue(Recorder):
    def __init__(self, twice: bool = False) -> None:
        super().__init__()
        self.twice = twice
        self.errors: list[JobError] = []  # The errors of all runs, including those that were retried.
        self._unresolved: dict[str, JobError] = {}
        self._repeated: set[str] = set()
        self._began_at = self._store.now

    @property
    def now(self) -> datetime:
        return as_datetime(self._store.now)

    def drain(self, *, raises: Expected = (), wait: bool = False, max_runs: int = MAX_RUNS) -> int:
        """Run the due jobs and those that they dispatch, and return the number of runs. `wait` also skips delays.

        If a job fails, its exception is raised here. `raises` names the exceptions that some job must raise instead.
        """
        __tracebackhide__ = True
        with self._draining("drain", raises, max_runs) as drain:
            drain.run_due()
            while wait and (due := drain.next_due()) is not None:
                self._move_to(due)
                drain.run_due()
        return drain.runs

    def travel(
        self,
        by: Duration | datetime = 0,
        /,
        *,
        drain: bool = False,
        schedules: bool | Collection[str] = True,
        raises: Expected = (),
        max_runs: int = MAX_RUNS,
        **parts: float,
    ) -> None:
        """Move the clock by a duration, by timedelta's keywords or to a datetime, and dispatch the scheduled runs.

        With `drain`, each job runs when it falls due, as it would on a worker.
        """
        __tracebackhide__ = True
        end = self._destination(by, parts)
        with self._draining("travel", raises, max_runs) as running:

            def go_to(time: int) -> None:
                while drain:
                    running.run_due()
                    if (due := running.next_due()) is None or due > time:
                        break
                    self._move_to(due)
                self._move_to(time)

            # A schedule keeps its state in the database.
            for slot, plan in slots_between(self._store.now, end, running.environment.stores_failures and schedules):
                go_to(slot)
                before = len(self.dispatched)
                # Without `drain` no run ever finishes, so the overlap rule would skip all but the first.
                dispatch_slot(plan if drain else plan._replace(overlap=True), slot)
                running.allow({each.id for each in self.dispatched[before:]})
            go_to(end)

    async def adrain(self, *, raises: Expected = (), wait: bool = False, max_runs: int = MAX_RUNS) -> int:
        return await sync_to_async(self.drain)(raises=raises, wait=wait, max_runs=max_runs)

    async def atravel(self, by: Duration | datetime = 0, /, **keywords: Any) -> None:
        await sync_to_async(self.travel)(by, **keywords)

    def _destination(self, by: Duration | datetime, parts: dict[str, float]) -> int:
        try:
            when, more = moment(by), timedelta(**parts).total_seconds()
        except (ValueError, TypeError) as error:
            raise InvalidOption(
                f"travel() takes a duration, a datetime or keywords such as minutes=: {error}"
            ) from None
        start = ceil(when.timestamp() * 1000) if isinstance(when, datetime) else self._store.now + round(when * 1000)
        end = start + round(more * 1000)
        is_negative = isinstance(by, timedelta | float | int) and by < type(by)(0)  # type: ignore[operator]
        if is_negative or end < self._store.now:
            raise InvalidOption(f"travel() goes only forward, and the queue's time is {self.now}.")
        return end

    def _move_to(self, now: int) -> None:
        clock.store_time = self._store.now = now
        ahead = (now - self._began_at) / 1000
        # The process's clock keeps running, because the test's timezone.now() does.
        clock.time = lambda: time.time() + ahead

    @contextmanager
    def _draining(self, verb: str, raises: Expected, max_runs: int) -> Iterator[Drain]:
        __tracebackhide__ = True
        if is_in_event_loop():
            raise SynchronousOnlyOperation(f"In an async test, use `await queue.a{verb}()`.")
        if not (_active_queues and _active_queues[-1] is self):
            raise InvalidJob(f"{verb}() works only inside the queue's own `with fake()` block.")
        if open_transactions():
            raise InvalidJob(f"{verb}() cannot work inside a transaction, whose jobs do not exist until it commits.")
        raises = raises if isinstance(raises, type) else tuple(raises)
        first = len(self.errors)
        known = self._store.seen | {each.id for each in self.dispatched}
        yield Drain(self._store, known, max_runs, self._repeated if self.twice else None)
        errors = self.errors[first:]
        expected = [each for each in errors if isinstance(each.error, raises)]
        for each in expected:
            if self._unresolved.get(each.id) is each:
                del self._unresolved[each.id]
        if failures := [each for each in errors if each.is_final and not isinstance(each.error, raises)]:
            failed = failures[0]
            failed.error.add_note(f"The job {failed.name} failed with this. To expect it, pass raises= to {verb}().")
            for other in failures[1:10]:
                failed.error.add_note(f"The job {other.name} failed too, with {other.error!r}.")
            raise failed.error
        if raises and not expected:
            seen = ", ".join(f"{each.name} raised {each.error!r}" for each in errors[:10]) or "No job raised anything"
            raise AssertionError(f"Expected a job to raise {raises!r}. {seen}.")

    def _job_raised(self, attempt: Attempt, error: BaseException, signal: object, **_: Any) -> None:
        self.errors.append(JobError(attempt.id, attempt.name, error, signal is signals.job_failed))
        self._unresolved[attempt.id] = self.errors[-1]
        if signal is signals.job_failed:
            self._job_ended(attempt)

    def _job_ended(self, attempt: Attempt, **_: Any) -> None:
        self._unresolved.pop(attempt.id, None)

    def _install(self, stack: ExitStack) -> None:
        receivers: list[tuple[Any, Callable[..., None]]] = [
            (signals.job_dispatched, self._job_dispatched),
            (flow_built, self._flow_built),
            (member_built, self._member_built),
            (signals.job_retrying, self._job_raised),
            (signals.job_failed, self._job_raised),
            (signals.job_succeeded, self._job_ended),
            (signals.job_discarded, self._job_ended),
        ]
        for signal, method in receivers:
            receiver = partial(self._if_innermost, method)
            signal.connect(receiver, weak=False)
            stack.callback(signal.disconnect, receiver)
        stack.callback(forget_cached)
        stack.callback(vars(clock).update, time=clock.time, store_time=clock.store_time)
        drivers.stand_ins.append(partial(FakeDriver, self._store))
        stack.callback(drivers.stand_ins.pop)
        _active_queues.append(self)
        stack.callback(_active_queues.pop)
        self._move_to(self._store.now)
        forget_cached()

    def _if_innermost(self, method: Callable[..., None], **details: Any) -> None:
        if _active_queues[-1] is self:
            method(**details)


_active_queues: list[FakeQueue] = []


class fake(TestContextDecorator):
    """Catch every dispatch. A decorated function may take a `queue` parameter, and a TestCase gets `self.queue`."""

    def __init__(self, *, twice: bool = False) -> None:
        super().__init__(attr_name="queue")
        self._twice = twice

    def enable(self) -> FakeQueue:
        self._queue, self._stack = FakeQueue(self._twice), ExitStack()
        self._queue._install(self._stack)
        return self._queue

    def disable(self, propagating: BaseException | None = None) -> None:
        __tracebackhide__ = True
        self._stack.close()
        for each in self._queue._unresolved.values():
            problem = f"The job {each.name} raised {each.error!r}, and was still waiting to run again."
            if propagating is None:
                raise AssertionError(
                    f"{problem} Run its retries with drain(wait=True), or expect the error with drain(raises=...)."
                ) from each.error
            propagating.add_note(problem)

    def __enter__(self) -> FakeQueue:  # type: ignore[override]
        return self.enable()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self.disable(error)

    def decorate_class(self, cls: Any) -> Any:
        """Wrap run() and not setUp(), because a subclass may replace setUp() without calling super()."""
        if not issubclass(cls, unittest.TestCase):
            return super().decorate_class(cls)
        run = cls.run

        def run_with_queue(test: Any, result: Any = None) -> Any:
            test.queue = self.enable()
            test.addCleanup(self.disable)
            with self._stack:  # A skipped test runs no clean-ups.
                return run(test, result)

        cls.run = run_with_queue
        return cls

    def decorate_callable(self, function: Decorated) -> Decorated:
        signature = signature_of(function)
        own = fake(twice=self._twice)
        own.kwarg_name = "queue" if "queue" in signature.parameters else None
        decorated: Any = TestContextDecorator.decorate_callable(own, function)
        # Hide `queue` from pytest, which would look for a fixture of that name.
        others = [parameter for name, parameter in signature.parameters.items() if name != "queue"]
        decorated.__signature__ = signature.replace(parameters=others)
        return decorated  # type: ignore[no-any-return]
