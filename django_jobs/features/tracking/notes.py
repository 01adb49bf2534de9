"""Stores a running job's progress and checkpoints."""

import json
from typing import Any

from django_jobs.core import codec
from django_jobs.core.attempt import Attempt
from django_jobs.core.encryption import decrypt, encrypt
from django_jobs.db.access import transact
from django_jobs.execution.notes import read_text, write_text


def write_note(attempt: Attempt, topic: str, value: object, kept_for: float) -> None:
    text = codec.encode_named({"value": value}, attempt.name, "checkpoint")
    stored = encrypt(text) if "sealed" in attempt.envelope else text
    transact(lambda: write_text(attempt.id, topic, stored, kept_for))


def read_note(job_id: str, topic: str) -> Any:
    note = read_text(job_id, topic)
    return codec.decode_named(parse_stored(note))["value"] if note else None


def parse_stored(text: str) -> Any:
    """Parse a note or a result, and decrypt it if its job is encrypted."""
    stored = json.loads(text)
    return decrypt(stored) if isinstance(stored, str) else stored
