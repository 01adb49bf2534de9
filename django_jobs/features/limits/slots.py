"""concurrency and rate_limit: a job needs a free slot of each of its limits to start.

A job that cannot run yet is blocked, outside any queue, so it costs workers nothing and delays no other key. A key lets
only as many jobs into the queue as it has slots. A slot is taken under the key's lock. A dispatch takes no lock, so a
new job takes its slot when it starts. A blocked job gets its slot of a concurrency limit when it is unblocked.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from django_jobs.core import envelope
from django_jobs.core.definition import Definition
from django_jobs.core.envelope import Envelope
from django_jobs.core.options import OptionValues
from django_jobs.db.access import store_now, transact, translate_errors
from django_jobs.db.sql import query
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob
from django_jobs.drivers import get_driver
from django_jobs.features.limits import holds
from django_jobs.features.limits.holds import QUEUED, RUNNING, SPENT, WAITING
from django_jobs.features.limits.keys import is_label, key_maker
from django_jobs.features.limits.rates import RateWindow
from django_jobs.features.limits.waiters import KINDS, unblock_waiters
from django_jobs.lifecycle import records, states
from django_jobs.lifecycle.features import Decision, Feature
from django_jobs.lifecycle.outcome import Ending, Outcome
from django_jobs.lifecycle.records import Record
from django_jobs.models import Hold

_SWEPT_AT_ONCE = 200


class Limiter(NamedTuple):
    """One limit of one job, as it is stored in the job's header."""

    key: str
    name: str
    size: int
    period: int  # Milliseconds that a rate limit's slot stays taken. 0 for a concurrency limit.
    ordered: bool
    label: str | None = None

    def new_hold(self, job_id: str, state: int, priority: int = 0, due_at: int | None = None) -> Hold:
        return Hold(
            kind=Hold.Kind.RATE if self.period else Hold.Kind.CONCURRENCY,
            name=self.name,
            key=self.key,
            job_id=job_id,
            state=state,
            rank=0 if self.ordered else -priority,
            size=self.size,
            period=self.period,
            label=self.label,
            due_at=due_at,
        )


def _limiters(header: Any) -> list[Limiter]:
    """Return a job's limits. Its concurrency limit comes before its rate limit."""
    return [Limiter(**each) for each in header]


class SlotFeature(Feature):
    name = "gates"  # Stored envelopes use this name.
    records_start = True

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        parts = []
        for kind in KINDS:
            limit = options[kind]
            # The sync driver cannot wait, so it ignores rate limits.
            if limit and not (kind == Hold.Kind.RATE and get_driver(connection).runs_inline):
                period = max(1, round(limit.per * 1000)) if kind == Hold.Kind.RATE else 0
                ordered = getattr(limit, "ordered", False)
                fields = {"name": limit.name or definition.name, "size": limit.n, "period": period, "ordered": ordered}
                key = key_maker(kind, definition, limit.key, limit.name, is_secret=options["encrypt"])
                parts.append((fields, key))
        return (lambda job: [key(job) | fields for fields, key in parts]) if parts else None

    def is_valid(self, header: Any) -> bool:
        return isinstance(header, list) and bool(header) and all(map(_is_limiter, header))

    def can_start_ahead(self, header: Any) -> bool:
        return not any(limiter["period"] or limiter["ordered"] for limiter in header)

    def before_queue(self, pending_jobs: Sequence[PendingJob]) -> None:
        """Block the jobs whose key is full. This takes no lock, because a caller's transaction may be long."""
        firsts = [(pending, Limiter(**pending.headers[self.name][0])) for pending in pending_jobs]
        taken = _count_holds({limiter.key for _, limiter in firsts}, QUEUED, RUNNING)
        full_keys, now = set(), envelope.timestamp()
        new = []
        for pending, limiter in firsts:
            if pending.message.delay and not limiter.ordered:
                continue  # A job must not take up a slot before it is due.
            hold = limiter.new_hold(
                pending.id, QUEUED, pending.message.priority, now + round(pending.message.delay * 1000)
            )
            taken[limiter.key] += 1
            if taken[limiter.key] > limiter.size:
                pending.state, hold.state = states.BLOCKED, WAITING
                if limiter.key not in full_keys:
                    # The jobs ahead may all end before this transaction commits, and then only a sweep unblocks it.
                    full_keys.add(limiter.key)
                    hold.look_at = 0
            new.append(hold)
        holds.insert(new)

    def before_start(self, envelopes: Sequence[Envelope]) -> Decision:
        start = _Start({stored["id"]: _limiters(stored["features"][self.name]) for stored in envelopes})
        vetoes = {stored["id"]: veto for stored in envelopes if (veto := start.decide(stored))}
        return Decision(vetoes, start.apply)

    def on_put_back(self, stored: Envelope) -> None:
        # An ordered job keeps its slot between its tries.
        if keys := {limiter.key for limiter in _limiters(stored["features"][self.name]) if not limiter.ordered}:
            _release([stored["id"]], keys)

    def on_step_aside(self, waiting: Sequence[Record]) -> None:
        locked = records.lock([record.id for record in waiting], skip_locked=True)
        _release([record.id for record in locked if record.state == states.QUEUED])

    def on_finish(self, records: Sequence[Record]) -> None:
        _release([record.id for record in records])

    def sweep(self) -> bool:
        with translate_errors():
            due = Hold.objects.filter(look_at__lte=store_now(), kind__in=KINDS).values_list("id", "key")
            keys = dict(due[:_SWEPT_AT_ONCE])
        if keys:
            transact(lambda: _look_at(keys))
        return len(keys) == _SWEPT_AT_ONCE


def _is_limiter(fields: Any) -> bool:
    match fields:
        case {"key": key, "name": str(name), "size": int(size), "period": int(period), "ordered": bool(), **rest}:
            is_storable = len(name) <= 255 and name.isprintable() and 0 < size < 2**31
            has_key = holds.is_key(key) and is_label(rest.pop("label", None))
            return is_storable and has_key and holds.is_amount(period) and not rest
    return False


def _count_holds(keys: Collection[str], *in_states: int) -> Counter[str]:
    select = f"SELECT hold.key, COUNT(*) AS taken FROM {holds.TABLE} hold WHERE hold.key IN %s AND state IN %s"
    rows = query(f"{select} GROUP BY hold.key", list(keys), list(map(int, in_states))) if keys else []
    return Counter({row.key: row.taken for row in rows})


def _look_at(keys: dict[int, str]) -> None:
    holds.lock_keys(keys.values())
    holds.delete(keys, if_state=SPENT)
    Hold.objects.filter(id__in=keys).update(look_at=None)
    unblock_waiters(set(keys.values()))


def _release(job_ids: Sequence[str], only_keys: Collection[str] | None = None) -> None:
    """Free the jobs' slots. Lock their records first, so that they gain no holds meanwhile."""
    own = [hold for hold in holds.of_jobs(job_ids, *KINDS) if only_keys is None or hold.key in only_keys]
    keys = {hold.key for hold in own}
    holds.lock_keys(keys)
    holds.delete(hold.id for hold in own)
    unblock_waiters(keys)


class _Start:
    """Decides which of these jobs get their slots."""

    def __init__(self, limiters: dict[str, list[Limiter]]) -> None:
        self._limiters = limiters
        self._own = {(hold.job_id, hold.key): hold for hold in holds.of_jobs(limiters, *KINDS)}
        # A job that has all its slots needs no lock.
        needy = [some for job_id, some in limiters.items() if not all(self._has_slot(job_id, each) for each in some)]
        every = [limiter for some in needy for limiter in some]
        holds.lock_keys(limiter.key for limiter in every)
        self._running = _count_holds({limiter.key for limiter in every if not limiter.period}, RUNNING)
        self._windows = {each.key: RateWindow(each.key, each.size, each.period) for each in every if each.period}
        self._places: dict[str, tuple[int, int]] = {}  # Each job's priority and due time.
        self._changed_keys: set[str] = set()

    def decide(self, stored: Envelope) -> Outcome | None:
        job_id, limiters = stored["id"], self._limiters[stored["id"]]
        self._places[job_id] = stored.get("priority", 0), min(stored.get("due_again", stored["due"]), 2**62)
        for position, limiter in enumerate(limiters):
            if not self._has_room(job_id, limiter):
                self._wait(job_id, position)
                return Outcome(Ending.BLOCKED, f"blocked by the limit {envelope.printable(limiter.name)}")
        self._running.update(limiter.key for limiter in limiters if not self._has_slot(job_id, limiter))
        return None

    def _has_slot(self, job_id: str, limiter: Limiter) -> bool:
        """A job has its slot already after an unblock, after a crash, and between the tries of an ordered job."""
        return (own := self._own.get((job_id, limiter.key))) is not None and own.state == RUNNING

    def _has_room(self, job_id: str, limiter: Limiter) -> bool:
        if limiter.period:
            return self._windows[limiter.key].waits(0, 1) == [0]
        if self._has_slot(job_id, limiter):
            return True
        taken = self._running[limiter.key]
        if limiter.ordered:
            own = self._own.get((job_id, limiter.key))
            ahead = (
                f"SELECT id FROM {holds.TABLE} hold WHERE hold.key = %s AND state = %s AND hold.rank = 0 AND id < %s"
            )
            for state in (QUEUED, WAITING):
                before = own.id if own else 2**62
                taken += len(query(f"{ahead} ORDER BY id LIMIT {limiter.size}", limiter.key, int(state), before))
        return taken < limiter.size

    def _wait(self, job_id: str, full: int) -> None:
        """The job keeps its place at the limits before the full one, and takes no place at those after it."""
        for position, limiter in enumerate(self._limiters[job_id]):
            if position <= full:
                self._set_state([(job_id, limiter)], WAITING if position == full else QUEUED)
            elif own := self._own.get((job_id, limiter.key)):
                holds.delete([own.id])
            self._changed_keys.add(limiter.key)

    def _set_state(self, pairs: Sequence[tuple[str, Limiter]], state: int) -> None:
        found = {(job_id, limiter): self._own.get((job_id, limiter.key)) for job_id, limiter in pairs}
        holds.set_state((own.id for own in found.values() if own and own.state != state), state)
        missing = [pair for pair, own in found.items() if not own]
        holds.insert([limiter.new_hold(job_id, state, *self._places[job_id]) for job_id, limiter in missing])

    def apply(self, started: Collection[str]) -> None:
        pairs = [(job_id, limiter) for job_id, some in self._limiters.items() if job_id in started for limiter in some]
        self._set_state([(job_id, limiter) for job_id, limiter in pairs if not limiter.period], RUNNING)
        for job_id, limiter in (pair for pair in pairs if pair[1].period):
            # A start still counts after its job has ended, so it gets a hold that belongs to no job.
            holds.delete(own.id for own in [self._own.get((job_id, limiter.key))] if own)
            self._windows[limiter.key].add_start(limiter.new_hold("", SPENT))
            self._changed_keys.add(limiter.key)
        unblock_waiters(self._changed_keys)
