from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class Duplicate(JobsModel):
    """A dispatch that unique or debounce dropped. It runs after all if the job that took its place is cancelled."""

    id = models.CharField(primary_key=True, max_length=64)
    owner_id = models.CharField(max_length=64, db_index=True)  # The job that took its place.
    batch_id = models.CharField(max_length=32, blank=True, default="")
    connection = models.CharField(max_length=80)
    queue = models.CharField(max_length=80)
    envelope = models.TextField()
    # A debounced dispatch keeps its key and the id of its hold, which is its place in that key's order.
    key = models.CharField(max_length=40, blank=True, default="", db_index=True)
    hold_id = models.BigIntegerField(null=True)
    look_at = models.BigIntegerField(null=True, default=0, db_index=True)  # When maintenance checks its owner.

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.id}, a duplicate of {self.owner_id}"
