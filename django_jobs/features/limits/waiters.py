"""Lets the blocked jobs of a concurrency or rate limit into their queues."""

from collections.abc import Collection
from typing import Any

from django_jobs.core import envelope
from django_jobs.db.sql import Values, query
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.features.limits import holds
from django_jobs.features.limits.holds import QUEUED, RUNNING, WAITING
from django_jobs.features.limits.rates import RateWindow
from django_jobs.lifecycle import records
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.transitions import unblock
from django_jobs.models import Hold
from django_jobs.models.paging import PAGE, pages

KINDS = (Hold.Kind.CONCURRENCY, Hold.Kind.RATE)

_IN_ORDER = (
    f"FROM {holds.TABLE} waiter WHERE waiter.key = {{}} AND waiter.state = {WAITING} ORDER BY waiter.rank, waiter.id"
)
_FIRST_OF_EACH = f"""
    SELECT hold.id, hold.job_id, hold.key, hold.size, hold.period, (
        SELECT COUNT(*) FROM {holds.TABLE} other WHERE other.key = hold.key AND other.state IN ({QUEUED}, {RUNNING})
    ) AS taken
    FROM %s AS wanted JOIN {holds.TABLE} hold ON hold.id = (SELECT id {_IN_ORDER.format("wanted.column1")} LIMIT 1)"""


def unblock_waiters(keys: Collection[str]) -> None:
    """Queue as many blocked jobs as each key has free slots for. Lock the keys first."""
    for page in pages(sorted(keys)):
        firsts = [first for first in query(_FIRST_OF_EACH, Values(page)) if first.taken < first.size]
        waiters = {first: _next_waiters(first) for first in firsts}
        job_ids = [waiter.job_id for some in waiters.values() for waiter in some]
        # Locked records are skipped, because a cancel locks the record first and the key second.
        locked = {record.id: record for record in records.lock(job_ids, with_envelope=True, skip_locked=True)}
        delays: dict[str, float] = {}
        for first, some in waiters.items():
            ready = [waiter.job_id for waiter in some if waiter.job_id in locked]
            if first.period:
                waits = RateWindow(first.key, first.size, first.period).waits(first.taken, len(ready))
                delays.update(zip(ready, waits, strict=True))
                locked.update((job_id, _due_in(locked[job_id], delays[job_id])) for job_id in ready)
            skipped = [waiter for waiter in some if waiter.job_id not in locked]
            if skipped or len(some) == PAGE:  # The next sweep goes on from here.
                Hold.objects.filter(id=(skipped or some)[0].id).update(look_at=0)
        for is_rate, state in ((False, RUNNING), (True, QUEUED)):  # A rate counts a job only when it starts.
            of_kind = (some for first, some in waiters.items() if bool(first.period) == is_rate)
            holds.set_state((each.id for some in of_kind for each in some if each.job_id in locked), state)
        unblock([locked[job_id] for job_id in job_ids if job_id in locked], delays)


def _due_in(record: Record, wait: float) -> Record:
    """Make the job due when its rate limit lets it start, so that its wait for the limit is no wait for a worker."""
    try:
        stored = envelope.loads(record.envelope)
    except UnreadableEnvelope:
        return record
    if "releases" in stored:
        return record  # Its due time shows whether it was released until its deadline.
    stored["due_again"] = max(envelope.timestamp(wait), stored.get("due_again", stored["due"]))
    return record._replace(envelope=envelope.dumps(stored))


def _next_waiters(first: Any) -> list[Any]:
    room = min(first.size - first.taken, PAGE)
    return [first] if room == 1 else query(f"SELECT id, job_id {_IN_ORDER.format('%s')} LIMIT {room}", first.key)
