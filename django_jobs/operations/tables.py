"""Ways to read and empty a table that cost no more memory, and hold no longer a lock, as it grows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.db.models import Min, QuerySet

from django_jobs.db.access import transact
from django_jobs.models.paging import PAGE, pages_of_keys

Progress = Callable[[int], object]  # Takes the number of items just done.


def no_progress(count: int) -> None:
    pass


def distinct_values(rows: QuerySet[Any], column: str) -> Iterator[str]:
    """In order, with one index probe a value, where DISTINCT would read every row."""
    value = ""
    while value := rows.filter(**{f"{column}__gt": value}).aggregate(next=Min(column))["next"]:
        yield value


def delete_in_chunks(rows: QuerySet[Any], progress: Progress = no_progress) -> int:
    deleted = 0
    for chunk in pages_of_keys(rows, PAGE):
        # The filter applies again, in case a row has changed since it was listed.
        deleted += transact(partial(_delete, rows.filter(pk__in=chunk)))
        progress(len(chunk))
    return deleted


def _delete(rows: QuerySet[Any]) -> int:
    # A project's catch-all delete receivers would otherwise load every row.
    return rows._raw_delete(rows.db)
