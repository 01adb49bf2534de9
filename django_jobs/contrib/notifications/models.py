from typing import Self

from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.utils import timezone


def address_of(recipient: models.Model) -> dict[str, object]:
    # Normalize the key, so that a UUID given as text matches the same UUID read from the database.
    key = recipient._meta.pk.to_python(recipient.pk)
    return {"content_type": ContentType.objects.get_for_model(recipient), "object_id": str(key)}


class NotificationQuerySet(models.QuerySet["StoredNotification"]):
    def to(self, recipient: models.Model) -> Self:
        """Return the recipient's notifications. An anonymous user has none."""
        return self.none() if recipient.pk is None else self.filter(**address_of(recipient))

    def unread(self) -> Self:
        return self.filter(read_at=None)

    def mark_as_read(self) -> int:
        return self.unread().update(read_at=timezone.now())

    mark_as_read.alters_data = True  # type: ignore[attr-defined]


class StoredNotification(models.Model):
    """A notification that was sent by the database channel."""

    job_id = models.CharField(max_length=64, unique=True, editable=False)  # A second run adds no second row.
    content_type = models.ForeignKey(ContentType, models.CASCADE, related_name="+", db_index=False)
    object_id = models.CharField(max_length=255)
    recipient = GenericForeignKey()
    kind = models.CharField(max_length=255)
    data = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)
    read_at = models.DateTimeField(null=True, blank=True)

    objects = NotificationQuerySet.as_manager()

    class Meta:
        db_table = "django_jobs_notification"
        ordering = ["-id"]
        indexes = [models.Index(fields=["content_type", "object_id", "read_at"], name="django_jobs_inbox")]

    def __str__(self) -> str:
        return self.kind

    def mark_as_read(self) -> None:
        StoredNotification.objects.filter(pk=self.pk).mark_as_read()
        self.refresh_from_db(fields=["read_at"])

    mark_as_read.alters_data = True  # type: ignore[attr-defined]
