"""Reads and writes the rows that say which items wait together, and which call has them."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from django_jobs.db.access import get_dialect
from django_jobs.db.sql import execute, query
from django_jobs.features.limits.holds import lock_keys
from django_jobs.models import BulkItem
from django_jobs.models.paging import pages

TABLE = BulkItem._meta.db_table
_CALL = "call "
_SELECT = f"SELECT id, job_id, item.key, size, wait, due_at, leads_at, needs_sweep FROM {TABLE} item"


class Row(NamedTuple):
    id: int
    job_id: str
    key: str
    size: int
    wait: int
    due_at: int
    leads_at: int | None
    needs_sweep: int

    @property
    def is_in_a_call(self) -> bool:
        return self.key.startswith(_CALL)

    @property
    def leads_its_call(self) -> bool:
        return self.key == call_key(self.job_id)


def call_key(leader_id: str) -> str:
    return _CALL + leader_id


def lock_groups(keys: Iterable[str]) -> None:
    """Only the holder of this lock changes or deletes a group's rows. A dispatch adds rows without it."""
    lock_keys(keys, group="bulk ")


def of_jobs(job_ids: Collection[str]) -> list[Row]:
    select = f"{_SELECT} WHERE job_id IN %s"
    return [row for page in pages(list(job_ids)) for row in query(select, page, row_type=Row, on_indexes=True)]


def with_key(key: str, limit: int = 2**31) -> list[Row]:
    """Return the first items of a group or a call, in the order in which they were due."""
    return query(f"{_SELECT} WHERE item.key = %s ORDER BY due_at, id LIMIT {limit}", key, row_type=Row, on_indexes=True)


def unswept(limit: int) -> list[Row]:
    return query(f"{_SELECT} WHERE needs_sweep = 1 LIMIT {limit}", row_type=Row, on_indexes=True)


def set_leads_at(row: Row, time: int) -> None:
    execute(f"UPDATE {TABLE} SET leads_at = %s WHERE id = %s", time, row.id, on_indexes=True)


def set_needs_sweep(some: Sequence[Row], value: bool) -> None:
    _update(some, f"needs_sweep = {int(value)}")


def make_call(leader: Row, followers: Sequence[Row]) -> None:
    """Take the items out of their group. An item that is alone needs no row: it runs as any job does."""
    if followers:
        key = get_dialect().connection.ops.quote_name("key")
        _update([leader, *followers], f"{key} = %s, leads_at = NULL, needs_sweep = 0", call_key(leader.job_id))
        set_leads_at(leader, leader.due_at)
    else:
        delete([leader])


def _update(some: Sequence[Row], assignments: str, *params: object) -> None:
    for page in pages(sorted(row.id for row in some)):
        execute(f"UPDATE {TABLE} SET {assignments} WHERE id IN %s", *params, page, on_indexes=True)


def delete(some: Sequence[Row]) -> None:
    for page in pages(sorted(row.id for row in some)):
        execute(f"DELETE FROM {TABLE} WHERE id IN %s", page, on_indexes=True)
