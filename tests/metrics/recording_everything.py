"""Turns on all that Sentry and OpenTelemetry can record, and writes it to the journal. List it in JOBS["MODULES"]."""

import logging

import sentry_sdk
from opentelemetry import trace
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
from opentelemetry.instrumentation.redis import RedisInstrumentor
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from tests.support.journal import record


class SentryToJournal(Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            record("sentry", type=item.type, report=item.payload.json or item.get_bytes().decode())


class SpansToJournal(SpanProcessor):
    def on_end(self, span):
        record("span", span=span.to_json())


sentry_sdk.init(
    "http://key@127.0.0.1/1",
    transport=SentryToJournal,
    release="test",
    traces_sample_rate=1,
    integrations=[LoggingIntegration(level=logging.DEBUG, event_level=logging.ERROR)],
    data_collection={"database_query_data": True, "stack_frame_variables": True},
)
sentry_sdk.set_tag("region", "eu")

provider = TracerProvider()
provider.add_span_processor(SpansToJournal())
trace.set_tracer_provider(provider)
PsycopgInstrumentor().instrument(capture_parameters=True, skip_dep_check=True)
for instrumentor in (SQLite3Instrumentor, RedisInstrumentor, BotocoreInstrumentor):
    instrumentor().instrument(skip_dep_check=True)
