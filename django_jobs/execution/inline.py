"""Runs jobs in the caller's own thread."""

import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from django_jobs.core.context import capture_locale
from django_jobs.core.definition import Dispatchable, as_bound
from django_jobs.core.envelope import identify, loads
from django_jobs.core.environment import Environment
from django_jobs.core.options import Options, parse_options
from django_jobs.db.access import transact
from django_jobs.dispatching.route import new_id, route_for
from django_jobs.drivers.base import Outgoing
from django_jobs.drivers.null import NullDriver
from django_jobs.exceptions import DeadlinePassed, StoreUnavailable, UnreadableEnvelope
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import CANCELLED
from django_jobs.lifecycle.transitions import finish

MOST_RUNS = 100


class _InlineQueue(threading.local):
    waiting: "deque[tuple[SyncDriver, Outgoing]] | None" = None


_inline_queue = _InlineQueue()


def dispatch_sync(job: Dispatchable, /, **options: Unpack[Options]) -> Any:
    """Run a job once in the caller's thread, and return its result or raise its exception."""
    bound = as_bound(job).with_options(parse_options(options, "dispatch_sync()"))
    route = route_for(bound)
    message = route.serialize(bound, new_id(), capture_locale(), runs_here=True)
    return Runner(route.connection, Environment()).call(message.queue, message.body)


def _has_record(body: str) -> bool:
    try:
        return "features" in loads(body)
    except UnreadableEnvelope:
        return False


class SyncDriver(NullDriver):
    """Gives each job the outcome that a worker would, without waiting out its delays."""

    in_process = runs_inline = True

    def push(self, messages: Sequence[Outgoing]) -> None:
        # A job that another job dispatches runs after it, as on a worker. Nesting would overflow on a long chain.
        if _inline_queue.waiting is not None:
            _inline_queue.waiting.extend((self, message) for message in messages)
            return
        _inline_queue.waiting = waiting = deque((self, message) for message in messages)
        try:
            while waiting:
                driver, message = waiting[0]
                driver._run_to_the_end(Runner(driver.name, Environment()), message.queue, message.body)
                waiting.popleft()
        except KeyboardInterrupt:
            # Cancel the remaining jobs. No worker will run them, so their keys and batches would wait for ever.
            if ids := [identify(message.body)[0] for _, message in waiting if _has_record(message.body)]:
                waiting.clear()
                transact(partial(finish, [End(job_id, CANCELLED, "It was interrupted.") for job_id in ids]))
            raise
        finally:
            _inline_queue.waiting = None

    def _run_to_the_end(self, runner: Runner, queue: str, body: str) -> None:
        for _ in range(MOST_RUNS):
            outcome = runner.run(queue, body)
            if outcome.is_final:
                return
            body = outcome.body or body
        error = DeadlinePassed(f"The job was put back {MOST_RUNS} times, and the sync driver cannot wait.")
        if not runner.give_up(queue, body, error).is_final:
            raise StoreUnavailable("A job on the sync driver failed, and its failure could not be stored.")
