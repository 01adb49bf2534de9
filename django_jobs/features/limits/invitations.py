"""One key of a concurrency or rate limit: whether it has room, and whom it lets into the queue next."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import QuerySet

from django_jobs.db.access import get_dialect
from django_jobs.dispatching.features import PendingJob, State
from django_jobs.dispatching.records import mark_queued, reopened, send_queued
from django_jobs.dispatching.statements import HOLDS, MARKERS, RECORDS, run, run_for
from django_jobs.models import Hold, Marker
from django_jobs.models.paging import PAGE

WAITING, INVITED, RUNNING, SPENT = Hold.State
GATE_KINDS = (Hold.Kind.CONCURRENCY, Hold.Kind.RATE)
_OF_KEY = f"FROM {HOLDS} WHERE {HOLDS}.key = %s"


class Gate(NamedTuple):
    key: str
    name: str
    size: int
    period: int  # In milliseconds. A rate's slot frees this long after it is taken, and not when its job ends.
    ordered: bool

    def hold(self, job_id: str, state: int, priority: int) -> Hold:
        return Hold(
            kind=Hold.Kind.RATE if self.period else Hold.Kind.CONCURRENCY,
            name=self.name,
            key=self.key,
            job_id=job_id,
            state=state,
            rank=0 if self.ordered else -priority,
            size=self.size,
            period=self.period,
        )

    def has_room(self, hold: Hold, now: int) -> bool:
        if hold.state == RUNNING:
            return True  # It is back after a crash or a retry.
        if self.period:
            return _spent(self.key, now).count() < self.size
        taken: int = run(f"SELECT COUNT(*) {_OF_KEY} AND state = {RUNNING}", [self.key])[0][0]
        for state in (INVITED, WAITING) if self.ordered else ():
            ahead = Hold.objects.filter(key=self.key, state=state, rank=0, id__lt=hold.id or 2**62).order_by("id")
            taken += len(ahead.values_list("id")[: self.size])
        return taken < self.size

    def occupy(self, hold: Hold, now: int) -> None:
        hold.state = RUNNING
        if hold.id and not self.period:
            run(f"UPDATE {HOLDS} SET state = {RUNNING}, until = NULL WHERE id = {hold.id}")
            return
        if self.period:
            # No longer the job's, so that it outlasts the job.
            hold.state, hold.job_id, hold.rank, hold.look_at = SPENT, "", now + self.period, now + self.period
        hold.save()


def _spent(key: str, now: int) -> QuerySet[Hold]:
    return Hold.objects.filter(key=key, state=SPENT, rank__gt=now)


def lock_keys(keys: Iterable[str]) -> None:
    """Keys share 256 rows to lock, so that none needs a row of its own, to outlive its jobs.

    By a write, so that at a stricter isolation level a stale snapshot is an error and not a wrong count.
    """
    touch = f"UPDATE {MARKERS} SET value = value + 1 WHERE kind = %s AND {MARKERS}.key = %s"
    with get_dialect().cursor() as cursor:
        for stripe in sorted({key[:2] for key in keys}):
            cursor.execute(touch, [Marker.Kind.LOCK.value, stripe])
            if not cursor.rowcount:
                Marker.objects.bulk_create([Marker(kind=Marker.Kind.LOCK, key=stripe)], ignore_conflicts=True)
                cursor.execute(touch, [Marker.Kind.LOCK.value, stripe])


def invite(key: str) -> None:
    """Queue as many parked jobs as the key has room for. Hold its lock."""
    waiting = f"{_OF_KEY} AND state = {WAITING} ORDER BY {HOLDS}.rank, id"
    occupied = f"SELECT COUNT(*) {_OF_KEY} AND state IN ({INVITED}, {RUNNING})"
    if not (first := run(f"SELECT job_id, id, size, {HOLDS}.period, ({occupied}) {waiting} LIMIT 1", [key, key])):
        return
    size, period, taken = first[0][2:]
    if (room := min(size - taken, PAGE)) <= 0:
        return
    guests = dict([first[0][:2]] if room == 1 else run(f"SELECT job_id, id {waiting} LIMIT {room}", [key]))
    parked, busy = unpark(list(guests))
    waits = _waits_for_rate(key, size, taken, len(parked)) if period and parked else [0.0] * len(parked)
    invited = [guests[job_id] for job_id in guests.keys() - busy]
    run_for(invited, f"UPDATE {HOLDS} SET state = {INVITED} WHERE id IN (%s)")
    if busy or len(guests) == PAGE:  # The next look goes on.
        Hold.objects.filter(id=guests[min(busy or guests)]).update(look_at=0)
    for pending, wait in zip(parked.values(), waits, strict=True):
        pending.message = pending.message._replace(delay=max(pending.message.delay, wait))
    send_queued(list(parked.values()))


def unpark(job_ids: Sequence[str]) -> tuple[dict[str, PendingJob], set[str]]:
    """The pending jobs to send, in order, and the ids of those whose records another transaction has locked."""
    # Waiting would deadlock with a cancellation, which locks the record first and the key second.
    select = f"SELECT id, connection, queue, envelope, state FROM {RECORDS} WHERE id IN (%s){get_dialect().skip_locked}"
    rows = {row[0]: row for row in run_for(job_ids, select)}
    found = [rows[job_id] for job_id in job_ids if job_id in rows]
    parked = {row[0]: reopened(*row[:4]) for row in found if row[4] == State.PARKED}
    mark_queued(parked)
    return parked, set(job_ids) - rows.keys()


def _waits_for_rate(key: str, size: int, invited: int, count: int) -> list[float]:
    """Seconds until each of the next slots frees. Those who are invited already have the first ones."""
    now = get_dialect().read_clock()
    spent = _spent(key, now)
    first = invited - (size - spent.count())  # Negative while some slots are free now.
    frees_at = spent.order_by("rank").values_list("rank", flat=True)[max(0, first) : max(0, first + count)]
    waits = [(moment - now) / 1000 for moment in frees_at]
    return [0.0] * (count - len(waits)) + waits
