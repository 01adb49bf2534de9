from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class JobSubject(JobsModel):
    """Records that a failed or tracked job has a certain model instance among its arguments."""

    subject = models.CharField(max_length=32)  # A digest, since a key may be long or secret.
    job_id = models.CharField(max_length=64)
    prune_at = models.BigIntegerField(db_index=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["subject", "job_id"], name="django_jobs_subject_job")]

    def __str__(self) -> str:
        return f"{self.subject} {self.job_id}"
