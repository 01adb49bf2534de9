from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class BulkItem(JobsModel):
    """An unfinished item of a bulk job that shares a call, or waits to. Times are as in QueuedJob."""

    job_id = models.CharField(max_length=64)
    # The items with one key may share a call. Once a call has taken its items, their key names the call's leader.
    key = models.CharField(max_length=70)
    size = models.IntegerField()
    wait = models.BigIntegerField()
    due_at = models.BigIntegerField()
    leads_at = models.BigIntegerField(null=True)  # When the item's message is due. Null if it has none.
    needs_sweep = models.SmallIntegerField(default=0)  # 1 until a worker has made sure that its group has a leader.

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["job_id"], name="django_jobs_bulk_job")]
        indexes = [
            models.Index(fields=["key", "due_at", "id"], name="django_jobs_bulk_order"),
            models.Index(fields=["needs_sweep"], name="django_jobs_bulk_sweep"),
        ]

    def __str__(self) -> str:
        return self.job_id
