"""Sends each command to the server that holds its keys, and turns failures into StoreUnavailable."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

import redis
from redis import exceptions
from redis.sentinel import MasterNotFoundError

from django_jobs.drivers.redis import scripts
from django_jobs.drivers.redis.node import Command, Node
from django_jobs.drivers.redis.topology import Topology
from django_jobs.exceptions import StoreUnavailable

# The errors of a failover or a moving slot. An ASK is waited out. redis-py would follow it, but a script needs all
# of a queue's keys on one server.
_MOVING = (exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError, exceptions.ConnectionError)
_UNANSWERED = object()


class Link:
    def __init__(self, name: str, topology: Topology, timeout: float) -> None:
        self.name = name
        self.topology = topology
        self._timeout = timeout

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """For work that does not go through run() or run_all()."""
        try:
            yield
        except redis.RedisError as error:
            self.topology.forget()
            raise self._unavailable(error) from error

    def run(self, command: Command) -> Any:
        """Like run_all() for one command, but faster if the first try succeeds."""
        began = monotonic()
        try:
            [reply] = self.topology.node_for(_key(command)).send((command,))
        except redis.RedisError as error:
            reply = error
        if not isinstance(reply, Exception):
            return reply
        if not isinstance(reply, exceptions.NoScriptError):
            self._raise_unless_retryable(reply, began, is_first_try=True)
        return self.run_all((command,), began)[0]

    def run_all(self, commands: Sequence[Command], began: float | None = None) -> list[Any]:
        """Run the commands in one round trip to each server. Waits up to the timeout for a failover or a slot move."""
        replies = [_UNANSWERED] * len(commands)
        began, pause = began or monotonic(), 0.0
        while True:
            try:
                self._send_unanswered(commands, replies)
                return replies
            except redis.RedisError as error:
                self._raise_unless_retryable(error, began, is_first_try=not pause)
            sleep(pause)
            pause = min(2 * pause + 0.005, 0.2)

    def _raise_unless_retryable(self, error: Exception, began: float, *, is_first_try: bool) -> None:
        is_read_only = isinstance(error, exceptions.ReadOnlyError)
        has_moved = is_read_only or (isinstance(error, _MOVING) and not isinstance(error, redis.AuthenticationError))
        if has_moved or isinstance(error, redis.TimeoutError):
            self.topology.forget()
        if is_read_only and is_first_try:
            return  # A new connection may reach the new primary.
        if not (has_moved and self.topology.can_move and monotonic() < began + self._timeout):
            raise self._unavailable(error) from error

    def _send_unanswered(self, commands: Sequence[Command], replies: list[Any]) -> None:
        positions: dict[Node, list[int]] = defaultdict(list)
        for position, command in enumerate(commands):
            if replies[position] is _UNANSWERED:
                positions[self.topology.node_for(_key(command))].append(position)
        for node, unanswered in positions.items():
            refusal = _send(node, commands, unanswered, replies)
            if isinstance(refusal, exceptions.NoScriptError):
                _load_scripts(node)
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
        elif isinstance(error, MasterNotFoundError):
            reason = f"{error}. Check 'SENTINELS', and that the host in 'URL' is the name in 'sentinel monitor'."
        return StoreUnavailable(f"Redis, for the connection {self.name!r}, failed: {reason}")


def _key(command: Command) -> bytes:
    return command[3] if command[0] == b"EVALSHA" else command[1]


def _load_scripts(node: Node) -> None:
    for reply in node.send(scripts.LOAD_ALL):
        if isinstance(reply, Exception):
            raise reply


def _send(node: Node, commands: Sequence[Command], positions: list[int], replies: list[Any]) -> Exception | None:
    """Send the commands at these positions and fill in their replies. Returns the first error, if there is one."""
    refusal = None
    for position, reply in zip(positions, node.send([commands[each] for each in positions]), strict=True):
        if isinstance(reply, Exception):
            refusal = refusal or reply
        else:
            replies[position] = reply
    return refusal
