"""Listens for wake-ups. A cluster forwards each one to all its nodes, so a subscription on any node hears it."""

import time
from typing import Any

import redis

from django_jobs.drivers.redis.node import Node


class Subscription:
    def __init__(self) -> None:
        self._pubsub: Any = None
        self._subject: tuple[Node, list[bytes]] | None = None

    def wait(self, node: Node, channels: list[bytes], timeout: float) -> bool:
        try:
            if self._subject != (node, channels):
                self._subscribe(node, channels)
                return True  # A wake-up may have been missed while there was no subscription.
            return self._listen(node, timeout)
        except redis.exceptions.NoPermissionError:
            self._close()
            time.sleep(timeout)
            return False
        except redis.RedisError:
            self._close()
            raise

    def _subscribe(self, node: Node, channels: list[bytes]) -> None:
        self._close()
        self._pubsub = node.client().pubsub()
        self._pubsub.subscribe(*channels)
        for _ in channels:
            self._read_reply(node)
        self._subject = node, channels

    def _listen(self, node: Node, timeout: float) -> bool:
        missed = 0
        while self._pubsub.get_message():
            missed += 1  # One claim answers all the wake-ups that arrived since the last call.
        if missed or self._pubsub.get_message(timeout=timeout):
            return True
        self._pubsub.ping()  # A silent connection may be a dead one.
        return bool(self._read_reply(node)["type"] != "pong")

    def _read_reply(self, node: Node) -> Any:
        if reply := self._pubsub.get_message(timeout=node.options["socket_timeout"]):
            return reply
        raise redis.TimeoutError("the subscription for wake-ups got no reply.")

    def _close(self) -> None:
        if self._pubsub is not None:
            self._pubsub.close()
        self._pubsub = self._subject = None
