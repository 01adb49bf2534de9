"""concurrency and rate_limit.

A job that cannot run yet is parked in its record, outside any queue, so it costs workers nothing and holds up no
other key. A key invites only as many into the queue as it has room for. An invitation is no promise: the slot
itself is taken at the start, under the key's lock.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.db.models import Count

from django_jobs.core import envelope
from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.db.access import get_dialect, store_now, transact, translate_errors
from django_jobs.dispatching.features import Concluded, End, Feature, HeaderBuilder, PendingJob, State, Veto
from django_jobs.dispatching.records import standing_of
from django_jobs.dispatching.statements import HOLDS, run, run_for
from django_jobs.drivers import get_driver
from django_jobs.features.limits.invitations import (
    GATE_KINDS,
    INVITED,
    RUNNING,
    SPENT,
    WAITING,
    Gate,
    invite,
    lock_keys,
)
from django_jobs.features.limits.keys import key_maker
from django_jobs.models import Hold, JobRecord


def _gates(header: Any) -> list[Gate]:
    """Concurrency comes first."""
    return [Gate(**gate) for gate in header]


class GatesFeature(Feature):
    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        gates = []
        for kind in GATE_KINDS:
            limit = options[kind]
            # The sync driver waits for nothing.
            if limit and not (kind == Hold.Kind.RATE and get_driver(connection).runs_inline):
                period = max(1, round(limit.per * 1000)) if kind == Hold.Kind.RATE else 0
                gate = Gate("", limit.name or definition.name, limit.n, period, getattr(limit, "ordered", False))
                gates.append((gate, key_maker(kind, definition, limit.key, limit.name, is_secret=options["encrypt"])))
        return (lambda job: [gate._replace(key=key(job))._asdict() for gate, key in gates]) if gates else None

    def admit(self, pending_jobs: Sequence[PendingJob]) -> None:
        """Takes no lock, since this may be a long transaction of the caller's."""
        gates = [(pending, _gates(pending.headers["gates"])[0]) for pending in pending_jobs]
        occupied = Hold.objects.filter(key__in={gate.key for _, gate in gates}, state__in=(INVITED, RUNNING))
        taken = Counter(dict(occupied.values_list("key").annotate(Count("id")).order_by()))
        watched = set()
        holds = []
        for pending, gate in gates:
            if pending.message.delay and not gate.ordered:
                continue  # It must not use up room while it is not due.
            hold = gate.hold(pending.id, INVITED, pending.message.priority)
            taken[gate.key] += 1
            if taken[gate.key] > gate.size:
                pending.state, hold.state = State.PARKED, WAITING
                if gate.key not in watched:
                    # The jobs ahead may all end before this commits, and then no one would invite it.
                    watched.add(gate.key)
                    hold.look_at = 0
            holds.append(hold)
        Hold.objects.bulk_create(holds)

    def start(self, attempt: Attempt, header: Any) -> Veto | None:
        return transact(lambda: _enter(attempt, _gates(header)))

    def suspend(self, attempt: Attempt, header: Any) -> Iterable[End]:
        gates = _gates(header)
        if gates[0].ordered:  # It keeps its slot through its retries.
            run(f"UPDATE {HOLDS} SET until = 0 WHERE job_id = %s AND {HOLDS}.key = %s", [attempt.id, gates[0].key])
        if keys := [gate.key for gate in gates if not gate.ordered]:
            _leave([attempt.id], lambda hold: hold.key in keys)
        return ()

    def stand_aside(self, records: Sequence[Concluded]) -> None:
        _leave([record.id for record in records], lambda hold: hold.state == INVITED or hold.until == 0)

    def conclude(self, records: Sequence[Concluded]) -> Iterable[End]:
        _leave([record.id for record in records])
        return ()

    def sweep(self) -> bool:
        with translate_errors():
            due = dict(Hold.objects.filter(look_at__lte=store_now()).values_list("id", "key")[:200])
        if due:
            transact(lambda: _look_over(due))
        return len(due) == 200


def _look_over(due: dict[int, str]) -> None:
    lock_keys(due.values())
    Hold.objects.filter(id__in=due, state=SPENT).delete()
    Hold.objects.filter(id__in=due).update(look_at=None)
    for key in sorted(set(due.values())):
        invite(key)


def _holds_of(job_ids: Sequence[str]) -> list[Hold]:
    # By job alone, or the planner may read the key's every waiter.
    names, alias = [field.attname for field in Hold._meta.concrete_fields], get_dialect().connection.alias
    columns = ", ".join(f"{HOLDS}.{name}" for name in names)
    rows = run_for(job_ids, f"SELECT {columns} FROM {HOLDS} WHERE job_id IN (%s)")
    holds = (Hold.from_db(alias, names, row) for row in rows)
    return [hold for hold in holds if hold.kind in GATE_KINDS]


def _leave(job_ids: Sequence[str], only: Callable[[Hold], bool] | None = None) -> None:
    """Hold their records' locks, so that they gain no holds meanwhile."""
    holds = {hold.id: hold.key for hold in filter(only, _holds_of(job_ids))}
    keys = sorted(set(holds.values()))
    lock_keys(keys)
    run_for(holds, f"DELETE FROM {HOLDS} WHERE id IN (%s)")
    for key in keys:
        invite(key)


def _enter(attempt: Attempt, gates: list[Gate]) -> Veto | None:
    state, is_outdated = standing_of(attempt.envelope, lock=True)
    if state is None:
        return None  # Nothing would ever free a slot that it took.
    if is_outdated or state not in (State.QUEUED, State.RUNNING):
        return Veto("this message is out of date")
    lock_keys(gate.key for gate in gates)
    now = get_dialect().read_clock() if gates[-1].period else 0
    mine = {hold.key: hold for hold in _holds_of([attempt.id])}
    holds = [
        mine.get(gate.key) or gate.hold(attempt.id, INVITED, attempt.envelope.get("priority", 0)) for gate in gates
    ]
    shut = next((index for index, gate in enumerate(gates) if not gate.has_room(holds[index], now)), None)
    if shut is None:
        for gate, hold in zip(gates, holds, strict=True):
            gate.occupy(hold, now)
    else:
        # It keeps its invitation to the gates before the shut one, and stands in no one's way at those after.
        for index, hold in enumerate(holds):
            hold.state = WAITING if index == shut else INVITED
            if index <= shut:
                hold.save()
            elif hold.id:
                hold.delete()
        next_round = attempt.envelope.get("round", 0) + 1
        parked = envelope.dumps(attempt.envelope | {"round": next_round})
        JobRecord.objects.filter(id=attempt.id).update(state=State.PARKED, round=next_round, envelope=parked)
    for gate in gates:
        if shut is not None or gate.period:
            invite(gate.key)
    return None if shut is None else Veto(f"parked by the limit {envelope.printable(gates[shut].name)}", is_parked=True)
