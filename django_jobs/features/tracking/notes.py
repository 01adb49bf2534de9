from django_jobs.core import codec
from django_jobs.core.attempt import Attempt
from django_jobs.core.encryption import encrypt
from django_jobs.db.access import store_now, transact
from django_jobs.models import JobNote


def write_note(attempt: Attempt, topic: str, value: object, kept_for: float) -> None:
    key, text = f"{attempt.id} {topic}", codec.encode_named({"value": value}, attempt.name, "checkpoint")
    fields = {"value": encrypt(text) if "sealed" in attempt.envelope else text, "prune_at": store_now(kept_for)}

    def write() -> None:
        if not JobNote.objects.filter(key=key).update(**fields):
            JobNote.objects.bulk_create([JobNote(key=key, **fields)], ignore_conflicts=True)

    transact(write)
