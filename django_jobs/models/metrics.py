from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class MetricReport(JobsModel):
    """A few seconds of one worker's counts, not yet added to the buckets. Times are as in QueuedJob."""

    at = models.BigIntegerField()
    connection = models.CharField(max_length=80)
    counts = models.TextField()

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.connection} at {self.at}"


class Bucket(JobsModel):
    """Counts all workers' runs in the `seconds` from `at`. A bucket in which both are 0 holds the all-time total."""

    seconds = models.IntegerField()
    at = models.BigIntegerField()
    prune_at = models.BigIntegerField(db_index=True)
    succeeded = models.BigIntegerField(default=0)
    retried = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    expired = models.BigIntegerField(default=0)

    class Meta:
        abstract = True


class QueueMetric(Bucket):
    connection = models.CharField(max_length=80)
    queue = models.CharField(max_length=80)
    waits = models.BigIntegerField(default=0)  # How many runs wait_sum covers.
    wait_sum = models.FloatField(default=0)
    wait_max = models.FloatField(default=0)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["seconds", "at"], name="django_jobs_queuemetric_at")]

    def __str__(self) -> str:
        return f"{self.connection}/{self.queue} at {self.at}"


class JobMetric(Bucket):
    name = models.CharField(max_length=255)
    run_sum = models.FloatField(default=0)
    histogram = models.BinaryField(default=b"")  # The run times, in the format of metrics.histogram.

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["seconds", "at"], name="django_jobs_jobmetric_at")]

    def __str__(self) -> str:
        return f"{self.name} at {self.at}"
