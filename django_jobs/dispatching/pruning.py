"""Deletes the records, batches and notes that have had their time. Every worker does some of it."""

from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.dispatching.features import State
from django_jobs.dispatching.subjects import KEPT_FOR
from django_jobs.models import Batch, FailedJob, JobNote, JobRecord, JobSubject
from django_jobs.models.paging import PAGE

_REPRIEVE = 86400


def prune_some() -> int:
    """Delete a few pages of what is due. 0 means that nothing is left to look at."""
    with translate_errors():
        due = {"prune_at__lte": store_now()}
        reprieve = {"prune_at": store_now(_REPRIEVE)}
        handled = _delete_page(JobNote.objects.filter(**due)) + _prune_subjects()
        if ids := list(JobRecord.objects.filter(**due).values_list("id", flat=True)[:PAGE]):
            records = JobRecord.objects.filter(id__in=ids, **due)
            _delete_page(unneeded_records(records))
            transact(lambda: records.update(**reprieve))
        roots = list(Batch.objects.filter(**due).values_list("id", flat=True)[:20])
        for root in (Batch.objects.filter(id=root_id, **due) for root_id in roots):
            if not transact(partial(prune_from_tree, root)):
                transact(partial(root.update, **reprieve))
        return handled + len(ids) + len(roots)


def _prune_subjects() -> int:
    if ids := list(JobSubject.objects.filter(prune_at__lte=store_now()).values_list("id", flat=True)[:PAGE]):
        rows, job_id = JobSubject.objects.filter(id__in=ids), OuterRef("job_id")
        is_needed = Exists(FailedJob.objects.filter(job_id=job_id)) | Exists(JobRecord.objects.filter(id=job_id))
        _delete_page(rows.exclude(is_needed))
        transact(lambda: rows.update(prune_at=store_now(KEPT_FOR)))
    return len(ids)


def unneeded_records(records: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """A retry needs the record of a failed job."""
    return records.filter(~Exists(FailedJob.objects.filter(job_id=OuterRef("id"))))


def is_needed(root_id: str) -> bool:
    """Whether a job of this finished flow can still run: a callback, a retried member, or a failed one."""
    failed = _records_under(root_id).filter(state=State.FAILED).values("id")
    return has_live_jobs(root_id) or FailedJob.objects.filter(job_id__in=failed).exists()


def has_live_jobs(root_id: str) -> bool:
    return _records_under(root_id).filter(state__in=(State.PARKED, State.QUEUED, State.RUNNING)).exists()


def _records_under(root_id: str) -> QuerySet[JobRecord]:
    tree = Batch.objects.filter(root_id=root_id).values("id")
    return JobRecord.objects.filter(batch_id__in=tree, role__in=JobRecord.Role.values)


def prune_from_tree(root: QuerySet[Batch]) -> bool:
    """In a transaction, delete a page of what is under it, and in the end itself. False if it is gone or needed."""
    found = root.select_for_update().first()
    if not found or is_needed(found.id):
        return False
    tree = Batch.objects.filter(root_id=found.id)
    records = JobRecord.objects.filter(batch_id__in=tree.values("id"))
    return any(map(_delete_page, (records, tree.exclude(id=found.id), tree)))


def _delete_page(rows: QuerySet[Any]) -> int:
    if not (keys := list(rows.values_list("pk", flat=True)[:PAGE])):
        return 0
    doomed = rows.filter(pk__in=keys)
    transact(lambda: doomed._raw_delete(doomed.db))
    return len(keys)
