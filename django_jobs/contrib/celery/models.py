from hashlib import sha256
from typing import Any

from django.db import models, router
from django.utils import timezone
from kombu.utils.encoding import ensure_bytes


def key_of(name: object) -> str:
    """A task's id may be any text, and some databases limit a key's length or ignore its case."""
    return sha256(ensure_bytes(name if isinstance(name, bytes) else str(name))).hexdigest()


class PrimaryManager(models.Manager[Any]):
    """Reads from the database that is written to, since a replica may lag."""

    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().using(router.db_for_write(self.model))


class Row(models.Model):
    key = models.CharField(max_length=64, primary_key=True)
    written_at = models.DateTimeField(default=timezone.now, db_index=True)

    objects = PrimaryManager()

    class Meta:
        abstract = True
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class Result(Row):
    """A value of the result backend."""

    value = models.BinaryField(default=b"")


class Chord(Row):
    size = models.PositiveIntegerField(null=True)  # Celery sets this just before it sends the last member.
    finished = models.PositiveIntegerField(default=0)


class Revocation(Row):
    terminate = models.BooleanField(default=False)
