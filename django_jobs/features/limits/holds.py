"""Reads, locks and deletes the rows that say which job has which key."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from django_jobs.db.access import get_dialect
from django_jobs.db.sql import execute, insert_instances, query
from django_jobs.models import Hold, Marker
from django_jobs.models.paging import pages

TABLE = Hold._meta.db_table
WAITING, QUEUED, RUNNING, SPENT, STARTED, FAILED = Hold.State
_MARKERS = Marker._meta.db_table


class HoldRow(NamedTuple):
    id: int
    kind: str
    key: str
    job_id: str
    state: int
    until: int | None


def _select(column: str, values: Collection[str]) -> list[HoldRow]:
    # With a second condition, the planner may choose an index that reads every waiter of the key.
    select = f"SELECT id, kind, hold.key, job_id, state, until FROM {TABLE} hold WHERE hold.{column} IN %s"
    return sorted(row for page in pages(list(values)) for row in query(select, page, row_type=HoldRow))


def of_jobs(job_ids: Collection[str], *kinds: str) -> list[HoldRow]:
    return [hold for hold in _select("job_id", job_ids) if hold.kind in kinds]


def of_keys(keys: Collection[str]) -> list[HoldRow]:
    return _select("key", keys)


def set_state(ids: Iterable[int], state: int) -> None:
    for page in pages(sorted(ids)):
        execute(f"UPDATE {TABLE} SET state = {state} WHERE id IN %s", page)


def delete(ids: Iterable[int], *, if_state: int | None = None) -> None:
    """Delete by id, because on MySQL a DELETE that searches waits for the rows of open transactions."""
    condition = "" if if_state is None else f" AND state = {if_state}"
    for page in pages(sorted(ids)):
        execute(f"DELETE FROM {TABLE} WHERE id IN %s{condition}", page)


def lock_keys(keys: Iterable[str], group: str = "") -> None:
    """Lock keys until the transaction ends. The keys of each group share 256 rows, so no row outlives its key.

    The lock is a write, so that at a stricter isolation level a stale snapshot is an error and not a wrong count.
    """
    if stripes := sorted({group + key[:2] for key in keys}):
        dialect = get_dialect()
        columns = f"kind, {dialect.connection.ops.quote_name('key')}"
        rows = ", ".join([f"('{Marker.Kind.LOCK}', %s, 1)"] * len(stripes))
        touch = f"{dialect.on_conflict.format(columns=columns)} value = {_MARKERS}.value + 1"
        execute(f"INSERT INTO {_MARKERS} ({columns}, value) VALUES {rows} {touch}", *stripes)


def is_key(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 40 and value.isascii() and value.isalnum()


def is_amount(value: Any) -> bool:
    """Whether a number from a header fits its column."""
    return type(value) in (int, float) and 0 <= value < 2**52


def insert(new: Sequence[Hold], *, ignore_conflicts: bool = False) -> None:
    if ignore_conflicts or any(hold.id for hold in new):
        Hold.objects.bulk_create(new, ignore_conflicts=ignore_conflicts)
    else:
        insert_instances(new)
