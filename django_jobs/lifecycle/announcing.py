"""Sends the signals about a job that no worker has: job_dispatched, and job_discarded after a cancel."""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import MappingProxyType

from django_jobs import signals
from django_jobs.core import envelope, loading, provided
from django_jobs.core.attempt import Attempt, running
from django_jobs.core.context import CleanContexts, carrying_context, restore_context
from django_jobs.core.definition import BoundJob
from django_jobs.core.environment import Environment
from django_jobs.db.transactions import after_commits, open_transactions
from django_jobs.dispatching.route import Route
from django_jobs.exceptions import JobsError

logger = logging.getLogger("django_jobs.job")

# A supervisor's thread sets this, because it must not wait for a receiver.
run_receivers: ContextVar[Callable[[Callable[[], None]], object]] = ContextVar(
    "django_jobs.run_receivers", default=lambda send: send()
)


@carrying_context(True)  # A job that a receiver dispatches carries the receiver's context.
def announce_dispatched(job: BoundJob, job_id: str, route: Route) -> None:
    signals.job_dispatched.send_robust(
        job.definition.sender,
        job=job,
        ticket=provided.ticket(job_id),
        connection=route.connection,
        queue=route.queue,
        options=MappingProxyType(route.options),
    )


def announce_discarded_on_commit(connection: str, queue: str, body: str, reason: str) -> None:
    send = partial(run_receivers.get(), partial(_announce_discarded, connection, queue, body, reason))
    if transactions := open_transactions():
        after_commits(transactions, send)
    else:
        send()


def _announce_discarded(connection: str, queue: str, body: str, reason: str) -> None:
    """Send the signal with the job's language, time zone and context, as a worker would."""

    def send() -> None:
        running.set(attempt)
        with restore_context(stored.get("context", {})):
            signals.job_discarded.send_robust(sender, attempt=attempt, reason=reason)

    try:
        stored, sender = envelope.loads(body), None
        attempt = Attempt(stored, connection, queue, Environment())
        with suppress(JobsError):
            sender = loading.definition_of(stored).sender
        CleanContexts().with_locale(*stored["locale"]).run(send)
    except Exception:
        logger.exception("Could not send job_discarded for the job %s.", envelope.identify(body)[0])
