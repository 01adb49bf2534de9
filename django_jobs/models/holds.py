from typing import ClassVar, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import JobsManager, JobsModel


class Hold(JobsModel):
    """Records that one job has, or waits for, one key of a limit. Times are as in QueuedJob."""

    class Kind(models.TextChoices):
        UNIQUE = "unique", _("unique")
        DEBOUNCE = "debounce", _("debounce")
        CONCURRENCY = "concurrency", _("concurrency")
        RATE = "rate_limit", _("rate limit")

    class State(models.IntegerChoices):
        WAITING = 0, _("waiting")  # Its job is blocked, or is unique and waits for its duplicates to commit.
        QUEUED = 1, _("queued")
        RUNNING = 2, _("holding")  # Its job has the key, and is running or about to run.
        SPENT = 3, _("spent")  # Its job's start still counts against a rate, or its job was superseded.
        STARTED = 4, _("released at its start")  # Its job is unique until it starts, and has started.
        FAILED = 5, _("failed")  # Its job is debounced, and has failed.

    kind = models.CharField(_("kind"), max_length=16, choices=Kind)
    name = models.CharField(_("name"), max_length=255)
    key = models.CharField(_("key"), max_length=40)
    # This repeats the key where only one job may have it.
    sole_key = models.CharField(max_length=40, null=True, unique=True)  # noqa: DJ001
    job_id = models.CharField(_("job id"), max_length=64, db_index=True, blank=True)
    state = models.SmallIntegerField(_("state"), choices=State, default=State.QUEUED)
    rank = models.BigIntegerField(default=0)  # Its order among the holds with the same key and state.
    size = models.IntegerField(default=1)
    period = models.BigIntegerField(default=0)
    until = models.BigIntegerField(null=True)  # When it stops counting. Null if it never does.
    look_at = models.BigIntegerField(null=True, db_index=True)  # When maintenance should next check it.
    # The key before it was hashed, as JSON. Null if it is encrypted, secret or too long.
    label = models.CharField(max_length=255, null=True)  # noqa: DJ001
    due_at = models.BigIntegerField(null=True)  # When its job was due, on the dispatcher's clock.

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("limit hold")
        verbose_name_plural = _("limit holds")
        default_permissions = ("view", "delete")
        indexes = [models.Index(fields=["key", "state", "rank", "id"], name="django_jobs_holds")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
