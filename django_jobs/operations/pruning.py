"""What queue_prune deletes. To prune another table, add it to PRUNABLE: the command gains a flag for it."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.utils import timezone

from django_jobs.conf import get_settings
from django_jobs.db.access import store_now, transact
from django_jobs.lifecycle.pruning import delete_records, is_needed, prune_from_tree, prune_notes, unneeded_records
from django_jobs.lifecycle.transitions import SHORT_RETENTION
from django_jobs.models import Batch, JobRecord, Worker
from django_jobs.models.paging import PAGE, pages_of_keys
from django_jobs.operations.failed import Selection
from django_jobs.operations.tables import Progress, delete_in_chunks

RETENTION = "RETENTION"  # This default age stands for JOBS["RETENTION"].


class Prunable(NamedTuple):
    flag: str
    noun: str
    default_age: str
    older_than: Callable[[float], QuerySet[Any]]  # It takes an age in seconds.
    delete: Callable[[QuerySet[Any], Progress], int] = delete_in_chunks
    count_rows: Callable[[QuerySet[Any]], int] = QuerySet.count


def _old_flows(age: float) -> QuerySet[Batch]:
    """Return the old chains and batches that are not nested. Only those have a prune_at."""
    return Batch.objects.filter(prune_at__isnull=False, finished_at__lte=timezone.now() - timedelta(seconds=age))


def _count_flows(roots: QuerySet[Batch]) -> int:
    return sum(not is_needed(root_id) for root_id in roots.values_list("id", flat=True))


def _delete_flows(roots: QuerySet[Batch], progress: Progress) -> int:
    deleted = 0
    for root_id in roots.values_list("id", flat=True):
        steps = sum(iter(partial(transact, partial(prune_from_tree, roots.filter(id=root_id))), False))
        deleted += bool(steps)
        progress(bool(steps))
    return deleted


def _old_records(age: float) -> QuerySet[JobRecord]:
    """Return the old records. A record's age is worked out from its prune_at."""
    is_tracked = Q(features__contains="track")
    tracked = is_tracked & Q(prune_at__lte=store_now(get_settings().retention - age))
    untracked = ~is_tracked & Q(prune_at__lte=store_now(SHORT_RETENTION - age))
    return unneeded_records(JobRecord.objects.filter(tracked | untracked))


def _delete_records(records: QuerySet[JobRecord], progress: Progress) -> int:
    while prune_notes():
        pass
    deleted = 0
    for ids in pages_of_keys(records, PAGE):
        deleted += delete_records(records.filter(id__in=ids))
        progress(len(ids))
    return deleted


PRUNABLE = [
    Prunable("failed", "failed job", "30d", lambda age: Selection(older_than=age).rows),
    Prunable("workers", "dead worker", "1h", lambda age: Worker.objects.filter(alive_until__lt=store_now(-age))),
    Prunable("batches", "batch record", RETENTION, _old_flows, _delete_flows, _count_flows),
    Prunable("records", "job record", RETENTION, _old_records, _delete_records),
]
