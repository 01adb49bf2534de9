"""Writes failed jobs."""

from django.db import IntegrityError, transaction

from django_jobs.conf import get_settings
from django_jobs.core.envelope import Envelope, ErrorRecord
from django_jobs.db.access import transact, translate_errors
from django_jobs.dispatching.features import End, State
from django_jobs.dispatching.records import conclude, standing_of
from django_jobs.dispatching.subjects import index_subjects
from django_jobs.execution.errors import storable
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
    """False if another delivery of the job has stored its outcome already, or parked it."""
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
        if stored and "gates" in stored.get("features", ()) and standing_of(stored, lock=True).is_outdated:
            return False
        if has_record and (record := JobRecord.objects.filter(id=job_id).values_list("batch_id", "role").first()):
            if job_id not in conclude([End(job_id, State.FAILED, failed.exception)]):
                return False
            failed.batch_id = record[0] if record[1] == JobRecord.Role.MEMBER else ""
        try:
            with transaction.atomic(get_settings().database):
                failed.pk = None
                failed.save(force_insert=True)
        except IntegrityError:
            return False
        index_subjects([(failed.job_id, failed.envelope)])
        return True

    return transact(create)
