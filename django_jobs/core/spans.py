"""OpenTelemetry spans for a job's dispatch and for each of its runs. They hold no argument and no error message."""

import time
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from django_jobs.core.attempt import Attempt
from django_jobs.core.envelope import compact_json
from django_jobs.exceptions import JobInterrupted, Release, Skip, Suspended

_tracer = trace.get_tracer("django_jobs")
# The project's own propagator is not used, because it would store baggage in the envelope.
_propagator = TraceContextTextMapPropagator()


def dispatched(job_id: str, name: str, connection: str, queue: str) -> str:
    """Record the span of a dispatch. Return the envelope's "trace" member, with its leading comma."""
    attributes = _attributes("create", job_id, name, connection, queue)
    span = _tracer.start_span(f"create {queue}", kind=SpanKind.PRODUCER, attributes=attributes)
    headers: dict[str, str] = {}
    _propagator.inject(headers, trace.set_span_in_context(span))
    span.end()
    return f',"trace":{compact_json(headers)}'


def run(attempt: Attempt, handle: Callable[[], Any], error_type: Callable[[BaseException], str]) -> Any:
    """Call `handle` inside the span of one run. `error_type` returns the name to record for an error."""
    return _inside(_start_run(attempt), handle, error_type)


def step(name: str, handle: Callable[[], Any], error_type: Callable[[BaseException], str]) -> Any:
    """Call `handle` inside the span of a workflow's step."""
    return _inside(_tracer.start_span(name), handle, error_type)


def _inside(span: Span, handle: Callable[[], Any], error_type: Callable[[BaseException], str]) -> Any:
    with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
        try:
            return handle()
        except (Release, Skip, JobInterrupted, Suspended):
            raise
        except BaseException as error:
            _mark_failed(span, error_type(error))
            raise


def killed(attempt: Attempt, error: BaseException, ran_for: float) -> None:
    """Record the span of a run whose process died before it could end the span."""
    span = _start_run(attempt, time.time_ns() - round(ran_for * 1e9))
    _mark_failed(span, type(error).__name__)
    span.end()


def _start_run(attempt: Attempt, start_time: int | None = None) -> Span:
    parent = _propagator.extract(attempt.envelope["trace"], Context())
    producer = trace.get_current_span(parent).get_span_context()
    attributes = _attributes("process", attempt.id, attempt.name, attempt.connection, attempt.queue)
    return _tracer.start_span(
        f"process {attempt.queue}",
        context=parent,
        kind=SpanKind.CONSUMER,
        attributes={**attributes, "django_jobs.attempt": attempt.attempt},
        links=[Link(producer)] if producer.is_valid else None,
        start_time=start_time,
    )


def _mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _attributes(operation: str, job_id: str, name: str, connection: str, queue: str) -> dict[str, str]:
    # OpenTelemetry's constants for messaging are not stable. It is renaming the first key, so both names are set.
    return {
        "messaging.system": "django_jobs",
        "messaging.system.name": "django_jobs",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.message.id": job_id,
        "django_jobs.job": name,
        "django_jobs.connection": connection,
    }
