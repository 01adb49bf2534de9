"""unique: a row for each job that has a key, until the job starts or ends.

A caller's transaction never waits for another's key, since that could deadlock it. Two that overlap may therefore
both queue a job. The first of those to start supersedes the other.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import DatabaseError
from django.db.models import QuerySet

from django_jobs.core.attempt import Attempt
from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.db.access import get_dialect, transact
from django_jobs.dispatching.features import Concluded, End, Feature, HeaderBuilder, PendingJob, State, Veto
from django_jobs.dispatching.statements import HOLDS, run, run_for
from django_jobs.exceptions import InvalidOption
from django_jobs.features.limits.invitations import INVITED, RUNNING, SPENT, WAITING, lock_keys
from django_jobs.features.limits.keys import key_maker, release_holds
from django_jobs.models import Hold

_BUSY = Veto("a duplicate's transaction is still open", delay=0.25)
_DUPLICATE = Veto("It was a duplicate.", State.SKIPPED)


class UniqueFeature(Feature):
    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        unique = options["unique"]
        if options["debounce"]:
            # It leaves one job of a burst already. If this kept the first and that the last, neither would run.
            if unique.until == "started":
                return None
            raise InvalidOption(
                f"{definition.path}: Unique(until='finished') would drop the last dispatch, which debounce is to keep. "
                "To keep a debounced job's runs apart, use concurrency=Concurrency(1, key=...)."
            )
        key = key_maker(Hold.Kind.UNIQUE, definition, unique.key, is_secret=options["encrypt"])
        return lambda job: {"key": key(job), "until": unique.until, "for": unique.for_}

    def admit(self, pending_jobs: Sequence[PendingJob]) -> None:
        owners = _take_keys({pending.headers["unique"]["key"]: pending for pending in reversed(pending_jobs)})
        for pending in pending_jobs:
            if (owner := owners[pending.headers["unique"]["key"]]) != pending.id:
                pending.state, pending.duplicate_of = State.SKIPPED, owner

    def start(self, attempt: Attempt, header: Any) -> Veto | None:
        """A job that `started` would halt must not first spend its turn at a gate."""
        return transact(lambda: _begin(attempt, header, is_trial=True)) if attempt.header("gates") else None

    def started(self, attempt: Attempt, header: Any) -> Veto | None:
        return transact(lambda: _begin(attempt, header))

    def forfeit(self, records: Sequence[Concluded]) -> None:
        release_holds(Hold.Kind.UNIQUE, records, state=Hold.State.INVITED)

    def conclude(self, records: Sequence[Concluded]) -> Iterable[End]:
        release_holds(Hold.Kind.UNIQUE, records)
        return ()


def _take_keys(claims: dict[str, PendingJob]) -> dict[str, str]:
    """The job that has each key afterwards."""
    dialect = get_dialect()
    connection, now = dialect.connection, dialect.read_clock()
    in_flow = any(pending.batch_id for pending in claims.values())
    is_brief = len(connection.atomic_blocks) == 1 and connection.commit_on_exit and not in_flow
    holds = list(Hold.objects.filter(key__in=claims).order_by("-id"))
    starting = {hold.job_id for hold in holds if hold.state == WAITING}
    live = {hold.key: hold for hold in holds if _is_live(hold, now) and hold.job_id not in starting}
    owners = {key: hold.job_id for key, hold in live.items()}
    if not is_brief:
        # The owner must not start before this commits, or it would miss the change that the duplicate was for.
        wanted = {hold.id: key for key, hold in live.items() if claims[key].headers["unique"]["until"] == "started"}
        for hold_id in wanted.keys() - _pinned(list(wanted)):
            del owners[wanted[hold_id]]
    free = sorted(claims.keys() - owners.keys())
    # Brief transactions of our own can afford to wait for each other, so exactly one of them gets a new key.
    contested = set(free) - {hold.key for hold in holds} if is_brief else set()
    Hold.objects.bulk_create(
        [_new_hold(claims[key], now, is_sole=key in contested) for key in free], ignore_conflicts=is_brief
    )
    owners |= {key: claims[key].id for key in free}
    if contested:
        winners = dict(Hold.objects.filter(sole_key__in=contested).values_list("key", "job_id"))
        owners |= winners
        if gone := sorted(contested - winners.keys()):  # The winner has started already.
            Hold.objects.bulk_create([_new_hold(claims[key], now, is_sole=False) for key in gone])
    return owners


def _new_hold(pending: PendingJob, now: int, *, is_sole: bool) -> Hold:
    key, span = pending.headers["unique"]["key"], pending.headers["unique"]["for"]
    return Hold(
        kind=Hold.Kind.UNIQUE,
        name=pending.name,
        key=key,
        sole_key=key if is_sole else None,
        job_id=pending.id,
        until=span and now + round(span * 1000),
    )


def _is_live(hold: Hold, now: int) -> bool:
    return hold.state in (INVITED, RUNNING) and (hold.until is None or hold.until > now)


def _pinned(hold_ids: list[int]) -> set[int]:
    """Those that are still live, and now stay until this transaction ends."""
    if not hold_ids:
        return set()
    dialect = get_dialect()
    try:
        with dialect.impatient_savepoint():
            live = f"SELECT id FROM {HOLDS} WHERE id IN (%s) AND state <> {SPENT}{dialect.shared_lock}"
            return {row[0] for row in run_for(hold_ids, live)}
    except DatabaseError as error:
        if not dialect.is_contention(error) or dialect.connection.needs_rollback:
            raise
        return set()


def _begin(attempt: Attempt, header: Any, *, is_trial: bool = False) -> Veto | None:
    if not is_trial and header["until"] == "started" and _free_if_alone(attempt.id, header["key"]):
        return None
    lock_keys([header["key"]])
    holds = list(Hold.objects.filter(key=header["key"]).order_by("id"))
    own = [hold for hold in holds if hold.job_id == attempt.id]
    if not own or own[0].state == RUNNING:
        return None  # It has started before, or an operator has cleared its key.
    rivals = []
    if len(holds) > len(own) and _is_live(own[0], now := get_dialect().read_clock()):
        rivals = [hold for hold in holds if hold not in own and _is_live(hold, now)]
    if own[0].state == SPENT or any(rival.state == RUNNING for rival in rivals):
        return _DUPLICATE
    unpinned = {hold.id for hold in (own[0], *rivals) if _is_unpinned(hold)}
    if own[0].id not in unpinned:
        if len(own) == 1:
            # From now on it takes no more duplicates, or a stream of transactions would never let it start.
            Hold(kind=Hold.Kind.UNIQUE, name=own[0].name, key=own[0].key, job_id=attempt.id, state=WAITING).save()
        return _BUSY
    if is_trial:
        return None
    for rival in rivals:
        if rival.id in unpinned:
            _row(rival).update(state=SPENT)
    for hold in own:
        if hold is own[0] and header["until"] == "finished":
            _row(hold).update(state=RUNNING)
        else:
            _row(hold).delete()
    return None


def _free_if_alone(job_id: str, key: str) -> bool:
    """The usual case, in plain SQL since the ORM would cost more than the statements."""
    holds = run(f"SELECT id, job_id FROM {HOLDS} WHERE {HOLDS}.key = %s", [key])
    if [owner for _, owner in holds] != [job_id]:
        return False
    mine = f"FROM {HOLDS} WHERE id = {holds[0][0]} AND state = {INVITED}"
    if not run(f"SELECT id {mine}{get_dialect().skip_locked}"):
        return False
    run(f"DELETE {mine}")
    return True


def _row(hold: Hold) -> QuerySet[Hold]:
    return Hold.objects.filter(id=hold.id)


def _is_unpinned(hold: Hold) -> bool:
    return bool(_row(hold).select_for_update(skip_locked=True).values_list("id"))
