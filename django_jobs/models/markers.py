from typing import ClassVar, Self

from django.db import models

from django_jobs.models.base import JobsManager, JobsModel


class Marker(JobsModel):
    """A note that every worker reads, such as "this queue is paused"."""

    class Kind(models.TextChoices):
        PAUSE = "pause"
        RESTART = "restart"  # One worker, by id, or all.
        CANCEL = "cancel"  # A running job, by id.
        EXEMPT = "exempt"  # A member that was retried after its batch was cancelled, by id.
        LOCK = "lock"  # A row that limits lock.
        ERRORS = "errors"  # A circuit breaker's count.
        OPEN_UNTIL = "open_until"
        TURN = "turn"  # When some worker last did a maintenance task that one does for all.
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
