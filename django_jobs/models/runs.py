from typing import ClassVar, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import JobsManager, JobsModel


class JobRun(JobsModel):
    """One run of a job, in the recent history. Times are milliseconds since the epoch, on the worker's clock."""

    job_id = models.CharField(max_length=64, db_index=True)
    name = models.CharField(max_length=255)
    connection = models.CharField(max_length=80)
    queue = models.CharField(max_length=80)
    parent_id = models.CharField(max_length=64, blank=True)
    attempt = models.IntegerField()
    worker = models.CharField(max_length=80)
    outcome = models.CharField(max_length=16)
    detail = models.CharField(max_length=255, blank=True)  # The exception's type, or why the job was skipped.
    due_at = models.BigIntegerField()
    finished_at = models.BigIntegerField()
    seconds = models.FloatField()
    # JSON of the arguments, reduced to the model references that the admin does not mask.
    subjects = models.TextField(blank=True)
    search_text = models.TextField()  # In lower case, since not every database can ignore case.
    left_out = models.IntegerField(default=0)  # How many runs its worker did not keep at about this time.

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.name} {self.job_id}"


class Job(JobRun):
    """Gives the admin's pages for any job their address. It is not the base class of jobs: see django_jobs.Job."""

    class Meta:
        proxy = True
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        default_permissions = ()
