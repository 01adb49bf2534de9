"""Requests to cancel running jobs. Every worker polls them, and interrupts the jobs that it runs."""

from collections.abc import Sequence

from django_jobs.db.sql import execute, query
from django_jobs.models import Marker

_ROWS = f"FROM {Marker._meta.db_table} WHERE kind = '{Marker.Kind.CANCEL}' AND {Marker._meta.db_table}.key IN %s"


def add(job_id: str, *, interrupts: bool = True) -> None:
    """Call this with the job's record locked. The record stays RUNNING for as long as it has a request.

    Workers ignore a request whose value is 1, and leave it to the job.
    """
    Marker.objects.get_or_create(kind=Marker.Kind.CANCEL, key=job_id, defaults={"value": int(not interrupts)})


def among(ids: Sequence[str]) -> set[str]:
    return {row.key for row in query(f"SELECT {Marker._meta.db_table}.key {_ROWS}", list(ids))} if ids else set()


def forget(ids: Sequence[str]) -> None:
    if ids:
        execute(f"DELETE {_ROWS}", list(ids))
