import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import redis

from django_jobs import parsing
from django_jobs.conf import ConnectionSettings, read
from django_jobs.drivers.base import (
    CLAIM_BYTES,
    LONGEST_SHOWN,
    Claim,
    Driver,
    Message,
    Outgoing,
    QueueStats,
    Return,
    Waiting,
    delay_in_ms,
)
from django_jobs.drivers.redis import scripts
from django_jobs.drivers.redis.addresses import read_topology
from django_jobs.drivers.redis.link import Command, Link, command
from django_jobs.drivers.redis.node import Node
from django_jobs.drivers.redis.subscription import Subscription
from django_jobs.exceptions import StoreUnavailable

_PAGE = 1000  # Lua's unpack() fails at about 8,000 items.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode
_decode = json.JSONDecoder().raw_decode
_ROOM = b"%d" % CLAIM_BYTES


class Keys(NamedTuple):
    """lua/shared.lua says what each holds."""

    ready: bytes
    delayed: bytes
    sequence: bytes
    leases: bytes
    overdue: bytes
    starts: bytes
    claim: bytes  # The start of a claim's key.


@lru_cache(maxsize=1024)
def _keys(prefix: str, queue: str) -> Keys:
    return Keys(*(f"{prefix}:{{{queue}}}:{name}".encode() for name in Keys._fields))


@lru_cache(maxsize=1024)
def _look(prefix: str, queue: str) -> Command:
    return scripts.LOOK(_keys(prefix, queue)[:2])


def _new_claim(keys: Keys) -> bytes:
    return b"%b:%b" % (keys.claim, os.urandom(8).hex().encode())


def _json(value: object) -> bytes:
    return _encode(value).encode()


class RedisDriver(Driver):
    """A receipt is the claim's key and the message's rank."""

    PARAMS = ("URL", "SENTINELS", "CLUSTER", "PREFIX", "TIMEOUT")

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        params = {"PREFIX": "django_jobs", "TIMEOUT": 3, **settings.params}
        self.prefix = read(f"{settings.label}['PREFIX']", params["PREFIX"], parsing.queue_name)
        timeout = read(f"{settings.label}['TIMEOUT']", params["TIMEOUT"], parsing.positive_seconds)
        topology = read_topology(settings, timeout)
        self.link = Link(self.name, topology, timeout)
        self.place = topology.place, self.prefix
        self._lease_ms = b"%d" % (self.lease * 1000)
        self._list_key = f"{self.prefix}:queues".encode()
        self._listed: set[str] = set()
        self._subscription = Subscription()

    def push(self, messages: Sequence[Outgoing]) -> None:
        if len(messages) == 1:
            self._push(messages[0].queue, messages)
            return
        by_queue: dict[str, list[Outgoing]] = defaultdict(list)
        for message in messages:
            by_queue[message.queue].append(message)
        for queue, group in by_queue.items():
            for start in range(0, len(group), _PAGE):
                self._push(queue, group[start : start + _PAGE])

    def _push(self, queue: str, page: Sequence[Outgoing]) -> None:
        if queue not in self._listed:
            self._list(queue)
        terms = b""
        for message in page:
            if message.priority or message.delay:
                terms = _json([(each.priority, delay_in_ms(each.delay)) for each in page])
                break
        if self.link.run(scripts.PUSH(_keys(self.prefix, queue)[:3], terms, *[each.body.encode() for each in page])):
            self._list(queue)  # Redis may have been emptied since this process listed it.

    def _list(self, queue: str) -> None:
        self.link.run(command(b"SADD", self._list_key, queue.encode()))
        self._listed.add(queue)

    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        ranks: dict[str, dict[bytes, list[str]]] = defaultdict(dict)
        for (queue, claim), messages in _by_claim(finished).items():
            ranks[queue][claim] = [message.receipt[1] for message in messages]
        if len(queues) == 1 and ranks.keys() <= {queues[0]}:
            return self._claim(queues[0], ranks[queues[0]], limit)
        # No script may span queues, for a cluster's sake. So one round trip looks at them all, and acknowledges.
        looks = [_look(self.prefix, queue) for queue in queues] if limit else []
        acks = [self._exchange_command(queue, claims, 0)[0] for queue, claims in ranks.items()]
        return self._claim_in_order(zip(queues, self.link.run_all(looks + acks)[: len(looks)], strict=False), limit)

    def _claim_in_order(self, waits_in_ms: Iterable[tuple[str, int]], limit: int) -> Claim:
        claimed: list[Message] = []
        waits = []
        for queue, wait in waits_in_ms:
            if wait > 0:
                waits.append(wait / 1000)
            elif wait == 0:
                try:
                    messages, next_due = self._claim(queue, {}, limit - len(claimed))
                except StoreUnavailable:
                    if not claimed:
                        raise
                    return Claim(claimed, 0)  # They would otherwise wait out a lease. The next round trip reports it.
                claimed += messages
                if next_due == 0:
                    return Claim(claimed, 0)
                if next_due is not None:
                    waits.append(next_due)
        return Claim(claimed, min(waits, default=None))

    def _exchange_command(self, queue: str, finished: dict[bytes, list[str]], limit: int) -> tuple[Command, bytes]:
        keys = _keys(self.prefix, queue)
        claim = _new_claim(keys)
        used = (keys.ready, keys.delayed, keys.leases, keys.overdue, keys.starts, claim, *finished)
        return scripts.EXCHANGE(used, b"%d" % limit, self._lease_ms, _ROOM, *map(_json, finished.values())), claim

    def _claim(self, queue: str, finished: dict[bytes, list[str]], limit: int) -> Claim:
        exchange, claim = self._exchange_command(queue, finished, limit)
        head, *joined = self.link.run(exchange)
        ranks, starts, next_due = _decode(head.decode())[0]
        bodies = [body for some in joined for body in some.decode(errors="replace").split("\0")]
        starts = starts or {}
        messages = [
            Message(queue, body, (claim, rank), starts.get(rank)) for body, rank in zip(bodies, ranks, strict=True)
        ]
        return Claim(messages, None if next_due < 0 else next_due / 1000)

    def put_back(self, returns: Sequence[Return]) -> None:
        items: dict[tuple[str, bytes], list[Any]] = defaultdict(list)
        for back in returns:
            claim, rank = back.message.receipt
            starts = False if back.starts is None else back.starts
            items[back.message.queue, claim].append((rank, delay_in_ms(back.delay), back.body or False, starts))
        commands = []
        for (queue, claim), group in items.items():
            keys = _keys(self.prefix, queue)
            commands.append(scripts.PUT_BACK((*keys[:6], claim, keys.claim), _json(group)))
        self.link.run_all(commands)

    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        groups, commands = _by_claim(messages), []
        for (queue, claim), group in groups.items():
            keys = _keys(self.prefix, queue)
            starts = {message.receipt[1]: (message.starts or 0) + 1 for message in group if starting}
            used = (keys.leases, keys.overdue, keys.starts, claim)
            commands.append(scripts.RENEW(used, self._lease_ms, _json(starts)))
        renewals = zip(groups.values(), self.link.run_all(commands), strict=True)
        return [message for group, is_renewed in renewals if not is_renewed for message in group]

    def rescue(self, queues: Sequence[str]) -> int:
        all_keys, last_chance = [_keys(self.prefix, queue) for queue in queues], b"%d" % (self.lease * 500)
        marks = [scripts.MARK_OVERDUE((keys.leases, keys.overdue), last_chance) for keys in all_keys]
        rescues = [
            scripts.RESCUE((keys.ready, keys.overdue, keys.starts, claim))
            for keys, claims in zip(all_keys, self.link.run_all(marks), strict=True)
            for claim in claims
        ]
        return sum(self.link.run_all(rescues))

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        channels = [_keys(self.prefix, queue).ready for queue in queues]
        with self.link.translate_errors():
            return self._subscription.wait(self.link.topology.node_for(channels[0]), channels, timeout)

    def queues(self) -> list[str]:
        return sorted(name.decode() for name in self.link.run(command(b"SMEMBERS", self._list_key)))

    def stats(self, queue: str) -> QueueStats:
        ready, delayed, claims = self._counts_and_claims(queue)
        sizes = self.link.run_all([command(b"HLEN", claim) for claim in claims])
        # A claim that has just been put back still counts, so a moving job is never missed.
        return QueueStats(ready, delayed, sum(max(1, held) for held in sizes))

    def _counts_and_claims(self, queue: str) -> Any:
        keys = _keys(self.prefix, queue)
        return self.link.run(scripts.STATS((keys.ready, keys.delayed, keys.leases, keys.overdue)))

    def peek(self, queue: str) -> Iterator[str]:
        keys = _keys(self.prefix, queue)
        yield from self._members(keys.ready)
        yield from (member.partition(" ")[2] for member in self._members(keys.delayed))

    def _members(self, key: bytes) -> Iterator[str]:
        # By score and not by position, which shifts as workers claim.
        lowest, seen = b"-inf", 0
        while page := self.link.run(
            command(b"ZRANGEBYSCORE", key, lowest, b"+inf", b"WITHSCORES", b"LIMIT", b"%d" % seen, b"100")
        ):
            yield from (member.decode(errors="replace") for member in page[::2])
            lowest, seen = page[-1], page[1::2].count(page[-1]) + seen * (lowest == page[-1])

    def heads(self, queue: str) -> list[str]:
        bodies = self.link.run(scripts.HEADS(_keys(self.prefix, queue)[:2]))
        return [body.decode(errors="replace") for body in bodies]

    def waiting(self, queue: str, *, delayed: bool, skip: int, limit: int) -> list[Waiting]:
        terms = (b"%d" % term for term in (delayed, skip, limit, LONGEST_SHOWN))
        found = self.link.run(scripts.WAITING(_keys(self.prefix, queue)[:2], *terms))
        return [
            Waiting(handle.decode(errors="replace"), body.decode(errors="replace"), wait / 1000)
            for handle, body, wait in zip(found[::3], found[1::3], found[2::3], strict=True)
        ]

    def take(self, queue: str, handle: str) -> Message | None:
        if not re.fullmatch("-?[0-9]{1,17}( [0-9]{1,17})?", handle):
            return None
        keys = _keys(self.prefix, queue)
        used = (keys.ready, keys.delayed, keys.leases, keys.starts, claim := _new_claim(keys))
        if not (found := self.link.run(scripts.TAKE(used, self._lease_ms, *handle.encode().split()))):
            return None
        body, starts = found
        return Message(queue, body.decode(errors="replace"), (claim, handle.split()[0]), None if starts < 0 else starts)

    def clear(self, queue: str) -> int:
        keys = _keys(self.prefix, queue)
        claims = self._counts_and_claims(queue)[2]
        return int(self.link.run(scripts.CLEAR((keys.ready, keys.delayed, keys.starts, *claims))))

    def preload(self) -> None:
        self.link.topology.first.new_connection()

    def risks(self) -> list[str]:
        with self.link.translate_errors():
            return list(dict.fromkeys(risk for node in self.link.topology.primaries() for risk in _risks(node)))


def _risks(node: Node) -> Iterator[str]:
    try:
        info = node.ask(b"INFO").decode(errors="replace")
    except redis.ResponseError:
        return  # Hidden, which is not the same as unsafe.
    if policy := re.search(r"^maxmemory_policy:(allkeys\S*)", info, re.MULTILINE):
        yield f"Redis has maxmemory-policy {policy[1]}, so it deletes jobs when full. Use noeviction."
    if "\naof_enabled:0" in info:
        yield "Redis has appendonly off, so a crash loses the jobs since its last snapshot. Turn it on."


def _by_claim(messages: Iterable[Message]) -> dict[tuple[str, bytes], list[Message]]:
    groups: dict[tuple[str, bytes], list[Message]] = defaultdict(list)
    for message in messages:
        groups[message.queue, message.receipt[0]].append(message)
    return groups
