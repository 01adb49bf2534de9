"""Writes failed jobs, and remembers which failure hooks have not finished."""

from django.db import IntegrityError, transaction

from django_jobs.conf import get_settings
from django_jobs.core.envelope import Envelope, ErrorRecord
from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.execution.errors import storable
from django_jobs.lifecycle import records
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import FAILED
from django_jobs.lifecycle.subjects import index_subjects
from django_jobs.lifecycle.transitions import finish
from django_jobs.models import FailedJob, JobNote, JobRecord
from django_jobs.private_apis import delete_without_signals


def stored_exception(job_id: str) -> str | None:
    """Return the last error of a failed job, or None if the job has not failed."""
    with translate_errors():
        return FailedJob.objects.filter(job_id=job_id).order_by("job_id").values_list("exception", flat=True).first()


def store_failure(
    job_id: str,
    name: str,
    connection: str,
    queue: str,
    body: str,
    error: ErrorRecord,
    *,
    has_record: bool,
    stored: Envelope | None = None,
    has_hook: bool = False,
) -> bool:
    """Return False if the message is stale, or if another delivery of the job has stored its outcome."""
    failed = FailedJob(
        job_id=storable(job_id),
        name=storable(name)[:255],
        connection=connection,
        queue=queue,
        exception_type=error["type"],
        exception=f"{error['type']}: {error['message']}" if error["message"] else error["type"],
        location=error["location"],
        traceback=error["traceback"],
        envelope=storable(body),
    )

    def create() -> bool:
        if has_record and (record := records.first(records.lock([job_id]))):
            if stored and records.obsolete(stored, record):
                return False
            if job_id not in finish([End(job_id, FAILED, failed.exception)]):
                return False
            failed.batch_id = record.batch_id if record.role == JobRecord.Role.MEMBER else ""
        try:
            with transaction.atomic(get_settings().database):
                failed.pk = None
                failed.save(force_insert=True)
        except IntegrityError:
            return False
        index_subjects([(failed.job_id, failed.envelope)])
        if has_hook:
            # Pruning keeps a note for as long as its job is failed.
            note = JobNote(key=_hook_key(job_id), value="null", prune_at=store_now())
            JobNote.objects.bulk_create([note], ignore_conflicts=True)
        return True

    return transact(create)


def clear_pending_hook(job_id: str) -> bool:
    """Return True if the job's failure hook had not finished."""
    return bool(transact(lambda: delete_without_signals(JobNote.objects.filter(key=_hook_key(job_id)))))


def _hook_key(job_id: str) -> str:
    return f"{job_id} failure hook"
