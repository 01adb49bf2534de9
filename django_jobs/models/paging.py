from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from django.db.models import Max, QuerySet

T = TypeVar("T")

# The rows in one statement. More would delay other writers, and MariaDB would turn the list of ids into a join.
PAGE = 500


def pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + PAGE] for start in range(0, len(items), PAGE))


def pages_of_keys(rows: QuerySet[Any], size: int) -> Iterator[list[Any]]:
    """Yield pages of primary keys, in order. Rows that are added meanwhile are left out, so that this ends."""
    highest = rows.model.objects.aggregate(highest=Max("pk"))["highest"]
    if highest is None:
        return
    keys = remaining = rows.filter(pk__lte=highest).order_by("pk").values_list("pk", flat=True)
    while page := list(remaining[:size]):
        yield page
        remaining = keys.filter(pk__gt=page[-1])
