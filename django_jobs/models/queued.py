from typing import ClassVar, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.core.envelope import identify
from django_jobs.models.base import JobsManager, JobsModel


class QueuedJob(JobsModel):
    """A job on the database driver, or in the outbox of another connection.

    Times are milliseconds since the epoch on the database's clock.
    """

    class State(models.IntegerChoices):
        READY = 0, _("ready")
        DELAYED = 1, _("delayed")
        RESERVED = 2, _("reserved")
        OVERDUE = 3, _("lease expired")
        SENDING = 4, _("being sent")  # Its dispatcher pushes the job to the broker, and may have done so already.

    connection = models.CharField(_("connection"), max_length=80)
    queue = models.CharField(_("queue"), max_length=80)
    state = models.SmallIntegerField(_("state"), choices=State, default=State.READY)
    # When the state ends: the delay, the lease, or the last chance to renew it. While ready, fair_key or 0.
    until = models.BigIntegerField(default=0)
    # The negated priority, so that one ascending index gives the order of claims on every database.
    rank = models.SmallIntegerField(default=0)
    due_at = models.BigIntegerField(default=0)  # It may be 0 if the job has no delay.
    # Milliseconds from when the row was delayed until due_at. It shows whether the clock has been set back since.
    delay = models.BigIntegerField(null=True)
    # The priority and the fairness key as one negative number, or null if the job has no key.
    fair_key = models.BigIntegerField(null=True)
    token = models.BigIntegerField(null=True)
    # The number of starts that never ended. Null unless the job was rescued or runs isolated.
    starts = models.IntegerField(null=True)
    envelope = models.TextField()

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("queued job")
        verbose_name_plural = _("queued jobs")
        default_permissions = ("view",)
        permissions = [("run_queuedjob", "Can run queued job now"), ("cancel_queuedjob", "Can cancel queued job")]
        indexes = [
            models.Index(fields=["connection", "queue", "state", "until", "rank", "id"], name="django_jobs_claim")
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.job_id}"

    @property
    def job_id(self) -> str:
        return identify(self.envelope)[0]

    @property
    def name(self) -> str:
        return identify(self.envelope)[1]

    @property
    def priority(self) -> int:
        return -self.rank
