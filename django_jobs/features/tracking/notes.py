"""Stores a running job's progress and checkpoints."""

import json
from typing import Any

from django_jobs.core import codec
from django_jobs.core.attempt import Attempt
from django_jobs.core.encryption import decrypt, encrypt
from django_jobs.db.access import store_now, transact
from django_jobs.models import JobNote


def write_note(attempt: Attempt, topic: str, value: object, kept_for: float) -> None:
    key, text = f"{attempt.id} {topic}", codec.encode_named({"value": value}, attempt.name, "checkpoint")
    fields = {"value": encrypt(text) if "sealed" in attempt.envelope else text, "prune_at": store_now(kept_for)}

    def write() -> None:
        if not JobNote.objects.filter(key=key).update(**fields):
            JobNote.objects.bulk_create([JobNote(key=key, **fields)], ignore_conflicts=True)

    transact(write)


def read_note(job_id: str, topic: str) -> Any:
    note = JobNote.objects.filter(key=f"{job_id} {topic}").values_list("value", flat=True).first()
    return codec.decode_named(parse_stored(note))["value"] if note else None


def parse_stored(text: str) -> Any:
    """Parse a note or a result, and decrypt it if its job is encrypted."""
    stored = json.loads(text)
    return decrypt(stored) if isinstance(stored, str) else stored
