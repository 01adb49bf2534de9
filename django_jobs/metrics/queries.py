"""Reads the metrics. Each function makes one query."""

from collections import defaultdict
from typing import Any, NamedTuple

from django.db.models import Max, Sum

from django_jobs import parsing
from django_jobs.core.envelope import timestamp
from django_jobs.db.access import translate_errors
from django_jobs.metrics import histogram
from django_jobs.metrics.counts import JobCounts
from django_jobs.metrics.tiers import JOB_TIERS, LAST_MINUTE, QUEUE_TIERS, Tier
from django_jobs.models import JobMetric, QueueMetric


class Point(NamedTuple):
    at: int  # When the bucket starts, in milliseconds since the epoch.
    seconds: int
    succeeded: int = 0
    retried: int = 0
    failed: int = 0
    wait_mean: float | None = None
    wait_max: float | None = None
    expired: int = 0


class JobSummary(NamedTuple):
    name: str
    runs: int
    failed: int  # Runs after which the job was not retried.
    failure_rate: float  # The share of runs that raised, retried or not.
    median: float | None  # None if all of its jobs expired.
    p95: float | None
    expired: int


def series(span: str, connection: str | None = None, queue: str | None = None) -> list[Point]:
    """Return evenly spaced points, oldest first. The period of the last point has not ended yet."""
    tier = _tier(span, QUEUE_TIERS)
    last, width = tier.start(timestamp()), tier.seconds * 1000
    starts = range(last - tier.kept_for * 1000 + width, last + 1, width)
    only = {key: value for key, value in (("connection", connection), ("queue", queue)) if value is not None}
    rows = QueueMetric.objects.filter(seconds=tier.seconds, at__gte=starts[0], **only).values_list("at")
    sums: list[Any] = [Sum(column) for column in ("succeeded", "retried", "failed", "expired", "waits", "wait_sum")]
    points = {}
    with translate_errors():
        for at, succeeded, retried, failed, expired, waits, wait_sum, wait_max in rows.annotate(*sums, Max("wait_max")):
            mean, longest = (wait_sum / waits, wait_max) if waits else (None, None)
            points[at] = Point(at, tier.seconds, succeeded, retried, failed, mean, longest, expired)
    return [points.get(at) or Point(at, tier.seconds) for at in starts]


def by_job(span: str) -> list[JobSummary]:
    """Return a summary of each job type, busiest first. It uses whole buckets, so it may cover a twelfth more time."""
    tier = _tier(span, JOB_TIERS)
    rows = JobMetric.objects.filter(seconds=tier.seconds, at__gte=tier.start(timestamp(-tier.kept_for)))
    totals: defaultdict[str, JobCounts] = defaultdict(JobCounts)
    with translate_errors():
        for row in rows.values_list("name", *JobCounts.__dataclass_fields__, named=True):
            totals[row.name].add(row)
    summaries = [_summary(name, counts) for name, counts in totals.items()]
    return sorted(summaries, key=lambda summary: (-summary.runs, summary.name))


def _summary(name: str, counts: JobCounts) -> JobSummary:
    errors = counts.retried + counts.failed
    runs = counts.succeeded + errors
    median, p95 = histogram.quantiles(counts.histogram, 0.5, 0.95) if runs else (None, None)
    return JobSummary(name, runs, counts.failed, errors / (runs or 1), median, p95, counts.expired)


def rates() -> dict[tuple[str, str], float]:
    """Return the jobs per second that each queue finished in the last minute."""
    now = timestamp()
    rows = QueueMetric.objects.filter(seconds=LAST_MINUTE.seconds, at__gte=now - LAST_MINUTE.kept_for * 1000)
    grouped = rows.values_list("connection", "queue").annotate(Sum("succeeded"), Sum("failed"))
    with translate_errors():
        return {
            (connection, queue): (succeeded + failed) / LAST_MINUTE.kept_for
            for connection, queue, succeeded, failed in grouped
            if succeeded or failed
        }


def _tier(span: str, tiers: dict[str, Tier]) -> Tier:
    if span not in tiers:
        raise ValueError(f"There is no span {span!r}. {parsing.suggestion(span, tiers)}")
    return tiers[span]
