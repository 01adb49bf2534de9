"""Redis with TLS, with sentinels, and as a cluster."""

from contextlib import ExitStack

import redis

from tests.support.servers.base import HOST, free_port, wait_until
from tests.support.servers.redis import Redis


class TlsRedis(Redis):
    """Also serves TLS, with a certificate from an authority of its own, to clients that show one too."""

    def initialize(self):
        new = ("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2")
        authority = ("-subj", "/CN=Test CA", "-addext", "keyUsage=keyCertSign")
        signed = ("-subj", "/CN=redis", "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
        self._run("openssl", *new, *authority, "-keyout", "ca.key", "-out", "ca.crt")
        self._run("openssl", *new, *signed, "-addext", f"subjectAltName=IP:{HOST}", "-keyout", "key", "-out", "crt")
        self.settings |= {"tls_ca_cert_file": "ca.crt", "tls_cert_file": "crt", "tls_key_file": "key"}
        self.settings["tls_port"] = free_port()

    @property
    def url(self):
        files = f"ssl_certfile={self.directory}/crt&ssl_keyfile={self.directory}/key"
        return f"rediss://{HOST}:{self.settings['tls_port']}/0?{files}&ssl_ca_certs={self.directory}/ca.crt"


class SelfSignedRedis(Redis):
    """Also serves TLS, with a self-signed certificate that does not name its host, as some managed servers do."""

    def initialize(self):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key")
        self._run("openssl", "req", "-x509", *key, "-days", "2", "-subj", "/CN=redis", "-out", "crt")
        self.settings |= {"tls_cert_file": "crt", "tls_key_file": "key", "tls_auth_clients": "no"}
        self.settings["tls_port"] = free_port()

    @property
    def url(self):
        return f"rediss://{HOST}:{self.settings['tls_port']}/0"


class Sentinel(Redis):
    def initialize(self):
        (self.directory / "sentinel.conf").write_text(f"bind {HOST}\nport {self.port}\n{self.settings['config']}")

    def command(self):
        return [self.program("redis-server"), "sentinel.conf", "--sentinel"]


class _Group(ExitStack):
    password = "s3cret"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def client(self, server, password=None):
        options = {"password": password or self.password, "protocol": 2, "decode_responses": True}
        return self.enter_context(redis.Redis.from_url(server.url, **options))


class RedisWithSentinel(_Group):
    """A primary, a replica and a sentinel, which has a password of its own."""

    sentinel_password = "w4tchword"

    def start(self):
        settings = {"requirepass": self.password, "masterauth": self.password, "repl_diskless_sync_delay": 0}
        self.primary = self.enter_context(Redis(**settings))
        self.replica = self.enter_context(Redis(**settings))
        replica = self.client(self.replica)
        replica.replicaof(HOST, self.primary.port)
        wait_until(lambda: replica.info("replication")["master_link_status"] == "up", 30)
        config = (
            f"requirepass {self.sentinel_password}\n"
            f"sentinel monitor Jobs {HOST} {self.primary.port} 1\n"
            f"sentinel auth-pass Jobs {self.password}\n"
            "sentinel down-after-milliseconds Jobs 60000\n"
            "sentinel failover-timeout Jobs 5000\n"  # After a try that is given up, the next would wait six minutes.
        )
        self.sentinel = self.enter_context(Sentinel(config=config))
        self.tell_sentinel("DEBUG", "tilt-trigger", 600_000)  # Or a 2 s stall would suspend failovers for 30 s.
        self.url = f"redis://:{self.password}@Jobs/1"
        self.params = {"SENTINELS": [f"redis://:{self.sentinel_password}@{HOST}:{self.sentinel.port}"]}

    def tell_sentinel(self, *words):
        return self.client(self.sentinel, self.sentinel_password).execute_command("SENTINEL", *words)

    def wait_for_replica(self):
        """Until it has all that was written, and the sentinel could promote it."""
        primary = self.client(self.primary)
        primary.set("marker", 1)
        assert wait_until(lambda: primary.wait(1, 1000))
        wait_until(lambda: any({"slave", "ok"} <= set(each) for each in self.tell_sentinel("REPLICAS", "Jobs")), 30)


class RedisCluster(_Group):
    def __init__(self, primaries=3):
        super().__init__()
        self._count = primaries

    def start(self):
        settings = {"cluster_enabled": "yes", "requirepass": self.password}
        self.nodes = [self.enter_context(Redis(cluster_port=free_port(), **settings)) for _ in range(self._count)]
        self.clients = [self.client(node) for node in self.nodes]
        for number, client in enumerate(self.clients):
            first, after = (16384 * each // self._count for each in (number, number + 1))
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, client in enumerate(self.clients):
            for other in self.nodes[:number]:
                client.execute_command("CLUSTER", "MEET", HOST, other.port, other.settings["cluster_port"])
        wait_until(lambda: all("state:ok" in each.execute_command("CLUSTER", "INFO") for each in self.clients), 30)
        self.url = f"redis://:{self.password}@{HOST}:{self.nodes[0].port}/0"
        self.params = {"CLUSTER": True}

    def owner(self, key):
        """The position of the node that serves the key."""
        for number, client in enumerate(self.clients):
            try:
                client.exists(key)
            except redis.ResponseError:  # MOVED
                continue
            return number
        raise AssertionError(f"no node serves {key}")

    def move_slot(self, key, midway=lambda: None):
        """Move the key's slot to the next node as redis-cli does, but one key at a time."""
        old = self.owner(key)
        new = (old + 1) % self._count
        source, target = self.clients[old], self.clients[new]
        source_id, target_id = (each.execute_command("CLUSTER", "MYID") for each in (source, target))
        slot = source.execute_command("CLUSTER", "KEYSLOT", key)
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        midway()
        while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.migrate(HOST, self.nodes[new].port, keys, 0, 5000, auth=self.password)
            midway()
        for client in (target, source, *self.clients):
            client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
