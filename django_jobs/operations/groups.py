"""Groups failed jobs by cause. The cost depends on the number of causes, not on the number of jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models.functions import Left

from django_jobs.db.access import translate_errors
from django_jobs.db.sql import query
from django_jobs.models import FailedJob
from django_jobs.models.paging import pages

MOST_GROUPS = 1000
GROUP_CAP = 10_000
_TABLE = FailedJob._meta.db_table


class Span(NamedTuple):
    fingerprint: str
    first_id: int
    last_id: int


class Group(NamedTuple):
    fingerprint: str
    jobs: int  # GROUP_CAP + 1 stands for any number above the cap.
    first_seen: datetime
    latest: Any  # A FailedJob without its large columns, and with the start of its exception as `head`.


def latest_first() -> list[Span]:
    """Return each group's range of ids, newest first. If there are over MOST_GROUPS, some are left out."""
    with translate_errors() as dialect:
        sql = dialect.select_distinct(_TABLE, "fingerprint", MOST_GROUPS + 1, with_ids=True)
        spans = query(sql, row_type=Span, on_indexes=True)
    return sorted(spans, key=lambda span: -span.last_id)


def largest_first(spans: Sequence[Span]) -> list[Span]:
    counts = dict(zip(spans, (count for page in pages(spans) for count in _count(page)), strict=True))
    return sorted(spans, key=lambda span: -counts[span])


def _count(spans: Sequence[Span]) -> Sequence[int]:
    with translate_errors() as dialect:
        count = dialect.count_up_to(f"FROM {_TABLE} WHERE fingerprint = %s", GROUP_CAP + 1)
        sql = f"SELECT {', '.join([count] * len(spans))}"
        [counts] = query(sql, *(span.fingerprint for span in spans), row_type=lambda *values: values, on_indexes=True)
    return list(counts)


def describe(spans: Sequence[Span]) -> list[Group]:
    if not spans:
        return []
    counts = _count(spans)
    with translate_errors():
        light = FailedJob.objects.defer("envelope", "traceback", "exception").annotate(head=Left("exception", 300))
        rows = light.in_bulk([row_id for span in spans for row_id in (span.first_id, span.last_id)])
    return [
        Group(span.fingerprint, count, rows[span.first_id].failed_at, rows[span.last_id])
        for span, count in zip(spans, counts, strict=True)
        if span.first_id in rows and span.last_id in rows  # Otherwise someone has just retried the group.
    ]
