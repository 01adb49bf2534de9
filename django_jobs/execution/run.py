"""Calls into a job's code: its context, its arguments, its middleware, its handler and its hooks."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.dispatch import Signal

from django_jobs import signals
from django_jobs.core.attempt import Attempt, running
from django_jobs.core.context import restore_context
from django_jobs.core.definition import Definition
from django_jobs.core.encryption import stored_arguments
from django_jobs.core.envelope import printable
from django_jobs.core.environment import Environment
from django_jobs.core.monitoring import sentry_support
from django_jobs.core.tracing import get_spans
from django_jobs.db.access import get_dialect
from django_jobs.exceptions import (
    Interruption,
    JobsError,
    MissingModel,
    Release,
    TransactionLeftOpen,
    UnknownJob,
    UnreadableEnvelope,
)
from django_jobs.execution.errors import type_name, without_message
from django_jobs.execution.policy import Policy, PreparedMiddleware

logger = logging.getLogger("django_jobs.job")

_LOAD_ERRORS = (MissingModel, UnknownJob, UnreadableEnvelope)


class Unloadable(Exception):
    """Wraps an error in loading this job, to tell it from the same error raised by the job's handler."""

    def __init__(self, error: JobsError) -> None:
        self.error = error


class Run:
    __slots__ = (
        "_clean",
        "_definition",
        "_sentry_scope",
        "around_handler",
        "attempt",
        "environment",
        "has_started",
        "on_result",
        "policy",
        "stored",
    )

    def __init__(
        self,
        environment: Environment,
        attempt: Attempt,
        clean: Context,
        definition: Definition | JobsError,
        policy: Policy,
    ) -> None:
        self.environment = environment
        self.attempt = attempt
        self.stored = attempt.envelope
        self.policy = policy
        self.has_started = False  # Whether its handler has been called.
        sentry = sentry_support()
        self._sentry_scope = sentry and sentry.JobScope(attempt, inline=environment.is_callers_thread)
        self._clean: Context = self._sentry_scope.added_to(clean) if self._sentry_scope else clean
        self._definition = definition  # This is an error if the worker cannot find the job's code.
        self.around_handler: Callable[[Callable[[], Any]], Any] | None = None
        # This is called inside the run, because encoding a result can need the job's language and CONTEXT.
        self.on_result: Callable[[Any], None] | None = None

    @property
    def is_known(self) -> bool:
        return not isinstance(self._definition, JobsError)

    def handle(self) -> Any:
        try:
            if "trace" in self.stored and (spans := get_spans()):
                handle = partial(self._as_job_code, self._handle)
                return self._clean.copy().run(spans.run, self.attempt, handle, _error_type)
            return self._clean.copy().run(self._as_job_code, self._handle)
        finally:
            if self.attempt.hooks:
                for hook in self.attempt.hooks.values():
                    self.afterwards("checkpoint or progress", hook.close)

    def _as_job_code(self, action: Callable[[], Any]) -> Any:
        environment = self.environment
        running.set(self.attempt)
        error: BaseException | None = None
        try:
            try:
                environment.arm(self.policy.timeout, self.policy.timeout_grace)
                result = self._in_its_context(action) if "context" in self.stored else action()
            finally:
                interruption = environment.disarm()
        except BaseException as raised:
            error = raised
            interruption = environment.disarm()  # The interruption may have landed inside the first call.
        left_open = environment.clean_up()
        # A job that swallows its interruption has still been cut short, unless it chose to be released.
        if interruption is not None and not isinstance(error, Release):
            if isinstance(error, Interruption):
                raise interruption.with_traceback(error.__traceback__)
            raise interruption from error
        if error is not None:
            raise error
        if left_open:
            raise TransactionLeftOpen("The job ended inside an atomic block, so its writes were rolled back.")
        return result

    def _in_its_context(self, action: Callable[[], Any]) -> Any:
        try:
            context = restore_context(self.stored["context"])
        except _LOAD_ERRORS as error:
            raise Unloadable(error) from None
        with context:
            return action()

    def _load(self) -> tuple[Definition, Any]:
        definition = self._definition
        if isinstance(definition, JobsError):
            raise Unloadable(definition)
        try:
            arguments = stored_arguments(self.stored)
            definition.require_fit(arguments)
            arguments = definition.decode(arguments)
        except _LOAD_ERRORS as error:
            raise Unloadable(error) from None
        return definition, definition.build(arguments)

    def _handle(self) -> Any:
        definition, job = self._load()
        if signals.job_started.receivers:
            signals.job_started.send_robust(definition.sender, attempt=self.attempt)
        try:
            result = self._through(self.policy.middleware, definition, job)
        except Exception as error:
            if self.attempt.must_raise is None or isinstance(error, Release):
                raise
        if self.attempt.must_raise:  # Middleware has caught this error, or the job has replaced it.
            raise self.attempt.must_raise
        if self.on_result:
            self.on_result(result)
        return result

    def _through(self, middleware: Sequence[PreparedMiddleware], definition: Definition, job: Any) -> Any:
        if not middleware:
            if self.around_handler or self.policy.is_atomic:
                around = self.around_handler or _in_a_transaction
                return around(partial(self._call, definition, job))
            return self._call(definition, job)
        first, is_async = middleware[0]

        def call_next(job: Any = job) -> Any:
            return self._through(middleware[1:], definition, job)

        if is_async:
            return self._awaited(first(job, sync_to_async(partial(self.environment.off_loop, call_next))))
        return first(job, call_next)

    def _call(self, definition: Definition, job: Any) -> Any:
        self.has_started = True
        if (result := definition.call(job)) is not None:
            result = self._awaited(result)
        if self.attempt.must_raise:
            raise self.attempt.must_raise
        return result

    def _awaited(self, result: Any) -> Any:
        """Await the result if it is a coroutine. This also covers an async handler behind a plain decorator."""
        return self.environment.run_async(partial(_await, result)) if inspect.iscoroutine(result) else result

    @property
    def has_failure_hook(self) -> bool:
        return isinstance(self._definition, Definition) and self._definition.failure_hook() is not None

    def call_failure_hooks(self, error: BaseException) -> None:
        if isinstance(self._definition, Definition) and (hook := self._definition.failure_hook()):
            self.afterwards("failure hook", lambda: self._awaited(hook(self._load()[1], error)))
        self.notify(signals.job_failed, error=error)

    def notify_discarded(self, reason: str) -> None:
        self.log(logging.INFO, f"was discarded. {reason}")
        self.notify(signals.job_discarded, reason=reason)

    def notify(self, signal: Signal, **details: Any) -> None:
        if signal.receivers:
            sent: list[object] = []

            def send() -> None:
                sent.append(signal)
                signal.send_robust(getattr(self._definition, "sender", None), attempt=self.attempt, **details)

            self.afterwards("signal receivers", send)
            if not sent:  # Its CONTEXT could not be restored.
                self._clean.copy().run(send)

    def afterwards(self, what: str, action: Callable[[], object]) -> None:
        """Run job code whose errors can no longer change the outcome."""
        try:
            self._clean.copy().run(self._as_job_code, action)
        except Unloadable as unloadable:
            self.log(logging.WARNING, f"could not be loaded for its {what}. {unloadable.error}")
        except BaseException as error:
            self.log(logging.ERROR, f"had an error in its {what}.", error)

    def fit_to_show(self, error: BaseException) -> BaseException:
        return without_message(error) if "sealed" in self.stored else error

    def log(self, level: int, event: str, error: BaseException | None = None) -> None:
        attempt = self.attempt
        extra = {"job_id": attempt.id, "job_name": attempt.name, "queue": attempt.queue, "attempt": attempt.attempt}
        who = printable(attempt.name), printable(attempt.id), attempt.attempt
        # Log handlers run in the job's Sentry scope, and can call current_job(). Queued mail relies on the latter.
        context = self._sentry_scope.added_to(copy_context()) if self._sentry_scope else copy_context()
        context.run(running.set, attempt)
        shown = error and self.fit_to_show(error)
        context.run(logger.log, level, "Job %s (%s, attempt %d) %s", *who, event, exc_info=shown, extra=extra)


def _error_type(error: BaseException) -> str:
    return type_name(error.error if isinstance(error, Unloadable) else error)


def _in_a_transaction(handler: Callable[[], Any]) -> Any:
    """Run an atomic job that has no record, because it came from dispatch_sync() or was queued as a plain job."""
    with get_dialect().transaction(urgent=True, savepoint=True):
        return handler()


async def _await(awaitable: Awaitable[Any]) -> Any:
    result = await awaitable
    return await result if inspect.iscoroutine(result) else result  # Middleware may return call_next() unawaited.
