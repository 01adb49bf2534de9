"""Plain SQL on JOBS["DATABASE"], for paths where the ORM would take most of the time.

A list parameter fills one %s, as in `WHERE id IN %s`. A column whose name is a reserved word must be written with its
table, as in `hold.key`, so that no vendor's quotes are needed.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from itertools import starmap
from typing import Any

from django_jobs.db.access import get_dialect


class Values(list[str]):
    """A parameter that becomes a table with one column, which is named column1."""


def query(sql: str, *params: object, row_type: Callable[..., Any] | None = None) -> list[Any]:
    """Run a SELECT. Each row has its columns as attributes. A `row_type` must have its fields in the columns' order."""
    with get_dialect().cursor() as cursor:
        cursor.execute(*_expanded(sql, params))
        row_type = row_type or _row_type(tuple([column[0] for column in cursor.description]))
        return list(starmap(row_type, cursor.fetchall()))


def execute(sql: str, *params: object) -> int:
    """Run a statement that writes, and return how many rows it matched."""
    with get_dialect().cursor() as cursor:
        cursor.execute(*_expanded(sql, params))
        return int(cursor.rowcount)


@cache
def _row_type(columns: tuple[str, ...]) -> Any:
    return namedtuple("Row", columns, rename=True)


def _expanded(sql: str, params: Sequence[object]) -> tuple[str, list[Any]]:
    placeholders: list[str] = []
    flat: list[Any] = []
    for param in params:
        if isinstance(param, list):
            placeholders.append(_table(len(param)) if isinstance(param, Values) else _list(len(param)))
            flat += param
        else:
            placeholders.append("%s")
            flat.append(param)
    return sql % tuple(placeholders), flat


def _list(length: int) -> str:
    return f"({', '.join(['%s'] * length) or 'NULL'})"


def _table(length: int) -> str:
    if get_dialect().connection.vendor == "mysql":  # MySQL and MariaDB each spell VALUES in their own way.
        return f"({' UNION ALL '.join(['SELECT %s AS column1'] * length)})"
    return f"(VALUES {', '.join(['(%s)'] * length)})"
