import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from django_jobs import parsing
from django_jobs.conf import ConnectionSettings, read
from django_jobs.drivers.base import (
    CLAIM_BYTES,
    Abilities,
    Claim,
    Driver,
    Message,
    Outgoing,
    Return,
    delay_in_ms,
    fair_key,
)
from django_jobs.drivers.redis import scripts
from django_jobs.drivers.redis.addresses import read_topology
from django_jobs.drivers.redis.inspector import RedisInspector
from django_jobs.drivers.redis.link import Link
from django_jobs.drivers.redis.node import Command, Node
from django_jobs.drivers.redis.push_log import RedisPushLog
from django_jobs.drivers.redis.scripts import Receipt, keys_of
from django_jobs.drivers.redis.subscription import Subscription
from django_jobs.exceptions import StoreUnavailable

_PAGE = 1000  # Lua's unpack() fails at about 8,000 items.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode
_decode = json.JSONDecoder().raw_decode
_FAIR_BANDS = 201  # See lua/shared.lua.
_CLAIM_BYTES = b"%d" % CLAIM_BYTES


def _json(value: object) -> bytes:
    return _encode(value).encode()


class RedisDriver(RedisInspector, Driver):
    """Each verb is a Lua script on one queue's keys."""

    PARAMS = ("URL", "SENTINELS", "CLUSTER", "PREFIX", "TIMEOUT")
    abilities = Abilities(fairness=True)

    def __init__(self, settings: ConnectionSettings) -> None:
        super().__init__(settings)
        params = {"PREFIX": "django_jobs", "TIMEOUT": 3, **settings.params}
        self.prefix = read(f"{settings.label}['PREFIX']", params["PREFIX"], parsing.queue_name)
        timeout = read(f"{settings.label}['TIMEOUT']", params["TIMEOUT"], parsing.positive_seconds)
        topology = read_topology(settings, timeout)
        self.link = Link(self.name, topology, timeout)
        self.place = topology.place, self.prefix
        self.push_log = RedisPushLog(self.link, self.prefix, self._push)
        self._lease_ms = b"%d" % (self.lease * 1000)
        self._names_key = f"{self.prefix}:queues".encode()
        self._registered: set[str] = set()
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

    def _push(self, queue: str, page: Sequence[Outgoing], token: bytes = b"") -> int:
        if queue not in self._registered:
            self._register(queue)
        options = b""
        for message in page:
            if message.priority or message.delay or fair_key(message.body):
                options = _json(
                    [
                        (each.priority + _FAIR_BANDS * bool(fair_key(each.body)), delay_in_ms(each.delay))
                        for each in page
                    ]
                )
                break
        keys, bodies = keys_of(self.prefix, queue), [message.body.encode() for message in page]
        used = (keys.ready, keys.delayed, keys.sequence, keys.fair, *((keys.pushed, keys.revoked) if token else ()))
        result, is_new = divmod(self.link.run(scripts.PUSH(used, options, token, *bodies)), 2)
        if is_new:  # Redis may have been emptied since this process registered the queue.
            self._register(queue)
        return int(result)

    def _register(self, queue: str) -> None:
        self.link.run((b"SADD", self._names_key, queue.encode()))
        self._registered.add(queue)

    def exchange(self, finished: Sequence[Message], queues: Sequence[str], limit: int) -> Claim:
        ranks: dict[str, dict[bytes, list[str]]] = defaultdict(dict)
        for (queue, claim), messages in _by_claim(finished).items():
            ranks[queue][claim] = [message.receipt.rank for message in messages]
        if len(queues) == 1 and ranks.keys() <= {queues[0]}:
            return self._claim(queues[0], ranks[queues[0]], limit)
        # In a cluster, a script cannot span queues. So one round trip acknowledges, and finds the queues with work.
        all_keys = [keys_of(self.prefix, queue) for queue in queues] if limit else []
        looks = [scripts.NEXT_DUE((keys.ready, keys.delayed)) for keys in all_keys]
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
                    # Return the messages that are already reserved. The next claim raises the error.
                    return Claim(claimed, 0)
                claimed += messages
                if next_due == 0:
                    return Claim(claimed, 0)
                if next_due is not None:
                    waits.append(next_due)
        return Claim(claimed, min(waits, default=None))

    def _exchange_command(self, queue: str, finished: dict[bytes, list[str]], limit: int) -> tuple[Command, bytes]:
        keys = keys_of(self.prefix, queue)
        claim = keys.new_claim()
        used = (
            keys.ready,
            keys.delayed,
            keys.leases,
            keys.overdue,
            keys.starts,
            keys.fair,
            keys.turns,
            claim,
            *finished,
        )
        return scripts.EXCHANGE(
            used, b"%d" % limit, self._lease_ms, _CLAIM_BYTES, *map(_json, finished.values())
        ), claim

    def _claim(self, queue: str, finished: dict[bytes, list[str]], limit: int) -> Claim:
        exchange, claim = self._exchange_command(queue, finished, limit)
        head, *joined = self.link.run(exchange)
        ranks, starts, next_due = _decode(head.decode())[0]
        bodies = [body for some in joined for body in some.decode(errors="replace").split("\0")]
        starts = starts or {}
        messages = [
            Message(queue, body, Receipt(claim, rank), starts.get(rank))
            for body, rank in zip(bodies, ranks, strict=True)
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
            keys = keys_of(self.prefix, queue)
            used = (keys.ready, keys.delayed, keys.sequence, keys.leases, keys.overdue, keys.starts, keys.fair)
            commands.append(scripts.PUT_BACK((*used, claim, keys.claim), _json(group)))
        self.link.run_all(commands)

    def renew(self, messages: Sequence[Message], *, starting: bool = False) -> list[Message]:
        groups, commands = _by_claim(messages), []
        for (queue, claim), group in groups.items():
            keys = keys_of(self.prefix, queue)
            starts = {message.receipt.rank: (message.starts or 0) + 1 for message in group if starting}
            used = (keys.leases, keys.overdue, keys.starts, claim)
            commands.append(scripts.RENEW(used, self._lease_ms, _json(starts)))
        renewals = zip(groups.values(), self.link.run_all(commands), strict=True)
        return [message for group, is_renewed in renewals if not is_renewed for message in group]

    def rescue(self, queues: Sequence[str]) -> int:
        all_keys, grace_ms = [keys_of(self.prefix, queue) for queue in queues], b"%d" % (self.lease * 500)
        marks = [scripts.MARK_OVERDUE((keys.leases, keys.overdue), grace_ms) for keys in all_keys]
        rescues = [
            scripts.RESCUE((keys.ready, keys.overdue, keys.starts, keys.fair, claim))
            for keys, claims in zip(all_keys, self.link.run_all(marks), strict=True)
            for claim in claims
        ]
        return sum(self.link.run_all(rescues))

    def wait(self, queues: Sequence[str], timeout: float) -> bool:
        channels = [keys_of(self.prefix, queue).ready for queue in queues]
        with self.link.translate_errors():
            return self._subscription.wait(self.link.topology.node_for(channels[0]), channels, timeout)

    def preload(self) -> None:
        Node(self.link.topology.options).new_connection()


def _by_claim(messages: Iterable[Message]) -> dict[tuple[str, bytes], list[Message]]:
    groups: dict[tuple[str, bytes], list[Message]] = defaultdict(list)
    for message in messages:
        groups[message.queue, message.receipt.claim].append(message)
    return groups
