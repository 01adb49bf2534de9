from typing import ClassVar, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import JobsManager, JobsModel


class JobRecord(JobsModel):
    """The state of a job that uses any feature. Only the lifecycle package writes it.

    A chain or batch inside another has a record too, under its own id. Times are as in QueuedJob.
    """

    class State(models.IntegerChoices):
        PENDING = 0, _("waiting for its turn")
        BLOCKED = 1, _("blocked")
        QUEUED = 2, _("queued")
        RUNNING = 3, _("running")  # Only tracked and limited jobs record this.
        SUCCEEDED = 4, _("succeeded")
        FAILED = 5, _("failed")
        SKIPPED = 6, _("skipped")
        CANCELLED = 7, _("cancelled")

    class Role(models.IntegerChoices):
        MEMBER = 0, _("member")
        CATCH = 1, _("catch")
        THEN = 2, _("then")
        FINALLY = 3, _("finally")

    id = models.CharField(primary_key=True, max_length=64)
    name = models.CharField(_("name"), max_length=255)
    connection = models.CharField(_("connection"), max_length=80)  # Blank for a chain or batch.
    queue = models.CharField(_("queue"), max_length=80)
    features = models.CharField(max_length=255)  # Their names, between spaces.
    state = models.SmallIntegerField(_("state"), choices=State)
    batch_id = models.CharField(max_length=32, blank=True, default="")
    role = models.SmallIntegerField(choices=Role, default=Role.MEMBER)
    position = models.BigIntegerField(default=0)
    envelope = models.TextField(blank=True, default="")  # It is kept until the job ends.
    delay = models.FloatField(null=True, default=0)  # Seconds from the job's turn. Null if it is due at a set time.
    round = models.IntegerField(default=0)  # The job's generation. A message of an earlier generation is stale.
    outcome = models.TextField(blank=True, default="")  # A tracked job's encoded result, or why it did not succeed.
    prune_at = models.BigIntegerField(null=True, db_index=True)
    finished_at = models.BigIntegerField(null=True)
    seen_at = models.BigIntegerField(null=True)  # When its message was last known to exist. Null if it has none.
    successor_id = models.CharField(max_length=64, null=True)  # noqa: DJ001  # The job that borrowed its message.
    # Each start is a line with a time and a worker. The last start has its own column, because it may be undone.
    # The earlier ones, and a copy of the envelope, are kept only with track="full".
    starts = models.TextField(null=True)  # noqa: DJ001
    last_start = models.CharField(max_length=100, null=True)  # noqa: DJ001
    copy = models.TextField(null=True)  # noqa: DJ001

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("job record")
        verbose_name_plural = _("job records")
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["batch_id", "role", "state", "position"], name="django_jobs_members"),
            models.Index(fields=["queue", "seen_at"], name="django_jobs_unseen"),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.id}"


class JobNote(JobsModel):
    """A job's progress, checkpoint or the like. It has its own table, so that writing it waits for no record's lock."""

    key = models.CharField(primary_key=True, max_length=200)
    value = models.TextField()
    prune_at = models.BigIntegerField(db_index=True)

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
