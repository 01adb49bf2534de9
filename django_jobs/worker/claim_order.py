"""Shares a worker's runs among its queues, for --queue with weights or patterns.

A driver claims from queues in the order that it is given. So each claim puts first the queue that is furthest behind
its share. A claim is still one call to the driver, and an empty queue yields to the next in that same call.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from django_jobs.drivers.base import Claim, Message


def entry_for(queue: str, entries: Sequence[str]) -> str | None:
    """Return the entry of --queue that serves this queue: its own name, or else the first pattern that matches."""
    return queue if queue in entries else next((each for each in entries if fnmatchcase(queue, each)), None)


class Shares:
    """Orders names by how much of their shares they have used. A name saves up no share while it has no work."""

    def __init__(self, weights: Mapping[str, int]) -> None:
        self._weights = weights
        self._used: dict[str, float] = {}  # Claimed jobs divided by weight. A name that was found empty is left out.

    def order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: self._used.get(name, -math.inf))

    def keep_only(self, names: Collection[str]) -> None:
        self._used = {name: self._used[name] for name in names if name in self._used}

    def charge(self, asked: Sequence[str], counts: Counter[str]) -> None:
        """Count a claim that emptied each of `asked` but the last."""
        start = min(self._used.values(), default=0.0)
        level = self._used.get(asked[-1], start)
        for name in asked:
            if counts[name]:
                self._used[name] = max(level, self._used.get(name, start) + counts[name] / self._weights.get(name, 1))
            else:
                self._used.pop(name, None)

    def refund(self, name: str, count: int) -> None:
        if name in self._used:
            self._used[name] -= count / self._weights.get(name, 1)


class ClaimOrder:
    """The entries of --queue share by weight, or else keep their order. The queues of one pattern share equally."""

    def __init__(self, entries: Sequence[str], weights: Mapping[str, int]) -> None:
        self._entries = entries
        self._among_entries = Shares(weights) if weights else None
        self._within = {entry: Shares({}) for entry in entries}
        self._entry_of: dict[str, str] = {}
        self._queues_of: dict[str, list[str]] = {}
        self._claimed = 0  # How many jobs were claimed since the queues were last empty.

    def serve(self, queues: Iterable[str]) -> None:
        self._entry_of = {queue: entry for queue in queues if (entry := entry_for(queue, self._entries))}
        queues_of: dict[str, list[str]] = {entry: [] for entry in self._entries}
        for queue, entry in self._entry_of.items():
            queues_of[entry].append(queue)
        for entry, its_queues in queues_of.items():
            self._within[entry].keep_only(its_queues)
        self._queues_of = {entry: its_queues for entry, its_queues in queues_of.items() if its_queues}
        if self._among_entries:
            self._among_entries.keep_only(self._queues_of)

    def next_claim(self, limit: int) -> tuple[tuple[str, ...], int]:
        """Return the queues in the order for the next claim, and that claim's limit."""
        entries = self._among_entries.order(self._queues_of) if self._among_entries else list(self._queues_of)
        queues = tuple(queue for entry in entries for queue in self._within[entry].order(self._queues_of[entry]))
        is_shared = len(queues) > (1 if self._among_entries else len(entries))
        # One queue may fill a whole claim. Claims therefore grow slowly, so that the shares hold in a short burst too.
        return queues, min(limit, 2 + self._claimed // 12) if is_shared else limit

    def charge(self, queues: Sequence[str], limit: int, claim: Claim) -> None:
        """Count what a claim from these queues has returned."""
        is_empty = len(claim.messages) < limit and claim.next_due is None
        self._claimed = 0 if is_empty else self._claimed + len(claim.messages)
        counts = Counter(message.queue for message in claim.messages)
        if not counts:
            return
        asked: dict[str, list[str]] = {}
        for queue in queues[: max(map(queues.index, counts)) + 1]:
            if queue in self._entry_of:  # It may have been paused during the claim.
                asked.setdefault(self._entry_of[queue], []).append(queue)
        for entry, its_queues in asked.items():
            self._within[entry].charge(its_queues, counts)
        if self._among_entries and asked:
            totals = Counter({entry: sum(counts[queue] for queue in its) for entry, its in asked.items()})
            self._among_entries.charge(list(asked), totals)

    def refund(self, messages: Iterable[Message]) -> None:
        """These jobs were prefetched and then requeued, so they have used none of their queues' shares."""
        for queue, count in Counter(message.queue for message in messages).items():
            if entry := self._entry_of.get(queue):
                self._within[entry].refund(queue, count)
                if self._among_entries:
                    self._among_entries.refund(entry, count)
