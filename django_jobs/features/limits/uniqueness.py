"""unique: each job has a hold on its key, and a dispatch that finds a live hold is dropped.

A caller's transaction never waits for another transaction's key, because that could deadlock. So two transactions that
overlap may both queue a job. The first of those jobs to start supersedes the other.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import DatabaseError

from django_jobs.core import envelope
from django_jobs.core.attempt import running
from django_jobs.core.definition import Definition
from django_jobs.core.envelope import Envelope
from django_jobs.core.options import OptionValues
from django_jobs.db.access import get_dialect
from django_jobs.db.sql import execute, query
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob
from django_jobs.exceptions import InvalidOption
from django_jobs.features.limits import duplicates, holds
from django_jobs.features.limits.holds import QUEUED, RUNNING, SPENT, STARTED, WAITING, HoldRow
from django_jobs.features.limits.keys import is_label, key_maker
from django_jobs.lifecycle.features import Decision, Feature, FollowUp
from django_jobs.lifecycle.outcome import Ending, Outcome, discarded
from django_jobs.lifecycle.records import Record
from django_jobs.lifecycle.states import SKIPPED
from django_jobs.models import Duplicate, Hold

_UNIQUE = Hold.Kind.UNIQUE
_UNCOMMITTED = Outcome(Ending.POSTPONED, "a duplicate's transaction is still open", delay=0.25)
_RIVAL_IS_STARTING = Outcome(Ending.POSTPONED, "another job with its key is starting")


class UniqueFeature(Feature):
    name = "unique"
    records_start = True

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        if not (unique := options["unique"]):
            return None
        if options["debounce"]:
            # Debounce already leaves one job of a burst. It keeps the last, so unique must not keep the first.
            if unique.until == "started":
                return None
            raise InvalidOption(
                f"{definition.path}: Unique(until='finished') would drop the last dispatch, which debounce is to keep. "
                "To keep a debounced job's runs apart, use concurrency=Concurrency(1, key=...)."
            )
        key = key_maker(_UNIQUE, definition, unique.key, is_secret=options["encrypt"])
        return lambda job: key(job) | {"until": unique.until, "for": unique.for_}

    def is_valid(self, header: Any) -> bool:
        match header:
            case {"key": key, "until": "started" | "finished", "for": span}:
                return holds.is_key(key) and is_label(header.get("label")) and (span is None or holds.is_amount(span))
        return False

    def before_queue(self, pending_jobs: Sequence[PendingJob]) -> None:
        owners = _take_keys({pending.headers["unique"]["key"]: pending for pending in reversed(pending_jobs)})
        dropped: dict[tuple[str, str], PendingJob] = {}
        for pending in pending_jobs:
            if (owner := owners[pending.headers["unique"]["key"]]) != pending.id:
                pending.state, pending.duplicate_of = SKIPPED, owner
                dropped.setdefault((owner, pending.batch_id), pending)
        if dropped:
            # One duplicate from each batch is enough, since a batch's duplicates are all cancelled together.
            kept = duplicates.kept_for([owner for owner, _ in dropped])
            # A duplicate that expires is always kept, because it may outlive the earlier ones.
            wanted = (pending for key, pending in dropped.items() if key not in kept or _expires(pending))
            duplicates.keep(list(map(_as_duplicate, wanted)))

    def before_start(self, envelopes: Sequence[Envelope]) -> Decision:
        start = _Start({stored["features"]["unique"]["key"] for stored in envelopes})
        vetoes = {stored["id"]: veto for stored in envelopes if (veto := start.decide(stored))}
        return Decision(vetoes, start.apply)

    def on_undo_start(self, records: Sequence[Record]) -> None:
        own = holds.of_jobs([record.id for record in records], _UNIQUE)
        holds.set_state((hold.id for hold in own if hold.state in (RUNNING, STARTED)), QUEUED)

    def on_step_aside(self, records: Sequence[Record]) -> None:
        holds.delete((hold.id for hold in holds.of_jobs([record.id for record in records], _UNIQUE)), if_state=QUEUED)

    def on_finish(self, records: Sequence[Record]) -> FollowUp | None:
        holds.delete(hold.id for hold in holds.of_jobs([record.id for record in records], _UNIQUE))
        return duplicates.settle(records)

    def before_retry(self, pending_jobs: Sequence[PendingJob]) -> Mapping[str, str]:
        now = get_dialect().read_clock()
        keys = {pending.id: pending.headers["unique"]["key"] for pending in pending_jobs}
        owners = {hold.key: hold.job_id for hold in holds.of_keys(keys.values()) if _is_live(hold, now)}
        reason = "Another job has the same unique key. Retry when that job has ended, or delete this one."
        return {job_id: reason for job_id, key in keys.items() if owners.setdefault(key, job_id) != job_id}

    def sweep(self) -> bool:
        return duplicates.sweep()


def _expires(pending: PendingJob) -> bool:
    return "expires" in envelope.loads(pending.message.body)


def _as_duplicate(pending: PendingJob) -> Duplicate:
    return Duplicate(
        id=pending.id,
        owner_id=pending.duplicate_of or "",
        batch_id=pending.batch_id,
        connection=pending.connection,
        queue=pending.message.queue,
        envelope=pending.message.body,
    )


def _is_live(hold: HoldRow, now: int) -> bool:
    return hold.state in (QUEUED, RUNNING) and (hold.until is None or hold.until > now)


def _take_keys(claims: dict[str, PendingJob]) -> dict[str, str]:
    """Return the id of the job that has each key afterwards."""
    dialect = get_dialect()
    connection, now = dialect.connection, dialect.read_clock()
    in_flow = any(pending.batch_id for pending in claims.values())
    is_brief = len(connection.atomic_blocks) == 1 and connection.commit_on_exit and not in_flow
    found = holds.of_keys(claims)
    live = _holds_that_take_duplicates(found, claims, now)
    if not is_brief:
        # The owner must not start before this transaction commits, or it would miss the duplicate's change.
        wanted = {hold.id: key for key, hold in live.items() if claims[key].headers["unique"]["until"] == "started"}
        for hold_id in wanted.keys() - _pin(list(wanted)):
            del live[wanted[hold_id]]
    owners = {key: hold.job_id for key, hold in live.items()}
    free = sorted(claims.keys() - owners.keys())
    # This app's own brief transactions can wait for each other, so exactly one of them gets a new key.
    contested = set(free) - {hold.key for hold in found if hold.state != STARTED} if is_brief else set()
    holds.insert([_new_hold(claims[key], now, is_sole=key in contested) for key in free], ignore_conflicts=is_brief)
    owners |= {key: claims[key].id for key in free}
    if contested:
        winners = dict(Hold.objects.filter(sole_key__in=contested).values_list("key", "job_id"))
        owners |= winners
        started = sorted(contested - winners.keys())  # The winners of these keys have started already.
        holds.insert([_new_hold(claims[key], now, is_sole=False) for key in started])
    return owners


def _holds_that_take_duplicates(
    found: Sequence[HoldRow], claims: dict[str, PendingJob], now: int
) -> dict[str, HoldRow]:
    """Return, for each key, the oldest hold that makes a new dispatch a duplicate."""
    starting = {hold.job_id for hold in found if hold.state == WAITING}
    dispatcher = attempt.id if (attempt := running.get(None)) else None
    live: dict[str, HoldRow] = {}
    for hold in found:
        if hold.job_id == dispatcher and hold.state == RUNNING:
            # The job is dispatching its own successor, which starts when this job has ended.
            claims[hold.key].headers["unique"]["after"] = dispatcher
            claims[hold.key].rewrite(claims[hold.key].message.delay)
        elif _is_live(hold, now) and hold.job_id not in starting:
            live.setdefault(hold.key, hold)
    return live


def _new_hold(pending: PendingJob, now: int, *, is_sole: bool) -> Hold:
    key, span = pending.headers["unique"]["key"], pending.headers["unique"]["for"]
    return Hold(
        kind=_UNIQUE,
        name=pending.name,
        key=key,
        sole_key=key if is_sole else None,
        job_id=pending.id,
        until=span and now + round(span * 1000),
        label=pending.headers["unique"].get("label"),
        due_at=envelope.timestamp(pending.message.delay),
    )


def _pin(hold_ids: list[int]) -> set[int]:
    """Keep the holds' jobs from starting until this transaction ends. Return the holds that were still live."""
    if not hold_ids:
        return set()
    dialect = get_dialect()
    live = f"SELECT id FROM {holds.TABLE} WHERE id IN %s AND state IN ({QUEUED}, {RUNNING}){dialect.shared_lock}"
    try:
        with dialect.impatient_savepoint():
            return {row.id for row in query(live, hold_ids)}
    except DatabaseError as error:
        if not (dialect.is_conflict(error) or dialect.is_lock_timeout(error)) or dialect.connection.needs_rollback:
            raise
        return set()


class _Start:
    """Decides which jobs with these keys may start."""

    def __init__(self, keys: Collection[str]) -> None:
        holds.lock_keys(keys, group="unique ")
        self._by_key: dict[str, list[HoldRow]] = defaultdict(list)
        for hold in holds.of_keys(keys):
            self._by_key[hold.key].append(hold)
        queued = [hold.id for some in self._by_key.values() for hold in some if hold.state == QUEUED]
        select = f"SELECT id FROM {holds.TABLE} WHERE id IN %s{get_dialect().skip_locked}"
        self._unpinned = {row.id for row in query(select, queued)}
        self._starting_keys: set[str] = set()
        self._changes: dict[str, list[tuple[int, int | None]]] = {}  # By job: each hold's id and new state, or None.

    def decide(self, stored: Envelope) -> Outcome | None:
        job_id, header = stored["id"], stored["features"]["unique"]
        found = self._by_key[header["key"]]
        own_holds = [hold for hold in found if hold.job_id == job_id]
        if not own_holds or own_holds[0].state in (RUNNING, STARTED):
            return None  # An operator has cleared the job's key, or the job has started before.
        own, *own_notices = own_holds
        rivals = [hold for hold in found if hold.job_id != job_id and hold.state in (QUEUED, RUNNING)]
        if rivals:
            now = get_dialect().read_clock()
            rivals = [hold for hold in rivals if _is_live(hold, now) and _is_live(own, now)]
        if any(rival.job_id == header.get("after") for rival in rivals):
            waited = (envelope.timestamp() - stored["due"]) / 1000
            return Outcome(
                Ending.POSTPONED, "the job that dispatched it has not ended", delay=min(5, 0.02 + waited / 4)
            )
        if own.state == SPENT or any(rival.state == RUNNING for rival in rivals):
            return discarded(job_id, SKIPPED, "It was a duplicate.")
        if own.key in self._starting_keys:
            return _RIVAL_IS_STARTING
        if own.id not in self._unpinned:
            if not own_notices:
                # From now on the job takes no more duplicates, or a stream of transactions would never let it start.
                holds.insert([Hold(kind=_UNIQUE, name=stored["job"], key=own.key, job_id=job_id, state=WAITING)])
            return _UNCOMMITTED
        self._starting_keys.add(own.key)
        self._changes[job_id] = [
            (own.id, RUNNING if header["until"] == "finished" else STARTED),
            *((notice.id, None) for notice in own_notices),
            *((rival.id, SPENT) for rival in rivals if rival.id in self._unpinned),
        ]
        return None

    def apply(self, started: Collection[str]) -> None:
        by_state: dict[int | None, list[int]] = defaultdict(list)
        for job_id in self._changes.keys() & started:
            for hold_id, state in self._changes[job_id]:
                by_state[state].append(hold_id)
        holds.delete(by_state[None])
        holds.set_state(by_state[RUNNING], RUNNING)
        holds.set_state(by_state[SPENT], SPENT)
        if by_state[STARTED]:
            execute(f"UPDATE {holds.TABLE} SET state = {STARTED}, sole_key = NULL WHERE id IN %s", by_state[STARTED])
