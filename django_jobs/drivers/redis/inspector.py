"""Lists, counts and clears the messages in Redis."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from django_jobs.core.envelope import timestamp
from django_jobs.core.risks import Risk
from django_jobs.drivers.base import LONGEST_SHOWN, Inspector, Message, QueueStats, Waiting
from django_jobs.drivers.inspector import HEAD_LENGTH, KeySize
from django_jobs.drivers.redis import scripts
from django_jobs.drivers.redis.link import Link
from django_jobs.drivers.redis.node import Command, Node
from django_jobs.drivers.redis.scripts import Receipt, keys_of


class RedisInspector(Inspector):
    # RedisDriver sets these.
    link: Link
    prefix: str
    _lease_ms: bytes
    _names_key: bytes

    def queues(self) -> list[str]:
        return sorted(name.decode() for name in self.link.run((b"SMEMBERS", self._names_key)))

    def stats(self, queue: str) -> QueueStats:
        return self.stats_many([queue])[queue]

    def stats_many(self, queues: Sequence[str], cap: int | None = None) -> dict[str, QueueStats]:
        replies = self.link.run_all([self._stats_command(queue) for queue in queues])
        sizes = iter(self.link.run_all([(b"HLEN", claim) for _, _, claims in replies for claim in claims]))
        # A claim that was emptied between the two round trips counts as one, so a moving job is never missed.
        return {
            queue: QueueStats(ready, delayed, sum(max(1, size) for size in islice(sizes, len(claims))))
            for queue, (ready, delayed, claims) in zip(queues, replies, strict=True)
        }

    def _stats_command(self, queue: str) -> Command:
        keys = keys_of(self.prefix, queue)
        return scripts.STATS((keys.ready, keys.delayed, keys.leases, keys.overdue))

    def peek(self, queue: str) -> Iterator[str]:
        keys = keys_of(self.prefix, queue)
        yield from (body for body, _rank in self._members(keys.ready))
        yield from (member.partition(" ")[2] for member, _due in self._members(keys.delayed))

    def scan(self, queue: str, depth: int, head: str = "") -> Iterator[Waiting]:
        return (message for message in self._scan(queue, depth) if head in message.body[:HEAD_LENGTH])

    def _scan(self, queue: str, depth: int) -> Iterator[Waiting]:
        keys = keys_of(self.prefix, queue)
        yield from islice(self._reserved(queue), depth)
        for body, rank in islice(self._members(keys.ready), depth):
            yield Waiting(rank, body)
        now = timestamp()
        for member, due in islice(self._members(keys.delayed), depth):
            rank, _, body = member.partition(" ")
            yield Waiting(f"{rank} {due}", body, max(0, float(due) - now) / 1000)
        yield from islice(self._reserved(queue), depth)  # A worker may have claimed a message meanwhile.

    def _reserved(self, queue: str) -> Iterator[Waiting]:
        for claim in self.link.run(self._stats_command(queue))[2]:
            yield from (Waiting("", _text(body), is_reserved=True) for body in self.link.run((b"HVALS", claim)))

    def _members(self, key: bytes) -> Iterator[tuple[str, str]]:
        """Yield each member of a sorted set with its score."""
        # Pages go by score, because positions shift as workers claim.
        lowest, seen = b"-inf", 0
        while page := self.link.run(
            (b"ZRANGEBYSCORE", key, lowest, b"+inf", b"WITHSCORES", b"LIMIT", b"%d" % seen, b"100")
        ):
            members, scores = page[::2], page[1::2]
            yield from zip(map(_text, members), map(_text, scores), strict=True)
            lowest, seen = scores[-1], scores.count(scores[-1]) + (seen if lowest == scores[-1] else 0)

    def oldest(self, queues: Sequence[str]) -> dict[str, list[str]]:
        all_keys = [keys_of(self.prefix, queue) for queue in queues]
        replies = self.link.run_all([scripts.OLDEST((keys.ready, keys.delayed)) for keys in all_keys])
        return {queue: list(map(_text, bodies)) for queue, bodies in zip(queues, replies, strict=True)}

    def largest_keys(self, queue: str, limit: int) -> list[KeySize]:
        keys, after = keys_of(self.prefix, queue), b"-"
        sizes: Counter[bytes] = Counter()
        ranks: dict[bytes, bytes] = {}
        while True:
            after, lines = self.link.run(scripts.KEY_SIZES((keys.fair,), after))
            if not lines:
                break
            for key, count, rank in map(bytes.split, lines.splitlines()):
                sizes[key] += int(count)
                ranks[key] = rank
        largest = sizes.most_common(limit)
        found = self.link.run_all([(b"ZRANGEBYSCORE", keys.ready, ranks[key], ranks[key]) for key, _ in largest])
        return [KeySize(size, _text(body[0])) for (_, size), body in zip(largest, found, strict=True) if body]

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        keys = keys_of(self.prefix, queue)
        arguments = (b"%d" % number for number in (delayed, skip, limit, LONGEST_SHOWN))
        found = self.link.run(scripts.WAITING((keys.ready, keys.delayed), *arguments))
        return [Waiting(_text(handle), _text(body), wait / 1000) for handle, body, wait in found]

    def take(self, queue: str, handle: str) -> Message | None:
        if not re.fullmatch("-?[0-9]{1,17}( [0-9]{1,17})?", handle):
            return None
        keys = keys_of(self.prefix, queue)
        used = (keys.ready, keys.delayed, keys.leases, keys.starts, keys.fair, claim := keys.new_claim())
        if not (found := self.link.run(scripts.TAKE(used, self._lease_ms, *handle.encode().split()))):
            return None
        body, starts = found
        return Message(queue, _text(body), Receipt(claim, handle.partition(" ")[0]), None if starts < 0 else starts)

    def clear(self, queue: str) -> int:
        keys = keys_of(self.prefix, queue)
        _, _, claims = self.link.run(self._stats_command(queue))
        return int(self.link.run(scripts.CLEAR((keys.ready, keys.delayed, keys.starts, keys.fair, *claims))))

    def risks(self) -> list[str]:
        with self.link.translate_errors():
            return list(dict.fromkeys(risk for node in self.link.topology.primaries() for risk in _risks(node)))


def _text(reply: bytes) -> str:
    return reply.decode(errors="replace")


def _risks(node: Node) -> Iterator[Risk]:
    [reply] = node.send([(b"INFO",)])
    if isinstance(reply, Exception):
        return  # This user may not read INFO, so the settings are unknown.
    if policy := re.search(r"^maxmemory_policy:(allkeys\S*)", _text(reply), re.MULTILINE):
        yield Risk(
            "redis-eviction", f"Redis has maxmemory-policy {policy[1]}, so it deletes jobs when full. Use noeviction."
        )
    if b"\naof_enabled:0" in reply:
        yield Risk(
            "redis-appendonly",
            "Redis has appendonly off, so a crash loses the jobs since its last snapshot. Turn it on.",
        )
