"""Finds the server that holds a key. redis-py asks the sentinels, and reads a cluster's slots."""

from collections.abc import Sequence
from contextlib import closing, suppress
from time import monotonic
from typing import Any

import redis
from redis.cluster import ClusterNode, NodesManager
from redis.crc import key_slot
from redis.exceptions import RedisClusterException

from django_jobs.core.monitoring import unmonitored
from django_jobs.drivers.redis.node import Node


class Topology:
    """A single server."""

    can_move = False  # Whether keys can move to another address, so that a failure is worth waiting out.

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.place: tuple[object, ...] = (*map(options.get, ("host", "port", "path")), options.get("db", 0))
        self._node: Node | None = None

    def node_for(self, key: bytes) -> Node:
        node = self._node = self._node or Node(self.options)
        return node

    def primaries(self) -> list[Node]:
        return [self.node_for(b"")]

    def forget(self) -> None:
        """Drop the known addresses and the open connections. Even one host name may now lead to another server."""
        self._node = None


class Sentinels(Topology):
    can_move = True

    def __init__(self, options: dict[str, Any], service: str, sentinels: Sequence[dict[str, Any]]) -> None:
        super().__init__(options)
        self.place += (service, frozenset((each["host"], each["port"]) for each in sentinels))
        self._service = service
        self._sentinel: Any = redis.Sentinel([])
        self._sentinel.sentinels = [Node(each).client() for each in sentinels]  # Each may have its own password.
        self._confirm_at = 0.0

    def node_for(self, key: bytes) -> Node:
        primary = self._node
        if primary is None:
            return self._discover()
        # redis-py asks the sentinels only when it connects. But a replaced primary that is still up accepts writes
        # for many seconds, and then discards them.
        if monotonic() >= self._confirm_at:
            self._confirm_at = monotonic() + 30  # If the sentinels are down, they must not slow every command.
            with suppress(redis.ConnectionError):
                return self._discover()
        return primary

    def _discover(self) -> Node:
        with unmonitored():
            host, port = self._sentinel.discover_master(self._service)
        primary, options = self._node, self.options | {"host": host, "port": port}
        if primary is None or primary.options != options:
            primary = self._node = Node(options)
        self._confirm_at = monotonic() + 0.25
        return primary


class Cluster(Topology):
    """Uses the slot map of redis-py's RedisCluster. The client itself would need the COMMAND permission."""

    can_move = True

    def __init__(self, options: dict[str, Any], more_nodes: Sequence[tuple[str, int]]) -> None:
        super().__init__(options)
        self._configured = [(options["host"], options["port"]), *more_nodes]
        self._discovered: list[tuple[str, int]] = []
        self._owners: dict[int, Node] = {}  # By slot.

    def node_for(self, key: bytes) -> Node:
        if owner := (self._owners or self._discover()).get(key_slot(key)):
            return owner
        raise redis.ConnectionError("no node of the cluster serves the queue's slot.")

    def primaries(self) -> list[Node]:
        return list(dict.fromkeys((self._owners or self._discover()).values()))

    def forget(self) -> None:
        self._owners = {}

    def _discover(self) -> dict[int, Node]:
        addresses = dict.fromkeys(self._discovered + self._configured)
        seeds = [ClusterNode(*address) for address in addresses]  # type: ignore[no-untyped-call]
        options = {name: value for name, value in self.options.items() if name not in ("host", "port")}
        try:
            with unmonitored(), closing(NodesManager(seeds, from_url=True, **options)) as cluster:
                self._discovered = [(each.host, each.port) for each in cluster.nodes_cache.values()]
                primaries = cluster.get_nodes_by_server_type("primary")
                nodes = {each.name: Node(options | {"host": each.host, "port": each.port}) for each in primaries}
                owners = {slot: nodes[primary.name] for slot, (primary, *_) in cluster.slots_cache.items()}
        except (RedisClusterException, LookupError) as error:  # LookupError: the cluster has no slots yet.
            raise redis.ConnectionError(f"the cluster's slots cannot be read: {error}") from error
        self._owners = owners
        return owners
