"""Adds the workers' reports to the time buckets.

Each worker only inserts its reports, so workers never wait for each other. They take turns to do the roll-up.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django_jobs.core.envelope import timestamp
from django_jobs.db import sql
from django_jobs.db.access import transact
from django_jobs.metrics.counts import Counts, JobCounts, QueueCounts, Report, entry
from django_jobs.metrics.tiers import JOB_TIERS, LAST_MINUTE, QUEUE_TIERS, TOTAL, Tier
from django_jobs.metrics.turns import take_turn
from django_jobs.models import JobMetric, MetricReport, QueueMetric
from django_jobs.models.paging import PAGE, pages

_ROLL_UP_EVERY = 4
_REPORTS_AT_ONCE = 200


def submit(connection: str, report: Report, at: int | None = None) -> None:
    counts = report.dumps()
    transact(lambda: MetricReport.objects.create(at=at or timestamp(), connection=connection, counts=counts))


def roll_up(*, at_once: bool = False) -> bool:
    """Add waiting reports to the buckets, if it is this worker's turn. Return whether all of them were added."""
    return transact(lambda: _roll_up() if take_turn("metrics", 0 if at_once else _ROLL_UP_EVERY) else False)


def _roll_up() -> bool:
    rows = list(MetricReport.objects.order_by("id")[:_REPORTS_AT_ONCE])
    merged: defaultdict[tuple[str, int], Report] = defaultdict(Report)
    for row in rows:
        merged[row.connection, LAST_MINUTE.start(row.at)].add(Report.loads(row.counts))
    queues: defaultdict[tuple[Tier, int, str], list[Mapping[str, Counts]]] = defaultdict(list)
    jobs: defaultdict[tuple[Tier, int], list[Mapping[str, Counts]]] = defaultdict(list)
    for (connection, at), report in merged.items():
        for tier in (TOTAL, LAST_MINUTE, *QUEUE_TIERS.values()):
            queues[tier, tier.start(at), connection].append(report.queues)
        for tier in (TOTAL, *JOB_TIERS.values()):
            jobs[tier, tier.start(at)].append(report.jobs)
    for (tier, at, connection), tables in queues.items():
        _add(QueueMetric, QueueCounts, "queue", tables, tier, at=at, connection=connection)
    for (tier, at), tables in jobs.items():
        _add(JobMetric, JobCounts, "name", tables, tier, at=at)
    _delete(MetricReport, [row.id for row in rows])
    for model in (QueueMetric, JobMetric):
        # The limit is above the number of rows that one roll-up adds, so pruning keeps up.
        expired = model.objects.filter(prune_at__lt=timestamp()).values_list("id", flat=True)
        _delete(model, list(expired[: 20 * PAGE]))
    return len(rows) < _REPORTS_AT_ONCE


def _add(
    model: Any, kind: type[Counts], key: str, tables: list[Mapping[str, Counts]], tier: Tier, **bucket: Any
) -> None:
    """Add counts to one bucket. Deleting and inserting the changed rows takes two statements on any database."""
    bucket["seconds"] = tier.seconds
    stored = {getattr(row, key): row for row in model.objects.filter(**bucket)}
    sums = {name: kind() for name in stored}
    for table in tables:
        for name, counts in table.items():
            entry(sums, name, kind).add(counts)
    changed = {name: counts for name, counts in sums.items() if counts != kind()}
    replaced = changed.keys() & stored.keys()
    for name in replaced:
        changed[name].add(stored[name])
    _delete(model, [stored[name].id for name in replaced])
    bucket["prune_at"] = (bucket["at"] or timestamp()) + (tier.seconds + tier.kept_for) * 1000
    fresh = [model(**bucket, **{key: name}, **counts.columns()) for name, counts in changed.items()]
    model.objects.bulk_create(fresh, batch_size=PAGE)


def _delete(model: Any, ids: list[int]) -> None:
    for page in pages(ids):
        sql.execute(f"DELETE FROM {model._meta.db_table} WHERE id IN %s", list(page))
