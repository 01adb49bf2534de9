"""The SQL of the hot paths. Values are literals, since statements that share a round trip cannot have parameters."""

from collections.abc import Iterable

from django_jobs.db.postgresql import NOW
from django_jobs.db.prepared import Call, Statement, literal, settings_call
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.drivers.database.queue_table import PROMOTIONS_PER_CLAIM, TABLE, id_list
from django_jobs.drivers.database.rows import (
    DELAYED,
    READY,
    RESERVED,
    UNTIL_WHEN_READY,
    ClaimedRow,
    ClaimRequest,
    NewRows,
)

CHANNEL = "django_jobs"
FAIR_QUEUE = -2
# Commits the earlier statements of the same round trip. BEGIN comes after them, so that their errors leave no
# transaction open. Later statements get no lock timeout, because the caller would retry the committed ones too.
COMMIT = ";BEGIN;COMMIT;SET LOCAL lock_timeout = 0;"


def _ready(rows: str) -> str:
    return f"""
        SELECT ctid, octet_length(envelope) AS size, until FROM {rows} AND state = {READY}
        ORDER BY until, rank, id LIMIT {{limit}} FOR UPDATE SKIP LOCKED"""


def _reserve(candidates: str, position: str) -> str:
    return f"""
        UPDATE {TABLE} SET state = {RESERVED}, token = {{token}}, until = (SELECT {NOW} + {{lease}})
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM (
                SELECT ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS size_before FROM ({candidates}) job
            ) job WHERE size_before < {CLAIM_BYTES}
        ))
        RETURNING {position}, rank, id, starts, due_at - until + {{lease}}, envelope"""


_IN_QUEUE = f"{TABLE} WHERE connection = {{connection}} AND queue = {{queue}}"
_EACH_QUEUE = "unnest({queues}) AS wanted(queue)"
_IN_EACH = f"{TABLE} WHERE connection = {{connection}} AND queue = wanted.queue"
_TERMS = {"connection": "text", "limit": "bigint", "token": "bigint", "lease": "bigint"}

# A claim of outbox rows need not wait for the disk: after a crash, a row is sent again unless its deletion was stored.
# A worker's claim must wait, because its job would run twice if a crash undid the claim.
NO_WAIT_FOR_DISK = settings_call("no_wait", synchronous_commit="off")
_PUSH = Statement(
    "push",
    f"INSERT INTO {TABLE} (connection, queue, state, rank, until, due_at, envelope) "
    f"VALUES ({{connection}}, {{queue}}, {READY}, {{rank}}, 0, {NOW}, {{envelope}})",
    connection="text",
    queue="text",
    rank="smallint",
    envelope="text",
)
_ACKNOWLEDGE = Statement(
    "acknowledge", f"DELETE FROM {TABLE} WHERE id = ANY({{ids}}) AND token = {{token}}", ids="bigint[]", token="bigint"
)
_PROMOTE = Statement(
    "promote",
    f"""
    UPDATE {TABLE} SET state = {READY}, until = {UNTIL_WHEN_READY} WHERE ctid = ANY(ARRAY(
        SELECT job.ctid FROM {_EACH_QUEUE}, LATERAL (
            SELECT ctid FROM {_IN_EACH} AND state = {DELAYED} AND until <= {NOW}
            ORDER BY until LIMIT {PROMOTIONS_PER_CLAIM} FOR UPDATE SKIP LOCKED
        ) job
    ))""",
    connection="text",
    queues="text[]",
)
# The outer LIMIT stops the loop over the queues, so a later queue is read only if the earlier ones run short.
_CANDIDATES = f"SELECT job.*, wanted.queue FROM {_EACH_QUEUE}, LATERAL ({_ready(_IN_EACH)}) job LIMIT {{limit}}"
_WITHOUT_KEYS = "SELECT * FROM candidates WHERE NOT EXISTS (SELECT FROM candidates WHERE until < 0)"
# If a candidate has a fairness key, nothing is claimed, and a row at the position FAIR_QUEUE names its queue.
_FROM_EACH = f"""
    WITH candidates AS ({_CANDIDATES}),
    claimed AS ({_reserve(_WITHOUT_KEYS, "array_position({queues}, queue::text) - 1")})
    SELECT * FROM claimed
    UNION ALL
    (SELECT {FAIR_QUEUE}, NULL, NULL, NULL, NULL, queue FROM candidates WHERE until < 0 LIMIT 1)"""
_CLAIM_READY = Statement("claim_ready", _FROM_EACH, **_TERMS, queues="text[]")
_CLAIM_FULL_SCAN = Statement(
    "claim_full_scan",
    f"""{_FROM_EACH}
    UNION ALL
    SELECT -1, NULL, NULL, NULL, min(job.until) - {NOW}, NULL FROM {_EACH_QUEUE}, LATERAL (
        SELECT until FROM {_IN_EACH} AND state = {DELAYED} ORDER BY until LIMIT 1
    ) job""",
    **_TERMS,
    queues="text[]",
)
# With `rank =` and `id >`, the planner might scan the primary key, through other queues' rows.
_CLAIM_ONWARDS = Statement(
    "claim_onwards",
    _reserve(_ready(_IN_QUEUE + " AND until = 0 AND (rank, id) > ({rank}, {id}) AND rank <= {rank}"), "{position}"),
    **_TERMS,
    queue="text",
    position="int",
    rank="int",
    id="bigint",
)

# The statements of a fair claim. They have parameters, and run through db/sql.py.
_FIRST_READY = f"SELECT until, id FROM {TABLE} WHERE connection = %s AND queue = %s AND state = {READY} AND until < %s"
FIRST_IDS = f"""
    WITH RECURSIVE found AS (
        ({_FIRST_READY} AND until >= %s ORDER BY until, rank, id LIMIT 1)
        UNION ALL
        SELECT job.* FROM found, LATERAL ({_FIRST_READY} AND until > found.until ORDER BY until, rank, id LIMIT 1) job
    )
    SELECT * FROM found LIMIT %s"""
LOCK_FIRSTS = f"""
    SELECT job.* FROM unnest(%s::bigint[], %s::int[]) AS wanted(key, share), LATERAL (
        SELECT id, octet_length(envelope), until FROM {TABLE}
        WHERE connection = %s AND queue = %s AND state = {READY} AND until = wanted.key AND rank BETWEEN %s AND %s
        ORDER BY rank, id LIMIT wanted.share FOR UPDATE SKIP LOCKED
    ) job"""
RESERVE = f"""
    UPDATE {TABLE} SET state = {RESERVED}, token = %s, until = (SELECT {NOW} + %s) WHERE id = ANY(%s::bigint[])
    RETURNING %s, rank, id, starts, due_at - until + %s, envelope"""


def array(numbers: Iterable[int]) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


def push(connection: str, row: NewRows) -> Call:
    """Return the call that inserts one row. The caller passes the envelope as a parameter."""
    return _PUSH, (literal(connection), literal(row.queue), row.rank, "%s")


def notify(topic: str) -> str:
    """Do not run this in a transaction that writes: it would hold a server-wide lock while it waits for the disk."""
    return f"NOTIFY {CHANNEL}, {literal(topic)}"


def acknowledgements(request: ClaimRequest) -> list[Call]:
    return [(_ACKNOWLEDGE, (f"'{{{id_list(ids)}}}'", token)) for token, ids in request.finished.items()]


def ready_claim(request: ClaimRequest) -> Call:
    return _CLAIM_READY, (*_terms(request), _queues(request))


def full_scan_claim(request: ClaimRequest) -> list[Call]:
    """Also claim delayed rows that are due. An extra row, at position -1, has the `due_in` of the next one."""
    queues = _queues(request)
    return [(_PROMOTE, (literal(request.connection), queues)), (_CLAIM_FULL_SCAN, (*_terms(request), queues))]


def resumed_claim(request: ClaimRequest, last: ClaimedRow) -> Call:
    return _CLAIM_ONWARDS, (*_terms(request), literal(request.queues[last.position]), last.position, last.rank, last.id)


def _queues(request: ClaimRequest) -> str:
    return f"ARRAY[{','.join(map(literal, request.queues))}]"


def _terms(request: ClaimRequest) -> tuple[object, ...]:
    return literal(request.connection), request.limit, request.token, request.lease_ms
