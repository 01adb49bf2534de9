from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class Marker(JobsModel):
    """A small shared value, such as "this queue is paused". Its kind decides what its key and value mean."""

    class Kind(models.TextChoices):
        PAUSE = "pause"
        RESTART = "restart"  # A request to restart one worker, or all of them.
        CANCEL = "cancel"  # A request to cancel a running job.
        EXEMPT = "exempt"  # A member that was retried after its batch was cancelled, by id.
        LOCK = "lock"  # A row that limits lock.
        ERRORS = "errors"  # A circuit breaker's count.
        OPEN_UNTIL = "open_until"
        TURN = "turn"  # When a worker last did a maintenance task that workers take turns at.
        LONG_WAIT = "long_wait"  # A queue whose wait has been signalled.

    kind = models.CharField(max_length=16)
    key = models.CharField(max_length=255)
    value = models.BigIntegerField(default=0)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["kind", "key"], name="django_jobs_marker_key")]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"
