"""Failed jobs by cause. What it costs follows the number of causes, and not of jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models.functions import Left

from django_jobs.db.access import translate_errors
from django_jobs.models import FailedJob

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
    """One more than MOST_GROUPS means that some are left out."""
    with translate_errors() as dialect:
        spans = map(Span._make, dialect.spans(_TABLE, "fingerprint", MOST_GROUPS + 1))
    return sorted(spans, key=lambda span: -span.last_id)


def describe(spans: Sequence[Span]) -> list[Group]:
    if not spans:
        return []
    with translate_errors() as dialect:
        count = dialect.count_up_to(f"FROM {_TABLE} WHERE fingerprint = %s", GROUP_CAP + 1)
        [counts] = dialect.read(f"SELECT {', '.join([count] * len(spans))}", [span.fingerprint for span in spans])
        light = FailedJob.objects.defer("envelope", "traceback", "exception").annotate(head=Left("exception", 300))
        rows = light.in_bulk([row_id for span in spans for row_id in span[1:]])
    return [
        Group(span.fingerprint, count, rows[span.first_id].failed_at, rows[span.last_id])
        for span, count in zip(spans, counts, strict=True)
        if span.first_id in rows and span.last_id in rows  # Or someone is retrying it just now.
    ]
