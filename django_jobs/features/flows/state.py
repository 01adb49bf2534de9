"""Locks and reads the row of a chain or batch. "Flow" means either."""

from collections.abc import Collection
from dataclasses import dataclass

from django_jobs.db.access import get_dialect
from django_jobs.db.sql import query
from django_jobs.models import Batch

TABLE = Batch._meta.db_table
CANCEL_REASON = "Its batch was cancelled."


@dataclass(slots=True)
class FlowState:
    """The columns of a locked Batch row. Building the model would take longer than the query."""

    id: str
    root_id: str
    path: str
    sequential: bool
    allow_failures: bool
    cancel_on_failure: bool
    total: int
    succeeded: int
    failed: int
    skipped: int
    error: str
    started: bool
    cancelled: bool
    finished: bool

    @property
    def pending(self) -> int:
        return self.total - self.succeeded - self.failed - self.skipped

    @property
    def is_nested(self) -> bool:
        return self.root_id != self.id


def lock(ids: Collection[str]) -> list[FlowState]:
    """Lock flows, root flows first. Otherwise a finish, which works outwards, could deadlock with a cancel."""
    flows = _lock(ids, " AND root_id = id")
    if nested := set(ids) - {flow.id for flow in flows}:
        _lock({row.root_id for row in query(f"SELECT root_id FROM {TABLE} WHERE id IN %s", list(nested))})
        flows += _lock(nested)
    return flows


def lock_one(flow_id: str) -> FlowState | None:
    return next(iter(lock([flow_id])), None)


def _lock(ids: Collection[str], condition: str = "") -> list[FlowState]:
    select = (
        "SELECT id, root_id, path, sequential, allow_failures, cancel_on_failure, total, succeeded, failed, skipped, "
        "error, started, cancelled_at IS NOT NULL AS cancelled, finished_at IS NOT NULL AS finished "
        f"FROM {TABLE} WHERE id IN %s{condition} ORDER BY id{get_dialect().for_update}"
    )
    return query(select, list(ids), row_type=FlowState) if ids else []
