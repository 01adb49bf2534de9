"""A view for Prometheus to scrape. It has no access control: mount it behind your own."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_jobs import parsing
from django_jobs.db.access import translate_errors
from django_jobs.exceptions import StoreUnavailable
from django_jobs.metrics import histogram
from django_jobs.metrics.tiers import TOTAL
from django_jobs.models import JobMetric, QueueMetric
from django_jobs.operations.status import ConnectionStatus, read_status
from django_jobs.worker.controls import live_workers

try:
    from prometheus_client import CollectorRegistry, Metric
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.exposition import choose_encoder
    from prometheus_client.registry import Collector
except ImportError as error:
    raise ImportError(f"This is django_jobs.prometheus, {parsing.needs_extra('prometheus', error)}") from error

_QUEUE_GAUGES = {
    "ready": ("ready_jobs", "Jobs that are due and wait for a worker."),
    "delayed": ("delayed_jobs", "Jobs that are not due yet."),
    "running": ("running_jobs", "Jobs that workers have claimed."),
    "held": ("held_jobs", "Jobs that wait for a concurrency or rate limit."),
    "suspended": ("suspended_workflows", "Workflows that sleep, or wait for an event or a child."),
    "gathered": ("gathered_items", "Items of bulk jobs that wait for a call."),
    "outbox": ("outbox_jobs", "Jobs in the database, on their way to the broker."),
    "failed": ("failed_jobs", "Failed jobs that are stored."),
    "paused": ("paused", "1 while the queue is paused."),
    "workers": ("workers", "Live workers that serve the queue."),
}
_OUTCOMES = ("succeeded", "retried", "failed", "expired")
_EDGES = [4.0**power for power in range(-4, 7)]  # From 4 ms to 68 minutes.


class JobsCollector(Collector):
    """Reads the stores at each scrape, so every process returns the same figures."""

    def describe(self) -> list[Metric]:
        return []  # Without this method, registering the collector would call collect().

    def collect(self) -> Iterator[Metric]:
        statuses = read_status()
        try:
            with translate_errors():
                stored = [_workers(statuses), *_queue_totals(), *_job_totals()]
        except StoreUnavailable:
            stored = []
        yield GaugeMetricFamily("django_jobs_database_up", "1 if JOBS['DATABASE'] answers.", bool(stored))
        up = GaugeMetricFamily("django_jobs_up", "1 if the connection can be read.", labels=["connection"])
        for status in statuses:
            up.add_metric([status.name], status.up)
        yield up
        if stored:  # While the database is down, the counts that come from it would be false zeros.
            yield from (*_depths(statuses), *stored)


@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    registry = CollectorRegistry()
    registry.register(JobsCollector())
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(registry), content_type=content_type)


# Under ATOMIC_REQUESTS, a database that is down would fail the request before the view could say so.
for _alias in connections:
    transaction.non_atomic_requests(_alias)(metrics)


def _depths(statuses: list[ConnectionStatus]) -> Iterator[Metric]:
    labels = ["connection", "queue"]
    wait = GaugeMetricFamily("django_jobs_queue_oldest_wait_seconds", "Wait of the oldest due job.", labels=labels)
    held_wait = GaugeMetricFamily(
        "django_jobs_queue_held_wait_seconds", "Longest wait for a concurrency limit.", labels=labels
    )
    gauges = {
        field: GaugeMetricFamily(f"django_jobs_queue_{name}", meaning, labels=labels)
        for field, (name, meaning) in _QUEUE_GAUGES.items()
    }
    for status in statuses:
        for queue in status.queues:
            for field, gauge in gauges.items():
                if (value := getattr(queue, field)) is not None:
                    gauge.add_metric([status.name, queue.name], value)
            if queue.oldest_wait is not None or queue.ready == 0:  # Otherwise the store cannot tell.
                wait.add_metric([status.name, queue.name], queue.oldest_wait or 0)
            held_wait.add_metric([status.name, queue.name], queue.held_wait or 0)
    yield from (wait, held_wait, *gauges.values())


def _workers(statuses: list[ConnectionStatus]) -> Metric:
    workers = GaugeMetricFamily("django_jobs_workers", "Live workers.", labels=["connection"])
    counts = Counter(worker.connection for worker in live_workers())
    for status in statuses:
        workers.add_metric([status.name], counts[status.name])
    return workers


def _queue_totals() -> Iterator[Metric]:
    labels = ["connection", "queue"]
    runs = CounterMetricFamily("django_jobs_queue_runs", "Runs, by outcome.", labels=[*labels, "outcome"])
    waited = CounterMetricFamily("django_jobs_queue_wait_seconds", "How long those runs had waited.", labels=labels)
    for row in QueueMetric.objects.filter(seconds=TOTAL.seconds):
        _add_outcomes(runs, [row.connection, row.queue], row)
        waited.add_metric([row.connection, row.queue], row.wait_sum)
    yield from (runs, waited)


def _job_totals() -> Iterator[Metric]:
    # The label is not called "job", because Prometheus reserves that name for the scrape target.
    runs = CounterMetricFamily("django_jobs_job_runs", "Runs, by outcome.", labels=["name", "outcome"])
    times = HistogramMetricFamily("django_jobs_job_run_seconds", "How long runs took.", labels=["name"])
    for row in JobMetric.objects.filter(seconds=TOTAL.seconds):
        _add_outcomes(runs, [row.name], row)
        buckets = zip(
            map(str, _EDGES), histogram.counts_up_to(histogram.from_bytes(row.histogram), _EDGES), strict=True
        )
        times.add_metric([row.name], [*buckets, ("+Inf", row.succeeded + row.retried + row.failed)], row.run_sum)
    yield from (runs, times)


def _add_outcomes(runs: CounterMetricFamily, labels: list[str], row: Any) -> None:
    for outcome in _OUTCOMES:
        runs.add_metric([*labels, outcome], getattr(row, outcome))
