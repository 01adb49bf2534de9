"""Turns the waiting items of a group into a call, and makes sure that the rest have a leader."""

from collections.abc import Sequence

from django_jobs.db.access import get_dialect, transact, translate_errors
from django_jobs.features.bulk import rows
from django_jobs.features.bulk.rows import Row
from django_jobs.lifecycle import following, records
from django_jobs.lifecycle.states import BLOCKED, QUEUED
from django_jobs.lifecycle.transitions import unblock
from django_jobs.models.paging import PAGE

_CANDIDATES = 8  # A new leader is the first of this many items whose record nobody has locked.


class Gathering:
    """The start of a leader that has no call yet. It locks the leader's group."""

    def __init__(self, leader: Row) -> None:
        rows.lock_groups([leader.key])
        self._leader = leader
        self._now = get_dialect().read_clock()
        waiting = rows.with_key(leader.key, leader.size)
        self._others = [row for row in waiting if row.id != leader.id and row.due_at <= self._now][: leader.size - 1]

    def postpone(self) -> float:
        """Return the seconds that the leader must still wait, because another call has emptied its full group."""
        leader = self._leader
        came_for_a_full_group = leader.leads_at == leader.due_at <= self._now
        deadline = min(row.due_at for row in (leader, *self._others)) + leader.wait
        if not came_for_a_full_group or len(self._others) + 1 == leader.size or deadline <= self._now:
            return 0
        rows.set_leads_at(leader, deadline)
        return (deadline - self._now) / 1000

    def start_call(self) -> None:
        # A locked record is skipped, because whoever starts or cancels that item may be waiting for the group's lock.
        locked = records.lock([row.job_id for row in self._others], skip_locked=True)
        taken = {record.id: record for record in locked if record.state in (BLOCKED, QUEUED)}
        rows.make_call(self._leader, [row for row in self._others if row.job_id in taken])
        following.start(self._leader.job_id, list(taken.values()))
        find_leader(self._leader)


def find_leader(member: Row) -> None:
    """Make sure that a message is due when the next call of this item's group is. Lock the group first."""
    if not (waiting := rows.with_key(member.key, member.size)):
        return
    now, due_at = get_dialect().read_clock(), waiting[0].due_at + member.wait
    if len(waiting) == member.size:
        due_at = min(due_at, waiting[-1].due_at)
    due_at = max(due_at, now)
    if any(row.leads_at is not None and row.leads_at <= due_at for row in waiting):
        return
    candidates = [row for row in waiting if row.leads_at is None and row.due_at <= due_at][:_CANDIDATES]
    locked = records.lock([row.job_id for row in candidates], with_envelope=True, skip_locked=True)
    by_id = {record.id: record for record in locked}
    if leader := next((row for row in candidates if row.job_id in by_id), None):
        rows.set_leads_at(leader, due_at)
        unblock([by_id[leader.job_id]], {leader.job_id: (due_at - now) / 1000})
    else:
        rows.set_needs_sweep(waiting[:1], True)


def sweep() -> bool:
    with translate_errors():
        unswept = rows.unswept(PAGE)
    if unswept:
        transact(lambda: _sweep(unswept))
    return len(unswept) == PAGE


def _sweep(unswept: Sequence[Row]) -> None:
    groups = {row.key: row for row in unswept}
    rows.lock_groups(groups)
    # The rows are read again, because a call may have taken some, and its transactions lock them in another order.
    rows.set_needs_sweep([row for row in rows.of_jobs([row.job_id for row in unswept]) if row.needs_sweep], False)
    for member in groups.values():
        find_leader(member)
