"""Deletes the records, batches and notes whose retention has passed. Every worker does some of this."""

from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.lifecycle.features import by_feature
from django_jobs.lifecycle.records import lock, read
from django_jobs.lifecycle.states import ENDED, SENT, State
from django_jobs.lifecycle.subjects import KEPT_FOR
from django_jobs.models import Batch, FailedJob, JobNote, JobRecord, JobSubject, WorkflowStep
from django_jobs.models.paging import PAGE
from django_jobs.private_apis import delete_without_signals

_LOOK_AGAIN_AFTER = 86400  # A row that is still needed is looked at again after this many seconds.


def prune_some() -> int:
    """Delete a few pages of rows. Return 0 if nothing was left to look at."""
    with translate_errors():
        due = {"prune_at__lte": store_now()}
        later = {"prune_at": store_now(_LOOK_AGAIN_AFTER)}
        handled = prune_notes() + _prune_subjects()
        if ids := list(JobRecord.objects.filter(**due).values_list("id", flat=True)[:PAGE]):
            records = JobRecord.objects.filter(id__in=ids, **due)
            delete_records(unneeded_records(records))
            transact(lambda: records.update(**later))
        roots = list(Batch.objects.filter(**due).values_list("id", flat=True)[:20])
        for root in (Batch.objects.filter(id=root_id, **due) for root_id in roots):
            if not transact(partial(prune_from_tree, root)):
                transact(partial(root.update, **later))
        return handled + len(ids) + len(roots)


def prune_notes() -> int:
    """Look at a page of old notes. Those of a job that can still run are kept."""
    keys = list(JobNote.objects.filter(prune_at__lte=store_now()).values_list("key", flat=True)[:PAGE])
    if keys:
        ids = {key.partition(" ")[0] for key in keys}
        needed = set(FailedJob.objects.filter(job_id__in=ids).values_list("job_id", flat=True))
        needed.update(record.id for record in read(ids) if record.state not in ENDED)
        old = JobNote.objects.filter(key__in=keys, prune_at__lte=store_now())
        _delete_page(old.exclude(key__in=[key for key in keys if key.partition(" ")[0] in needed]))
        transact(lambda: old.update(prune_at=store_now(_LOOK_AGAIN_AFTER)))
    return len(keys)


def delete_records(rows: QuerySet[JobRecord]) -> int:
    """Delete a page of records, together with what their features keep for them."""

    def delete() -> int:
        lock(ids)  # A retry may be reopening one, so the filter is applied again with the records locked.
        doomed = read(list(rows.filter(id__in=ids).values_list("id", flat=True)))
        for feature, its_records in by_feature(doomed):
            feature.on_prune(its_records)
        delete_without_signals(JobRecord.objects.filter(id__in=[record.id for record in doomed]))
        return len(doomed)

    ids = list(rows.values_list("id", flat=True)[:PAGE])
    return transact(delete) if ids else 0


def _prune_subjects() -> int:
    if ids := list(JobSubject.objects.filter(prune_at__lte=store_now()).values_list("id", flat=True)[:PAGE]):
        rows, job_id = JobSubject.objects.filter(id__in=ids), OuterRef("job_id")
        is_needed = Exists(FailedJob.objects.filter(job_id=job_id)) | Exists(JobRecord.objects.filter(id=job_id))
        _delete_page(rows.exclude(is_needed))
        transact(lambda: rows.update(prune_at=store_now(KEPT_FOR)))
    return len(ids)


def unneeded_records(records: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """Leave out failed jobs, jobs whose message an unfinished job has borrowed, and workflows that await an undo."""
    has_lent_its_message = Exists(JobRecord.objects.filter(id=OuterRef("successor_id"), state__in=SENT))
    undo_is_live = Exists(JobRecord.objects.filter(id=OuterRef("child_id"), state__lt=State.SUCCEEDED))
    undos = WorkflowStep.objects.filter(workflow_id=OuterRef("id"), kind=WorkflowStep.Kind.UNDO)
    awaits_undo = Exists(undos.filter(undo_is_live | _has_failed("child_id")))
    return records.filter(~_has_failed("id"), ~has_lent_its_message, ~awaits_undo)


def _has_failed(column: str) -> Exists:
    return Exists(FailedJob.objects.filter(job_id=OuterRef(column)))


def is_needed(root_id: str) -> bool:
    """Whether a job of this finished flow can still run: a callback, a retried member, or a failed one."""
    failed = records_under(root_id).filter(state=State.FAILED).values("id")
    return has_live_jobs(root_id) or FailedJob.objects.filter(job_id__in=failed).exists()


def has_live_jobs(root_id: str) -> bool:
    return records_under(root_id).filter(state__in=(State.BLOCKED, State.QUEUED, State.RUNNING)).exists()


def records_under(root_id: str) -> QuerySet[JobRecord]:
    tree = Batch.objects.filter(root_id=root_id).values("id")
    return JobRecord.objects.filter(batch_id__in=tree, role__in=JobRecord.Role.values)


def prune_from_tree(root: QuerySet[Batch]) -> bool:
    """Delete a page of a flow's rows, and finally the flow. Return False if it is gone or still needed."""
    found = root.select_for_update().first()
    if not found or is_needed(found.id):
        return False
    tree = Batch.objects.filter(root_id=found.id)
    records = JobRecord.objects.filter(batch_id__in=tree.values("id"))
    return bool(delete_records(records)) or any(map(_delete_page, (tree.exclude(id=found.id), tree)))


def _delete_page(rows: QuerySet[Any]) -> int:
    if not (keys := list(rows.values_list("pk", flat=True)[:PAGE])):
        return 0
    page = rows.filter(pk__in=keys)
    transact(partial(delete_without_signals, page))
    return len(keys)
