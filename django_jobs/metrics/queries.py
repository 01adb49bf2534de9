"""Reads the metrics. Each function makes one query."""

from collections import defaultdict
from typing import Any, NamedTuple

from django.db.models import Max, Min, Sum

from django_jobs import parsing
from django_jobs.core.envelope import timestamp
from django_jobs.db.access import translate_errors
from django_jobs.metrics import histogram
from django_jobs.metrics.tiers import JOB_TIERS, LATELY, QUEUE_TIERS, Tier
from django_jobs.models import JobMetric, QueueMetric


class Point(NamedTuple):
    at: int  # When the bucket starts, in milliseconds since the epoch.
    seconds: int
    succeeded: int = 0
    retried: int = 0
    failed: int = 0
    wait_mean: float | None = None
    wait_max: float | None = None


class JobSummary(NamedTuple):
    name: str
    runs: int
    failed: int  # For good.
    failure_rate: float  # The share of runs that raised, retried or not.
    median: float
    p95: float


def series(span: str, connection: str | None = None, queue: str | None = None) -> list[Point]:
    """Evenly spaced, oldest first. The last bucket is still filling."""
    tier = _tier(span, QUEUE_TIERS)
    last, width = tier.start(timestamp()), tier.seconds * 1000
    starts = range(last - tier.kept_for * 1000 + width, last + 1, width)
    only = {key: value for key, value in (("connection", connection), ("queue", queue)) if value is not None}
    rows = QueueMetric.objects.filter(seconds=tier.seconds, at__gte=starts[0], **only).values_list("at")
    sums: list[Any] = [Sum(column) for column in ("succeeded", "retried", "failed", "waits", "wait_sum")]
    points = {}
    with translate_errors():
        for at, succeeded, retried, failed, waits, wait_sum, wait_max in rows.annotate(*sums, Max("wait_max")):
            mean, longest = (wait_sum / waits, wait_max) if waits else (None, None)
            points[at] = Point(at, tier.seconds, succeeded, retried, failed, mean, longest)
    return [points.get(at) or Point(at, tier.seconds) for at in starts]


def by_job(span: str) -> list[JobSummary]:
    """The busiest first. It reaches back to the start of a bucket, so up to a twelfth further than the span."""
    tier = _tier(span, JOB_TIERS)
    rows = JobMetric.objects.filter(seconds=tier.seconds, at__gte=tier.start(timestamp(-tier.kept_for)))
    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    with translate_errors():
        for name, succeeded, retried, failed, times in rows.values_list(
            "name", "succeeded", "retried", "failed", "histogram"
        ):
            total = totals[name]
            total[0] += succeeded + retried + failed
            total[1] += retried
            total[2] += failed
            total[3] += histogram.unpack(times)
    summaries = [
        JobSummary(name, runs, failed, (retried + failed) / runs, *histogram.quantiles(merged, 0.5, 0.95))
        for name, (runs, retried, failed, merged) in totals.items()
    ]
    return sorted(summaries, key=lambda summary: (-summary.runs, summary.name))


def rates() -> dict[tuple[str, str], float]:
    """Jobs that succeeded or failed for good, a second, over the last minute or since they began to."""
    now = timestamp()
    rows = QueueMetric.objects.filter(seconds=LATELY.seconds, at__gte=now - LATELY.kept_for * 1000)
    grouped = rows.values_list("connection", "queue").annotate(Sum("succeeded"), Sum("failed"), Min("at"))
    with translate_errors():
        return {
            (connection, queue): (succeeded + failed) / max(LATELY.seconds, (now - since) / 1000)
            for connection, queue, succeeded, failed, since in grouped
            if succeeded or failed
        }


def _tier(span: str, tiers: dict[str, Tier]) -> Tier:
    if span not in tiers:
        raise ValueError(f"There is no span {span!r}. {parsing.suggestion(span, tiers)}")
    return tiers[span]
