"""Runs one message with Celery's tracer, and turns what the tracer reports into the job's outcome."""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace
from typing import Any

from celery import signals, states
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import MaxRetriesExceededError, TimeLimitExceeded, WorkerLostError
from celery.utils.nodenames import default_nodename
from celery.utils.time import maybe_make_aware
from celery.worker.request import Request
from django.conf import settings
from django.utils import timezone, translation
from kombu.exceptions import ContentDisallowed, DecodeError
from kombu.serialization import prepare_accept_content

from django_jobs import BoundJob, JobTimeout, Release, Skip, current_job
from django_jobs.contrib.celery.interrupting import Interruptible, Terminated
from django_jobs.contrib.celery.messages import TASK_ID, Message
from django_jobs.contrib.celery.project import get_app
from django_jobs.contrib.celery.revoking import is_revoked
from django_jobs.exceptions import JobCrashed, RecordedError

logger = logging.getLogger("django_jobs.job")

_TRACED = "_django_jobs_traced"  # An attribute of an error that the tracer has reported. It is True for `throws`.

current_run: ContextVar["TaskRun | None"] = ContextVar("current_run", default=None)


@cache
def accepted_content() -> set[str] | None:
    return prepare_accept_content(get_app().conf.accept_content)  # type: ignore[no-any-return]


@cache
def prepare() -> str:
    """Set this process up to run tasks, and return its node name."""
    hostname: str = default_nodename(None)
    trace.setup_worker_optimizations(get_app(), hostname)
    # Celery logs no error for the exceptions in a task's `throws`.
    logger.addFilter(lambda record: not (record.exc_info and getattr(record.exc_info[1], _TRACED, False)))
    signals.task_failure.connect(_hide_arguments)
    return hostname


def _hide_arguments(exception: BaseException, **kwargs: Any) -> None:
    """Celery ends this error's message with the task's arguments, which would reach the logs and the admin."""
    if isinstance(exception, MaxRetriesExceededError):
        exception.args = (str(exception).partition(" args:")[0],)


def parse_time(text: str) -> datetime:
    return maybe_make_aware(datetime.fromisoformat(text), get_app().timezone)  # type: ignore[no-any-return]


def unless_revoked(job: BoundJob, call_next: Callable[[], Any]) -> Any:
    """This is middleware so that the task has not started yet, and can wait if the database is down."""
    if is_revoked(job.arguments[TASK_ID], current_job().envelope["due"] / 1000):
        raise TaskRun(job).revoked("revoked")
    return call_next()


class TaskRun:
    def __init__(self, job: BoundJob) -> None:
        self.task: Any = job.definition.sender
        self.envelope = current_job().envelope
        self.message = message = Message(job.arguments)
        message.delivery_info["priority"] = message.properties["priority"]
        message.delivery_info["redelivered"] = "errors" in self.envelope or "releases" in self.envelope
        self.request: dict[str, Any] = message.headers | {
            "properties": message.properties,
            "reply_to": message.properties.get("reply_to"),
            "correlation_id": message.properties.get("correlation_id"),
            "delivery_info": message.delivery_info,
            "hostname": prepare(),
            "is_eager": False,
        }
        self.afterwards: list[Callable[[], None]] = []  # These are called when the task has left its atomic blocks.

    def is_continued_by(self, headers: dict[str, Any]) -> bool:
        """Return whether a message is this task's retry, or a part of its replacement."""
        own, other = (each.get("replaced_task_nesting") or 0 for each in (self.request, headers))
        return bool(headers["id"] == self.request["id"] or other > own)

    def run(self) -> None:
        task, request = self.task, self.request
        # A task that has run before is being retried by hand, or after a crash. It did start in time.
        if request["expires"] and "errors" not in self.envelope and parse_time(request["expires"]) < datetime.now(UTC):
            raise self.revoked("expired")
        if "errors" in self.envelope and "crashes" not in self.envelope:
            request["retries"] = 0  # A failed job that is retried by hand gets fresh tries.
        args, kwargs, linked = self._decode()
        if self.envelope["locale"] != [settings.LANGUAGE_CODE, settings.TIME_ZONE]:
            translation.deactivate()  # Celery does not pass the caller's language and time zone on.
            timezone.deactivate()
        if signals.task_received.receivers:
            message = SimpleNamespace(**vars(self.message), body=(args, kwargs, linked))
            received = Request(message, app=task.app, task=task, hostname=request["hostname"], decoded=True)
            signals.task_received.send(sender=None, request=received)
        current_run.set(self)
        try:
            with Interruptible(request["id"], request["timelimit"][1] or task.soft_time_limit):
                traced = trace.trace_task(
                    task, request["id"], args, kwargs, request, app=task.app, hostname=request["hostname"]
                )
        except Terminated:
            raise self.revoked("terminated") from None
        for send in self.afterwards:
            send()
        if traced.info:
            raise self._outcome(traced.info.state, traced.info.retval)

    def _decode(self) -> Any:
        args, kwargs, linked = body = self.message.decode(accepted_content())
        self.request.update(linked or {}, args=args, kwargs=kwargs)
        return body

    def _outcome(self, state: str, error: BaseException) -> BaseException:
        if state == states.RETRY:
            logger.warning("Task %s (%r) will run again, as a new job. %s", self.task.name, self.request["id"], error)
            return Skip("The task is retried, as a new job.")
        if state == states.IGNORED:
            return Skip("The task was ignored or replaced.")
        if state == states.REJECTED:
            return Release() if getattr(error, "requeue", False) and self.task.acks_late else error
        vars(error)[_TRACED] = isinstance(error, tuple(self.task.throws))
        return error

    def _context(self) -> Any:
        with suppress(ContentDisallowed, DecodeError):  # The task's state can be stored without its arguments.
            self._decode()
        return Context(self.request, called_directly=False)

    def _stores_errors(self) -> bool:
        is_ignored = self.task.ignore_result if self.request["ignore_result"] is None else self.request["ignore_result"]
        return not is_ignored or bool(self.task.store_errors_even_if_ignored)

    def revoked(self, reason: str) -> Skip:
        """Tell Celery that the task was revoked, and return the exception that ends its job."""
        context = self._context()
        self.task.backend.mark_as_revoked(context.id, reason, request=context, store_result=self._stores_errors())
        signals.task_revoked.send(
            self.task, request=context, terminated=reason == "terminated", signum=None, expired=reason == "expired"
        )
        return Skip(f"The task was {reason}.")

    def report_failure(self, error: BaseException) -> None:
        """Tell Celery of a failure that the tracer did not see. It stores the result and calls the errbacks."""
        if hasattr(error, _TRACED) or isinstance(error, RecordedError):
            return
        if isinstance(error, JobTimeout):
            error = TimeLimitExceeded(self.request["timelimit"][0] or self.task.time_limit)
        elif isinstance(error, JobCrashed) or not isinstance(error, Exception):
            error = WorkerLostError(str(error))
        context = self._context()
        self.task.request_stack.push(context)
        try:
            raise error
        except Exception:
            trace.TraceInfo(states.FAILURE, error).handle_failure(self.task, context, self._stores_errors())
        finally:
            self.task.request_stack.pop()
