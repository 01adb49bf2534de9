"""Reads and writes the text of a job's notes, such as its progress and its log lines."""

from django_jobs.db.access import get_dialect, store_now
from django_jobs.db.sql import query
from django_jobs.models import JobNote

_SELECT = f"SELECT value FROM {JobNote._meta.db_table} note WHERE note.key = %s"


def read_text(job_id: str, topic: str) -> str | None:
    return next((row.value for row in query(_SELECT, f"{job_id} {topic}")), None)


def write_text(job_id: str, topic: str, text: str, kept_for: float) -> None:
    has_target = get_dialect().connection.features.supports_update_conflicts_with_target
    JobNote.objects.bulk_create(
        [JobNote(key=f"{job_id} {topic}", value=text, prune_at=store_now(kept_for))],
        update_conflicts=True,
        update_fields=["value", "prune_at"],
        unique_fields=["key"] if has_target else None,
    )
