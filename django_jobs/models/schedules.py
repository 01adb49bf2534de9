from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class ScheduleState(JobsModel):
    """A schedule's progress. The schedule itself is declared in code. Times are as in QueuedJob."""

    key = models.CharField(primary_key=True, max_length=32)  # A digest of the name, since collations ignore case.
    name = models.CharField(max_length=255)
    timing = models.CharField(max_length=32)  # A digest of the current timing.
    former_timings = models.TextField(blank=True, default="")
    seen_at = models.BigIntegerField(default=0)  # When a worker with the current timing last checked.
    done_until = models.BigIntegerField()  # No slot up to this time is dispatched again.
    next_at = models.BigIntegerField(null=True)
    run_id = models.CharField(max_length=64, blank=True, default="")  # The last run's job, chain or batch.
    run_at = models.BigIntegerField(null=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name
