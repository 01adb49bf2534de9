"""Runs the fake's jobs with the same code that a worker uses."""

from collections.abc import Callable
from typing import Any

from django_jobs.core import envelope
from django_jobs.core.attempt import current_job
from django_jobs.exceptions import JobInterrupted
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.features import next_sweep, sweep_features
from django_jobs.lifecycle.outcome import Ending
from django_jobs.testing.autocommit import FakeEnvironment
from django_jobs.testing.memory_queue import MemoryQueue, QueuedMessage


class Drain:
    """One call of drain() or travel(). The first run of a job in `known` does not count towards `max_runs`."""

    def __init__(self, store: MemoryQueue, known: set[str], max_runs: int, repeated: set[str] | None) -> None:
        self.environment = FakeEnvironment()
        self.environment.replays_steps = repeated is not None
        self.runs = 0
        self._store, self._known, self._repeated = store, known, repeated
        self._max_runs = self._runs_left = max_runs
        self._runners: dict[str, Runner] = {}

    def allow(self, job_ids: set[str]) -> None:
        self._known |= job_ids

    def next_due(self) -> int | None:
        """Return the time at which the next delayed job or sleeping workflow is due."""
        times = self._store.next_due(), next_sweep() if self.environment.stores_failures else None
        return min((time for time in times if time is not None), default=None)

    def run_due(self) -> None:
        __tracebackhide__ = True
        with self.environment.as_if_autocommit():
            while waiting := self._store.take() or self._after_maintenance():
                self._count_run(waiting)
                self._run(waiting)

    def _after_maintenance(self) -> QueuedMessage | None:
        while self.environment.stores_failures and sweep_features():
            pass
        return self._store.take()

    def _count_run(self, waiting: QueuedMessage) -> None:
        __tracebackhide__ = True
        self._runs_left -= waiting.id not in self._known
        self._known.discard(waiting.id)
        if self._runs_left < 0:
            self._store.add(waiting.connection, waiting.message._replace(delay=0), in_front=True)
            raise AssertionError(
                f"The queue is still busy after {self._max_runs} reruns and follow-up jobs. The next is "
                f"{envelope.identify(waiting.message.body)[1]}. A job may be releasing, retrying or dispatching "
                "for ever. If this much work is intended, pass a higher max_runs=."
            )

    def _run(self, waiting: QueuedMessage) -> None:
        _, connection, message = waiting
        if connection not in self._runners:
            flags = {} if self._repeated is None else {"middleware": (self._lose_first_outcome,)}
            self._runners[connection] = Runner(connection, self.environment, flags)
        outcome = self._runners[connection].run(message.queue, message.body)
        self.runs += 1
        if not outcome.is_final:
            again = message._replace(body=outcome.body or message.body, delay=outcome.delay)
            self._store.add(connection, again, in_front=outcome.body is None)
        elif outcome.ending is Ending.SUCCEEDED and self._is_first_success(waiting.id):
            self._store.add(connection, message._replace(delay=0), in_front=True)

    def _lose_first_outcome(self, job: Any, call_next: Callable[[], Any]) -> Any:
        """Simulate a worker that dies between the handler and the outcome. An atomic job commits both together."""
        result, attempt = call_next(), current_job()
        has_record = "features" in attempt.envelope
        if has_record and not attempt.header("atomic") and self._is_first_success(attempt.id):
            raise JobInterrupted("The test delivers each job twice.")
        return result

    def _is_first_success(self, job_id: str) -> bool:
        if self._repeated is None or job_id in self._repeated:
            return False
        self._repeated.add(job_id)
        self._known.add(job_id)
        return True
