"""One Redis server. Commands go straight to a connection: redis-py's client costs as much as the round round trip."""

import os
from collections.abc import Iterable
from typing import Any

import redis
from redis.exceptions import ReadOnlyError


def pack_words(words: Iterable[bytes]) -> bytes:
    return b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


def pack(*words: bytes) -> bytes:
    return b"*%d\r\n%b" % (len(words), pack_words(words))


class Node:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self._idle: list[Any] = []
        self._pid = os.getpid()

    def new_connection(self) -> Any:
        options = dict(self.options)
        return options.pop("connection_class", redis.Connection)(**options)

    def ask(self, *words: bytes) -> Any:
        [reply] = self.send(pack(*words), 1)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def send(self, commands: bytes, count: int) -> list[Any]:
        """One round round trip. A command that Redis refuses has its error in place of a reply."""
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            connection = self._idle.pop()
        except IndexError:
            return self._send(self.new_connection(), commands, count)
        try:
            return self._send(connection, commands, count)
        except redis.ConnectionError:
            # The server closed it while it sat idle. Should it have run a script first, that is safe to repeat.
            return self._send(self.new_connection(), commands, count)

    def _send(self, connection: Any, commands: bytes, count: int) -> list[Any]:
        replies = []
        try:
            connection.send_packed_command((commands,), False)
            for _ in range(count):
                try:
                    replies.append(connection.read_response())
                except ReadOnlyError:
                    self._idle = []  # The host's name may stand for the new primary by now.
                    raise
                except redis.ResponseError as error:
                    replies.append(error)
        except BaseException:
            connection.disconnect()
            raise
        self._idle.append(connection)
        return replies
