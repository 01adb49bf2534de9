from uuid import uuid4

from django.conf import settings
from django.contrib.contenttypes.fields import GenericForeignKey
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.urls import reverse

from django_jobs.models import Batch


class Language(models.TextChoices):
    SPANISH = "es"
    FRENCH = "fr"
    GERMAN = "de"


class Listing(models.Model):
    title = models.CharField(max_length=120)
    company = models.CharField(max_length=120)
    description = models.TextField(max_length=2000)
    posted_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.title


class PaidListing(models.Model):
    """An order for a listing. Its workflow publishes it once it is paid for and a moderator has approved it."""

    title = models.CharField(max_length=120)
    company = models.CharField(max_length=120)
    description = models.TextField(max_length=2000)
    workflow_id = models.CharField(max_length=32, editable=False)

    def __str__(self) -> str:
        return self.title

    def publish(self) -> int:
        return Listing.objects.create(title=self.title, company=self.company, description=self.description).pk


class Payment(models.Model):
    idempotency_key = models.CharField(max_length=32, unique=True)
    cents = models.PositiveIntegerField()
    refunded = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"${self.cents / 100:.2f}{', refunded' if self.refunded else ''}"


class Translation(models.Model):
    listing = models.ForeignKey(Listing, models.CASCADE, related_name="translations")
    language = models.CharField(max_length=2, choices=Language)
    title = models.TextField()
    description = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["listing", "language"], name="one_translation_a_language")]

    def __str__(self) -> str:
        return self.title


class Term(models.Model):
    """One entry of a language's glossary."""

    language = models.CharField(max_length=2, choices=Language)
    english = models.CharField(max_length=120)
    translated = models.CharField(max_length=120)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["language", "english"], name="one_term_a_language")]

    def __str__(self) -> str:
        return f"{self.english}: {self.translated}"


class Photo(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    listing = models.OneToOneField(Listing, models.CASCADE, related_name="photo")
    image = models.FileField(blank=True)  # Empty until the last link of its chain has run.
    failed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Photo for {self.listing}"

    def draft(self, stage: str) -> str:
        """A name in the drafts storage, which is never served."""
        return f"{self.id}.{stage}"


class Import(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="imports")
    name = models.CharField(max_length=255)
    ignored_columns = models.JSONField(default=list)
    batch_id = models.CharField(max_length=32)  # No foreign key, since finished batches are pruned.

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("import", args=[self.pk])

    def progress(self) -> dict[str, int | bool]:
        batch = Batch.objects.filter(id=self.batch_id).first()
        finished = batch is None or batch.finished
        return {
            "percent": 100 if finished else batch.progress,
            "finished": finished,
            "total": self.rows.count(),
            "imported": self.rows.filter(imported=True).count(),
            "failed": self.failed_rows(finished).count(),
        }

    def failed_rows(self, finished: bool) -> models.QuerySet["ImportRow"]:
        """At the end, these include rows with no error, whose job failed or was cancelled."""
        rows = self.rows.filter(imported=False)
        return rows if finished else rows.exclude(error="")


class ImportRow(models.Model):
    source = models.ForeignKey(Import, models.CASCADE, related_name="rows")
    line = models.PositiveIntegerField()
    values = models.JSONField()
    error = models.TextField(blank=True)
    imported = models.BooleanField(default=False)

    class Meta:
        ordering = ["line"]

    def __str__(self) -> str:
        return f"Line {self.line}"


class Submission(models.Model):
    """A form that has taken effect, and what it created. See submissions.py."""

    key = models.CharField(max_length=64, unique=True)
    made_at = models.DateTimeField(auto_now_add=True, db_index=True)
    content_type = models.ForeignKey(ContentType, models.CASCADE, null=True)
    object_id = models.BigIntegerField(null=True)
    created = GenericForeignKey()

    def __str__(self) -> str:
        return self.key
