from fnmatch import fnmatchcase
from typing import ClassVar, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import JobsManager, JobsModel


class Worker(JobsModel):
    """A running queue_work, as of its last heartbeat. Times are as in QueuedJob."""

    id = models.CharField(primary_key=True, max_length=32)
    host = models.CharField(_("host"), max_length=255)
    pid = models.IntegerField(_("process id"))
    connection = models.CharField(_("connection"), max_length=80)
    queues = models.JSONField(_("queues"), default=list)
    started_at = models.BigIntegerField()
    alive_until = models.BigIntegerField()
    # processes, threads, memory (MiB), stopping, and running: the id, name, queue and started_at of each job.
    details = models.JSONField(default=dict)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("worker")
        verbose_name_plural = _("workers")
        default_permissions = ("view",)
        permissions = [("restart_worker", "Can restart worker")]

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"

    def serves(self, connection: str, queue: str) -> bool:
        return self.connection == connection and any(fnmatchcase(queue, each) for each in self.queues)

    @property
    def named_queues(self) -> list[str]:
        """The worker's queues, without its patterns."""
        return [each for each in self.queues if "*" not in each]
