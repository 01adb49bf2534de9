"""Chooses failed jobs, and retries them."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any

from django.db.models import Count, Max, QuerySet
from django.utils import timezone

from django_jobs.conf import get_settings
from django_jobs.drivers import get_driver
from django_jobs.exceptions import JobsError
from django_jobs.lifecycle.retrying import Retried, chunks_of, retry_failed
from django_jobs.models import Batch, FailedJob
from django_jobs.models.paging import PAGE
from django_jobs.operations.tables import Progress, no_progress


@dataclass(frozen=True)
class Selection:
    """The failed jobs that meet every condition given."""

    ids: Sequence[str] = ()
    queues: Sequence[str] = ()
    names: Sequence[str] = ()
    batches: Sequence[str] = ()
    connection: str | None = None
    older_than: float | None = None

    @property
    def rows(self) -> QuerySet[FailedJob]:
        conditions = {
            "job_id__in": self.ids,
            "queue__in": self.queues,
            "name__in": self.names,
            "connection": self.connection,
            "failed_at__lt": self.older_than is not None and timezone.now() - timedelta(seconds=self.older_than),
        }
        rows = FailedJob.objects.filter(**{lookup: value for lookup, value in conditions.items() if value})
        return rows & reduce(or_, map(_failures_of, self.batches)) if self.batches else rows

    def missing_ids(self) -> list[str]:
        found = set(self.rows.values_list("job_id", flat=True)) if self.ids else set()
        return [job_id for job_id in self.ids if job_id not in found]


def _failures_of(batch_id: str) -> QuerySet[FailedJob]:
    if batch := Batch.objects.filter(id=batch_id).first():
        return batch.failed_jobs()
    raise JobsError(f"No batch or chain has the id {batch_id!r}.")


def count_on_removed_connections(failed: QuerySet[FailedJob]) -> dict[str, int]:
    """Count the jobs of each connection that is no longer in the settings."""
    unknown = failed.exclude(connection__in=list(get_settings().connections))
    return dict(unknown.values_list("connection").annotate(Count("id")).order_by())


def retry(failed: QuerySet[FailedJob], progress: Progress = no_progress) -> Retried:
    """Retry the jobs, except those whose connection is no longer in the settings."""
    known = list(get_settings().connections)
    inline = [name for name in known if get_driver(name).runs_inline]
    retried = retry_failed(failed.filter(connection__in=known).exclude(connection__in=inline), progress)
    # No queue holds these jobs between their deletion and their run, so an interruption would lose a whole chunk.
    for row_id in chain.from_iterable(chunks_of(failed.filter(connection__in=inline))):
        retried.add(retry_failed(FailedJob.objects.filter(id=row_id), progress))
    return retried


def newest_first(failed: QuerySet[FailedJob], columns: Sequence[str], limit: int | None) -> Iterator[list[Any]]:
    """Yield pages of these columns' values, as dicts."""
    left = limit or sys.maxsize
    rows = remaining = failed.order_by("-id").values("id", *columns)
    while page := list(remaining[: min(left, PAGE)]):
        yield [{column: row[column] for column in columns} for row in page]
        left -= len(page)
        remaining = rows.filter(id__lt=page[-1]["id"])


def last_failed_row_id() -> int:
    """Return the highest row id. It keeps jobs that fail later out of an action that someone has confirmed."""
    return FailedJob.objects.aggregate(highest=Max("id"))["highest"] or 0
