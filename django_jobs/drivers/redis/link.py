"""Takes commands to the servers that hold their keys, and turns failures into StoreUnavailable."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

import redis
from redis import exceptions

from django_jobs.drivers.redis import scripts
from django_jobs.drivers.redis.node import Node, pack
from django_jobs.drivers.redis.topology import Topology
from django_jobs.exceptions import StoreUnavailable

Command = tuple[bytes, bytes]  # A key that says where it goes, and the packed words.

# ASK is waited out and not followed: a script needs all of a queue's keys on one server.
_IN_TRANSIT = (
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterDownError,
    exceptions.ReadOnlyError,
    exceptions.ConnectionError,
)
_UNANSWERED = object()


def command(name: bytes, key: bytes, *args: bytes) -> Command:
    return key, pack(name, key, *args)


class Link:
    def __init__(self, name: str, topology: Topology, timeout: float) -> None:
        self.name = name
        self.topology = topology
        self._timeout = timeout

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """For what is not a command on a key."""
        try:
            yield
        except redis.RedisError as error:
            self.topology.forget()
            raise self._unavailable(error) from error

    def run(self, command: Command) -> Any:
        """run_all() for one command, without its bookkeeping for as long as all goes well."""
        began = monotonic()
        try:
            reply = self.topology.node_for(command[0]).send(command[1], 1)[0]
        except redis.RedisError as error:
            reply = error
        if not isinstance(reply, Exception):
            return reply
        if not isinstance(reply, exceptions.NoScriptError):
            self._raise_unless_passing(reply, began)
        return self.run_all((command,), began)[0]

    def run_all(self, commands: Sequence[Command], began: float | None = None) -> list[Any]:
        """One round round trip to each server. A failover or a moving slot is waited for, until the timeout."""
        replies = [_UNANSWERED] * len(commands)
        began, pause = began or monotonic(), 0.0
        while True:
            try:
                self._send_unanswered(commands, replies)
                return replies
            except redis.RedisError as error:
                self._raise_unless_passing(error, began)
            sleep(pause)
            pause = min(2 * pause + 0.005, 0.2)

    def _raise_unless_passing(self, error: Exception, began: float) -> None:
        if isinstance(error, (*_IN_TRANSIT, redis.TimeoutError)):
            self.topology.forget()
        may_pass = isinstance(error, _IN_TRANSIT) and not isinstance(error, redis.AuthenticationError)
        if not (may_pass and self.topology.can_move and monotonic() < began + self._timeout):
            raise self._unavailable(error) from error

    def _send_unanswered(self, commands: Sequence[Command], replies: list[Any]) -> None:
        positions: dict[Node, list[int]] = defaultdict(list)
        for position, (key, _) in enumerate(commands):
            if replies[position] is _UNANSWERED:
                positions[self.topology.node_for(key)].append(position)
        for node, unanswered in positions.items():
            refusal = _send(node, commands, unanswered, replies)
            if isinstance(refusal, exceptions.NoScriptError):
                scripts.load(node)
                refusal = _send(node, commands, [each for each in unanswered if replies[each] is _UNANSWERED], replies)
            if refusal:
                raise refusal

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        reason = str(error)
        if isinstance(error, exceptions.MovedError) and not self.topology.can_move:
            reason = "the server is one node of a Redis Cluster. Add 'CLUSTER': True to the connection's settings."
        elif isinstance(error, exceptions.AskError | exceptions.TryAgainError):
            reason = f"the queue's cluster slot is still being moved ({error})."
        elif isinstance(error, exceptions.NoPermissionError):
            reason = f"{error}. docs/redis.md gives the ACL rule that the user needs."
        return StoreUnavailable(f"Redis, for the connection {self.name!r}, failed: {reason}")


def _send(node: Node, commands: Sequence[Command], positions: list[int], replies: list[Any]) -> Exception | None:
    """Fill in the replies, and give the first refusal."""
    refusal = None
    packed = b"".join([commands[position][1] for position in positions])
    for position, reply in zip(positions, node.send(packed, len(positions)), strict=True):
        if isinstance(reply, Exception):
            refusal = refusal or reply
        else:
            replies[position] = reply
    return refusal
