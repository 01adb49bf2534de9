"""Deletes the records, batches and notes whose retention has passed. Every worker does some of this."""

from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.lifecycle.states import SENT, State
from django_jobs.lifecycle.subjects import KEPT_FOR
from django_jobs.models import Batch, FailedJob, JobNote, JobRecord, JobSubject
from django_jobs.models.paging import PAGE
from django_jobs.private_apis import delete_without_signals

_LOOK_AGAIN_AFTER = 86400  # A row that is still needed is looked at again after this many seconds.


def prune_some() -> int:
    """Delete a few pages of rows. Return 0 if nothing was left to look at."""
    with translate_errors():
        due = {"prune_at__lte": store_now()}
        later = {"prune_at": store_now(_LOOK_AGAIN_AFTER)}
        handled = _delete_page(JobNote.objects.filter(**due)) + _prune_subjects()
        if ids := list(JobRecord.objects.filter(**due).values_list("id", flat=True)[:PAGE]):
            records = JobRecord.objects.filter(id__in=ids, **due)
            _delete_page(unneeded_records(records))
            transact(lambda: records.update(**later))
        roots = list(Batch.objects.filter(**due).values_list("id", flat=True)[:20])
        for root in (Batch.objects.filter(id=root_id, **due) for root_id in roots):
            if not transact(partial(prune_from_tree, root)):
                transact(partial(root.update, **later))
        return handled + len(ids) + len(roots)


def _prune_subjects() -> int:
    if ids := list(JobSubject.objects.filter(prune_at__lte=store_now()).values_list("id", flat=True)[:PAGE]):
        rows, job_id = JobSubject.objects.filter(id__in=ids), OuterRef("job_id")
        is_needed = Exists(FailedJob.objects.filter(job_id=job_id)) | Exists(JobRecord.objects.filter(id=job_id))
        _delete_page(rows.exclude(is_needed))
        transact(lambda: rows.update(prune_at=store_now(KEPT_FOR)))
    return len(ids)


def unneeded_records(records: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """Leave out failed jobs, which a retry needs, and jobs whose message an unfinished job has borrowed."""
    has_failed = Exists(FailedJob.objects.filter(job_id=OuterRef("id")))
    has_lent_its_message = Exists(JobRecord.objects.filter(id=OuterRef("successor_id"), state__in=SENT))
    return records.filter(~has_failed, ~has_lent_its_message)


def is_needed(root_id: str) -> bool:
    """Whether a job of this finished flow can still run: a callback, a retried member, or a failed one."""
    failed = _records_under(root_id).filter(state=State.FAILED).values("id")
    return has_live_jobs(root_id) or FailedJob.objects.filter(job_id__in=failed).exists()


def has_live_jobs(root_id: str) -> bool:
    return _records_under(root_id).filter(state__in=(State.BLOCKED, State.QUEUED, State.RUNNING)).exists()


def _records_under(root_id: str) -> QuerySet[JobRecord]:
    tree = Batch.objects.filter(root_id=root_id).values("id")
    return JobRecord.objects.filter(batch_id__in=tree, role__in=JobRecord.Role.values)


def prune_from_tree(root: QuerySet[Batch]) -> bool:
    """Delete a page of a flow's rows, and finally the flow. Return False if it is gone or still needed."""
    found = root.select_for_update().first()
    if not found or is_needed(found.id):
        return False
    tree = Batch.objects.filter(root_id=found.id)
    records = JobRecord.objects.filter(batch_id__in=tree.values("id"))
    return any(map(_delete_page, (records, tree.exclude(id=found.id), tree)))


def _delete_page(rows: QuerySet[Any]) -> int:
    if not (keys := list(rows.values_list("pk", flat=True)[:PAGE])):
        return 0
    page = rows.filter(pk__in=keys)
    transact(partial(delete_without_signals, page))
    return len(keys)
