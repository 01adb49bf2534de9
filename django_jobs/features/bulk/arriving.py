"""Adds new items to their groups, and chooses those that get a message.

This takes no lock, because a caller's transaction may be long. The leader that an item relies on may therefore start
before the item commits. The item's row then asks for a sweep, which gives its group another leader.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from django_jobs.core import envelope
from django_jobs.db import sql
from django_jobs.db.access import get_dialect
from django_jobs.dispatching.pending import PendingJob
from django_jobs.drivers import get_driver
from django_jobs.features.bulk import rows
from django_jobs.features.bulk.calls import NAME
from django_jobs.features.limits.slots import SlotFeature
from django_jobs.lifecycle.states import BLOCKED

# A call runs with its leader's envelope, so its items must agree in these members and headers.
_SHARED_MEMBERS = ("job", "locale", "priority", "options", "fair")
_SHARED_HEADERS = (NAME, SlotFeature.name, "atomic")

_PRECEDING = f"""
    SELECT COUNT(*) AS items, MIN(due_at) AS due_at, MIN(leads_at) AS leads_at FROM (
        SELECT due_at, leads_at FROM {rows.TABLE} item WHERE item.key = %s AND due_at <= %s
        ORDER BY due_at DESC, id DESC LIMIT {{}}
    ) AS earlier"""


@dataclass(slots=True)
class _Item:
    pending: PendingJob
    key: str
    due_at: int
    leads_at: int | None = None
    needs_sweep: bool = False


def add(pending_jobs: Sequence[PendingJob]) -> None:
    now, own_time = get_dialect().read_clock(), envelope.timestamp()
    groups: dict[str, list[_Item]] = defaultdict(list)
    for pending in pending_jobs:
        stored = envelope.loads(pending.message.body)
        # After a deadlock this runs again, and the message's delay may then be the wait that was set here.
        delay = pending.message.delay if stored["due"] > own_time else 0
        key = _group_key(pending, stored)
        groups[key].append(_Item(pending, key, now + round(delay * 1000)))
    new_rows = []
    for items in groups.values():
        items.sort(key=lambda item: item.due_at)
        header = items[0].pending.headers[NAME]
        size, wait = header["size"], header["wait"]
        for start in range(0, len(items), size):
            some = items[start : start + size]
            if len(some) == size and some[-1].due_at == now:
                _make_call(some)
            else:
                _choose_leaders(some, size, wait)
        new_rows += [_place(item, size, wait, now) for item in items]
    sql.insert(rows.TABLE, new_rows)


def _group_key(pending: PendingJob, stored: envelope.Envelope) -> str:
    # An item under fake() cannot rely on a leader whose message is in another queue, because drain() never sees it.
    place = [pending.connection, get_driver(pending.connection).fake_id, pending.message.queue, "sealed" in stored]
    shared = [*place, *map(stored.get, _SHARED_MEMBERS), *map(pending.headers.get, _SHARED_HEADERS)]
    return sha256(json.dumps(shared).encode()).hexdigest()[:40]


def _make_call(items: Sequence[_Item]) -> None:
    for item in items:
        item.key = rows.call_key(items[0].pending.id)
    items[0].leads_at = items[0].due_at


def _choose_leaders(items: Sequence[_Item], size: int, wait: int) -> None:
    """The last item leads if it fills a call. The first leads when the wait is over, unless a leader comes sooner."""
    first, last, room = items[0], items[-1], size - len(items)
    [earlier] = sql.query(_PRECEDING.format(room), last.key, last.due_at, on_indexes=True)
    leads_at = earlier.leads_at
    if earlier.items == room and (leads_at is None or leads_at > last.due_at):
        leads_at = last.leads_at = last.due_at
    deadline = max(first.due_at, min(first.due_at, earlier.due_at or first.due_at) + wait)
    if leads_at is None or leads_at > deadline:
        first.leads_at = deadline
    last.needs_sweep = True


def _place(item: _Item, size: int, wait: int, now: int) -> dict[str, object]:
    """Block the item or delay its message, and return its row."""
    pending = item.pending
    if item.leads_at is None:
        pending.state = BLOCKED
    else:
        pending.message = pending.message._replace(delay=(item.leads_at - now) / 1000)
    return {
        "job_id": pending.id,
        "key": item.key,
        "size": size,
        "wait": wait,
        "due_at": item.due_at,
        "leads_at": item.leads_at,
        "needs_sweep": int(item.needs_sweep),
    }
