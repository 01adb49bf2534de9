"""Reads and writes the rows of JobRecord. Only this package calls the functions that write."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from django_jobs.core import envelope, expiry
from django_jobs.core.envelope import Envelope
from django_jobs.db import sql
from django_jobs.db.access import get_dialect, now_sql
from django_jobs.db.sql import Values, execute, query
from django_jobs.dispatching.pending import PendingJob
from django_jobs.lifecycle.outcome import ALREADY_ENDED, STALE, End, Outcome
from django_jobs.lifecycle.states import CANCELLED, ENDED, PENDING, QUEUED, SENT, SKIPPED, TRANSITIONS
from django_jobs.models import JobRecord
from django_jobs.models.paging import pages

TABLE = JobRecord._meta.db_table


class Record(NamedTuple):
    id: str
    connection: str  # Blank for a chain or batch that is inside another.
    queue: str
    features: str
    state: int
    generation: int
    batch_id: str
    role: int
    delay: float | None
    last_start: str | None
    successor_id: str | None
    read_at: int  # The time on the database's clock.
    envelope: str  # Blank unless it was asked for.
    outcome: str = ""  # finish() sets this for the features' hooks.

    @property
    def was_called_off(self) -> bool:
        """Whether the job was cancelled or has expired. Unlike a job that skips itself, it leaves work undone."""
        return self.state == CANCELLED or (self.state == SKIPPED and self.outcome == expiry.REASON)


class FromNow(NamedTuple):
    """A time on the database's clock. `seconds` is one number, or one for each job id."""

    seconds: float | Mapping[str, float] = 0


def read(ids: Collection[str], *, with_envelope: bool = False, suffix: str = "") -> list[Record]:
    select = f"{_select(with_envelope)} WHERE id IN %s ORDER BY id{suffix}"
    return [row for page in pages(sorted(ids)) for row in query(select, page, row_type=Record)]


def _select(with_envelope: bool) -> str:
    body = "envelope" if with_envelope else "'' AS envelope"
    return (
        "SELECT id, connection, queue, features, state, round AS generation, batch_id, role, delay, last_start, "
        f"successor_id, {now_sql()} AS read_at, {body} FROM {TABLE}"
    )


def lock_next_links(chain_ids: Sequence[str]) -> list[Record]:
    """Lock the first pending link of each chain, and read it with its envelope."""
    pending = f"batch_id = chains.column1 AND role = {JobRecord.Role.MEMBER} AND state = {PENDING}"
    next_link = f"SELECT link.id FROM {TABLE} link WHERE {pending} ORDER BY position LIMIT 1"
    select = f"{_select(with_envelope=True)} JOIN %s AS chains ON id = ({next_link}){get_dialect().for_update}"
    return query(select, Values(chain_ids), row_type=Record) if chain_ids else []


def lock(ids: Collection[str], *, with_envelope: bool = False, skip_locked: bool = False) -> list[Record]:
    """Read the records, and lock them in the order of their ids."""
    dialect = get_dialect()
    return read(ids, with_envelope=with_envelope, suffix=dialect.skip_locked if skip_locked else dialect.for_update)


def first(found: Sequence[Record]) -> Record | None:
    return found[0] if found else None


def obsolete(stored: Envelope, record: Record | None) -> Outcome | None:
    """Return the outcome of a message that must not run, or None if the message is its job's current one."""
    # A record commits before its message is sent, and is pruned only after its job has ended.
    if record is None or record.state in ENDED:
        # With an end, the message goes to keeping.finish_all(), which sends the job that had borrowed it.
        return (
            ALREADY_ENDED._replace(end=End(record.id, record.state))
            if record and record.successor_id
            else ALREADY_ENDED
        )
    if record.state not in SENT or record.generation > stored.get("round", 0):
        return STALE
    return None


def insert(pending_jobs: Sequence[PendingJob]) -> None:
    now = envelope.timestamp()  # This saves a query, and is the clock that the envelopes' due times come from.
    sql.insert(TABLE, [_row(pending, now) for pending in pending_jobs])


def insert_running(stored: envelope.Envelope, connection: str, queue: str) -> None:
    """Write the record of a job that has started elsewhere, so that it can be replayed in an empty database."""
    JobRecord.objects.create(
        id=stored["id"],
        name=stored["job"],
        connection=connection,
        queue=queue,
        features=" ".join(stored["features"]),
        state=JobRecord.State.RUNNING,
        round=stored.get("round", 0),
        envelope=envelope.dumps(stored),
    )


def _row(pending: PendingJob, now: int) -> dict[str, object]:
    message = pending.message
    return {
        "id": pending.id,
        "name": pending.name,
        "connection": pending.connection,
        "queue": message.queue,
        "features": " ".join(pending.headers),
        "state": int(QUEUED if pending.state == SKIPPED else pending.state),  # finish() marks a duplicate as skipped.
        "batch_id": pending.batch_id,
        "role": int(pending.role),
        "position": pending.position,
        "envelope": message.body,
        "delay": None if pending.keeps_due_time else message.delay,
        "round": 0,
        "outcome": "",
        "copy": message.body if pending.keeps_history else None,
        "seen_at": now + round(message.delay * 1000) if pending.state == QUEUED else None,
    }


def move(records: Sequence[Record], state: int, **columns: Any) -> None:
    """Change the state of locked records. This is the only statement that does."""
    for record in records:
        if state not in TRANSITIONS[record.state]:
            raise AssertionError(f"The job {record.id} cannot go from state {record.state} to state {state}.")
    update([record.id for record in records], state=int(state), **columns)


def update(ids: Sequence[str], **columns: Any) -> None:
    """Set columns. A value that is a dict has an entry for each job id."""
    for page in pages(ids):
        assignments, params = [], []
        for column, value in columns.items():
            expression, values = _expression(value, page)
            assignments.append(f"{column} = {expression}")
            params += values
        execute(f"UPDATE {TABLE} SET {', '.join(assignments)} WHERE id IN %s", *params, list(page))


def _expression(value: Any, ids: Sequence[str]) -> tuple[str, list[Any]]:
    if isinstance(value, FromNow):
        seconds = value.seconds
        offsets = {key: round(seconds[key] * 1000) for key in ids} if isinstance(seconds, Mapping) else None
        offset, params = _expression(offsets or round(seconds * 1000), ids)  # type: ignore[operator]
        return f"{now_sql()} + {offset}", params
    if not isinstance(value, dict):
        return "%s", [value]
    if len(distinct := {value[key] for key in ids}) == 1:
        return "%s", list(distinct)
    return f"CASE id{' WHEN %s THEN %s' * len(ids)} END", [part for key in ids for part in (key, value[key])]
