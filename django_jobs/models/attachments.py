from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class Attachment(JobsModel):
    """Stores what a broker cannot keep for a message: a body that is too large, or the number of its starts."""

    key = models.CharField(primary_key=True, max_length=64)
    connection = models.CharField(max_length=80)
    queue = models.CharField(max_length=80)
    body = models.TextField(default="")  # An acknowledgement empties it. The row then identifies a duplicate.
    starts = models.IntegerField(default=0)
    written_at = models.BigIntegerField(db_index=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
