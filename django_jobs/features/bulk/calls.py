"""Starts, splits and ends calls. A call is a leader, which has the message, and its followers.

Call each function in a transaction, with the leader's record locked.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from django_jobs.core import envelope, expiry
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.features.bulk import gathering, rows
from django_jobs.features.bulk.rows import Row
from django_jobs.lifecycle import following, records
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import BLOCKED, RUNNING, SKIPPED
from django_jobs.lifecycle.transitions import unblock

NAME = "bulk"
# Four parts find one bad item with as few calls as two do, and in half as many rounds. Each round may be a timeout.
PARTS = 4


def _followers(leader_id: str) -> list[Row]:
    return [row for row in rows.with_key(rows.call_key(leader_id)) if row.job_id != leader_id]


def start(leader_id: str) -> None:
    locked = records.lock([row.job_id for row in _followers(leader_id)])
    following.start(leader_id, [record for record in locked if record.state in (BLOCKED, RUNNING)])


def put_back(leader_id: str) -> list[Row]:
    """Let the followers wait again, and return those that were not cancelled."""
    if not (followers := _followers(leader_id)):
        return []
    following.put_back([row.job_id for row in followers], except_for=[NAME])
    return _followers(leader_id)


def split(leader_id: str) -> int:
    """Divide a call into smaller ones, of which the leader keeps the first. Return how many items it had."""
    if not (followers := put_back(leader_id)):
        return 1
    items = [*rows.of_jobs([leader_id]), *followers]
    length = -(-len(items) // PARTS)
    parts = [items[start : start + length] for start in range(0, len(items), length)]
    rows.make_call(parts[0][0], parts[0][1:])
    _queue_calls(parts[1:])
    return len(items)


def _queue_calls(calls: Sequence[Sequence[Row]]) -> None:
    locked = {record.id: record for record in records.lock([call[0].job_id for call in calls], with_envelope=True)}
    for leader, *followers in calls:
        rows.make_call(leader, followers)
    unblock([locked[call[0].job_id] for call in calls])


def send_alone(job_ids: Collection[str]) -> None:
    """Give each of these followers a message and a run of its own."""
    following.put_back(job_ids, except_for=[NAME])
    rows.delete(rows.of_jobs(job_ids))
    unblock(records.lock(job_ids, with_envelope=True))


def forget(ended: Sequence[Record]) -> None:
    """Delete the rows of items that have ended, and replace the leaders among them."""
    own = rows.of_jobs([record.id for record in ended])
    gathering_rows = [row for row in own if not row.is_in_a_call]
    rows.lock_groups(row.key for row in gathering_rows)
    rows.delete(own)
    skipped = {record.id for record in ended if record.state == SKIPPED}
    for leader in (row for row in own if row.leads_at is not None):
        if leader.leads_its_call:
            put_back(leader.job_id)
        if leader.job_id in skipped:
            _send_expired_alone(leader)
        if leader.leads_its_call and (followers := _followers(leader.job_id)):
            _queue_calls([followers])
    for member in {row.key: row for row in gathering_rows if row.leads_at is not None or row.needs_sweep}.values():
        gathering.find_leader(member)


def _send_expired_alone(leader: Row) -> None:
    """The items behind an expired leader have often expired too. As leaders, they would leave only one at a time."""
    expired = []
    waiting = [row.job_id for row in rows.with_key(leader.key, leader.size)]
    for record in records.lock(waiting, with_envelope=True, skip_locked=True):
        with suppress(UnreadableEnvelope):
            if record.state == BLOCKED and expiry.has_expired(envelope.loads(record.envelope)):
                expired.append(record.id)
    send_alone(expired)
