"""Reads and empties tables in small steps, so that a large table takes no more memory and no longer locks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.db.models import Min, QuerySet

from django_jobs.db.access import transact
from django_jobs.models.paging import PAGE, pages_of_keys
from django_jobs.private_apis import delete_without_signals

Progress = Callable[[int], object]  # It is called with the number of items just done.


def no_progress(count: int) -> None:
    pass


def distinct_values(rows: QuerySet[Any], column: str) -> Iterator[str]:
    """Yield a column's values in order, with one index lookup each. DISTINCT would read every row."""
    value = ""
    while value := rows.filter(**{f"{column}__gt": value}).aggregate(next=Min(column))["next"]:
        yield value


def delete_in_chunks(rows: QuerySet[Any], progress: Progress = no_progress) -> int:
    deleted = 0
    for chunk in pages_of_keys(rows, PAGE):
        # The filter applies again, in case a row has changed since it was listed.
        deleted += transact(partial(delete_without_signals, rows.filter(pk__in=chunk)))
        progress(len(chunk))
    return deleted
