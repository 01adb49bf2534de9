"""Writes failed jobs."""

from django.db import IntegrityError, transaction

from django_jobs.conf import get_settings
from django_jobs.core.envelope import Envelope, ErrorRecord
from django_jobs.db.access import transact, translate_errors
from django_jobs.execution.errors import storable
from django_jobs.lifecycle import records
from django_jobs.lifecycle.outcome import End
from django_jobs.lifecycle.states import FAILED
from django_jobs.lifecycle.subjects import index_subjects
from django_jobs.lifecycle.transitions import finish
from django_jobs.models import FailedJob, JobRecord


def has_failed(job_id: str) -> bool:
    with translate_errors():
        return FailedJob.objects.filter(job_id=job_id).exists()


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
        return True

    return transact(create)
