from hashlib import sha256
from typing import Any, ClassVar, Self

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_jobs.core import provided
from django_jobs.core.envelope import ErrorRecord, loads
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.models.base import JobsManager, JobsModel


class FingerprintField(models.CharField):
    """A hash that is equal for failures with the same job name, exception type and place in the code."""

    def pre_save(self, model_instance: Any, add: bool) -> str:
        cause = (model_instance.name, model_instance.exception_type, model_instance.location)
        fingerprint = sha256("\n".join(cause).encode(errors="replace")).hexdigest()[:16]
        setattr(model_instance, self.attname, fingerprint)
        return fingerprint

    def deconstruct(self) -> Any:
        name, _path, args, kwargs = super().deconstruct()
        return name, "django.db.models.CharField", args, kwargs


class FailedJob(JobsModel):
    """A job that has had its last try. It stays until it is retried or deleted."""

    job_id = models.CharField(_("job id"), max_length=64, unique=True)
    name = models.CharField(_("name"), max_length=255)
    connection = models.CharField(_("connection"), max_length=80)
    queue = models.CharField(_("queue"), max_length=80)
    batch_id = models.CharField(_("batch"), max_length=32, blank=True, default="", db_index=True)
    failed_at = models.DateTimeField(_("failed at"), default=timezone.now, db_index=True)
    exception_type = models.CharField(_("exception type"), max_length=255)
    exception = models.TextField(_("exception"))  # "Type: message", for the last error.
    location = models.CharField(_("location"), max_length=255, blank=True)
    fingerprint = FingerprintField(_("group"), max_length=16, editable=False)
    traceback = models.TextField(_("traceback"), blank=True)
    envelope = models.TextField(_("envelope"))

    objects: ClassVar[JobsManager[Self]] = JobsManager()

    class Meta:
        verbose_name = _("failed job")
        verbose_name_plural = _("failed jobs")
        default_permissions = ("view", "delete")
        permissions = [("retry_failedjob", "Can retry failed job")]
        indexes = [
            models.Index(fields=["name", "id"], name="django_jobs_failed_name"),
            models.Index(fields=["queue", "id"], name="django_jobs_failed_queue"),
            models.Index(fields=["exception_type", "id"], name="django_jobs_failed_type"),
            models.Index(fields=["fingerprint", "id"], name="django_jobs_failed_group"),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.job_id}"

    @property
    def errors(self) -> list[ErrorRecord]:
        """Each attempt's error, oldest first."""
        try:
            return loads(self.envelope).get("errors", [])
        except UnreadableEnvelope:
            return []

    def retry(self) -> bool:
        """Queue the job again with fresh tries.

        Return False if someone else retried or deleted it first, or if a newer job has its unique or debounce key.
        """
        return provided.retry_failed_job(self)
