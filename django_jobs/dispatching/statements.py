"""Plain SQL for a job's start, a chain's link and a gate's turn. The ORM would take most of the time of each."""

from collections.abc import Collection, Sequence
from typing import Any

from django_jobs.db.access import get_dialect
from django_jobs.models import Batch, Hold, JobRecord, Marker

BATCHES, HOLDS, MARKERS, RECORDS = (model._meta.db_table for model in (Batch, Hold, Marker, JobRecord))


def run(sql: str, values: Sequence[Any] = ()) -> list[Any]:
    """A column whose name is a reserved word is written with its table, which spares it each vendor's quotes."""
    with get_dialect().cursor() as cursor:
        cursor.execute(sql, values)
        return list(cursor.fetchall()) if cursor.description else []


def slots(values: Collection[object]) -> str:
    return ", ".join(["%s"] * len(values))


def run_for(values: Collection[object], sql: str, *before: object) -> list[Any]:
    """run(), with `values` for the one %s in brackets. Any other %s comes ahead of it."""
    return run(sql.replace("(%s)", f"({slots(values)})"), [*before, *values]) if values else []
