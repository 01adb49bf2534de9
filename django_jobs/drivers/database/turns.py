"""Claims from a queue whose rows have fairness keys. The keys take turns, and the rows without a key count as one key.

A ready row has its priority and its key in `until`, as a negative number. So the claim index groups the rows by key,
and an ordinary claim meets these rows first. It then takes nothing, and reports the queue as a fair one.
"""

import random
from collections.abc import Sequence
from itertools import chain, zip_longest

from django_jobs.core.envelope import MAX_PRIORITY
from django_jobs.db.dialect import Dialect
from django_jobs.drivers.base import CLAIM_BYTES
from django_jobs.drivers.database.queue_table import QueueTable
from django_jobs.drivers.database.rows import KEYS_PER_RANK, Candidate, Claimed, ClaimedRow, ClaimRequest, lowest_key
from django_jobs.drivers.database.vendors import get_table

_NO_KEY = 0  # The `until` of a ready row without a key. Its turn comes last in each round.


class Turns:
    """Remembers which of a connection's queues are fair, and whose turn it was last.

    Each process goes round the keys by itself, so a claim shares no row with another claim or with a dispatch.
    """

    def __init__(self) -> None:
        self.fair_queues: set[str] = set()
        self._last_keys: dict[tuple[str, int], int] = {}  # By queue and rank.

    def next_queues(self, queues: Sequence[str]) -> Sequence[str]:
        """Return the leading queues that one claim can serve: a fair one alone, or all before the first fair one."""
        first_fair = next((n for n, queue in enumerate(queues) if queue in self.fair_queues), len(queues))
        return queues[: first_fair or 1]

    def exchange(self, request: ClaimRequest, dialect: Dialect) -> Claimed:
        table = get_table(dialect)
        if len(request.queues) > 1 or request.queues[0] not in self.fair_queues:
            return table.exchange(request)
        with table.claim_transaction():
            table.acknowledge(request)
            if not request.ready_only:
                table.promote(request.connection, request.queues[0])
            rows = self._claim(table, request)
            is_full = len(rows) == request.limit
            return Claimed(rows, None if is_full else table.next_due(request.connection, request.queues))

    def _claim(self, table: QueueTable, request: ClaimRequest) -> list[ClaimedRow]:
        [queue] = request.queues
        rows: list[ClaimedRow] = []
        locked: set[int] = set()  # The keys of this rank whose rows other workers have locked.
        room, rank = CLAIM_BYTES, -MAX_PRIORITY
        has_fair_rows = False
        while (wanted := request.limit - len(rows)) and room > 0:
            fair_rank, plain_rank = table.first_ranks(request.connection, queue, rank)
            has_fair_rows = has_fair_rows or fair_rank is not None
            if fair_rank is None and plain_rank is None:
                break
            rank = min(each for each in (fair_rank, plain_rank) if each is not None)
            keys = self._next_keys(table, request, rank, wanted + len(locked), has_plain_rows=plain_rank == rank)
            if not (keys := [key for key in keys if key not in locked][:wanted]):
                rank, locked = rank + 1, set()
                continue
            share, rest = divmod(wanted, len(keys))
            shares = {key: share + (position < rest) for position, key in enumerate(keys)}
            found = table.lock_firsts(request.connection, queue, rank, shares)
            locked.update(shares.keys() - {each.key for each in found})
            ids = []
            for candidate in _in_turns(keys, found):
                if room > 0:
                    ids.append(candidate.id)
                    room -= candidate.size
                    self._last_keys[queue, rank] = candidate.key
            reserved = {row.id: row for row in table.reserve(request, 0, ids)} if ids else {}
            rows += [reserved[row_id] for row_id in ids]
        if not has_fair_rows:
            self.fair_queues.discard(queue)
        return rows

    def _next_keys(
        self, table: QueueTable, request: ClaimRequest, rank: int, count: int, *, has_plain_rows: bool
    ) -> list[int]:
        """Return up to `count` different keys, in the order of their turns."""
        queue, lowest = request.queues[0], lowest_key(rank)
        end = lowest + KEYS_PER_RANK
        # A new process begins at any key, so that short-lived workers do not all favour the same keys.
        last = self._last_keys.get((queue, rank), lowest + random.randrange(KEYS_PER_RANK))
        start = lowest if last == _NO_KEY else last + 1
        keys = list(table.first_ids(request.connection, queue, start, end, count))
        keys += [_NO_KEY] * has_plain_rows
        if len(keys) < count and start > lowest:
            keys += table.first_ids(request.connection, queue, lowest, start, count - len(keys))
        return keys[:count]


def _in_turns(keys: Sequence[int], found: Sequence[Candidate]) -> list[Candidate]:
    """Return the first row of each key, then the second of each, and so on."""
    by_key: dict[int, list[Candidate]] = {key: [] for key in keys}
    for candidate in sorted(found):
        by_key[candidate.key].append(candidate)
    return [each for each in chain.from_iterable(zip_longest(*by_key.values())) if each]
