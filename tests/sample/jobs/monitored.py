"""Sets up, in a worker, whichever monitoring its environment names."""

import json
import logging
import os
import time

from django_jobs import Release, current_job, job, signals
from tests.sample.jobs.basic import mark
from tests.support.journal import record


@job(backoff=0, tries=2)
def sign_in(password):
    if current_job().attempt == 1:
        raise ValueError(f"{password} is wrong")
    mark.dispatch("signed in")


@job
def bide():
    raise Release(3600)


@job(unique=True)
def only_once():
    pass


@job(max_crashes=0)
def die_after(seconds):
    time.sleep(seconds)
    os._exit(1)


@job(track=True)
def echo(value):
    return value


@job(tries=2, backoff=0)
def refuse(value):
    raise ValueError("Refused.")


@job(tries=1)
async def refuse_async(value):
    raise ValueError("Refused.")


@job(tries=1)
def leave_traces(user):
    import sentry_sdk

    if user:
        sentry_sdk.set_user({"id": user})
    sentry_sdk.add_breadcrumb(message=f"by {user}")
    raise ValueError(user)


def export_spans():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class ToJournal(SpanExporter):
        def export(self, spans):
            for span in spans:
                record("span", span=json.loads(span.to_json()))
            return SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ToJournal(), schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)


def report_to_sentry():
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport

    class SentOnlyWhenFlushed(Transport):
        events = []

        def capture_envelope(self, envelope):
            self.events += filter(None, [envelope.get_event()])

        def flush(self, timeout, callback=None):
            while self.events:
                record("sentry", report=self.events.pop(0))

    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        transport=SentOnlyWhenFlushed,
        auto_enabling_integrations=False,
        release="test",
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )


def note_long_wait(signal, sender, **details):
    record("long wait", **details)


match os.environ.get("TEST_MONITOR"):
    case "spans":
        export_spans()
    case "sentry":
        report_to_sentry()
    case "waits":
        signals.queue_wait_exceeded.connect(note_long_wait)
