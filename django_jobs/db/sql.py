"""Plain SQL on JOBS["DATABASE"], for paths where the ORM would take most of the time.

A list parameter fills one %s, as in `WHERE id IN %s`. A column whose name is a reserved word must be written with its
table, as in `hold.key`, so that no vendor's quotes are needed.

Pass `on_indexes` for a table whose statistics are always stale, and `dialect` to use another connection.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any

from django.db.models import Model

from django_jobs.db.access import get_dialect
from django_jobs.db.dialect import Dialect


class Values(list[str]):
    """A parameter that becomes a table with one column, which is named column1."""


def query(
    sql: str,
    *params: object,
    row_type: Callable[..., Any] | None = None,
    on_indexes: bool = False,
    dialect: Dialect | None = None,
) -> list[Any]:
    """Run a SELECT. Each row has its columns as attributes. A `row_type` must have its fields in the columns' order."""
    cursor = (dialect or get_dialect()).execute(*_expanded(sql, params), on_indexes)
    if not (rows := cursor.fetchall()):
        return []
    return list(starmap(row_type or _row_type(tuple([column[0] for column in cursor.description])), rows))


def execute(sql: str, *params: object, on_indexes: bool = False, dialect: Dialect | None = None) -> None:
    """Run a statement that writes. In transact(), it may be sent, and may fail, together with a later statement."""
    (dialect or get_dialect()).execute_later(*_expanded(sql, params), on_indexes)


def insert(table: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert rows that all have the same columns."""
    if rows:
        dialect = get_dialect()
        columns = ", ".join(map(dialect.connection.ops.quote_name, rows[0]))
        dialect.bulk_insert(f"{table} ({columns})", [tuple(row.values()) for row in rows])


def insert_instances(instances: Sequence[Model]) -> None:
    """Insert instances of one model, several times faster than bulk_create(). Automatic ids are not read back."""
    if instances:
        meta, connection = instances[0]._meta, get_dialect().connection
        fields = [field for field in meta.concrete_fields if not (field.primary_key and instances[0].pk is None)]
        rows = [
            {each.attname: each.get_db_prep_save(each.value_from_object(row), connection) for each in fields}
            for row in instances
        ]
        insert(meta.db_table, rows)
        for instance in instances:
            instance._state.adding, instance._state.db = False, connection.alias


@lru_cache(maxsize=256)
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
