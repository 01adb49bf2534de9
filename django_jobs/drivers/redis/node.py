"""One Redis server.

Commands go straight to redis-py's connections. Its client and pool would add a third to the time of a dispatch,
and monitoring tools record the client's arguments, which include envelopes.
"""

import os
from collections.abc import Sequence
from typing import Any

import redis
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

Command = tuple[bytes, ...]

_CLUSTER_ERRORS = {"MOVED": MovedError, "ASK": AskError, "TRYAGAIN": TryAgainError, "CLUSTERDOWN": ClusterDownError}


def _classify(error: redis.ResponseError) -> Exception:
    """Give an error its specific class, in the two cases where redis-py does not."""
    if "-READONLY " in str(error):  # Redis 6 wraps this error in a script error.
        return redis.ReadOnlyError(str(error))
    code, _, details = str(error).partition(" ")  # redis-py 5 knows these codes only in its cluster client.
    return _CLUSTER_ERRORS[code](details) if code in _CLUSTER_ERRORS else error


class Node:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self._idle: list[Any] = []
        self._pid = os.getpid()

    def new_connection(self) -> Any:
        options = dict(self.options)
        return options.pop("connection_class", redis.Connection)(**options)

    def client(self) -> redis.Redis:
        return redis.Redis(connection_pool=redis.ConnectionPool(**self.options))

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Run the commands in one round trip. If Redis refuses a command, its reply is the error."""
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            connection = self._idle.pop()
        except IndexError:
            return self._send(self.new_connection(), commands)
        try:
            return self._send(connection, commands)
        except redis.ConnectionError:
            # The server closed the connection while it was idle. Every script is safe to repeat.
            return self._send(self.new_connection(), commands)

    def _send(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        replies = []
        try:
            connection.send_packed_command(connection.pack_commands(commands), check_health=False)
            for _ in commands:
                try:
                    replies.append(connection.read_response())
                except redis.ResponseError as error:
                    replies.append(_classify(error))
        except BaseException:
            connection.disconnect()  # A reply may be half read.
            raise
        self._idle.append(connection)
        return replies
